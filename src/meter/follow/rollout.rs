//! What the two ends of a Codex rollout say about its thread now.

use std::ops::ControlFlow;
use std::path::Path;

use super::Cursor;
use crate::host::ToolCall;
use crate::host::json::Object;
use crate::meter::latest::find_from_end;
use crate::meter::scan::{Scanner, word};

pub struct Thread {
    /// Begun by `codex exec`.
    pub headless: bool,
    /// Begun with its parent's history.
    pub forked: bool,
    /// An agent's address, such as `/root/tests`.
    pub path: Option<String>,
}

pub fn thread(rollout: &Path) -> Option<Thread> {
    let mut thread = None;
    let first_line = |line: &[u8]| {
        thread = Scanner::new(line).find(&["payload"]).map(|meta| Thread {
            headless: word(meta.text_at(&["source"])) == b"exec",
            forked: meta.text_at(&["forked_from_id"]).is_some(),
            path: meta.text_at(&["agent_path"]).map(|path| path.decode().into_owned()),
        });
        ControlFlow::Break(())
    };
    Cursor::default().advance(rollout, first_line).ok()?;
    thread
}

/// Whether the thread's last turn is over. One that fails or is interrupted fires no `Stop`.
pub fn is_idle(rollout: &Path) -> bool {
    let state = find_from_end(rollout, |line| match kind(line) {
        (b"event_msg", b"task_complete" | b"turn_aborted") => Some(true),
        (b"event_msg", b"task_started") | (b"token_usage_record", _) => Some(false),
        _ => None,
    });
    state.unwrap_or(false)
}

/// What `describe` makes of each function call, in order, of the latest reply. Empty unless that
/// reply holds the call `id`.
pub fn reply_holding<T>(rollout: &Path, id: &str, describe: impl Fn(&ToolCall) -> T) -> Vec<T> {
    let (mut calls, mut holds, mut records) = (Vec::new(), false, 0);
    find_from_end(rollout, |line| {
        match kind(line) {
            (b"response_item", b"function_call") => {
                let item = serde_json::from_slice::<Object>(line).ok()?.object("payload");
                let text = |name| item.text(name).unwrap_or_default();
                let arguments = text("arguments");
                let input = serde_json::from_str(&arguments).unwrap_or_default();
                let call = ToolCall { id: text("call_id"), name: text("namespace") + text("name"), input };
                holds |= call.id == id;
                calls.push(describe(&call));
            }
            // A reply's record follows its calls, and may not be written yet.
            (b"token_usage_record", _) => records += 1 + usize::from(!calls.is_empty()),
            (b"event_msg", b"task_started") => return Some(()),
            _ => {}
        }
        (records > 1).then_some(())
    });
    calls.reverse();
    if holds { calls } else { Vec::new() }
}

fn kind(line: &[u8]) -> (&[u8], &[u8]) {
    let record = Scanner::new(line);
    (word(record.text_at(&["type"])), word(record.text_at(&["payload", "type"])))
}
