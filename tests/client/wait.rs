//! Waiting for a job in the real client, counted in model calls.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use serde_json::json;

use crate::support::{Client, Mock, Plugin, Reply, Request, Sandbox, Tui, eventually};

const RESULT: &str = "answer=42";
const POLLS: usize = 20;
const LOOP: &str = "until grep -q answer job.log; do sleep 1; done; cat job.log";
/// Longer than any timeout that these tests give a command.
const JOB_TIME: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Main,
    Subagent,
    Print,
}

/// A sandbox whose job ends once the file `go` exists, and whose `sleep` takes no time to speak of.
fn workshop() -> Sandbox {
    let sandbox = Sandbox::new();
    let sleep = sandbox.write("bin/sleep", "#!/bin/sh\nexec /bin/sleep 0.05\n");
    std::fs::set_permissions(sleep, std::fs::Permissions::from_mode(0o755)).unwrap();
    let job = format!("until [ -f go ] || [ ! -f job.sh ]; do sleep 1; done; echo {RESULT}");
    sandbox.write("project/job.sh", job);
    // Left to itself, the client moves a command to the background after a second.
    sandbox.env("BASH_DEFAULT_TIMEOUT_MS", "1000").env("TOKENSTILE_WAIT_FOREGROUND", "1s")
}

fn open(client: &Client) -> Tui {
    // Or the client may offer auto mode in a dialog.
    client.sandbox.edit_json("claude/.claude.json", |state| state["hasSeenAutoDefaultNudge"] = json!(true));
    client.interactive(&[])
}

fn end_job(project: &Path, after: Duration) {
    let go = project.join("go");
    std::thread::spawn(move || {
        std::thread::sleep(after);
        std::fs::write(go, "").ok();
    });
}

/// Starts the job and repeats `look` until it sees the result, but does what a refusal tells it,
/// and ends its turn when it is promised a notice.
fn model(request: &Request, look: &str, project: &Path) -> Reply {
    let seen = request.newest_text();
    let advised = seen.split('`').find(|part| part.starts_with("tokenstile wait --log"));
    let waits_once = |command: &str| {
        end_job(project, JOB_TIME);
        Reply::new().bash(command)
    };
    match advised {
        _ if request.step == 0 => Reply::new().bash("sh job.sh > job.log 2>&1 &"),
        _ if seen.contains(RESULT) || seen.contains("<status>completed") => Reply::say("job-finished"),
        _ if seen.contains("was moved to the background") => Reply::say("I will wait for the notice."),
        Some(command) if seen.contains("timeout at 600000") => {
            end_job(project, JOB_TIME);
            Reply::new()
                .tool("Bash", json!({"command": command.replace("REGEX", "answer"), "timeout": 600_000}))
        }
        Some(command) => waits_once(&command.replace("REGEX", "answer")),
        None if look == LOOP => waits_once(look),
        None if request.step == POLLS => {
            end_job(project, Duration::ZERO);
            Reply::new().tool("Bash", json!({"command": LOOP, "timeout": 60_000}))
        }
        None => Reply::new().tool("Bash", json!({"command": look, "timeout": 60_000})),
    }
}

/// The model calls made after the one that started the job, and all that the last of them had read.
fn calls_to_result(place: Place, plugin: Plugin, look: &'static str) -> (usize, String) {
    let sandbox = workshop();
    let project = sandbox.project();
    let is_waiter = move |request: &Request| request.is_main() != (place == Place::Subagent);
    let mock = Mock::start(move |request| match request.step {
        _ if is_waiter(request) => model(request, look, &project),
        0 => Reply::new().agent("Run the job."),
        _ if request.newest_text().contains("job-finished") => Reply::say("job-finished"),
        _ => Reply::say("The agent is at work."),
    });
    let client = Client::new(&sandbox, &mock, plugin);
    if place == Place::Print {
        assert_eq!(client.print("Run the job.", &[]).text, "job-finished");
    } else {
        let tui = open(&client);
        tui.submit("Run the job.");
        tui.wait_for("job-finished");
    }
    let calls: Vec<_> = mock.turns().into_iter().filter(|call| is_waiter(call)).collect();
    (calls.len() - 1, calls.last().unwrap().full_text())
}

const SLEEP_AND_LOOK: &str = "sleep 30; cat job.log";

#[test]
fn unguarded_the_model_polls_twenty_times() {
    assert_eq!(calls_to_result(Place::Print, Plugin::None, SLEEP_AND_LOOK).0, POLLS + 1);
}

#[test]
fn a_sleep_and_a_look_become_one_wait() {
    for place in [Place::Main, Place::Subagent, Place::Print] {
        for plugin in Plugin::BOTH {
            let (calls, read) = calls_to_result(place, plugin, SLEEP_AND_LOOK);
            assert_eq!(calls, 3, "{place:?} {plugin:?}");
            assert!(read.contains(RESULT) && !read.contains("was moved to the background"), "{read}");
        }
    }
}

#[test]
fn a_loop_on_the_main_thread_moves_to_the_background_and_its_notice_wakes_the_model() {
    for plugin in Plugin::BOTH {
        let (calls, read) = calls_to_result(Place::Main, plugin, LOOP);
        assert_eq!(calls, 3, "{plugin:?}");
        assert!(read.contains("tokenstile: this wait moves") && read.contains("(exit code 0)"), "{read}");
    }
}

#[test]
fn a_loop_blocks_where_no_notice_may_come() {
    for place in [Place::Subagent, Place::Print] {
        for plugin in Plugin::BOTH {
            let (calls, read) = calls_to_result(place, plugin, LOOP);
            assert_eq!(calls, 2, "{place:?} {plugin:?}");
            assert!(read.contains(RESULT) && read.contains("tokenstile: this command may block"), "{read}");
        }
    }
}

#[test]
fn looks_with_no_sleep_stop_at_the_third() {
    assert_eq!(calls_to_result(Place::Print, Plugin::Hooks, "cat job.log").0, 5);
}

/// The short timeout is harmless only while the client moves a command of any shape, and kills none.
#[test]
fn the_short_timeout_kills_no_command() {
    let commands = [
        "sleep 1; until [ -f go ]; do sleep 1; done; touch 0.done",
        "git --version; until [ -f go ]; do git --version; sleep 1; done; touch 1.done",
        "bash <<'EOF'\nuntil [ -f go ]; do sleep 1; done\nEOF\ntouch 2.done",
        "cd .; f() { [[ $(ls) == *go* ]]; }; while ! f; do case a in a) sleep 1;; esac; done; touch 3.done",
    ];
    let sandbox = workshop().without_env("BASH_DEFAULT_TIMEOUT_MS");
    let mock = Mock::start(move |request| {
        commands.get(request.step).map_or(Reply::say("all-started"), |command| Reply::new().bash(command))
    });
    let tui = open(&Client::new(&sandbox, &mock, Plugin::Hooks));
    tui.submit("Go.");
    tui.wait_for("all-started");
    let read = mock.turns().last().unwrap().full_text();
    assert_eq!(read.matches("was moved to the background").count(), commands.len(), "{read}");
    end_job(&sandbox.project(), Duration::ZERO);
    eventually("each to end", || {
        (0..commands.len()).all(|n| sandbox.path(format!("project/{n}.done")).exists())
    });
}

#[test]
fn a_changed_timeout_widens_no_permission() {
    let sandbox = workshop();
    let mock = Mock::start(|request| match request.step {
        0 => Reply::new().bash("until touch made; do sleep 1; done"),
        _ => Reply::say("over"),
    });
    let client = Client::new(&sandbox, &mock, Plugin::Mod);
    let result = client.settings(|settings| settings["permissions"]["allow"] = json!([])).print("Go.", &[]);
    assert_eq!(result.json["permission_denials"][0]["tool_input"]["timeout"], 600_000, "{result:?}");
    assert!(!sandbox.path("project/made").exists());
}

#[test]
fn a_lease_outlasts_a_long_turn_and_lapses_after_an_interrupt() {
    for plugin in Plugin::BOTH {
        let sandbox = Sandbox::new();
        let sandbox = sandbox.clone().env("TOKENSTILE_CLOCK", sandbox.path("clock"));
        let mock = Mock::start(|request| match request.step {
            0 => Reply::new().bash("tokenstile lease acquire simulator"),
            1 => Reply::new().bash("touch testing; tokenstile wait --file never"),
            _ => Reply::say("back-at-work"),
        });
        let tui = open(&Client::new(&sandbox, &mock, plugin));
        let listing =
            || String::from_utf8(sandbox.tokenstile(&["lease", "list"]).output().unwrap().stdout).unwrap();
        tui.submit("Test it.");
        eventually("the test to start", || sandbox.path("project/testing").exists());
        sandbox.write("clock", "30m");
        let held = format!("by process {}, session {}\n", tui.pid(), tui.session_id());
        assert!(listing().ends_with(&held), "{}", listing());
        tui.keys(&["Escape"]);
        eventually("the seat to go idle", || listing().contains("idle, lapses in"));
        sandbox.write("clock", "41m");
        assert_eq!(listing(), "No lease or permit is held.\n");
        tui.submit("Go on.");
        mock.wait_for(|call| call.newest_text().contains("your lease on simulator lapsed"));
    }
}
