//! What the changes of a seat or a pane mean for whoever leads it.

use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::text::{clip, printable};

/// Of an agent's last reply. The client cuts a Monitor's line at 500 characters.
const WORDS_CHARS: usize = 300;
/// A dialog's choices and a prompt for input are within this many rows of the bottom.
const FOOT_ROWS: usize = 4;
/// The client's passing hints are set to the right, above its input box.
const HINT_INDENT: &str = "                ";
const SHELLS: [&str; 7] = ["sh", "bash", "zsh", "fish", "dash", "ksh", "nu"];

crate::word_enum!(Condition {
    Working = "working",
    /// Its turn is over, but commands that it started still run.
    Settled = "settled with background work running",
    Done = "done",
    Asking = "asking",
    Blocked = "blocked",
    Failed = "failed",
    Gone = "gone",
});

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Look {
    pub condition: Condition,
    /// The agent's last words, or what shows the condition.
    pub words: String,
    /// Tells two turns with the same ending apart.
    pub at: Option<Time>,
}

impl Look {
    pub fn new(condition: Condition, words: &str) -> Self {
        Self { condition, words: printable(&clip(words.trim(), WORDS_CHARS)), at: None }
    }

    /// How a turn with this reply ended.
    pub fn after_reply(reply: &str, background_work: bool) -> Self {
        let last_line = reply.trim().lines().last().unwrap_or_default();
        if last_line.trim_end_matches(['*', '_', ')', '"']).ends_with(['?', '？']) {
            return Self::new(Condition::Asking, last_line);
        }
        Self::new(if background_work { Condition::Settled } else { Condition::Done }, reply)
    }

    /// The notice for coming to this. It is marked, so that each filter after ours reads it the same way.
    pub fn notice(&self, subject: &str) -> Option<String> {
        let mark = match self.condition {
            Condition::Working => return None,
            Condition::Settled => super::Mark::Progress,
            Condition::Done => super::Mark::Outcome,
            Condition::Asking => super::Mark::Decision,
            Condition::Blocked | Condition::Failed | Condition::Gone => super::Mark::Blocker,
        };
        let separator = if self.words.is_empty() { "" } else { ": " };
        Some(format!("[{mark}] {subject} {}{separator}{}", self.condition, self.words))
    }
}

/// A tmux pane at one moment.
#[derive(Default)]
pub struct Capture<'a> {
    pub screen: &'a str,
    /// The name of its foreground program.
    pub command: &'a str,
    /// The exit code, if its program has ended and tmux keeps the pane.
    pub ended: Option<&'a str>,
}

/// Follows one pane from capture to capture.
#[derive(Default)]
pub struct PaneReader {
    ran_program: bool,
    showed_agent: bool,
    last: Option<Look>,
}

impl PaneReader {
    /// `None` until two captures in a row agree, since an agent looks idle for a moment between turns.
    pub fn read(&mut self, capture: &Capture) -> Option<Look> {
        let look = self.look(capture);
        self.last.replace(look.clone()).filter(|last| *last == look)
    }

    fn look(&mut self, capture: &Capture) -> Look {
        let rows: Vec<_> = capture.screen.lines().map(str::trim_end).filter(|row| !row.is_empty()).collect();
        let in_shell = SHELLS.contains(&capture.command.trim_start_matches('-'));
        match capture.ended {
            Some("0") if self.showed_agent => return Look::new(Condition::Gone, "its agent exited"),
            Some("0") => return Look::new(Condition::Done, "exit code 0"),
            Some("") => return Look::new(Condition::Failed, "ended by a signal"),
            Some(code) => return Look::new(Condition::Failed, &format!("exit code {code}")),
            None if in_shell && self.ran_program && self.showed_agent => {
                return Look::new(Condition::Gone, "its agent exited to the shell");
            }
            None if in_shell && self.ran_program => return Look::new(Condition::Done, "back at its shell"),
            None => {}
        }
        let agent = agent_look(&rows);
        if !in_shell {
            // A program that follows a spell at the shell is another one.
            let resumed = self.last.as_ref().is_some_and(|last| last.condition == Condition::Gone);
            (self.ran_program, self.showed_agent) = (true, self.showed_agent && !resumed || agent.is_some());
        }
        agent.or_else(|| dialog(&rows)).unwrap_or_else(|| Look::new(Condition::Working, ""))
    }
}

/// `Some` if the screen has Claude Code's input box.
fn agent_look(rows: &[&str]) -> Option<Look> {
    let opens_box = |pair: &[&str]| pair[0].starts_with('─') && pair[1].starts_with(['❯', '!']);
    let (above, below) = rows.split_at(rows.windows(2).rposition(opens_box)?);
    let is_spinner = |row: &&str| row.starts_with(['·', '✢', '✳', '✶', '✻', '✽', '*']);
    let start = above.iter().rposition(|row| row.starts_with(['●', '⏺', '∷', '❯']));
    let last_turn = &above[start.unwrap_or(0)..];
    let spinner = last_turn.iter().copied().rfind(is_spinner).unwrap_or_default();
    if spinner.contains('…')
        || spinner.contains("Waiting for")
        || below.iter().any(|row| row.contains("esc to interrupt"))
    {
        return Some(Look::new(Condition::Working, ""));
    }
    // With no turn on the screen there is nothing to report yet.
    if start.is_none() && spinner.is_empty() {
        return Some(Look::new(Condition::Working, ""));
    }
    let reply = last_turn.iter().take_while(|row| !is_spinner(row) && !row.starts_with(HINT_INDENT));
    let reply: Vec<_> =
        reply.map(|row| row.trim_start_matches(['●', '⏺', '∷', '⎿', ' ', '\u{a0}'])).collect();
    Some(match reply.iter().find(|row| row.starts_with("API Error")) {
        Some(error) => Look::new(Condition::Failed, error),
        None => Look::after_reply(
            &reply.join("\n"),
            spinner.contains("shell still running") || spinner.contains("shells still running"),
        ),
    })
}

fn dialog(rows: &[&str]) -> Option<Look> {
    let foot = rows[rows.len().saturating_sub(FOOT_ROWS)..].join("\n").to_lowercase();
    let last = foot.lines().last()?;
    let waits = ["esc to cancel", "enter to confirm"].iter().any(|keys| foot.contains(keys))
        || ["[y/n]", "(y/n)", "(yes/no", "password:", "passphrase"]
            .iter()
            .any(|prompt| last.contains(prompt));
    let question = rows.iter().rev().take(20).find(|row| row.ends_with('?')).or(rows.last())?;
    waits.then(|| Look::new(Condition::Blocked, question))
}
