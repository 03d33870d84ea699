//! What the owner has said to a seat, kept word for word across its sessions.

use serde::{Deserialize, Serialize};

use crate::handoff::brief::bounded;
use crate::store::Stored;

const TASK_LIMIT: usize = 16 * 1024;
const MESSAGE_LIMIT: usize = 8 * 1024;
const LATER_MESSAGES_LIMIT: usize = 32 * 1024;
/// A message this short is never cut: it is kept whole or left out.
const SHORT: usize = 600;
/// What a message's fence adds to a brief.
const FRAME: usize = 12;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Words {
    /// The first is the task.
    pub messages: Vec<Message>,
    pub left_out: usize,
}

impl Stored for Words {
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub text: String,
    /// Known to have reached the model. Another hook may have blocked a prompt for holding a secret.
    pub heard: bool,
}

impl Words {
    /// Decisions are short and pasted logs are long, so the longest messages shrink before any is dropped.
    pub fn add(&mut self, text: &str, heard: bool) {
        let (text, messages) = (text.trim(), &mut self.messages);
        if text.is_empty() || messages.last().is_some_and(|last| last.text == text) {
            return;
        }
        let text = bounded(text, if messages.is_empty() { TASK_LIMIT } else { MESSAGE_LIMIT }).into_owned();
        if let Some(repeated) = messages.iter().skip(1).position(|earlier| earlier.text == text) {
            messages.remove(1 + repeated);
        }
        messages.push(Message { text, heard });
        while messages[1..].iter().map(|later| later.text.len() + FRAME).sum::<usize>() > LATER_MESSAGES_LIMIT
        {
            let newest = messages.len() - 1;
            let between = messages[1..newest].iter_mut().map(|message| &mut message.text);
            match between.filter(|text| text.len() > SHORT).max_by_key(|text| text.len()) {
                Some(longest) => *longest = bounded(longest, (longest.len() / 2).max(SHORT)).into_owned(),
                None => {
                    messages.remove(1);
                    self.left_out += 1;
                }
            }
        }
    }

    /// `prompts` are those that joined the conversation; `None` if none was blocked.
    pub fn confirm(&mut self, prompts: Option<&[String]>) {
        for message in self.messages.iter_mut().filter(|message| !message.heard) {
            // By words, since the client rearranges a slash command and we may have cut the middle out.
            let lines = message.text.trim_start_matches('/').lines().filter(|line| !line.starts_with("[… "));
            let words = lines.flat_map(str::split_whitespace);
            let is_it = |prompt: &String| words.clone().all(|word| prompt.contains(word));
            message.heard = prompts.is_none_or(|prompts| prompts.iter().any(is_it));
        }
    }

    pub fn drop_unheard(&mut self) {
        self.messages.retain(|message| message.heard);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(words: &Words) -> Vec<&str> {
        words.messages.iter().map(|message| message.text.as_str()).collect()
    }

    #[test]
    fn pasted_logs_shrink_before_a_decision_goes() {
        let mut words = Words::default();
        words.add("Port the parser.", true);
        words.add("Never touch the lexer.", true);
        (0..30).for_each(|paste| words.add(&format!("log {paste}\n").repeat(5_000), true));
        (0..3_000).for_each(|turn| words.add(["continue", "yes"][turn % 2], true));
        assert_eq!(texts(&words)[..2], ["Port the parser.", "Never touch the lexer."]);
        assert_eq!((words.messages.len(), words.left_out), (34, 0));
        assert!(texts(&words)[1..].concat().len() <= LATER_MESSAGES_LIMIT);
    }

    #[test]
    fn past_the_limit_the_oldest_go_and_are_counted() {
        let mut words = Words::default();
        (0..500).for_each(|number| words.add(&format!("{number:-<200}"), true));
        let texts = texts(&words);
        assert_eq!(texts.len() + words.left_out, 500);
        assert!(texts[0].starts_with("0-") && texts.last().unwrap().starts_with("499-"));
    }

    #[test]
    fn a_blocked_prompt_is_dropped_and_its_correction_kept() {
        let (mut words, paste) = (Words::default(), "a long log\n".repeat(2_000));
        for typed in ["Deploy with key sk-123 now", "Deploy with key $KEY now", "/ship to staging", &paste] {
            words.add(typed, false);
        }
        let command = "<command-name>/gstack:ship</command-name><command-args>to staging</command-args>";
        words.confirm(Some(&["Deploy with key $KEY now".into(), command.into(), paste]));
        words.drop_unheard();
        assert_eq!(texts(&words)[..2], ["Deploy with key $KEY now", "/ship to staging"]);
        assert_eq!(words.messages.len(), 3);
    }
}
