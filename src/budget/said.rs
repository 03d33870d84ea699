//! The owner's latest prompts, kept to check a claimed approval against.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::ids::SessionId;
use crate::store::{Home, Journal, JournalError, Stored};
use crate::text;

const MOST_PROMPTS: usize = 4;
const LONGEST_PROMPT: usize = 2_000;

#[derive(Default, Serialize, Deserialize)]
struct Said(Vec<(Time, String)>);

impl Stored for Said {
    const VERSION: u32 = 1;
}

fn path(home: &Home, session: &SessionId) -> PathBuf {
    home.join(format!("sessions/{session}/said.jsonl"))
}

pub fn note(home: &Home, session: &SessionId, now: Time, prompt: &str) -> Result<(), JournalError> {
    Journal::update(&path(home, session), |Said(prompts)| {
        prompts.push((now, text::clip(prompt, LONGEST_PROMPT).into_owned()));
        prompts.drain(..prompts.len().saturating_sub(MOST_PROMPTS));
    })
}

/// Whether `words` stand together in a prompt typed at or after `time`, whatever their case and punctuation.
pub fn since(home: &Home, session: &SessionId, time: Time, words: &str) -> bool {
    let plain = |text: &str| {
        let text = text.to_lowercase();
        text.split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .map(|word| format!(" {word} "))
            .collect::<String>()
    };
    let (claimed, Said(prompts)) =
        (plain(words), Journal::peek(&path(home, session)).ok().flatten().unwrap_or_default());
    !claimed.is_empty() && prompts.iter().any(|(at, prompt)| *at >= time && plain(prompt).contains(&claimed))
}
