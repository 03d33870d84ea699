use serde_json::{Value, json};
use tokenstile::clock::Span;
use tokenstile::wait::guard::{Caller, Route, Ruling, judge};

use super::classify::corpus;
use crate::support::{HookOutput, Sandbox};

const LOOP: &str = "until [ -f done ]; do sleep 5; done";

fn attended() -> Sandbox {
    Sandbox::new().env("CLAUDE_CODE_SESSION_ATTENDED", "1")
}

fn request(sandbox: &Sandbox, input: Value, agent: Option<&str>) -> HookOutput {
    let call = json!({"tool_name": "Bash", "tool_use_id": "t1", "tool_input": input, "agent_id": agent});
    let output = sandbox.hook(&sandbox.payload("s1", "PreToolUse", call));
    assert_eq!((output.code, &*output.stderr), (Some(0), ""));
    output
}

fn new_input(output: &HookOutput) -> &Value {
    let specific = &output.json.as_ref().unwrap()["hookSpecificOutput"];
    assert!(specific["permissionDecision"].is_null(), "a decision could skip the permission prompt");
    assert!(output.context().is_some(), "the model is told");
    &specific["updatedInput"]
}

#[test]
fn every_wait_is_ruled_on_and_no_look_alike() {
    for route in [Route::Notice(Span::seconds(15)), Route::Block(Span::minutes(10)), Route::Cell] {
        for (label, command) in corpus().into_iter().filter(|(_, it)| !it.starts_with("tokenstile")) {
            let ruling = judge(&command, &Caller { route, in_background: false, timeout: None });
            assert_eq!(ruling == Ruling::Pass, matches!(label, "none" | "missed"), "{command}: {ruling:?}");
            let ruling = judge(&command, &Caller { route, in_background: true, timeout: None });
            assert!(matches!(ruling, Ruling::Pass | Ruling::AdviseAgainstTimer(_)), "{command}: {ruling:?}");
        }
    }
}

#[test]
fn refusals_name_the_command_to_use() {
    let sandbox = attended();
    let denial =
        |command, agent| request(&sandbox, json!({"command": command}), agent).denial().unwrap().to_owned();
    insta::assert_snapshot!(
        [
            denial("sleep 30; tail -n 5 'my build.log'", None),
            denial("npm start & sleep 20; curl localhost:3000/up", Some("a1")),
            denial("tail -f app.log", None),
            denial("tokenstile lease acquire simulator && make", Some("a1")),
        ]
        .join("\n\n")
    );
}

#[test]
fn the_advice_gives_a_path_where_the_command_is_not_on_the_shells() {
    let output = request(&attended().env("PATH", "/nowhere"), json!({"command": "sleep 30"}), None);
    let advised = shlex::split(output.denial().unwrap().split('`').nth(1).unwrap()).unwrap();
    assert!(
        advised[0].ends_with("/tokenstile") && std::path::Path::new(&advised[0]).is_file(),
        "{advised:?}"
    );
}

#[test]
fn a_condition_keeps_its_text_and_gets_the_timeout_that_suits_its_caller() {
    let sandbox = attended();
    let input = json!({"command": LOOP, "description": "Wait"});
    let timeout = |sandbox: &Sandbox, agent| {
        let mut changed = new_input(&request(sandbox, input.clone(), agent)).clone();
        let timeout = changed.as_object_mut().unwrap().remove("timeout").unwrap();
        assert_eq!(changed, input);
        timeout
    };
    assert_eq!(timeout(&sandbox, None), 15_000);
    assert_eq!(timeout(&sandbox, Some("a1")), 600_000);
    assert_eq!(timeout(&Sandbox::new(), None), 600_000);
    assert_eq!(timeout(&Sandbox::new().env("BASH_MAX_TIMEOUT_MS", "900000"), None), 900_000);
    assert_eq!(timeout(&attended().env("CLAUDE_CODE_DISABLE_BACKGROUND_TASKS", "1"), None), 600_000);
    assert_eq!(timeout(&attended().env("TOKENSTILE_WAIT_FOREGROUND", "40s"), None), 40_000);
    assert_eq!(request(&sandbox, json!({"command": LOOP, "timeout": 5_000}), None).json, None);
}

#[test]
fn our_own_waits_block_in_a_subagent_and_are_left_alone_on_the_main_thread() {
    let sandbox = attended();
    for command in
        ["tokenstile wait --pid 7", "tokenstile heavy -- make", "tokenstile lease acquire a --as a1"]
    {
        assert_eq!(request(&sandbox, json!({"command": command}), None).json, None);
        assert_eq!(
            new_input(&request(&sandbox, json!({"command": command}), Some("a1")))["timeout"],
            600_000
        );
    }
}

#[test]
fn a_background_timer_runs_with_advice_and_background_work_without() {
    let sandbox = attended();
    let start = |command| request(&sandbox, json!({"command": command, "run_in_background": true}), None);
    let timer = start("sleep 120; echo ok");
    assert!(timer.context().unwrap().contains("2m timer") && new_input(&timer).is_null());
    for work in [LOOP, "sleep 60; make deploy", "sleep 60; echo go > flag", "tail -f app.log", "sleep 2"] {
        assert_eq!(start(work).json, None, "{work}");
    }
}

#[test]
fn observe_mode_logs_and_the_switch_silences() {
    let observing = attended().env("TOKENSTILE_MODE", "observe");
    assert_eq!(request(&observing, json!({"command": "TOKEN=hunter2 sleep 30"}), None).json, None);
    let run = observing.tokenstile_home().join("runs").read_dir().unwrap().next().unwrap().unwrap();
    let log = std::fs::read_to_string(run.path().join("log.jsonl")).unwrap();
    assert!(
        log.contains("wait.refused") && log.contains("\"observed\":true") && !log.contains("hunter2"),
        "{log}"
    );
    let off = attended().env("TOKENSTILE_WAIT_GUARD", "OFF");
    assert_eq!(request(&off, json!({"command": "sleep 30"}), None).json, None);
}

#[test]
fn huge_and_deep_commands_pass_through_the_hook() {
    let sandbox = attended();
    for command in
        [format!("sleep 30 #{}", "x".repeat(1 << 20)), format!("{}sleep 30", "$( (".repeat(20_000))]
    {
        assert_eq!(request(&sandbox, json!({"command": command}), None).json, None);
    }
}

/// The positions, from 1, of the batches that drew a hint. Each is `(tool, input, response)`, and
/// each event arrives twice.
fn hinted(batches: &[(&str, &str, &str)]) -> Vec<usize> {
    let sandbox = attended();
    let mut hinted = Vec::new();
    for (index, (tool, input, response)) in batches.iter().enumerate() {
        let field = if *tool == "Bash" { "command" } else { "file_path" };
        let call = json!({
            "tool_name": tool, "tool_input": {field: input}, "tool_use_id": format!("t{index}"), "tool_response": response,
        });
        let payload = sandbox.payload("s1", "PostToolBatch", json!({"tool_calls": [call]}));
        for _ in 0..2 {
            if sandbox.hook(&payload).context().is_some_and(|text| text.contains("same look")) {
                hinted.push(index + 1);
            }
        }
    }
    hinted
}

#[test]
fn the_same_look_three_times_running_is_polling() {
    let look = ("Bash", "gh api repos/a/b/actions/runs/1 | jq .status", "queued");
    assert_eq!(hinted(&[look; 13]), [3, 6, 12]);
    assert_eq!(hinted(&[("Read", "/tmp/task.output", ""); 3]), [3]);
    assert_eq!(hinted(&[("Bash", "echo $(cat state)", "busy"); 3]), [3]);
    let nap = ("Bash", "sleep 5", "");
    assert_eq!(hinted(&[look, nap, (look.0, look.1, "running"), nap, look]), [5]);
    assert_eq!(hinted(&[nap; 3]), [3]);
    assert_eq!(hinted(&["10%", "20%", "30%"].map(|seen| ("Bash", "sleep 5; tail -1 job.log", seen))), [3]);
}

#[test]
fn repeats_that_are_not_polling_draw_nothing() {
    let (look, edit) = (("Bash", "git status", "clean"), ("Edit", "a.rs", "ok"));
    assert_eq!(hinted(&[look, edit, look, edit, look, look]), [0; 0]);
    assert_eq!(hinted(&["1", "2", "3"].map(|seen| ("Bash", "wc -l a", seen))), [0; 0]);
    assert_eq!(hinted(&[("Bash", "cargo test flaky", "ok"); 3]), [0; 0]);
    for command in ["echo x >> a", "true", "cd . && echo x", "pwd"] {
        assert_eq!(hinted(&[("Bash", command, ""); 3]), [0; 0], "{command}");
    }
}
