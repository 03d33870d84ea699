//! Bad input and damaged state never block an ordinary tool, and never free a cap.

use std::fs;

use serde_json::{Value, json};

use super::{AGENT, SESSION, cap_for, dispatch, figure, fire, run_dir, session, slash, step};
use crate::support::{HookOutput, Message, Sandbox};

fn bash() -> Value {
    json!({"tool_name": "Bash", "tool_input": {"command": "ls"}, "tool_use_id": "b"})
}

fn files_outside_state(sandbox: &Sandbox) -> Vec<std::path::PathBuf> {
    let paths =
        walkdir::WalkDir::new(sandbox.root()).into_iter().map(|entry| entry.unwrap().path().to_owned());
    paths.filter(|path| !path.starts_with(sandbox.tokenstile_home())).collect()
}

#[test]
fn hostile_payloads_pass_and_write_nothing_outside_the_state_folder() {
    let sandbox = Sandbox::new()
        .env("TOKENSTILE_CAP", "25M")
        .env("CLAUDE_PID", "../../x")
        .env("TOKENSTILE_RUN", "../..");
    let before = files_outside_state(&sandbox);
    let whole = sandbox.payload(SESSION, "PreToolUse", bash()).to_string();
    let mut inputs: Vec<Vec<u8>> = (0..whole.len()).step_by(23).map(|cut| whole[..cut].into()).collect();
    inputs.extend([
        b"null".to_vec(),
        b"\xff\xfe".to_vec(),
        b"[".repeat(1_000_000),
        [&b"{\"a\":"[..], &b"[".repeat(1_000_000)].concat(),
    ]);
    for event in [
        "SessionStart",
        "UserPromptSubmit",
        "PreToolUse",
        "PostToolBatch",
        "SubagentStart",
        "Stop",
        "SessionEnd",
    ] {
        for field in ["session_id", "agent_id", "transcript_path", "cwd", "tool_input", "tool_calls"] {
            for value in [json!("../x"), json!("/"), json!(""), json!([null, 7])] {
                let mut payload = sandbox.payload(SESSION, event, bash());
                payload[field] = value;
                inputs.push(payload.to_string().into());
            }
        }
    }
    for input in inputs {
        let output = HookOutput::of(&mut sandbox.hook_command(), &input);
        let answer = output.json.clone().unwrap_or_default();
        let blocks =
            output.denial().is_some() || answer["decision"] == "block" || answer["continue"] == false;
        assert!(output.code == Some(0) && !blocks && !output.stderr.contains("panicked"), "{output:?}");
    }
    assert_eq!(files_outside_state(&sandbox), before);
}

#[test]
fn with_no_transcript_tools_run_and_the_owner_hears_once() {
    let sandbox = Sandbox::new().env("TOKENSTILE_CAP", "25M");
    fire(&sandbox, "UserPromptSubmit", json!({"prompt": "go"}));
    assert_eq!(fire(&sandbox, "PreToolUse", bash()).json, None);
    assert!(
        step(&sandbox, "a").json.unwrap()["systemMessage"]
            .as_str()
            .unwrap()
            .starts_with("BUDGET_METER_UNAVAILABLE")
    );
    assert_eq!(step(&sandbox, "b").json, None);
    assert!(dispatch(&sandbox, "c").denial().unwrap().starts_with("BUDGET_METER_UNAVAILABLE"));
}

#[test]
fn an_unwritable_state_folder_refuses_only_dispatches_and_only_under_a_cap() {
    for cap in ["25M", "none"] {
        let sandbox = Sandbox::new().env("TOKENSTILE_CAP", cap);
        // Root can write to any folder, but nobody can write below a file.
        sandbox.write(sandbox.tokenstile_home(), "");
        assert!(fire(&sandbox, "SessionStart", json!({})).json.unwrap()["systemMessage"].is_string());
        assert_eq!(fire(&sandbox, "UserPromptSubmit", json!({"prompt": "go"})).json, None);
        assert_eq!((fire(&sandbox, "PreToolUse", bash()).json, step(&sandbox, "b").json), (None, None));
        assert_eq!(
            dispatch(&sandbox, "a").denial().is_some_and(|text| text.starts_with("BUDGET_LEDGER_INVALID")),
            cap != "none"
        );
    }
}

/// A cap that only the run knows of, with 30,000 used and no room for an agent.
fn capped_by_hand() -> Sandbox {
    let sandbox = session("none");
    slash(&sandbox, "tokenstile:cap", "1M");
    sandbox.main_transcript(SESSION).append(Message::new("m1", 30_000, 0));
    assert_eq!(figure(&sandbox, "used"), 30_000);
    sandbox
}

#[test]
fn a_damaged_or_missing_file_is_rebuilt() {
    for file in ["journal.jsonl", "calls.index", "../../sessions/s1/binding.jsonl"] {
        for damage in [Some("garbage"), Some(""), None] {
            let sandbox = capped_by_hand();
            let path = run_dir(&sandbox).join(file);
            damage.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
            assert!(
                dispatch(&sandbox, "a").denial().is_some_and(|text| text.starts_with("BUDGET_CAP_REACHED")),
                "{file} {damage:?}"
            );
            assert_eq!((figure(&sandbox, "used"), figure(&sandbox, "admission_cap")), (30_000, 1_000_000));
        }
    }
}

#[test]
fn a_ledger_that_cannot_be_rebuilt_refuses_dispatches_until_the_owner_sets_the_cap() {
    let sandbox = capped_by_hand();
    let dir = run_dir(&sandbox);
    ["journal.jsonl", "log.jsonl"].iter().for_each(|file| fs::write(dir.join(file), "garbage").unwrap());
    assert!(dispatch(&sandbox, "a").denial().unwrap().starts_with("BUDGET_LEDGER_INVALID"));
    assert_eq!(fire(&sandbox, "PreToolUse", bash()).json, None);
    slash(&sandbox, "tokenstile:cap", "25M");
    assert_eq!(dispatch(&sandbox, "a").json, None);
}

#[test]
fn a_journal_from_a_newer_release_is_left_as_it_is() {
    let sandbox = capped_by_hand();
    let journal = sandbox.write(run_dir(&sandbox).join("journal.jsonl"), r#"{"v":99,"state":{}}"#);
    assert!(dispatch(&sandbox, "a").denial().unwrap().contains("from a newer tokenstile"));
    assert_eq!(fs::read_to_string(journal).unwrap(), r#"{"v":99,"state":{}}"#);
}

#[test]
fn a_kill_at_any_instant_loses_no_admitted_reservation_and_counts_no_call_twice() {
    let sandbox = session(&cap_for(1_000).to_string());
    let (mut random, mut admitted) = (fastrand::Rng::with_seed(7), 0);
    let started = std::time::Instant::now();
    dispatch(&sandbox, "timing");
    let lifetime = started.elapsed().as_micros() as u64;
    for n in 1..=150 {
        sandbox.main_transcript(SESSION).append(Message::new(&format!("m{n}"), 20_000, 100));
        let payload = sandbox.payload(SESSION, "PreToolUse", super::agent_call(&format!("t{n}")));
        let input = fs::File::open(sandbox.write("payload.json", payload.to_string())).unwrap();
        let mut hook = sandbox.hook_command().stdin(input).spawn().unwrap();
        std::thread::sleep(std::time::Duration::from_micros(random.u64(0..lifetime * 2)));
        hook.kill().unwrap();
        admitted += u64::from(hook.wait().unwrap().success());
    }
    assert!((admitted + 1..=151).contains(&(figure(&sandbox, "reserved") / AGENT)));
    assert_eq!(figure(&sandbox, "used"), 151 * 20_100);
    fire(&sandbox, "SessionEnd", json!({"reason": "other"}));
    assert_eq!(figure(&sandbox, "reserved"), 0);
}

#[test]
fn the_state_is_private() {
    use std::os::unix::fs::PermissionsExt;
    let sandbox = session("25M");
    dispatch(&sandbox, "a");
    for entry in walkdir::WalkDir::new(sandbox.tokenstile_home()) {
        let path = entry.unwrap().path().to_owned();
        let mode = path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { 0o700 } else { 0o600 }, "{}", path.display());
    }
}
