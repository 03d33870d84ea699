//! A word's value, as far as it is known before the command runs.
//!
//! brush-parser has a grammar for words too, but it is exponential in unmatched parentheses, which
//! any commit message may hold. This is one pass.

use std::collections::BTreeMap;

pub type Variables = BTreeMap<String, String>;

/// Longer values are no duration, count or program name, and could double with each assignment.
pub const LONGEST_VALUE: usize = 512;

#[derive(Default)]
pub struct Expanded<'a> {
    pub text: String,
    /// The source of each `$(…)` and `` `…` ``.
    pub substitutions: Vec<&'a str>,
}

pub fn expand<'a>(word: &'a str, variables: &Variables) -> Expanded<'a> {
    let mut expanded = Expanded::default();
    let (mut rest, mut quoted) = (word, false);
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        let (text, length) = match first {
            '"' => {
                quoted = !quoted;
                ("", 1)
            }
            '\'' if !quoted => after.find('\'').map_or((after, rest.len()), |end| (&after[..end], end + 2)),
            '\\' if !quoted || after.starts_with(['$', '`', '"', '\\']) => {
                let escaped = after.chars().next().map_or(0, char::len_utf8);
                (&after[..escaped], 1 + escaped)
            }
            '`' => {
                let end = after.find('`');
                expanded.substitutions.extend(end.map(|end| &after[..end]));
                let length = end.map_or(rest.len(), |end| end + 2);
                (&rest[..length], length)
            }
            '$' if !quoted && after.starts_with('\'') => {
                let (text, beyond) = after[1..].split_once('\'').unwrap_or((&after[1..], ""));
                expanded.text.push_str(&text.replace("\\n", "\n"));
                rest = beyond;
                continue;
            }
            '$' => {
                rest = &rest[expanded.push_expansion(rest, variables)..];
                continue;
            }
            _ => (&rest[..first.len_utf8()], first.len_utf8()),
        };
        expanded.text.push_str(text);
        rest = &rest[length..];
    }
    expanded
}

impl<'a> Expanded<'a> {
    /// Adds the expansion that `source` starts with, and returns its length.
    fn push_expansion(&mut self, source: &'a str, variables: &Variables) -> usize {
        let name_length = source[1..].bytes().take_while(|byte| is_name_byte(*byte)).count();
        let length = match source.as_bytes().get(1) {
            Some(b'(') => closing(source, b'(', b')'),
            Some(b'{') => closing(source, b'{', b'}'),
            _ => 1 + name_length,
        };
        let typed = &source[..length];
        let inside = |open, close| typed.strip_prefix(open)?.strip_suffix(close);
        let value = if let Some(expression) = inside("$((", "))") {
            arithmetic(expression, variables).map(|number| number.to_string())
        } else if let Some(script) = inside("$(", ")") {
            self.substitutions.push(script);
            None
        } else {
            let name = inside("${", "}").unwrap_or(&typed[1..]);
            let (name, default) = name.split_once(":-").map_or((name, None), |(name, it)| (name, Some(it)));
            variables.get(name).map(String::as_str).or(default).map(str::to_owned)
        };
        self.text.push_str(value.as_deref().unwrap_or(typed));
        length
    }
}

pub fn is_name_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_'
}

/// The length of `source` up to and including the bracket that closes its first.
fn closing(source: &str, open: u8, close: u8) -> usize {
    let (mut depth, mut quote, mut escaped) = (0_usize, None, false);
    for (at, byte) in source.bytes().enumerate() {
        match (byte, quote) {
            _ if escaped => escaped = false,
            (b'\\', None | Some(b'"')) => escaped = true,
            (_, Some(opened)) if byte == opened => quote = None,
            (_, Some(_)) => {}
            // A heredoc's quotes and brackets mean nothing, so the rest of the word is taken whole.
            (b'<', _) if source[at..].starts_with("<<") => {
                return source.rfind(char::from(close)).map_or(source.len(), |last| last + 1);
            }
            (b'\'' | b'"', _) => quote = Some(byte),
            _ if byte == open => depth += 1,
            _ if byte == close && depth == 1 => return at + 1,
            _ if byte == close => depth -= 1,
            _ => {}
        }
    }
    source.len()
}

/// Sums of products, which is how durations are written: `5 * 60`. Random jitter counts as nothing.
fn arithmetic(expression: &str, variables: &Variables) -> Option<u64> {
    let factor = |text: &str| {
        let text = text.trim().trim_start_matches('$');
        variables.get(text).map_or(text, String::as_str).parse::<u64>().ok()
    };
    let product = |term: &str| term.split('*').try_fold(1_u64, |so_far, it| so_far.checked_mul(factor(it)?));
    expression
        .split('+')
        .filter(|term| !term.contains("RANDOM"))
        .try_fold(0_u64, |so_far, term| so_far.checked_add(product(term)?))
}
