//! The ledger against the mock's bill, with the transcripts deleted before any report has run.

use serde_json::{Value, json};

use crate::support::{Client, Kind, Mock, Plugin, Reply, Sandbox, eventually};

/// What is known from the ends of sessions alone.
fn report_after_cleanup(sandbox: &Sandbox) -> Value {
    std::fs::rename(sandbox.claude_config().join("projects"), sandbox.path("deleted")).unwrap();
    let output = sandbox.tokenstile(&["usage", "--json"]).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn headless_runs_with_a_subagent_a_compaction_a_resume_and_a_fork() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match (request.marker.as_str(), request.step) {
            ("lead", 0) => Reply::new().agent("[[part]]"),
            ("lead", 1) | ("part", 0) => Reply::new().bash("sleep 0.1"),
            ("lead", 2) => Reply::new().bash("true").context(90_000),
            _ => Reply::say("Done."),
        });
        let sandbox = Sandbox::new();
        let client = Client::new(&sandbox, &mock, plugin);
        let session = client.print("[[lead]]", &["--autocompact", "100k"]).session;
        client.print("[[again]]", &["--resume", &session]);
        client.print("[[fork]]", &["--resume", &session, "--fork-session"]);

        let report = report_after_cleanup(&sandbox);
        assert!(mock.calls().iter().any(|call| call.kind == Kind::Compaction));
        assert_eq!(report["totals"]["cache_read"], mock.recorded_bill().cache_read, "{plugin:?}");
        assert_eq!(report["total"], mock.bill().total(), "{plugin:?}");
        let overall = &report["overall"];
        assert_eq!((&overall["compactions"], &overall["foreground_sleeps"]), (&json!(1), &json!(2)));
    }
}

#[test]
fn an_attended_session_with_its_status_line_a_branch_and_a_clear() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match (request.marker.as_str(), request.step) {
            ("task", 0) => Reply::new().background_bash("until [ -f go ]; do sleep 0.1; done"),
            ("task", 1) => Reply::say("Started.").context(123_000),
            ("task", _) => Reply::say("Finished."),
            (marker, _) => Reply::say(&format!("Answered {marker}.")),
        });
        let sandbox = Sandbox::new();
        let client = Client::new(&sandbox, &mock, plugin)
            .env("TOKENSTILE_CAP", "25M")
            .env("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "1")
            .settings(|settings| {
                settings["statusLine"] = json!({"type": "command", "command": "tokenstile statusline"})
            });
        let tui = client.interactive(&[]);
        tui.submit("[[task]]");
        assert!(tui.wait_for("context 123K/250K").contains("/25M"));
        sandbox.write("project/go", "");
        tui.wait_for("Finished.");
        for (command, marker) in [("/branch", "branch"), ("/clear", "clear")] {
            tui.wait_idle();
            let before = tui.session_id();
            tui.submit(command);
            eventually("a new session", || tui.session_id() != before);
            tui.submit(&format!("[[{marker}]]"));
            tui.wait_for(&format!("Answered {marker}."));
        }
        tui.wait_idle();
        tui.exit();
        // The client writes a closing total after its hooks, so the next session's end records it.
        client.print("[[later]]", &[]);

        let report = report_after_cleanup(&sandbox);
        assert_eq!(report["totals"]["cache_read"], mock.recorded_bill().cache_read, "{plugin:?}");
        assert_eq!(report["total"], mock.bill().total(), "{plugin:?}");
        assert_ne!(report["unitemised"], 0);
        let woken = &report["overall"]["woken_by"];
        assert_eq!((&woken["owner"]["wakes"], &woken["background_task"]["wakes"]), (&json!(4), &json!(1)));
    }
}

#[test]
fn a_subagent_that_runs_on_across_a_clear() {
    let mock = Mock::start(|request| match (request.marker.as_str(), request.step) {
        ("lead", 0) => Reply::new().background_agent("[[part]]"),
        ("part", 0) => Reply::new().bash("true"),
        // Still streaming when the session changes.
        ("part", 1) => Reply::say("Working.").bash("until [ -f go ]; do sleep 0.1; done").tail_ms(4_000),
        ("part", _) => Reply::say("Reported."),
        _ => Reply::say("Noted."),
    });
    let sandbox = Sandbox::new();
    let tui = Client::new(&sandbox, &mock, Plugin::None).interactive(&[]);
    tui.submit("[[lead]]");
    tui.wait_for("Noted.");
    mock.wait_for(|call| call.marker == "part" && call.step == 1);
    let before = tui.session_id();
    tui.submit("/clear");
    eventually("a new session", || tui.session_id() != before);
    sandbox.write("project/go", "");
    mock.wait_for(|call| call.newest_text().contains("Reported."));
    tui.wait_idle();
    tui.exit();

    let output = sandbox.tokenstile(&["usage", "--json"]).output().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap()["total"], mock.bill().total());
}
