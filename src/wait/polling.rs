//! Noticing the same look taken again and again.

use serde::{Deserialize, Serialize};

use super::classify;
use super::shell::duration;
use crate::host::ToolResult;
use crate::ids::Key;
use crate::store::Stored;

const FIRST_HINT: u32 = 3;
/// Tools other than the shell that only report.
const LOOKING_TOOLS: [&str; 7] =
    ["Read", "Grep", "Glob", "TaskOutput", "BashOutput", "ListAgents", "WebFetch"];

/// One agent's run of equal batches.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Streak {
    look: Option<Key>,
    /// The call that was counted last, since an event may come twice.
    call: Option<Key>,
    length: u32,
}

impl Stored for Streak {
    const VERSION: u32 = 1;
}

impl Streak {
    /// Counts one batch of the turn `turn`. Returns the streak's length when the model should be
    /// told: at 3, 6, 12 and so on. Commands are parsed only then.
    pub fn add(&mut self, turn: &str, batch: &[ToolResult]) -> Option<u32> {
        let call = batch.first().map(|result| result.call.key());
        if call == self.call || batch.iter().all(is_bare_sleep) {
            return None;
        }
        let look = digest(turn, batch);
        *self = match look {
            None => Self::default(),
            _ if look == self.look => Self { look, call, length: self.length.saturating_add(1) },
            _ => Self { look, call, length: 1 },
        };
        let is_due = self.length.is_multiple_of(FIRST_HINT) && (self.length / FIRST_HINT).is_power_of_two();
        (is_due && batch.iter().all(is_look)).then_some(self.length)
    }
}

/// A short sleep between two looks is part of the polling.
fn is_bare_sleep(result: &ToolResult) -> bool {
    result
        .call
        .shell_command()
        .is_some_and(|command| command.strip_prefix("sleep ").and_then(duration).is_some())
}

/// A look that sleeps first is polling even while its answer changes.
fn may_pause(command: &str) -> bool {
    command.contains("sleep ") || command.contains("--delay")
}

/// `None` if the batch has a tool that does more than look.
fn digest(turn: &str, batch: &[ToolResult]) -> Option<Key> {
    batch.iter().try_fold(Key::of(turn), |key, ToolResult { call, response }| match call.shell_command() {
        Some(command) if may_pause(&command) => Some(key.and(&*command)),
        Some(command) => Some(key.and(&*command).and(response)),
        None if LOOKING_TOOLS.contains(&&*call.name) => Some(
            call.input.fields().fold(key.and(&*call.name), |key, (_, it)| key.and(it.get())).and(response),
        ),
        None => None,
    })
}

fn is_look(result: &ToolResult) -> bool {
    result.call.shell_command().is_none_or(|command| classify::only_looks(&command))
}
