//! Changing a JSON document while keeping the bytes of everything that stays the same.

use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Map, Value};

use crate::host::json::Object;

/// `document` must be valid JSON or blank. Adding a key and removing it again gives back the same text.
pub fn rewrite(document: &str, target: &Value) -> String {
    let body = document.trim_start_matches('\u{feff}').trim();
    if body.is_empty() {
        return format!("{target:#}\n");
    }
    let indent = body.lines().nth(1).map(|line| &line[..line.len() - line.trim_start().len()]);
    let style = Style {
        newline: if document.contains("\r\n") { "\r\n" } else { "\n" },
        indent: indent.filter(|indent| !indent.is_empty()).unwrap_or("  "),
    };
    let start = offset(document, body);
    [&document[..start], &style.value(body, target, 0), &document[start + body.len()..]].concat()
}

struct Style<'a> {
    newline: &'a str,
    indent: &'a str,
}

impl Style<'_> {
    fn value(&self, text: &str, target: &Value, depth: usize) -> String {
        if serde_json::from_str(text).is_ok_and(|current| same(&current, target)) {
            return text.into();
        }
        match (serde_json::from_str::<Object>(text), target) {
            (Ok(object), Value::Object(target)) if object.fields().next().is_some() => {
                self.object(text, &object, target, depth)
            }
            _ => self.fresh(target, depth),
        }
    }

    fn object(&self, text: &str, object: &Object, target: &Map<String, Value>, depth: usize) -> String {
        let (mut members, mut end) = (String::new(), 1);
        for (index, (key, raw)) in object.fields().enumerate() {
            // Everything between two values: the comma, the key and the spacing.
            let lead = &text[end..offset(text, raw.get())];
            end += lead.len() + raw.get().len();
            let Some(wanted) = target.get(key) else { continue };
            members += &if members.is_empty() && index > 0 { lead.replacen(',', "", 1) } else { lead.into() };
            // Of two equal keys, readers take the last.
            let shadowed = object.fields().skip(index + 1).any(|(later, _)| later == key);
            members += &if shadowed { raw.get().into() } else { self.value(raw.get(), wanted, depth + 1) };
        }
        for (key, wanted) in target.iter().filter(|(key, _)| object.raw(key).is_none()) {
            let (comma, key) = (if members.is_empty() { "" } else { "," }, Value::from(key.as_str()));
            members += &match text.contains('\n') {
                true => format!("{comma}{}{key}: {}", self.line(depth + 1), self.fresh(wanted, depth + 1)),
                false => format!("{comma}{key}:{wanted}"),
            };
        }
        if members.is_empty() { "{}".into() } else { format!("{{{members}{}", &text[end..]) }
    }

    fn fresh(&self, value: &Value, depth: usize) -> String {
        let mut writer =
            Serializer::with_formatter(vec![], PrettyFormatter::with_indent(self.indent.as_bytes()));
        value.serialize(&mut writer).expect("a JSON value can be written to memory");
        String::from_utf8_lossy(&writer.into_inner()).replace('\n', &self.line(depth))
    }

    fn line(&self, depth: usize) -> String {
        format!("{}{}", self.newline, self.indent.repeat(depth))
    }
}

/// Equal as JavaScript sees it, which writes `1.0` back as `1`.
fn same(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) => a.as_f64() == b.as_f64(),
        (Value::Array(a), Value::Array(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(a, b)),
        (Value::Object(a), Value::Object(b)) => {
            a.len() == b.len() && a.iter().all(|(key, a)| b.get(key).is_some_and(|b| same(a, b)))
        }
        _ => a == b,
    }
}

/// Where `part`, a slice of `whole`, starts.
fn offset(whole: &str, part: &str) -> usize {
    part.as_ptr().addr() - whole.as_ptr().addr()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn parse(text: &str) -> Value {
        serde_json::from_str(text.trim_start_matches('\u{feff}')).unwrap()
    }

    #[test]
    fn a_new_key_follows_the_files_style_and_leaves_no_trace() {
        let cases = [
            ("{}", "{\n  \"env\": {\n    \"A\": \"1\"\n  }\n}"),
            (r#"{"z":1.0, "a":"\u00e9"}"#, r#"{"z":1.0, "a":"\u00e9","env":{"A":"1"}}"#),
            (
                "\u{feff}{\r\n\t\"env\": {}\r\n}\r\n",
                "\u{feff}{\r\n\t\"env\": {\r\n\t\t\"A\": \"1\"\r\n\t}\r\n}\r\n",
            ),
            (r#"{"env":{"X":1},"env":{"Y":2}}"#, r#"{"env":{"X":1},"env":{"Y":2,"A":"1"}}"#),
        ];
        for (before, after) in cases {
            let mut target = parse(before);
            target["env"]["A"] = json!("1");
            assert_eq!(rewrite(before, &target), after);
            assert_eq!(rewrite(after, &parse(before)), before);
        }
    }

    fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![any::<i32>().prop_map(Value::from), "[,:{}\"\né]{0,3}".prop_map(Value::from)];
        leaf.prop_recursive(3, 24, 4, |inner| {
            prop::collection::btree_map("[ab,\"]{0,2}", inner, 0..4).prop_map(Value::from_iter)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_document_becomes_any_target(from in any_json(), to in any_json()) {
            for text in [format!("{from}"), format!("{from:#}\n")] {
                prop_assert_eq!(&parse(&rewrite(&text, &to)), &to);
                prop_assert_eq!(&rewrite(&text, &from), &text);
            }
        }
    }
}
