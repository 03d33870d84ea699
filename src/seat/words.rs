//! What the owner has said to a seat, kept word for word across its sessions.

use serde::{Deserialize, Serialize};

use crate::handoff::brief::bounded;
use crate::store::Stored;

pub const TASK_LIMIT: usize = 16 * 1024;
const MESSAGE_LIMIT: usize = 8 * 1024;
const ALL_MESSAGES_LIMIT: usize = 32 * 1024;
/// A message this short is never cut: it is kept whole or left out.
const SHORT: usize = 600;
/// What a message's fence adds to a brief.
const FRAME: usize = 12;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Words {
    /// The first prompt.
    pub task: String,
    pub later: Vec<String>,
    pub left_out: usize,
}

impl Stored for Words {
    const VERSION: u32 = 1;
}

impl Words {
    /// Decisions are short and pasted logs are long, so the longest messages shrink before any is dropped.
    pub fn add(&mut self, text: &str) {
        let text = text.trim();
        if self.task.is_empty() {
            self.task = bounded(text, TASK_LIMIT).into_owned();
            return;
        }
        let message = bounded(text, MESSAGE_LIMIT).into_owned();
        if message.is_empty() || self.later.is_empty() && message == self.task {
            return;
        }
        self.later.retain(|earlier| *earlier != message);
        self.later.push(message);
        while self.later.iter().map(|message| message.len() + FRAME).sum::<usize>() > ALL_MESSAGES_LIMIT {
            let Some((_, earlier)) = self.later.split_last_mut() else { return };
            match earlier.iter_mut().filter(|message| message.len() > SHORT).max_by_key(|long| long.len()) {
                Some(longest) => *longest = bounded(longest, (longest.len() / 2).max(SHORT)).into_owned(),
                None => {
                    self.later.remove(0);
                    self.left_out += 1;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pasted_logs_shrink_before_a_decision_goes() {
        let mut words = Words::default();
        words.add("Port the parser.");
        words.add("Never touch the lexer.");
        (0..30).for_each(|paste| words.add(&format!("log {paste}\n").repeat(5_000)));
        (0..3_000).for_each(|_| words.add("continue"));
        assert_eq!(
            (words.task.as_str(), words.later[0].as_str()),
            ("Port the parser.", "Never touch the lexer.")
        );
        assert_eq!((words.later.len(), words.left_out), (32, 0));
        assert!(words.later.concat().len() <= ALL_MESSAGES_LIMIT);
    }

    #[test]
    fn past_the_limit_the_oldest_go_and_are_counted() {
        let mut words = Words::default();
        (0..=500).for_each(|number| words.add(&format!("{number:-<200}")));
        assert_eq!(words.later.len() + words.left_out, 500);
        assert!(words.task.starts_with("0-") && words.later.last().unwrap().starts_with("500-"));
    }
}
