//! What the two ends of a Codex rollout say about its thread now.

use std::collections::BTreeMap;
use std::path::Path;

use crate::host::ToolCall;
use crate::host::json::Object;
use crate::meter::latest::{find_from_end, find_from_start};
use crate::meter::scan::{Scanner, word};

pub struct Thread {
    /// Begun by `codex exec`.
    pub headless: bool,
    /// Begun with its parent's history.
    pub forked: bool,
    /// An agent's address, such as `/root/tests`.
    pub path: Option<String>,
}

#[derive(PartialEq, Eq)]
pub struct Permissions {
    pub sandbox: String,
    pub approval: String,
}

pub fn thread(rollout: &Path) -> Option<Thread> {
    let first_line = |line: &[u8]| {
        Some(Scanner::new(line).find(&["payload"]).map(|meta| Thread {
            headless: word(meta.text_at(&["source"])) == b"exec",
            forked: meta.text_at(&["forked_from_id"]).is_some(),
            path: text(meta, &["agent_path"]),
        }))
    };
    find_from_start(rollout, first_line)?
}

/// Those of the first turn and of the last.
pub fn permissions(rollout: &Path) -> Option<[Permissions; 2]> {
    let of_turn = |line: &[u8]| {
        let turn = Scanner::new(line).find(&["payload"]).filter(|_| kind(line).0 == b"turn_context")?;
        // A policy that is a table of finer choices is taken for the one that asks.
        let approval = text(turn, &["approval_policy"]).unwrap_or("on-request".into());
        Some(Permissions { sandbox: text(turn, &["sandbox_policy", "type"])?, approval })
    };
    Some([find_from_start(rollout, of_turn)?, find_from_end(rollout, of_turn)?])
}

/// The ids of the commands that were left running. Their states are written as changes to a full copy.
pub fn running_commands(rollout: &Path) -> Vec<String> {
    let mut running = BTreeMap::new();
    find_from_end(rollout, |line| {
        let payload = Scanner::new(line).find(&["payload"])?;
        match kind(line) {
            (b"event_msg", b"item_completed") => {
                running.entry(text(payload, &["item", "process_id"])?).or_insert(false);
            }
            (b"world_state", _) => {
                let state = serde_json::from_slice::<Object>(line).ok()?.object("payload");
                let sessions = state.object("state").object("command_sessions").object("sessions");
                for (id, change) in sessions.fields() {
                    let status = sessions.object(id).text("status");
                    if status.is_some() || change.get() == "null" {
                        running
                            .entry(id.to_owned())
                            .or_insert(status.is_some_and(|status| status == "Running"));
                    }
                }
                return state.flag("full").then_some(());
            }
            _ => {}
        }
        None
    });
    running.into_iter().filter_map(|(id, runs)| runs.then_some(id)).collect()
}

/// What `role` said, if the line is a message of theirs.
pub fn message(line: &[u8], role: &str) -> Option<String> {
    let message =
        Scanner::new(line).find(&["payload"]).filter(|_| kind(line) == (b"response_item", b"message"))?;
    let blocks =
        message.find(&["content"]).filter(|_| word(message.text_at(&["role"])) == role.as_bytes())?;
    Some(blocks.items().filter_map(|block| text(block, &["text"])).collect::<Vec<_>>().join("\n"))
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

fn text(json: Scanner, path: &[&str]) -> Option<String> {
    json.text_at(path).map(|text| text.decode().into_owned())
}
