//! Old state goes, what is in use stays, and no cap is loosened.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};
use tokenstile::clock::{Span, Time};
use tokenstile::store::{Home, lock};

use crate::support::{HookOutput, Message, Sandbox};

fn machine() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.clone().env("TOKENSTILE_CLOCK", sandbox.write("clock", "0s"))
}

fn send(sandbox: &Sandbox, session: &str, event: &str, fields: Value) -> HookOutput {
    sandbox.hook(&sandbox.payload(session, event, fields))
}

/// A session with one turn of 100,100 tokens, which is left open.
fn work(sandbox: &Sandbox, session: &str) {
    send(sandbox, session, "SessionStart", json!({"source": "startup"}));
    send(sandbox, session, "UserPromptSubmit", json!({"prompt": "Port the parser"}));
    sandbox.main_transcript(session).append(Message::new(session, 100_000, 100));
    send(sandbox, session, "Stop", json!({"last_assistant_message": "Done."}));
}

fn end(sandbox: &Sandbox, session: &str) -> HookOutput {
    send(sandbox, session, "SessionEnd", json!({"reason": "prompt_input_exit"}))
}

/// Sessions end on each of these days, often enough to finish a pass on the slowest machine.
fn passes_on(sandbox: &Sandbox, days: &[u64]) {
    for day in days {
        sandbox.write("clock", format!("{day}d"));
        end(sandbox, "passer-by");
        let path = sandbox.tokenstile_home().join("prune.jsonl");
        while fs::read_to_string(&path).is_ok_and(|pass| pass.contains(r#""reached":["#)) {
            end(sandbox, "passer-by");
        }
    }
}

fn state(sandbox: &Sandbox, relative: &str) -> PathBuf {
    sandbox.tokenstile_home().join(relative)
}

fn names(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    Home::at(sandbox.tokenstile_home()).list(folder)
}

fn json_of(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    serde_json::from_slice(&sandbox.tokenstile(arguments).output().unwrap().stdout).unwrap()
}

#[test]
fn everything_old_goes_and_the_ledger_still_knows_its_run() {
    let mut client = std::process::Command::new("sleep").arg("120").spawn().unwrap();
    let sandbox = machine();
    let attended =
        sandbox.clone().env("CLAUDE_CODE_SESSION_ATTENDED", "1").env("CLAUDE_PID", client.id().to_string());
    work(&attended, "killed");
    send(&attended, "killed", "PreCompact", json!({"trigger": "manual"}));
    client.kill().and_then(|()| client.wait()).unwrap();
    let run = sandbox.status("killed")["run"].as_str().unwrap().to_owned();
    let mut pipe = sandbox.command("sh");
    assert!(
        pipe.args(["-c", "echo failed | tokenstile notice --name ci"]).output().unwrap().status.success()
    );
    HookOutput::of(&mut sandbox.hook_command(), "junk");
    let waiter = format!("clients/{}.waiter", client.id());
    for litter in [&waiter, "clients/.tmpAb12Cd", "flags/gone", "runs/.pruned-cut-short/log.jsonl"] {
        sandbox.write(state(&sandbox, litter), "");
    }
    let folders = ["runs", "sessions", "seats", "flags", "pipes", "clients"];
    assert!(folders.iter().all(|folder| !names(&sandbox, folder).is_empty()));

    passes_on(&sandbox, &[0, 29, 31]);
    assert!(state(&sandbox, "sessions/killed").exists(), "it was 29 days old at the pass before");
    passes_on(&sandbox, &[33]);
    for folder in folders {
        assert_eq!(names(&sandbox, folder), [""; 0], "{folder}");
    }
    assert!(!state(&sandbox, "last-bad-input.txt").exists() && !state(&sandbox, "dormant").exists());
    let usage = json_of(&sandbox, &["usage", "--all", "--by", "run", "--json"]);
    assert!(usage["total"] == 100_100 && usage.to_string().contains(&run), "{usage}");
}

#[test]
fn what_is_live_leasing_locked_unfinished_or_not_ours_stays() {
    let sandbox = machine();
    work(&sandbox.clone().env("CLAUDE_PID", std::process::id().to_string()), "live");
    for session in ["leasing", "locked", "newer", "idle"] {
        work(&sandbox, session);
    }
    let run = |session| state(&sandbox, "runs").join(sandbox.status(session)["run"].as_str().unwrap());
    let (live, locked, newer) = (run("live"), run("locked"), run("newer"));
    sandbox.write(newer.join("journal.jsonl"), r#"{"v":99,"state":{}}"#);
    let _held = lock::take(&locked.join("journal.jsonl.lock")).unwrap();
    let start = ["start", "--record", "record.md", "--reading", "0"];
    assert!(sandbox.tokenstile(&start).output().unwrap().status.success());
    let elsewhere = sandbox.write("elsewhere/inbox.jsonl.lock", "");
    fs::create_dir(state(&sandbox, "pipes")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("elsewhere"), state(&sandbox, "pipes/link")).unwrap();
    let written =
        ["sessions/leasing/leasing", "runs/mine/weights", "leases/x", "permits/x", "ledger/history"];
    let written = written.map(|file| sandbox.write(state(&sandbox, file), ""));

    passes_on(&sandbox, &[0, 40, 42]);
    let sessions = ["live", "locked"].map(|name| state(&sandbox, "sessions").join(name));
    let client = state(&sandbox, &format!("clients/{}.jsonl", std::process::id()));
    for path in written.into_iter().chain(sessions).chain([live, locked, newer, elsewhere, client]) {
        assert!(path.exists(), "{path:?}");
    }
    assert_eq!(names(&sandbox, "seats").len(), 1);
    assert!(!state(&sandbox, "sessions/idle").exists());
    let check = ["check", "--record", "record.md", "--next", "5", "--reading", "700"];
    assert!(sandbox.tokenstile(&check).output().unwrap().status.success());
}

#[test]
fn a_pruned_run_resumes_with_its_cap_and_its_spend() {
    // The mod may speak before the session's start does, and the client may have deleted an agent's file.
    for first in ["SessionStart", "mod:seat.window", "PreToolUse"] {
        let sandbox = machine();
        work(&sandbox.clone().env("TOKENSTILE_CAP", "1M"), "old");
        let agent = sandbox.agent_transcript("old", "a1");
        agent.append(Message::new("a", 50_000, 0));
        end(&sandbox, "old");
        let before = sandbox.status("old");
        fs::remove_file(&agent.path).unwrap();

        for (days, used) in [([0, 40, 42], 150_100), ([44, 46, 48], 160_100)] {
            passes_on(&sandbox, &days);
            assert_eq!((names(&sandbox, "runs"), names(&sandbox, "sessions")), (vec![], vec![]));
            send(&sandbox, "old", first, json!({"source": "resume"}));
            let refusal =
                send(&sandbox, "old", "PreToolUse", json!({"tool_name": "Agent", "tool_use_id": "t"}));
            assert!(refusal.denial().unwrap().starts_with("BUDGET_CAP_REACHED"), "{first}");
            let after = sandbox.status("old");
            assert_eq!([&after["run"], &after["admission_cap"]], [&before["run"], &json!(1_000_000)]);
            assert_eq!(after["used"], used, "{first}");
            sandbox.main_transcript("old").append(Message::new("later", 10_000, 0));
            end(&sandbox, "old");
        }
    }
}

#[test]
fn a_stopped_run_stays_stopped_until_its_owner_lifts_the_cap() {
    let sandbox = machine();
    work(&sandbox.clone().env("TOKENSTILE_CAP", "150K"), "old");
    let resume = || {
        send(&sandbox, "old", "SessionStart", json!({"source": "resume"}));
        send(&sandbox, "old", "UserPromptSubmit", json!({"prompt": "go on"})).json.unwrap_or_default()
    };
    end(&sandbox, "old");
    // First the request does not fit, and then the stop itself is remembered.
    for days in [[0, 40, 42], [44, 46, 48]] {
        passes_on(&sandbox, &days);
        assert_eq!(names(&sandbox, "runs"), [""; 0]);
        assert!(resume()["reason"].as_str().unwrap().contains("STOP: reason=budget_exhausted"));
    }
    send(
        &sandbox,
        "old",
        "UserPromptExpansion",
        json!({"command_name": "tokenstile:cap", "command_args": "none"}),
    );
    passes_on(&sandbox, &[50, 52]);
    assert_eq!((names(&sandbox, "dormant/runs"), names(&sandbox, "dormant/sessions")), (vec![], vec![]));
    assert_eq!(resume(), Value::Null);
}

#[test]
fn a_pruned_run_whose_record_is_damaged_refuses_dispatches() {
    let sandbox = machine();
    work(&sandbox.clone().env("TOKENSTILE_CAP", "25M"), "old");
    passes_on(&sandbox, &[0, 40, 42]);
    sandbox.write(state(&sandbox, "dormant/runs").join(&names(&sandbox, "dormant/runs")[0]), "junk");
    let dispatch = send(&sandbox, "old", "PreToolUse", json!({"tool_name": "Agent", "tool_use_id": "t"}));
    assert!(dispatch.denial().unwrap().starts_with("BUDGET_LEDGER_INVALID"));
}

#[test]
fn only_the_users_valid_setting_shortens_the_time() {
    for (retention, kept) in [("2d", false), ("90d", true), ("forever", true), ("30", true), ("soon", true)] {
        let sandbox = machine().env("TOKENSTILE_RETENTION", retention);
        let complaint = send(&sandbox, "old", "SessionStart", json!({"source": "startup"}))
            .json
            .unwrap_or_default()
            .to_string();
        work(&sandbox, "old");
        end(&sandbox, "old");
        assert_eq!(complaint.contains("such as 30d"), ["30", "soon"].contains(&retention), "{complaint}");
        passes_on(&sandbox, &[if kept { 40 } else { 3 }, 42]);
        assert_eq!(state(&sandbox, "sessions/old").exists(), kept, "{retention}");
    }
    let sandbox = machine();
    sandbox.write("project/.tokenstile.toml", "retention = \"1d\"");
    work(&sandbox, "old");
    passes_on(&sandbox, &[0, 5, 7]);
    assert!(state(&sandbox, "sessions/old").exists());
}

#[test]
fn a_clock_that_is_wrong_once_removes_nothing_and_stops_nothing() {
    let sandbox = machine();
    work(&sandbox, "old");
    passes_on(&sandbox, &[0, 4_000, 2]);
    assert!(state(&sandbox, "sessions/old").exists());
    passes_on(&sandbox, &[40, 42]);
    assert!(!state(&sandbox, "sessions/old").exists());
}

#[test]
fn a_pass_that_runs_out_of_time_goes_on_and_then_rests_for_a_day() {
    let sandbox = machine();
    let (home, later) = (Home::at(sandbox.tokenstile_home()), Time::now() + Span::days(40));
    let advance = |now| {
        // A child that another test has forked holds our last lock until its `exec`, and a pass never waits.
        lock::take(&lock::path_for(&home.join("prune.jsonl"))).unwrap().unlock().unwrap();
        tokenstile::prune::advance(&home, Span::days(30), now, Duration::ZERO).unwrap();
    };
    let add = |name| sandbox.write(state(&sandbox, &format!("pipes/{name}/inbox.jsonl.lock")), "");
    let _held = lock::take(&add("a")).unwrap();
    let _ = ["b", "c"].map(add);
    advance(later);
    for left in [3, 2, 1, 1] {
        advance(later + Span::days(1));
        assert_eq!(names(&sandbox, "pipes").len(), left);
    }
    add("d");
    (0..3).for_each(|_| advance(later + Span::hours(47)));
    assert_eq!(names(&sandbox, "pipes"), ["a", "d"]);
}

#[test]
fn a_lock_whose_file_is_removed_underfoot_still_has_one_holder() {
    let dir = tempfile::tempdir().unwrap();
    let (path, inside) = (dir.path().join("lock"), dir.path().join("inside"));
    let visit = || {
        let _held = lock::take(&path).unwrap();
        fs::create_dir(&inside).expect("two holders");
        fs::remove_dir(&inside).and_then(|()| fs::remove_file(&path)).unwrap();
    };
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| (0..200).for_each(|_| visit())))));
}
