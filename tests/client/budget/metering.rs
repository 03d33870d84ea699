//! `used` against the mock's bill, and what an uncapped run looks like.

use serde_json::json;

use super::{capped, figure, log, workflow};
use crate::support::{Client, Mock, Plugin, Reply, Request, Sandbox};

fn mixed_work(request: &Request) -> Reply {
    match (request.marker.as_str(), request.step) {
        // One call a reply, since the client sends parallel results in the order that they finish.
        ("main", 0) => Reply::new().text("Starting.").agent("[[outer]]"),
        ("main", 1) => Reply::new().bash("echo one"),
        ("outer", 0) => Reply::new().agent("[[inner]]"),
        _ => Reply::say("Done."),
    }
}

#[test]
fn with_no_cap_the_requests_and_result_are_those_without_the_plugin() {
    let varying = regex::Regex::new(
        r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|a[0-9a-f]{16}|toolu_\w+|duration_ms\W+\d+",
    )
    .unwrap();
    let sandbox = Sandbox::new();
    let [bare, hooks, with_mod] = [Plugin::None, Plugin::Hooks, Plugin::Mod].map(|plugin| {
        let mock = Mock::start(mixed_work);
        let result = Client::new(&sandbox, &mock, plugin).print("[[main]]", &[]);
        let request =
            |body: &serde_json::Value| json!([body["system"], body["tools"], body["messages"]]).to_string();
        let requests: Vec<_> = mock
            .calls()
            .iter()
            .map(|call| varying.replace_all(&request(&call.request.body), "_").into_owned())
            .collect();
        (result.code, result.text, result.stderr, requests)
    });
    assert_eq!(bare.3.len(), 6);
    for guarded in [hooks, with_mod] {
        assert_eq!((guarded.0, &guarded.1, &guarded.2, guarded.3.len()), (bare.0, &bare.1, &bare.2, 6));
        // Line by line, so that a failure shows the difference and not the whole request.
        for (ours, theirs) in guarded.3.iter().zip(&bare.3) {
            ours.split("\\n").zip(theirs.split("\\n")).for_each(|(ours, theirs)| assert_eq!(ours, theirs));
            assert_eq!(ours.len(), theirs.len());
        }
    }
}

#[test]
fn every_recorded_call_counts_once() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match (request.marker.as_str(), request.step) {
            ("all", 0) => Reply::new().agent("[[outer]]").background_agent("[[quick]]"),
            ("all", 1) => Reply::new()
                .tool("Agent", json!({"description": "f", "prompt": "[[fork]]", "subagent_type": "fork"})),
            ("all", 2) => workflow("return await parallel([()=>agent('[[one]]'),()=>agent('[[two]]')])"),
            ("all", 3) => Reply::new().text("Cut.").bash("true").cut_after(1),
            ("all", 4) => Reply::new().bash("true").context(280_000),
            ("all", 5) => Reply::new().bash("true"),
            _ => mixed_work(request),
        });
        let client = capped(&mock, plugin, "100M")
            .env("TOKENSTILE_UNGATED_WORKFLOWS", "on")
            .env("CLAUDE_CODE_FORK_SUBAGENT", "1");
        let result = client.print("[[all]]", &["--autocompact", "300k"]);
        let markers: Vec<_> = mock.turns().iter().map(|call| call.request.marker.clone()).collect();
        assert!(
            ["inner", "quick", "fork", "one", "two"]
                .iter()
                .all(|marker| markers.contains(&marker.to_string())),
            "{markers:?}"
        );
        assert!(mock.calls().len() > markers.len(), "it never compacted");
        let status = client.sandbox.status(&result.session);
        let figures = (figure(&status, "used"), figure(&status, "reserved"));
        assert_eq!(
            figures,
            (mock.recorded_bill().total(), 0),
            "{plugin:?}\n{}",
            log(&client, &result.session)
        );
    }
}

#[test]
fn a_resume_keeps_the_run_and_a_fork_or_a_neighbour_does_not_charge_it() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(mixed_work);
        let client = capped(&mock, plugin, "50M");
        let first = client.print("[[main]]", &[]).session;
        client.print("more", &["--resume", &first]);
        let fork = client.print("more", &["--resume", &first, "--fork-session"]).session;
        let neighbour = client.print("[[main]]", &[]).session;
        for session in [first, fork, neighbour] {
            let bill = mock.bill_where(|call| call.request.session == session).total();
            assert!(bill > 0);
            assert_eq!(figure(&client.sandbox.status(&session), "used"), bill, "{plugin:?}");
        }
    }
}

#[test]
fn the_owners_clear_starts_a_new_run_with_the_same_cap() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| Reply::say(&format!("Reply to {}.", request.marker)));
        let client = Client::new(&Sandbox::new(), &mock, plugin);
        let tui = client.interactive(&[]);
        tui.submit("[[before]]");
        tui.wait_for("Reply to before.");
        tui.wait_idle();
        tui.submit("/cap 25M");
        tui.wait_for("counted from now");
        let first = tui.session_id();
        tui.submit("/clear");
        tui.wait_for("this is a new run, with the same cap of 25M");
        tui.submit("[[after]]");
        tui.wait_for("Reply to after.");
        let second = tui.session_id();
        tui.exit();
        let (old, new) = (client.sandbox.status(&first), client.sandbox.status(&second));
        assert_ne!(old["run"], new["run"]);
        assert_eq!((figure(&old, "used"), figure(&new, "admission_cap")), (0, 25_000_000));
        assert_eq!(figure(&new, "used"), mock.turns()[1].usage.total());
    }
}

#[test]
fn a_session_with_no_transcript_is_held_by_estimate_or_by_the_mod() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match request.step {
            1 => Reply::new().agent("[[part]]"),
            _ => Reply::new().bash("true"),
        });
        capped(&mock, plugin, "600K").print("[[main]]", &["--no-session-persistence"]);
        let refusal = if plugin == Plugin::Mod { "BUDGET_CAP_REACHED" } else { "BUDGET_METER_UNAVAILABLE" };
        assert!(mock.turns()[2].request.newest_text().contains(refusal), "{plugin:?}");
        assert!(mock.bill().total() <= 600_000, "{plugin:?} {:?}", mock.bill());
    }
}
