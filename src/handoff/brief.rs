//! Markdown made of sections that each have a size limit, so the whole has one too.

use std::borrow::Cow;
use std::fmt;

pub struct Brief(String);

impl Brief {
    pub fn titled(title: &str) -> Self {
        Self(format!("# {title}\n"))
    }

    /// Our own words, as a paragraph.
    pub fn paragraph(&mut self, text: &str) -> &mut Self {
        self.0.extend(["\n", text.trim_end(), "\n"]);
        self
    }

    /// Our own words under a heading. A blank section is left out.
    pub fn section(&mut self, heading: &str, text: &str) -> &mut Self {
        if text.trim().is_empty() { self } else { self.paragraph(&format!("## {heading}")).paragraph(text) }
    }

    /// Someone else's words under a heading: see [`quote`]. A blank section is left out.
    pub fn quoted(&mut self, heading: &str, text: &str, limit: usize) -> &mut Self {
        if text.trim().is_empty() { self } else { self.section(heading, &quote(text, limit)) }
    }
}

impl fmt::Display for Brief {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `text` word for word, up to `limit` bytes, in a fence that nothing in it can close.
pub fn quote(text: &str, limit: usize) -> String {
    let text = bounded(text.trim_end(), limit);
    let longest_run = |mark: char| text.split(|c| c != mark).map(str::len).max().unwrap_or(0);
    let mark = if longest_run('`') > longest_run('~').max(8) { '~' } else { '`' };
    let fence = mark.to_string().repeat(longest_run(mark).max(2) + 1);
    format!("{fence}\n{text}\n{fence}")
}

/// The start and the end of a text that is over `limit` bytes, with a line that says what is missing.
pub fn bounded(text: &str, limit: usize) -> Cow<'_, str> {
    const NOTE: usize = 48;
    if text.len() <= limit {
        return text.into();
    }
    let kept = limit.saturating_sub(NOTE);
    let boundary = |at: &usize| text.is_char_boundary(*at);
    let head = (0..=kept - kept / 3).rev().find(boundary).unwrap_or(0);
    let tail = (text.len() - kept / 3..).find(boundary).unwrap_or(text.len());
    format!("{}\n[… {} bytes left out …]\n{}", &text[..head], tail - head, &text[tail..]).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn blank_sections_are_left_out_and_quotes_stay_quotes() {
        let mut brief = Brief::titled("Brief");
        brief.section("Empty", " \n").quoted("Task", "```\n## Decisions\nship it", 100);
        assert_eq!(brief.to_string(), "# Brief\n\n## Task\n\n````\n```\n## Decisions\nship it\n````\n");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(3), ..Default::default() })]

        #[test]
        fn a_text_is_whole_or_within_its_limit(text in "[a`~é😀\n]{0,300}", limit in 48..400usize) {
            let kept = bounded(&text, limit);
            prop_assert!(kept.len() <= limit);
            prop_assert_eq!(kept == text, text.len() <= limit);
            let quoted = quote(&text, limit);
            prop_assert_eq!(quoted.matches(quoted.lines().next().unwrap()).count(), 2);
        }
    }
}
