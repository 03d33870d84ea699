//! The hook alone, on Codex's payloads and on recorded rollouts.

use std::path::Path;

use serde_json::{Value, json};

use crate::support::{HookOutput, Sandbox};

fn send(sandbox: &Sandbox, event: &str, mut fields: Value) -> HookOutput {
    fields["transcript_path"] = json!(sandbox.path("rollout-a.jsonl"));
    sandbox.hook(&sandbox.payload("a", event, fields))
}

fn prompt(sandbox: &Sandbox, text: &str) -> Option<Value> {
    send(sandbox, "UserPromptSubmit", json!({"prompt": text})).json
}

#[test]
fn only_a_whole_command_from_the_owner_is_taken_for_one() {
    let sandbox = Sandbox::new();
    for text in ["tokenstile cap 5M", " /cap 5M\r\n", "tokenstile  cap\t5M"] {
        let answer = prompt(&sandbox, text).unwrap();
        assert_eq!(Vec::from_iter(answer.as_object().unwrap().keys()), ["decision", "reason"], "{text}");
    }
    for text in ["tokenstile cap none is what I typed", "tokenstile budget report", "/capture x", "cap none"]
    {
        assert_eq!(prompt(&sandbox, text), None, "{text}");
    }
    prompt(&sandbox, "tokenstile cap none --run another");
    send(&sandbox, "UserPromptSubmit", json!({"prompt": "tokenstile cap none", "agent_id": "b"}));
    assert_eq!(sandbox.status("a")["admission_cap"], 5_000_000);
}

#[test]
fn a_denial_has_no_key_that_would_let_the_tool_run() {
    let sandbox = Sandbox::new().env("TOKENSTILE_CAP", "1K");
    send(&sandbox, "SessionStart", json!({"source": "startup"}));
    for tool in ["Bash", "apply_patch", "mcp__docs__search", "collaborationspawn_agent"] {
        let output =
            send(&sandbox, "PreToolUse", json!({"tool_name": tool, "tool_input": {}, "tool_use_id": tool}));
        let denial = json!({"hookEventName": "PreToolUse", "permissionDecision": "deny",
            "permissionDecisionReason": output.denial().unwrap()});
        assert_eq!((output.json, output.code), (Some(json!({"hookSpecificOutput": denial})), Some(0)));
    }
}

/// Each file is a run of its own here, so a fork's copy of its parent's calls would count twice.
#[test]
fn recorded_rollouts_are_metered_as_they_were_billed() {
    for case in ["legacy-replay", "remote-compaction", "resume-fork", "waits"] {
        let home = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/codex-rollouts").join(case);
        let truth: Value = serde_json::from_slice(&std::fs::read(home.join("truth.json")).unwrap()).unwrap();
        let billed =
            ["input", "cache_write", "cache_read", "output"].map(|name| truth[name].as_u64().unwrap());
        let files = walkdir::WalkDir::new(&home).into_iter().flatten();
        let metered = files.filter(|file| file.path().extension() == Some("jsonl".as_ref())).map(|file| {
            let (sandbox, bytes) = (Sandbox::new(), std::fs::read(file.path()).unwrap());
            // In two parts, cut within a line, as a hook may find it.
            for length in [bytes.len() / 2, bytes.len()] {
                sandbox.write("rollout-a.jsonl", &bytes[..length]);
                send(&sandbox, "PreModelRequest", json!({}));
            }
            sandbox.status("a")["used"].as_u64().unwrap()
        });
        assert_eq!(metered.sum::<u64>(), billed.iter().sum::<u64>(), "{case}");
    }
}
