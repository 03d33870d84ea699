use std::fs;

use fastrand::Rng;
use serde_json::{Value, json};

use super::{fixtures, fuzz};
use crate::support::{HookOutput, Message, Sandbox};

/// Left out of the corpus and put back afterwards, so that no mutation names a file outside the sandbox.
const PATHS: [&str; 3] = ["transcript_path", "agent_transcript_path", "cwd"];

/// What Claude Code was recorded sending, and then the shapes that only Codex and the mod send.
fn corpus() -> Vec<Vec<u8>> {
    let recorded = fs::read_to_string(fixtures().join("hook-payloads.jsonl")).unwrap();
    let usage = json!({"input_tokens": 20_000, "cache_read_input_tokens": 9, "output_tokens": 50});
    let tool = |name: &str, input: Value| json!({"hook_event_name": "PreToolUse", "tool_name": name, "tool_input": input, "tool_use_id": "c1"});
    let written = [
        tool("collaborationspawn_agent", json!({"task_name": "tests", "fork_turns": "none"})),
        tool("collaborationfollowup_task", json!({"target": "/root/tests"})),
        tool("clocksleep", json!({"duration_ms": 30_000})),
        json!({"hook_event_name": "PreModelRequest", "turn_id": "t1"}),
        json!({"hook_event_name": "PostModelRequest", "turn_id": "t1", "token_usage": usage}),
        json!({"hook_event_name": "UserPromptSubmit", "prompt": "tokenstile cap none"}),
        json!({"hook_event_name": "UserPromptExpansion", "command_name": "tokenstile:budget", "command_args": ""}),
        json!({"hook_event_name": "mod:requesting"}),
        json!({"hook_event_name": "mod:replied", "usage": usage, "tool_calls": [tool("Agent", json!({}))]}),
        json!({"hook_event_name": "mod:spawning", "tool_use_id": "c1", "agent_type": "Explore"}),
        json!({"hook_event_name": "mod:seat.look", "status": "idle", "draft": false}),
        json!({"hook_event_name": "mod:notice.teammate", "from": "ada", "text": "[progress] half way"}),
    ];
    let payloads = recorded.lines().map(|line| serde_json::from_str(line).unwrap()).chain(written);
    let without_paths = |mut payload: Value| {
        payload["session_id"] = "s1".into();
        payload.as_object_mut().unwrap().retain(|name, _| !PATHS.contains(&name.as_str()));
        payload.to_string().into_bytes()
    };
    payloads.map(without_paths).collect()
}

/// Of two fields with one name, the first counts.
fn placed(sandbox: &Sandbox, input: &[u8], random: &mut Rng) -> Vec<u8> {
    let transcript = if random.bool() { sandbox.transcript("s1") } else { sandbox.path("rollout-s1.jsonl") };
    let paths = PATHS.iter().zip([&transcript, &transcript, &sandbox.project()].map(|path| json!(path)));
    let fields: String = paths.map(|(name, path)| format!("\"{name}\":{path},")).collect();
    [b"{", fields.as_bytes(), input.get(1..).unwrap_or_default()].concat()
}

/// Exit 2 would block the host, and `allow` would skip the user's permission prompt.
pub fn assert_harmless(sandbox: &Sandbox, payload: &[u8]) -> HookOutput {
    // A hook that hangs is ended by the limit on its processor time.
    let output =
        HookOutput::of(sandbox.command("sh").args(["-c", "ulimit -t 5 && exec tokenstile-hook"]), payload);
    let ends_session = memchr::memmem::find(payload, b"SessionEnd").is_some();
    assert!(output.code == Some(0) || ends_session && output.code == Some(1), "{output:?}");
    let answer = output.json.clone().unwrap_or_default();
    assert!(!output.stderr.contains("panicked"), "{output:?}");
    assert_ne!(answer["hookSpecificOutput"]["permissionDecision"], "allow");
    output
}

/// One state folder takes every payload, so later ones meet what earlier ones left.
#[test]
fn no_payload_crashes_the_hook_or_stops_an_ordinary_tool() {
    let attended = Sandbox::new().env("CLAUDE_CODE_SESSION_ATTENDED", "1");
    // Observing takes every decision of the cap, and skips its waits for a transcript that never comes.
    let capped = Sandbox::new().env("TOKENSTILE_CAP", "5M").env("TOKENSTILE_MODE", "observe");
    for (name, sandbox) in [("payloads", attended), ("payloads-under-a-cap", capped)] {
        sandbox.main_transcript("s1").append(Message::new("m1", 20_000, 100));
        let edit = sandbox.payload("s1", "PreToolUse", json!({"tool_name": "Edit", "tool_use_id": "e"}));
        fuzz(name, 200, &corpus(), |input, random| {
            assert_harmless(&sandbox, &placed(&sandbox, input, random));
        });
        assert_eq!(sandbox.hook(&edit).json, None);
        assert!(sandbox.status("s1")["run"].is_string());
    }
}

#[test]
fn no_payload_panics_the_decoders() {
    let (sandbox, mut decoded) = (Sandbox::new(), 0);
    fuzz("decoders", 5_000, &corpus(), |input, random| {
        let payload = placed(&sandbox, input, random);
        let Ok(Some(event)) = tokenstile::host::decode(&payload) else { return };
        if let tokenstile::host::Kind::Prompt { text } = &event.kind {
            tokenstile::notice::wake_source(text);
        }
        let reply = tokenstile::host::encode(&event, tokenstile::host::Answer::refuse("no"));
        assert!(reply.stdout.is_empty() || serde_json::from_str::<Value>(&reply.stdout).is_ok());
        decoded += 1;
    });
    assert!(decoded > 500, "{decoded}");
}

pub fn shell_call(sandbox: &Sandbox, command: &str) -> Vec<u8> {
    let call = json!({"tool_name": "Bash", "tool_input": {"command": command}, "tool_use_id": "b"});
    sandbox.payload("s1", "PreToolUse", call).to_string().into()
}

/// The commands are only ever parsed. A payload's own mutations would seldom get as far as the shell parser.
#[test]
fn no_shell_command_crashes_or_hangs_the_hook() {
    let commands = fs::read_to_string(fixtures().join("waits/commands.txt")).unwrap();
    let corpus: Vec<_> =
        commands.replace("\n  ", "\r").lines().map(|it| it.replace('\r', "\n").into()).collect();
    let sandbox = Sandbox::new();
    fuzz("commands", 300, &corpus, |input, _| {
        assert_harmless(&sandbox, &shell_call(&sandbox, &String::from_utf8_lossy(input)));
    });
}
