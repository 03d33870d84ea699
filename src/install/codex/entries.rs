//! Our entries in a `hooks.json`. Codex files each approval under the hook's position, so no change
//! here moves anyone else's hook.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::install::bundle::HOOK_BINARY;
use crate::text::shell_word;

/// No entry has a matcher: a tool of any name can be denied, and Codex's names for them vary by model.
pub const EVENTS: [&str; 12] = [
    "SessionStart",
    "SessionEnd",
    "UserPromptSubmit",
    "PreModelRequest",
    "PostModelRequest",
    "PreToolUse",
    "PostToolUse",
    "SubagentStart",
    "SubagentStop",
    "PreCompact",
    "Stop",
    "Interrupt",
];

/// The waiter ends with its client, or when the next prompt starts another.
const WAITER_SECONDS: u32 = 2_000_000;

pub fn check_shape(file: &Value) -> Result<()> {
    ensure!(file.get("hooks").is_none_or(Value::is_object), "\"hooks\" is not an object");
    for event in EVENTS {
        ensure!(file["hooks"].get(event).is_none_or(Value::is_array), "{event:?} is not a list");
    }
    Ok(())
}

/// Codex drops an `args` list, and runs `command` in a shell. `exec` makes the client our parent.
fn group(event: &str, program: &str) -> Value {
    let command = format!("exec {}", shell_word(program));
    if event != "UserPromptSubmit" {
        return json!({"hooks": [{"type": "command", "command": command}]});
    }
    json!({"hooks": [
        // Without this limit lifted, a brief is cut to 10 KB.
        {"type": "command", "command": command, "additionalContextLimit": 0},
        {"type": "command", "command": format!("{command} --wait"), "async": true, "timeout": WAITER_SECONDS},
    ]})
}

/// The program that `command` runs, if `install` wrote it.
pub fn program_in(command: &str) -> Option<PathBuf> {
    let program = PathBuf::from(shlex::split(command.strip_prefix("exec ")?)?.into_iter().next()?);
    program.ends_with(HOOK_BINARY).then_some(program)
}

fn program_of(hook: &Value) -> Option<PathBuf> {
    program_in(hook["command"].as_str()?)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn is_ours(group: &Value) -> bool {
    let mut hooks = items(&group["hooks"]).peekable();
    hooks.peek().is_some() && hooks.all(|hook| program_of(hook).is_some())
}

/// The hook binary that the file names.
pub fn program(file: &Value) -> Option<PathBuf> {
    let groups = file["hooks"].as_object()?.values().flat_map(items);
    groups.filter(|group| is_ours(group)).find_map(|group| program_of(&group["hooks"][0]))
}

pub fn add(file: &mut Value, program: &str) {
    for event in EVENTS {
        let mut groups: Vec<_> = items(&file["hooks"][event]).cloned().collect();
        match groups.iter_mut().find(|group| is_ours(group)) {
            Some(ours) => *ours = group(event, program),
            None => groups.push(group(event, program)),
        }
        file["hooks"][event] = groups.into();
    }
}

/// `before` is the file as it was before the install: a list that it had stays, even if empty.
pub fn remove(file: &mut Value, before: &Value) {
    let Some(Value::Object(events)) = file.get_mut("hooks") else { return };
    events.retain(|event, groups| {
        let Some(groups) = groups.as_array_mut().filter(|groups| groups.iter().any(is_ours)) else {
            return true;
        };
        while groups.pop_if(|group| is_ours(group)).is_some() {}
        groups.iter_mut().filter(|group| is_ours(group)).for_each(|group| *group = json!({"hooks": []}));
        !groups.is_empty() || before["hooks"].get(event).is_some()
    });
    if events.is_empty()
        && before.get("hooks").is_none()
        && let Some(file) = file.as_object_mut()
    {
        file.remove("hooks");
    }
}
