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
    look: Option<Look>,
    length: u32,
    /// The last batch did nothing but sleep.
    slept: bool,
    /// The call that was counted last, since an event may come twice.
    call: Option<Key>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Look {
    asked: Key,
    seen: Key,
}

impl Stored for Streak {
    const VERSION: u32 = 1;
}

impl Streak {
    /// Counts one batch of the turn `turn`. Returns the streak's length when the model should be
    /// told: at 3, 6, 12 and so on. Commands are parsed only then.
    pub fn add(&mut self, turn: &str, batch: &[ToolResult]) -> Option<u32> {
        let call = Some(batch.first()?.call.key());
        if call == self.call {
            return None;
        }
        let before = *self;
        (self.call, self.slept) = (call, batch.iter().all(is_bare_sleep));
        // One sleep between two looks is part of the polling. A series of sleeps is a streak itself.
        if self.slept && !before.slept && before.look.is_some() {
            return None;
        }
        self.look = digest(turn, batch);
        // Looks with a sleep between them are polling even while the answer changes.
        let paused = || before.slept || batch.iter().any(may_pause);
        let repeats =
            |(last, look): (Look, Look)| last.asked == look.asked && (last.seen == look.seen || paused());
        self.length = if before.look.zip(self.look).is_some_and(repeats) { before.length + 1 } else { 1 };
        let is_due = self.length.is_multiple_of(FIRST_HINT) && (self.length / FIRST_HINT).is_power_of_two();
        (is_due && batch.iter().all(is_look) && !batch.iter().all(is_inert)).then_some(self.length)
    }
}

fn is_bare_sleep(result: &ToolResult) -> bool {
    result
        .call
        .shell_command()
        .is_some_and(|command| command.strip_prefix("sleep ").and_then(duration).is_some())
}

fn may_pause(result: &ToolResult) -> bool {
    result
        .call
        .shell_command()
        .is_some_and(|command| command.contains("sleep ") || command.contains("--delay"))
}

/// `None` if the batch has a tool that does more than look.
fn digest(turn: &str, batch: &[ToolResult]) -> Option<Look> {
    let mut look = Look { asked: Key::of(turn), seen: Key::of("") };
    for ToolResult { call, response } in batch {
        look.seen = look.seen.and(response);
        look.asked = match call.shell_command() {
            Some(command) => look.asked.and(&*command),
            None if LOOKING_TOOLS.contains(&&*call.name) => {
                call.input.fields().fold(look.asked.and(&*call.name), |key, (_, value)| key.and(value.get()))
            }
            None => return None,
        };
    }
    Some(look)
}

fn is_look(result: &ToolResult) -> bool {
    result.call.shell_command().is_none_or(|command| classify::only_looks(&command))
}

fn is_inert(result: &ToolResult) -> bool {
    result.call.shell_command().is_some_and(|command| classify::is_inert(&command))
}
