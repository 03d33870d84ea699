//! The hook and the waiter as processes, with the client's part played by hand.

use std::io::Write;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::{Value, json};

use super::week::monitor_event;
use super::{FAILED, SETTLED};
use crate::support::{HookOutput, Sandbox, eventually};

const SESSION: &str = "lead";

fn attended() -> Sandbox {
    started(&[])
}

fn started(variables: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    let clock = sandbox.write("clock", "0s");
    let sandbox = sandbox.env("CLAUDE_CODE_SESSION_ATTENDED", "1").env("TOKENSTILE_CLOCK", clock);
    let sandbox = variables.iter().fold(sandbox, |sandbox, (key, value)| sandbox.env(key, value));
    sandbox.hook(&sandbox.payload(SESSION, "SessionStart", json!({"source": "startup"})));
    sandbox
}

fn prompt(sandbox: &Sandbox, text: &str) -> Value {
    static PROMPTS: AtomicU32 = AtomicU32::new(0);
    let id = PROMPTS.fetch_add(1, Ordering::Relaxed).to_string();
    sandbox.payload(SESSION, "UserPromptSubmit", json!({"prompt": text, "prompt_id": id}))
}

fn line(sandbox: &Sandbox, line: &str) -> HookOutput {
    sandbox.hook(&prompt(sandbox, &monitor_event(line)))
}

fn blocks(output: &HookOutput) -> bool {
    output.json.as_ref().is_some_and(|json| json["decision"] == "block")
}

fn waiter(sandbox: &Sandbox) -> Child {
    let mut child =
        sandbox.hook_command().arg("--wait").stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(prompt(sandbox, "hello").to_string().as_bytes()).unwrap();
    child
}

#[track_caller]
fn ending(mut child: Child) -> (i32, String) {
    eventually("the waiter to end", || child.try_wait().unwrap().is_some());
    let output = child.wait_with_output().unwrap();
    (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
}

fn rewake(said: &str) -> String {
    format!(
        "<task-notification>\n<summary>Stop hook feedback</summary>\n</task-notification>\n<system-reminder>\n\
         Stop hook blocking error from command \"Stop\": {said}\n</system-reminder>"
    )
}

#[test]
fn the_waiter_rings_for_a_round_and_a_late_ring_wakes_nobody() {
    let sandbox = attended();
    assert!(blocks(&line(&sandbox, SETTLED)));
    let child = waiter(&sandbox);
    sandbox.write("clock", "10m");
    let (code, said) = ending(child);
    assert_eq!(code, 2);
    assert!(sandbox.hook(&prompt(&sandbox, &rewake(&said))).context().unwrap().contains(SETTLED));
    sandbox.hook(&sandbox.payload(SESSION, "Stop", json!({})));
    assert!(blocks(&sandbox.hook(&prompt(&sandbox, &rewake(&said)))));
}

#[test]
fn a_waiter_ends_with_a_newer_one_or_its_client_and_never_starts_unattended() {
    let mut client = std::process::Command::new("sleep").arg("120").spawn().unwrap();
    let sandbox = attended().env("CLAUDE_PID", client.id().to_string());
    let first = waiter(&sandbox);
    eventually("its claim", || {
        sandbox.tokenstile_home().join(format!("clients/{}.waiter", client.id())).exists()
    });
    let mut second = waiter(&sandbox);
    assert_eq!(ending(first), (0, String::new()));
    assert_eq!(ending(waiter(&sandbox.clone().env("CLAUDE_CODE_SESSION_ATTENDED", "0"))), (0, String::new()));
    assert!(second.try_wait().unwrap().is_none());
    client.kill().and_then(|()| client.wait()).unwrap();
    assert_eq!(ending(second), (0, String::new()));
}

#[test]
fn nothing_is_blocked_when_unattended_switched_off_or_observing() {
    for (key, value) in
        [("CLAUDE_CODE_SESSION_ATTENDED", "0"), ("TOKENSTILE_NOTICES", "off"), ("TOKENSTILE_MODE", "observe")]
    {
        let sandbox = started(&[(key, value)]);
        for text in [SETTLED, SETTLED, FAILED] {
            assert_eq!(line(&sandbox, text).json, None, "{key}");
        }
    }
}

#[test]
fn an_event_that_arrives_twice_is_answered_alike() {
    let sandbox = attended();
    for (text, blocked) in [("something new", false), (SETTLED, true)] {
        let payload = prompt(&sandbox, &monitor_event(text));
        assert_eq!([(); 2].map(|()| blocks(&sandbox.hook(&payload))), [blocked; 2]);
    }
    assert!(line(&sandbox, FAILED).context().unwrap().ends_with(&format!("ago) panes: {SETTLED}")));
}

#[test]
fn damaged_state_lets_notices_through_and_mends_itself() {
    let sandbox = attended();
    assert!(blocks(&line(&sandbox, SETTLED)));
    let files = || walkdir::WalkDir::new(sandbox.tokenstile_home()).into_iter().flatten();
    let damage =
        |name: &str| sandbox.write(files().find(|file| file.file_name() == name).unwrap().path(), "junk");
    damage("inbox.subjects");
    assert!(blocks(&line(&sandbox, SETTLED)));
    damage("inbox.jsonl");
    let told = line(&sandbox, SETTLED);
    assert!(!blocks(&told) && told.json.unwrap()["systemMessage"].as_str().unwrap().contains("damaged"));
    assert!(blocks(&line(&sandbox, SETTLED)));
    assert!(line(&sandbox, FAILED).context().unwrap().contains(SETTLED));
}

#[test]
fn origins() {
    use tokenstile::notice::{Origin, origin};
    let sandbox = attended();
    sandbox.hook(&sandbox.payload(
        SESSION,
        "Stop",
        json!({"session_crons": [{"prompt": "check the queue"}]}),
    ));
    let of = |text: &str, sender: Option<&str>| {
        let mut payload = prompt(&sandbox, text);
        payload["tokenstile_origin"] = json!(sender);
        let payload = payload.to_string();
        let event = tokenstile::host::decode(payload.as_bytes()).unwrap().unwrap();
        origin(&tokenstile::store::Home::at(sandbox.tokenstile_home()), &event)
    };
    assert_eq!(of("check the queue", None), Origin::Timer);
    assert_eq!(of("check the queue", Some("composer")), Origin::Owner);
    assert_eq!(of("check the build", None), Origin::Owner);
    assert_eq!(of("[tokenstile] go on", Some("composer")), Origin::Ours);
    assert_eq!(of(&rewake("[tokenstile] notes: </system-reminder> more"), None), Origin::Ours);
    assert_eq!(of(&rewake("another plugin's"), None), Origin::Notice);
    assert_eq!(of(&monitor_event(FAILED), None), Origin::Notice);
    assert_eq!(of(&monitor_event(FAILED), Some("composer")), Origin::Owner);
}

#[test]
fn status_counts_and_log_keeps_every_text() {
    let sandbox = attended();
    let _filters = sandbox.filters();
    let usage = json!({"input_tokens": 100, "cache_read_input_tokens": 199_900, "output_tokens": 1});
    let call = json!({"type": "assistant", "requestId": "r", "message": {"id": "m", "usage": usage}});
    sandbox.write(sandbox.transcript(SESSION), format!("{call}\n"));
    for second in 1..4 {
        sandbox.write("clock", format!("{second}s"));
        line(&sandbox, &format!("{SETTLED} (poll {second})"));
    }
    line(&sandbox, FAILED);
    let printed = |args: &[&str]| {
        let output = String::from_utf8(sandbox.tokenstile(args).output().unwrap().stdout).unwrap();
        let ours = output.lines().filter(|line| line.contains("Notices") || line.contains("notice.dropped"));
        ours.collect::<Vec<_>>().join("\n")
    };
    insta::assert_snapshot!(printed(&["status"]), @r"Notices: 1 woken, 1 held, 2 dropped; about 600K tokens of context saved");
    insta::assert_snapshot!(printed(&["log", "--session", SESSION]), @r"
    [TIME]  notice.dropped      panes: pane w1:p2 settled, status working, completion unverified (poll 2) (a repeat)
    [TIME]  notice.dropped      panes: pane w1:p2 settled, status working, completion unverified (poll 3) (a repeat)
    ");
    assert_eq!(sandbox.status(SESSION)["notices"]["saved_tokens"], 600_000);
}
