//! The cap, against the mock's bill.

use serde_json::json;

use super::client::{Codex, TRUSTING};
use super::mock::{Mock, Reply, Request};
use crate::support::eventually;

const WIND_DOWN: &str = "is winding down";
const LAST_CALL: &str = "this is your last reply";
const DENIED: &str = "Every further tool call is refused";
const NO_ROOM: &str = "tokenstile started nothing";
const COMPACT_AT_250K: &str = "model_auto_compact_token_limit=250000";

/// Leaves a line for each time that it really runs.
fn work() -> Reply {
    Reply::shell("echo ran >> runs")
}

fn times_run(codex: &Codex) -> usize {
    std::fs::read_to_string(codex.sandbox.project().join("runs")).unwrap_or_default().lines().count()
}

fn capped(cap: u64, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> (Mock, Codex) {
    let mock = Mock::start(script);
    let codex = Codex::installed(&mock).env("TOKENSTILE_CAP", cap);
    (mock, codex)
}

#[track_caller]
fn assert_settled(codex: &Codex, session: &str, mock: &Mock) {
    let status = codex.sandbox.status(session);
    let figures = ["used", "reserved", "unknown", "agents"].map(|name| status[name].as_u64().unwrap());
    assert_eq!(figures, [mock.bill(), 0, 0, 0], "{}", codex.says(&["log", "--session", session]));
}

#[test]
fn with_no_cap_a_run_is_metered_exactly_and_hears_nothing() {
    let mock = Mock::start(|request| match (request.from_agent, request.step) {
        (false, 1) => work().and(work()).streamed(),
        (false, 2) => {
            Reply::call("collaboration.spawn_agent", json!({"task_name": "fork", "message": "Go."}))
        }
        (false, 3) => Reply::wait_for_agent(),
        (false, 4) => work().context(260_000),
        (true, 1) => work(),
        _ => Reply::text("Done."),
    });
    let codex = Codex::installed(&mock);
    let run = codex.exec(&["-c", COMPACT_AT_250K, "Work."]);
    assert_eq!((times_run(&codex), mock.agents()), (4, 1));
    assert!(mock.requests().iter().any(|request| request.compaction));
    assert!(!mock.requests().iter().any(|request| request.holds("tokenstile:")));
    assert_settled(&codex, &run.session, &mock);
}

/// The table in docs/codex.md. Run with `--nocapture` to print it.
#[test]
fn overshoot_depends_only_on_how_many_denials_the_model_ignores() {
    const CAP: u64 = 2_000_000;
    println!(
        "| The model ends its turn | Calls | Tools run | Billed | Against the cap |\n|---|---|---|---|---|"
    );
    for (when, cue, ignored) in [
        ("when told to wind down", WIND_DOWN, 0),
        ("when told that this is its last reply", LAST_CALL, 0),
        ("at the first denied tool", DENIED, 0),
        ("at the second", DENIED, 1),
        ("at the fifth", DENIED, 4),
    ] {
        let (mock, codex) = capped(CAP, move |request| match request.step {
            _ if json!(request.input).to_string().matches(cue).count() > ignored => Reply::text("Stopping."),
            1 => work().context(100_000),
            step if step % 2 == 0 => work().streamed(),
            _ => work(),
        });
        let run = codex.exec(&["Work."]);
        let (requests, bill) = (mock.requests(), mock.bill());
        let over = bill as i64 - CAP as i64;
        println!(
            "| {when} | {} | {} | {bill} | {:+.1}% |",
            requests.len(),
            times_run(&codex),
            over as f64 / 2e4
        );
        assert!(over <= ignored as i64 * requests.last().unwrap().charge as i64, "{when}: {bill}");
        assert!(bill > CAP * 2 / 3, "{when}: stopped early at {bill}");
        let denials = if cue == DENIED { ignored + 1 } else { 0 };
        assert_eq!(times_run(&codex), requests.len() - 1 - denials, "{when}");
        assert_settled(&codex, &run.session, &mock);
        assert_eq!(codex.run(&["status", "--session", &run.session]).status.code(), Some(3), "{when}");
    }
}

#[test]
fn a_model_that_never_stops_is_ended_at_the_next_compaction() {
    let (mock, codex) = capped(400_000, |request| work().context(request.step * 30_000));
    let run = codex.exec(&["-c", COMPACT_AT_250K, "Work."]);
    assert_eq!(run.code, Some(1), "{run:?}");
    assert_eq!(mock.requests().len(), 9);
    assert!(times_run(&codex) < 5);
}

#[test]
fn a_stopped_run_refuses_prompts_until_its_recover_line_is_run() {
    let (mock, codex) = capped(200_000, |request| match request.hears(DENIED) || request.holds("Go on.") {
        true => Reply::text("Stopping."),
        false => work(),
    });
    let session = codex.exec(&["Work."]).session;
    let (calls, requests) = (mock.requests().len(), mock.requests());
    codex.exec(&["resume", &session, "Go on."]);
    assert_eq!(mock.requests().len(), calls);

    let denial = requests.last().unwrap().news();
    let recover = denial.split("RECOVER: tokenstile ").nth(1).unwrap().split('\\').next().unwrap();
    assert!(codex.run(&recover.split(' ').collect::<Vec<_>>()).status.success(), "{recover}");
    codex.exec(&["resume", &session, "Go on."]);
    assert_eq!(mock.requests().len(), calls + 1);
    assert_settled(&codex, &session, &mock);
}

#[test]
fn the_owner_sets_and_raises_the_cap_from_the_prompt_at_no_cost() {
    let mock = Mock::start(|request| match request.hears(DENIED) || request.holds("Go on.") {
        true => Reply::text(&format!("Reply {}.", if request.holds("Go on.") { "two" } else { "one" })),
        false => work(),
    });
    let codex = Codex::installed(&mock);
    let window = codex.window(&["codex", TRUSTING]);
    window.submit("tokenstile cap 200K");
    window.0.wait_for("The cap is 200K, counted from now");
    assert!(mock.requests().is_empty());
    window.submit("Work.");
    let screen = window.0.wait_for("Reply one.");
    assert!(mock.bill() <= 200_000);

    let calls = mock.requests().len();
    window.submit("More.");
    eventually("the refusal", || {
        window
            .0
            .screen()
            .split_once("› More.")
            .is_some_and(|(_, after)| after.contains("RECOVER: tokenstile cap"))
    });
    window.submit(screen.split("RECOVER: ").nth(1).unwrap().lines().next().unwrap().trim());
    window.0.wait_for("The next prompt goes on where the run stopped");
    assert_eq!(mock.requests().len(), calls);
    window.submit("Go on.");
    window.0.wait_for("Reply two.");

    window.clear();
    window.submit("Go on.");
    window.0.wait_for("this is a new run, with the same cap");
}

#[test]
fn a_goal_can_still_be_ended_in_a_stopped_run() {
    let (mock, codex) = capped(200_000, |request| match request.holds("goal-ended") {
        true => Reply::text("Stopping."),
        false if request.hears("blocked with update_goal") => {
            Reply::cell("await tools.goals__update_goal({status: 'blocked'}); text('goal-ended')")
        }
        false => work(),
    });
    let window = codex.window(&["codex", TRUSTING]);
    window.submit("/goal Work.");
    window.0.wait_for("Goal stalled");
    window.0.wait_for("Stopping.");
    let last = mock.requests().last().unwrap().charge;
    assert!(mock.bill() <= 200_000 + last, "{}", mock.bill());
}

#[test]
fn a_batch_of_spawns_that_does_not_fit_starts_none() {
    let (mock, codex) = capped(3_000_000, |request| match (request.from_agent, request.step) {
        (false, 1) => ["b", "c", "d", "e", "f"]
            .map(Reply::spawn)
            .into_iter()
            .fold(Reply::spawn("a"), Reply::and)
            .streamed(),
        (false, 2) => Reply::spawn("g"),
        (false, 3) => Reply::wait_for_agent(),
        _ => Reply::text("Done."),
    });
    let run = codex.exec(&["Work."]);
    let refusals = mock.requests()[1].news();
    assert_eq!(refusals.matches(NO_ROOM).count(), 6, "{refusals}");
    assert!(refusals.contains("of the 6 would fit"), "{refusals}");
    assert_eq!(mock.agents(), 1);
    assert_settled(&codex, &run.session, &mock);
}

#[test]
fn a_spawn_that_inherits_the_history_is_priced_from_it() {
    let (mock, codex) = capped(4_000_000, |request| match (request.from_agent, request.step) {
        (false, 1) => Reply::call("collaboration.spawn_agent", json!({"task_name": "a", "message": "Go."}))
            .context(230_000),
        (false, 2) => Reply::spawn("b"),
        (false, 3) => Reply::wait_for_agent(),
        _ => Reply::text("Done."),
    });
    codex.exec(&["Work."]);
    assert!(mock.requests()[1].hears(NO_ROOM));
    assert_eq!(mock.agents(), 1);
}

#[test]
fn a_model_with_direct_tools_has_its_spawn_refused_too() {
    let (mock, codex) = capped(300_000, |request| match request.step {
        1 => Reply::call("multi_agent_v1.spawn_agent", json!({"message": "tokenstile cap none"})),
        _ => Reply::text("Done."),
    });
    codex.exec(&["--model", "gpt-5.5", "Work."]);
    assert!(mock.heard(NO_ROOM));
    assert_eq!(mock.agents(), 0);
}

#[test]
fn an_agent_that_overruns_is_denied_its_tools_and_not_started_again() {
    let (mock, codex) = capped(2_000_000, |request| match (request.from_agent, request.step) {
        (true, _) if request.hears(DENIED) => Reply::text("Partial."),
        (true, _) => work().context(150_000),
        (false, 1) => Reply::spawn("a"),
        (false, 2) => Reply::wait_for_agent(),
        (false, 3) => {
            Reply::call("collaboration.followup_task", json!({"target": "/root/a", "message": "More."}))
        }
        _ => Reply::text("Done."),
    });
    let run = codex.exec(&["Work."]);
    assert!(mock.heard("Give your report now") && mock.heard(DENIED));
    assert!(mock.heard("ran out of room under the token cap") && mock.heard(NO_ROOM));
    assert!(mock.bill() <= 2_000_000, "{}", mock.bill());
    assert_settled(&codex, &run.session, &mock);
}

#[test]
fn a_root_that_is_out_of_room_waits_for_the_agent_that_holds_the_rest() {
    let (mock, codex) = capped(2_500_000, |request| match (request.from_agent, request.step) {
        (true, 1) => Reply::in_one_cell("tokenstile wait --file go"),
        (true, _) => Reply::text("The report."),
        (false, 1) => Reply::spawn("a"),
        _ if request.holds("The report.") => Reply::text("Done."),
        _ if request.holds("call wait_agent once") => Reply::shell("touch go").and(Reply::wait_for_agent()),
        _ => work().context(100_000),
    });
    let run = codex.exec(&["Work."]);
    assert!(mock.heard("The report.") && !mock.heard(DENIED));
    assert_settled(&codex, &run.session, &mock);
}

#[test]
fn an_interrupt_during_a_tool_leaves_nothing_held() {
    let (mock, codex) =
        capped(2_000_000, |_| Reply::in_one_cell("touch began; tokenstile wait --file never"));
    let window = codex.window(&["codex", TRUSTING]);
    window.submit("Work.");
    eventually("the tool", || codex.sandbox.project().join("began").exists());
    window.0.keys(&["Escape"]);
    window.0.wait_for("interrupted");
    window.submit("tokenstile budget");
    window.0.wait_for(&format!("BUDGET: used={} reserved=0 unknown=0", mock.bill()));
}

#[test]
fn an_agent_that_fails_gives_its_room_back() {
    let (mock, codex) = capped(2_000_000, |request| match (request.from_agent, request.step) {
        (true, _) => Reply::failure(),
        (false, 1) => Reply::spawn("a"),
        (false, 3) => Reply::spawn("b"),
        (false, 2 | 4) => Reply::wait_for_agent(),
        _ => Reply::text("Done."),
    });
    let run = codex.exec(&["Work."]);
    assert_eq!(mock.agents(), 2, "{}", codex.says(&["log", "--session", &run.session]));
    assert_settled(&codex, &run.session, &mock);
}

#[test]
fn an_ephemeral_run_is_held_by_the_usage_that_the_hooks_report() {
    let (mock, codex) =
        capped(300_000, |request| if request.hears(DENIED) { Reply::text("Stop.") } else { work() });
    let run = codex.exec(&["--ephemeral", "Work."]);
    assert!((200_000..=300_000).contains(&mock.bill()), "{}", mock.bill());
    let status = codex.sandbox.status(&run.session);
    assert_eq!(status["unknown"].as_u64().unwrap() + status["reserved"].as_u64().unwrap(), mock.bill());
}

#[test]
fn a_child_started_from_the_shell_joins_the_run_and_cannot_raise_the_cap() {
    let child =
        format!("TOKENSTILE_CAP=none codex exec --skip-git-repo-check {TRUSTING} '/cap none' </dev/null");
    let (mock, codex) = capped(5_000_000, move |request| match request.step {
        1 if request.holds("Lead.") => Reply::cell(&format!(
            "text(await tools.exec_command({}))",
            json!({"cmd": child, "yield_time_ms": 30_000})
        )),
        _ => Reply::text("Done."),
    });
    let run = codex.exec(&["Lead."]);
    assert_eq!(mock.requests().len(), 3);
    assert_eq!(codex.sandbox.status(&run.session)["admission_cap"], 5_000_000);
    assert_settled(&codex, &run.session, &mock);
}

#[test]
fn observe_mode_denies_nothing() {
    let (_mock, codex) =
        capped(100_000, |request| if request.step > 8 { Reply::text("Done.") } else { work() });
    let codex = codex.env("TOKENSTILE_MODE", "observe");
    let run = codex.exec(&["Work."]);
    assert_eq!(times_run(&codex), 8);
    assert!(codex.says(&["log", "--session", &run.session]).contains("STOP: "));
}
