//! The cap, through the two binaries and without a client.

mod admission;
mod commands;
mod faults;
mod meter;
mod properties;
mod store;

use serde_json::{Value, json};

use crate::support::{HookOutput, Message, Sandbox};

/// The prior projection of one agent: the p90 of `skill/calibration.json`.
pub const AGENT: u64 = 1_426_157;
const SESSION: &str = "s1";

/// A session whose one call of 20,100 tokens is on disk.
fn session(cap: &str) -> Sandbox {
    let sandbox = Sandbox::new().env("TOKENSTILE_CAP", cap).env("TOKENSTILE_RESERVE", "250K");
    fire(&sandbox, "SessionStart", json!({"source": "startup"}));
    sandbox.main_transcript(SESSION).append(Message::new("m0", 20_000, 100));
    sandbox
}

/// The smallest cap under which [`session`] admits this many agents: its call, the reserve, and two calls to stop.
fn cap_for(agents: u64) -> u64 {
    agents * AGENT + 250_000 + 3 * 20_100
}

fn fire(sandbox: &Sandbox, event: &str, fields: Value) -> HookOutput {
    let output = sandbox.hook(&sandbox.payload(SESSION, event, fields));
    assert_eq!(output.code, Some(0), "{output:?}");
    output
}

fn agent_call(id: &str) -> Value {
    json!({"tool_name": "Agent", "tool_input": {"prompt": "work"}, "tool_use_id": id})
}

fn dispatch(sandbox: &Sandbox, id: &str) -> HookOutput {
    fire(sandbox, "PreToolUse", agent_call(id))
}

fn step(sandbox: &Sandbox, tool: &str) -> HookOutput {
    let call = json!({"tool_name": "Edit", "tool_input": {}, "tool_use_id": tool, "tool_response": "ok"});
    fire(sandbox, "PostToolBatch", json!({"tool_calls": [call]}))
}

fn slash(sandbox: &Sandbox, name: &str, arguments: &str) -> Value {
    let fields = json!({"command_name": name, "command_args": arguments});
    fire(sandbox, "UserPromptExpansion", fields).json.unwrap_or_default()
}

fn figure(sandbox: &Sandbox, name: &str) -> u64 {
    let status = sandbox.status(SESSION);
    status[name].as_u64().unwrap_or_else(|| panic!("no {name} in {status}"))
}

fn run_dir(sandbox: &Sandbox) -> std::path::PathBuf {
    sandbox.tokenstile_home().join("runs").join(sandbox.status(SESSION)["run"].as_str().unwrap())
}

/// Calls of 100,100 tokens until the run stops. Returns what each step was answered.
fn run_to_the_stop(sandbox: &Sandbox) -> Vec<Value> {
    let mut answers = Vec::new();
    while answers.last().is_none_or(|answer: &Value| answer["continue"] != false) {
        let tool = format!("t{}", answers.len());
        sandbox.main_transcript(SESSION).append(Message::new(&tool, 100_000, 100).tool(
            &tool,
            "Edit",
            json!({}),
        ));
        answers.push(step(sandbox, &tool).json.unwrap_or_default());
        assert!(answers.len() < 100, "the run never stopped");
    }
    answers
}
