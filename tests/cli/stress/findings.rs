//! Each kind of fault that the storm can find by luck, without the luck.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::budget::AGENT;
use crate::notice::week::monitor_event;
use crate::support::{HookOutput, Message, Sandbox, eventually};

const SETTLED: &str = "pane w1:p2 settled, status working, completion unverified";
const NOTES: &str = "The lexer is next.";

fn attended() -> Sandbox {
    let sandbox = Sandbox::new();
    (sandbox.clone().env("TOKENSTILE_CLOCK", sandbox.write("clock", "1d")))
        .env("CLAUDE_CODE_SESSION_ATTENDED", "1")
        .env("CLAUDE_PID", std::process::id().to_string())
}

fn send(sandbox: &Sandbox, session: &str, event: &str, fields: Value) -> HookOutput {
    sandbox.hook(&sandbox.payload(session, event, fields))
}

/// A turn that begins `minute` minutes into the test. Returns what was attached, which never reaches the transcript.
fn turn(sandbox: &Sandbox, session: &str, minute: u64, reply: &str) -> String {
    sandbox.write("clock", format!("1d{minute}m"));
    let id = format!("p{minute}");
    let output = send(sandbox, session, "UserPromptSubmit", json!({"prompt": "go", "prompt_id": id}));
    sandbox.main_transcript(session).append(Message::new(&id, 30_000, 0));
    send(sandbox, session, "Stop", json!({"prompt_id": id, "last_assistant_message": reply}));
    output.context().unwrap_or_default().to_owned()
}

fn notice(sandbox: &Sandbox) -> HookOutput {
    send(sandbox, "one", "UserPromptSubmit", json!({"prompt": monitor_event(SETTLED), "prompt_id": "n"}))
}

fn ask_for_notes(sandbox: &Sandbox) {
    turn(sandbox, "one", 0, "Done.");
    let asked = send(sandbox, "one", "UserPromptExpansion", json!({"command_name": "tokenstile:fresh"}));
    assert!(asked.context().is_some(), "{asked:?}");
}

fn restart(sandbox: &Sandbox) {
    ask_for_notes(sandbox);
    send(sandbox, "one", "Stop", json!({"last_assistant_message": NOTES}));
    send(sandbox, "two", "SessionStart", json!({"source": "clear"}));
}

/// What the waiter wakes the model with, once `meanwhile` has happened.
fn wake(sandbox: &Sandbox, session: &str, mut meanwhile: impl FnMut()) -> String {
    let mut command = sandbox.hook_command();
    let mut waiter = command.arg("--wait").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let payload = sandbox.payload(session, "SessionStart", json!({}));
    waiter.stdin.take().unwrap().write_all(payload.to_string().as_bytes()).unwrap();
    eventually("the waiter to wake the model", || {
        meanwhile();
        waiter.try_wait().unwrap().is_some()
    });
    String::from_utf8(waiter.wait_with_output().unwrap().stderr).unwrap()
}

#[test]
fn agents_are_halted_under_the_cap_on_a_disk_that_stays_full() {
    const CALL: u64 = 200_000;
    let (agents, cap) = (["a", "b", "c"], 6 * AGENT);
    let sandbox = Sandbox::new().env("TOKENSTILE_CAP", cap.to_string()).env("TOKENSTILE_RESERVE", "0");
    send(&sandbox, "one", "SessionStart", json!({"source": "startup"}));
    let step = |agent: &str, number: u64, mut command: std::process::Command| {
        let tool = format!("{agent}{number}");
        sandbox.agent_transcript("one", agent).append(Message::new(&tool, CALL, 0).tool(
            &tool,
            "Edit",
            json!({}),
        ));
        let fields = json!({"agent_id": agent, "tool_calls": [{"tool_name": "Edit", "tool_use_id": tool}]});
        !HookOutput::of(&mut command, sandbox.payload("one", "PostToolBatch", fields).to_string()).blocks()
    };
    let (mut running, mut calls) = (agents.to_vec(), 0);
    for number in 0..50 {
        calls += running.len() as u64;
        let command =
            || if number == 0 { sandbox.hook_command() } else { sandbox.hook_command_on_full_disk(0) };
        running.retain(|agent| step(agent, number, command()));
    }
    assert!((cap * 3 / 4..=cap).contains(&(calls * CALL)), "{calls} calls");
    assert_eq!(sandbox.status("one")["used"], calls * CALL);
}

#[test]
fn a_round_whose_answer_was_lost_comes_again_but_not_for_ever() {
    let sandbox = attended();
    turn(&sandbox, "one", 0, "Done.");
    assert!(notice(&sandbox).blocks());
    let came = [1, 2, 3, 4, 5].map(|minute| turn(&sandbox, "one", minute, "Done.").contains(SETTLED));
    assert_eq!(came, [true, true, true, true, false]);
}

#[test]
fn a_session_that_missed_its_start_holds_no_notice() {
    assert!(!notice(&attended()).blocks());
}

#[test]
fn a_brief_whose_answer_was_lost_comes_again_until_it_is_recorded() {
    let sandbox = attended();
    restart(&sandbox);
    assert!(turn(&sandbox, "two", 1, "Hello?").contains(NOTES));
    let again = turn(&sandbox, "two", 2, "Done.");
    assert!(again.contains(NOTES));
    sandbox
        .main_transcript("two")
        .append_raw(format!("{}\n", json!({"type": "attachment", "content": again})));
    assert_eq!(turn(&sandbox, "two", 3, "Done."), "");
}

#[test]
fn a_seat_that_was_taken_in_part_is_still_found_after_its_restart() {
    let sandbox = attended();
    // Nothing can be written where a folder stands.
    let obstacle = sandbox.tokenstile_home().join(format!("clients/{}.seat.jsonl", std::process::id()));
    std::fs::create_dir_all(&obstacle).unwrap();
    send(&sandbox, "one", "SessionStart", json!({"source": "startup"}));
    std::fs::remove_dir(obstacle).unwrap();
    restart(&sandbox);
    assert!(turn(&sandbox, "two", 1, "Done.").contains(NOTES));
}

#[test]
fn a_later_reply_does_not_pass_for_notes_that_were_missed() {
    let sandbox = attended();
    ask_for_notes(&sandbox);
    sandbox.main_transcript("one").append(Message::new("notes", 30_000, 0));
    turn(&sandbox, "one", 1, "The tests pass.");
    let log = sandbox.tokenstile(&["log", "--session", "one"]).output().unwrap().stdout;
    let log = String::from_utf8(log).unwrap();
    assert!(log.contains("seat.asked") && !log.contains("seat.briefed"), "{log}");
}

#[test]
fn a_clock_that_goes_back_holds_up_neither_a_round_nor_a_brief() {
    let sandbox = attended();
    send(&sandbox, "one", "SessionStart", json!({"source": "startup"}));
    assert!(notice(&sandbox).blocks());
    let mut minutes = (0..23 * 60).chain(std::iter::repeat(23 * 60));
    let tick = || {
        let next = sandbox.write("next-clock", format!("{}m", minutes.next().unwrap()));
        std::fs::rename(next, sandbox.path("clock")).unwrap();
    };
    sandbox.write("clock", "0s");
    assert!(wake(&sandbox, "one", tick).starts_with("[tokenstile]"));

    let sandbox = attended().env("TOKENSTILE_ROLE", "worker");
    restart(&sandbox);
    sandbox.write("clock", "0s");
    assert!(wake(&sandbox, "two", || ()).contains(NOTES));
}

#[test]
fn a_named_pipe_loses_no_notice_on_a_full_disk() {
    let sandbox = Sandbox::new();
    let script = format!("printf '{SETTLED}\\nit failed\\n{SETTLED} again\\n' | tokenstile notice --name ci");
    let output = sandbox.shell_on_full_disk(0, &script).output().unwrap();
    let (said, warning) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && said.contains("it failed") && said.contains(SETTLED), "{output:?}");
    assert_eq!(warning.matches("kept in memory").count(), 1, "{warning}");
}

#[test]
fn an_agent_whose_start_was_missed_still_gets_its_reservation() {
    let sandbox =
        Sandbox::new().env("TOKENSTILE_CAP", (AGENT + 100_000).to_string()).env("TOKENSTILE_RESERVE", "0");
    send(&sandbox, "one", "SessionStart", json!({"source": "startup"}));
    assert!(!send(&sandbox, "one", "PreToolUse", json!({"tool_name": "Agent", "tool_use_id": "d"})).blocks());
    sandbox.agent_transcript("one", "a").append(Message::new("m", 200_000, 0).tool("t", "Edit", json!({})));
    let calls = json!([{"tool_name": "Edit", "tool_use_id": "t"}]);
    let step = json!({"agent_id": "a", "agent_type": "general-purpose", "tool_calls": calls});
    assert_eq!(send(&sandbox, "one", "PostToolBatch", step).json, None);
}
