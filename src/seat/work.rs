//! A worker's one work item, and the flags that its lead should hear of.

use serde::{Deserialize, Serialize};

use crate::amount::Tokens;

/// These look like issue keys and are not.
const STANDARDS: [&str; 16] = [
    "ADR", "AES", "BSD", "CRC", "CVE", "CWE", "ECMA", "GPL", "GPT", "HTTP", "IEEE", "ISO", "PEP", "RFC",
    "SHA", "UTF",
];
const MOST_RELATED: usize = 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    pub item: Option<String>,
    /// Keys that came with the task, or beside the item.
    related: Vec<String>,
    has_task: bool,
    pub flags: Vec<Flag>,
    /// The lead's reason for keeping a flagged worker.
    pub kept: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flag {
    Context(Tokens),
    SecondWorkItem(String),
}

impl Work {
    pub fn on(item: Option<String>) -> Self {
        Self { item, ..Self::default() }
    }

    /// Raised once in a session.
    pub fn weigh(&mut self, context: Tokens, limit: Tokens) -> Option<Flag> {
        let raised = self.flags.iter().any(|flag| matches!(flag, Flag::Context(_)));
        (context >= limit && !raised).then(|| self.raise(Flag::Context(context)))
    }

    /// A message that names another key, and nothing that the worker already holds, is new work.
    pub fn hear(&mut self, message: &str) -> Option<Flag> {
        let keys: Vec<_> = keys(message).take(MOST_RELATED).collect();
        let is_task = !std::mem::replace(&mut self.has_task, true);
        let first = keys.first()?;
        let item = self.item.get_or_insert_with(|| (*first).to_owned()).to_ascii_uppercase();
        let known = |key: &str| {
            key == item
                || key.strip_prefix('#') == Some(&item)
                || self.related.iter().any(|other| other == key)
        };
        let related = is_task || keys.iter().any(|key| known(key));
        let new: Vec<_> = keys.iter().filter(|key| !known(key)).map(|key| (*key).to_owned()).collect();
        self.related.extend(new);
        self.related.drain(..self.related.len().saturating_sub(MOST_RELATED));
        // Beside keys such as ABC-12, "#3" is a pull request or a point in a list.
        let numbered = item.trim_start_matches('#').bytes().all(|byte| byte.is_ascii_digit());
        let other = keys.iter().find(|key| !related && (numbered || !key.starts_with('#')))?;
        self.flags.retain(|flag| matches!(flag, Flag::Context(_)));
        Some(self.raise(Flag::SecondWorkItem((*other).to_owned())))
    }

    /// A fresh session is small again, and still holds the same work.
    pub fn restart(&mut self) {
        self.kept = None;
        self.flags.retain(|flag| !matches!(flag, Flag::Context(_)));
    }

    fn raise(&mut self, flag: Flag) -> Flag {
        self.kept = None;
        self.flags.push(flag.clone());
        flag
    }
}

impl std::fmt::Display for Flag {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Context(context) => write!(f, "its context reached {} tokens", context.short()),
            Self::SecondWorkItem(key) => write!(f, "it was given a second work item, {key}"),
        }
    }
}

/// Words such as `ABC-123` and `#123`.
fn keys(text: &str) -> impl Iterator<Item = &str> {
    let is_number =
        |text: &str| (1..8).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    let is_project = |name: &str| {
        (2..=10).contains(&name.len())
            && name.starts_with(|first: char| first.is_ascii_uppercase())
            && !name.contains(|c: char| c.is_ascii_lowercase() || c == '#')
            && !STANDARDS.contains(&name)
    };
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '#').filter(move |word| {
        word.strip_prefix('#').is_some_and(is_number)
            || word.split_once('-').is_some_and(|(name, number)| is_project(name) && is_number(number))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flagged(item: Option<&str>, messages: &[&str]) -> Vec<String> {
        let mut work = Work::on(item.map(str::to_owned));
        let flags = messages.iter().filter_map(|message| work.hear(message));
        flags.map(|flag| flag.to_string().rsplit(' ').next().unwrap().to_owned()).collect()
    }

    #[test]
    fn only_an_unrelated_key_is_a_second_item_and_only_once() {
        let messages = [
            "Fix the parser; APP-2 has the background.",
            "See APP-2 again. Use UTF-8 and SHA-256, and address review point #3.",
            "APP-1 is blocked by OPS-9.",
            "OPS-9 has landed.",
            "Now take https://tracker.example/issue/APP-77.",
            "How is APP-77 going?",
        ];
        assert_eq!(flagged(Some("app-1"), &messages), ["APP-77"]);
        assert_eq!(flagged(Some("12"), &["Start.", "More on #12.", "Do #40 next."]), ["#40"]);
        assert_eq!(flagged(None, &["Take APP-1.", "Take APP-2."]), ["APP-2"]);
    }

    #[test]
    fn the_context_flag_is_inclusive_and_raised_once_in_a_session() {
        let (mut work, limit) = (Work::default(), Tokens(300_000));
        let raised = [299_999, 300_000, 400_000].map(|context| work.weigh(Tokens(context), limit).is_some());
        assert_eq!(raised, [false, true, false]);
        work.restart();
        assert!(work.weigh(limit, limit).is_some());
    }
}
