//! Winding down, stopping, and going on after a raise.

use super::{capped, figure, is_last_reply, log};
use crate::support::{Mock, Plugin, Reply, Request};

/// A lead with one costly agent, which reports when it is told to if it `obeys`.
fn costly_agent(background: bool, obeys: bool) -> Mock {
    Mock::start(move |request| match (request.is_main(), request.step) {
        (true, 0) if background => Reply::new().background_agent("[[part]]"),
        (true, 0) => Reply::new().agent("[[part]]"),
        (true, _) if request.full_text().contains("ran out of room") => Reply::say("Final answer."),
        (true, _) => Reply::say("Waiting."),
        _ if obeys && is_last_reply(request) => Reply::say("PARTIAL FINDINGS").context(400_000),
        _ => Reply::new().bash("true").context(400_000),
    })
}

#[test]
fn a_wound_down_agent_gets_its_report_to_its_parent() {
    for (plugin, background) in Plugin::BOTH.into_iter().flat_map(|plugin| [(plugin, false), (plugin, true)])
    {
        let mock = costly_agent(background, true);
        let client = capped(&mock, plugin, "3M");
        let result = client.print("[[main]]", &[]);
        let log = log(&client, &result.session);
        let last = mock.turns().pop().unwrap().request;
        assert!(
            last.is_main() && last.full_text().contains("PARTIAL FINDINGS"),
            "{plugin:?} {background}\n{log}"
        );
        assert_eq!(last.full_text().matches("was told to report early").count(), 1, "{log}");
        assert_eq!(result.text, "Final answer.");
        assert!(mock.bill().total() <= 3_000_000);
    }
}

#[test]
fn the_parent_is_told_why_a_child_stopped() {
    for (plugin, background) in Plugin::BOTH.into_iter().flat_map(|plugin| [(plugin, false), (plugin, true)])
    {
        let mock = costly_agent(background, false);
        capped(&mock, plugin, "3M").print("[[main]]", &[]);
        let last = mock.turns().pop().unwrap().request;
        assert!(
            last.is_main() && last.full_text().contains("was stopped before it reported"),
            "{plugin:?} {background}"
        );
        assert!(mock.bill().total() <= 3_000_000);
    }
}

/// Works until it is told to wind down, then writes its brief.
fn diligent(request: &Request) -> Reply {
    let text = request.newest_text();
    let reply = match () {
        () if text.contains("is winding down") => Reply::say("BRIEF: half done."),
        () if text.contains("there is room again") => Reply::say("Finished."),
        () => Reply::new().bash("true"),
    };
    reply.context(100_000)
}

#[test]
fn a_stopped_print_run_keeps_its_answer_and_recovers_as_printed() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(diligent);
        let client = capped(&mock, plugin, "1M");
        let stopped = client.print("[[main]]", &[]);
        assert_eq!(stopped.text, "BRIEF: half done.");
        let status = client.sandbox.tokenstile(&["status", "--session", &stopped.session]).output().unwrap();
        assert_eq!(status.status.code(), Some(3));

        let (calls, resume) = (mock.calls().len(), ["--resume", &stopped.session]);
        let refused = client.print("go on", &resume);
        assert!(refused.text.contains("BUDGET_CAP_REACHED") && mock.calls().len() == calls, "{refused:?}");

        let recover = stopped.stderr.lines().find_map(|line| line.strip_prefix("RECOVER: ")).unwrap();
        assert!(
            client.sandbox.command("sh").args(["-c", recover]).output().unwrap().status.success(),
            "{recover}"
        );
        assert_eq!(client.print("go on", &resume).text, "Finished.");
        let status = client.sandbox.status(&stopped.session);
        assert_eq!((figure(&status, "used"), &status["state"]), (mock.bill().total(), &"running".into()));
    }
}

#[test]
fn a_stopped_session_keeps_its_notices_and_recovers_as_printed() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match request.step {
            0 => Reply::new().background_bash("until [ -e finish ]; do sleep 0.1; done").context(100_000),
            _ => diligent(request),
        });
        let client = capped(&mock, plugin, "1M");
        let tui = client.interactive(&[]);
        tui.submit("[[main]]");
        let screen = tui.wait_for("RECOVER: /cap");
        let calls = mock.turns().len();
        client.sandbox.write(client.sandbox.project().join("finish"), "");
        tui.wait_idle();
        tui.submit("/budget");
        tui.wait_for("verdict=stop");
        assert_eq!(mock.turns().len(), calls, "{plugin:?}");

        let recover = screen.lines().find_map(|line| line.split_once("RECOVER: ")).unwrap().1.trim();
        tui.submit(recover);
        tui.wait_for("The cap is now");
        tui.submit("go on");
        tui.wait_for("Finished.");
        assert!(
            mock.turns()[calls].request.newest_text().contains("<status>completed</status>"),
            "{plugin:?}"
        );
    }
}

#[test]
fn another_plugins_stop_hook_cannot_loop_past_the_cap() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|_| Reply::say("Not yet.").context(200_000));
        let again = r#"echo '{"decision":"block","reason":"again"}'"#;
        let client = capped(&mock, plugin, "1200K").settings(|settings| {
            settings["hooks"]["Stop"] =
                serde_json::json!([{"hooks": [{"type": "command", "command": again}]}]);
        });
        let result = client.print("[[main]]", &[]);
        assert!(mock.turns().len() > 2 && mock.bill().total() <= 1_200_000, "{plugin:?} {:?}", mock.bill());
        assert_eq!(client.sandbox.status(&result.session)["state"], "stopped");
    }
}

#[test]
fn a_cap_that_does_not_parse_refuses_the_prompt() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|_| Reply::say("Done."));
        let result = capped(&mock, plugin, "25 million").print("[[main]]", &[]);
        assert!(
            mock.calls().is_empty() && result.text.contains(r#"TOKENSTILE_CAP is "25 million""#),
            "{result:?}"
        );
    }
}

#[test]
fn token_cap_on_a_slash_command_starts_a_capped_run() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|_| Reply::new().bash("true").context(100_000));
        let client = capped(&mock, plugin, "none");
        client
            .sandbox
            .write(client.sandbox.project().join(".claude/commands/ship.md"), "Ship it: $ARGUMENTS");
        let result = client.print("/ship --token-cap 1M", &[]);
        assert!((850_000..=1_000_000).contains(&mock.bill().total()), "{plugin:?} {:?}", mock.bill());
        assert_eq!(client.sandbox.status(&result.session)["admission_cap"], 1_000_000);
    }
}

#[test]
fn observe_mode_records_and_does_nothing() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match (request.is_main(), request.step) {
            (true, 0) => Reply::new().agent("[[part]]").context(200_000),
            (true, 1..8) => Reply::new().bash("true").context(200_000),
            _ => Reply::say("Done."),
        });
        let client = capped(&mock, plugin, "1M").env("TOKENSTILE_MODE", "observe");
        let result = client.print("[[main]]", &[]);
        assert_eq!((result.text.as_str(), result.stderr.as_str(), mock.turns().len()), ("Done.", "", 10));
        assert!(mock.turns().iter().all(|call| !call.request.full_text().contains("token cap")));
        let log = log(&client, &result.session);
        assert!(
            log.contains("(observed only) BUDGET_CAP_REACHED") && log.contains("(observed only) STOP:"),
            "{log}"
        );
        assert_eq!(figure(&client.sandbox.status(&result.session), "used"), mock.bill().total());
    }
}

#[test]
fn the_owners_compaction_runs_only_if_it_fits_under_the_cap() {
    for (plugin, (cap, calls)) in
        Plugin::BOTH.into_iter().flat_map(|plugin| [(plugin, ("5M", 2)), (plugin, ("350K", 1))])
    {
        let mock = Mock::start(|_| Reply::say("Done.").context(200_000));
        let client = capped(&mock, plugin, cap);
        let session = client.print("[[main]]", &[]).session;
        client.print("/compact", &["--resume", &session]);
        assert_eq!(mock.calls().len(), calls, "{plugin:?} {cap}");
    }
}

#[test]
fn a_configured_cap_that_was_lifted_is_back_after_a_clear() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|_| Reply::say("Done."));
        let client = capped(&mock, plugin, "5M");
        let tui = client.interactive(&[]);
        tui.submit("/cap none");
        tui.wait_for("This run has no cap");
        tui.submit("/clear");
        tui.wait_for("this is a new run, with a cap of 5M");
        assert_eq!(figure(&client.sandbox.status(&tui.session_id()), "admission_cap"), 5_000_000);
    }
}
