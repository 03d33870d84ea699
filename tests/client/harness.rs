//! The harness against the client alone, so that a failure elsewhere can be laid on the plugin.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Client, Kind, Message, Mock, Plugin, Reply, Sandbox, eventually, process};

#[test]
fn the_bill_equals_the_clients_own_count() {
    let mock = Mock::start(|request| match (request.marker.as_str(), request.step) {
        ("lead", 0) => Reply::say("Looking.").bash("echo $((6 * 7))"),
        ("lead", 1) => Reply::new().agent("[[part]]"),
        ("part", 0) => Reply::new().bash("true").context(50_000).output(7),
        _ => Reply::say("All done."),
    });
    let sandbox = Sandbox::new();
    let result = Client::new(&sandbox, &mock, Plugin::None).print("[[lead]]", &[]);

    assert_eq!((result.code, result.text.as_str()), (Some(0), "All done."), "{result:?}");
    assert_eq!(mock.bill(), result.model_usage());
    let turns = mock.turns();
    let contexts: Vec<_> = turns.iter().map(|call| call.usage.context()).collect();
    assert_eq!(contexts, [20_000, 21_000, 50_000, 51_000, 22_000]);
    assert!(turns[1].newest_text().lines().any(|line| line == "42"));
    assert!(sandbox.transcript(&result.session).exists());
    assert!(sandbox.agent_transcript(&result.session, turns[2].agent.as_ref().unwrap()).path.exists());
}

#[test]
fn a_compaction_is_billed_and_resets_the_context() {
    let mock = Mock::start(|request| match request.step {
        0 | 1 => Reply::new().bash("true"),
        2 => Reply::new().bash("true").context(90_000),
        _ => Reply::say("All done."),
    });
    let result =
        Client::new(&Sandbox::new(), &mock, Plugin::None).print("[[lead]]", &["--autocompact", "100k"]);

    let calls = mock.calls();
    let [.., compaction, last] = &calls[..] else { panic!("{result:?}") };
    assert_eq!(compaction.kind, Kind::Compaction);
    assert_eq!((last.marker.as_str(), last.usage.context()), ("lead", 20_000));
    assert_eq!(mock.recorded_bill(), result.model_usage());
}

#[test]
fn a_cut_stream_and_an_error_reach_the_client() {
    let mock = Mock::start(|request| match request.step {
        0 => Reply::say("Lost.").cut_after(0),
        _ => Reply::new().status(400),
    });
    let result = Client::new(&Sandbox::new(), &mock, Plugin::None).print("go", &[]);

    assert_eq!(result.code, Some(1), "{result:?}");
    assert_eq!(mock.bill().total(), 20_001);
}

#[test]
fn a_killed_run_takes_its_shells_with_it() {
    let mock = Mock::start(|_| Reply::new().bash("touch started; sleep 600"));
    let sandbox = Sandbox::new();
    let run = Client::new(&sandbox, &mock, Plugin::None).spawn_print("go", &[]);
    eventually("the shell to start", || sandbox.project().join("started").exists());
    let started = process::tree(run.pid());
    run.kill();

    assert!(started.len() > 1);
    eventually("the shell to end", || started.iter().all(|&pid| process::tree(pid) == [pid]));
}

#[test]
fn an_interactive_session_answers_clears_and_exits() {
    let mock = Mock::start(|request| match (request.marker.as_str(), request.step) {
        ("first", 0) => Reply::new().bash("touch made; echo pane=$TMUX_PANE"),
        ("first", 1) => Reply::new().agent("[[part]]"),
        (marker, _) => Reply::say(&format!("Answer to {marker}.")),
    });
    let tui = Client::new(&Sandbox::new(), &mock, Plugin::None).interactive(&[]);
    tui.submit("[[first]]");
    tui.wait_for("Answer to first.");
    mock.wait_for(|call| call.marker == "part" && !call.is_main());
    tui.wait_idle();
    let (session, pid) = (tui.session_id(), tui.pid());
    assert_eq!(mock.turns()[0].session, session);
    assert!(mock.turns()[1].newest_text().contains("pane=%0"));

    tui.submit("/clear");
    eventually("a new session", || tui.session_id() != session);
    tui.submit("[[second]]");
    tui.wait_for("Answer to second.");
    assert_eq!(tui.pid(), pid);
    assert_eq!(tui.exit(), 0);
}

#[test]
fn the_client_resumes_a_written_transcript() {
    let session = "11111111-2222-4333-8444-555555555555";
    let mock = Mock::start(|_| Reply::say("All done."));
    let sandbox = Sandbox::new();
    let transcript = sandbox.main_transcript(session);
    transcript.append(Message::new("msg_1", 30_000, 5).tool("toolu_1", "Bash", json!({"command": "true"})));
    transcript.append(Message::new("msg_2", 31_000, 5));
    for line in fs::read_to_string(&transcript.path).unwrap().lines() {
        assert_eq!(serde_json::from_str::<Value>(line).unwrap()["message"]["usage"]["output_tokens"], 5);
    }
    let result = Client::new(&sandbox, &mock, Plugin::None).print("go", &["--resume", session]);

    assert_eq!(result.session, session, "{result:?}");
    assert!(mock.turns()[0].full_text().contains("Done."));
}
