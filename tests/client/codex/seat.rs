//! Seats on Codex: the compaction limit, telemetry, briefs and restarts.

use serde_json::{Value, json};

use super::client::{Codex, TRUSTING, Window};
use super::mock::{Mock, Reply, Request};
use crate::support::eventually;

const ASKED: &str = "Write your handoff notes now";
const BRIEF: &str = "Your brief follows";
const NO_TMUX: [&str; 5] = ["env", "-u", "TMUX", "-u", "TMUX_PANE"];

/// Well over the 10 KB at which Codex would cut an attachment.
fn notes() -> String {
    (0..1_200).map(|n| format!("note-{n:05} ")).collect::<String>() + "Noted."
}

/// A lead that is over its threshold after its first turn.
fn outgrows(request: &Request) -> Reply {
    match () {
        () if request.hears(ASKED) => Reply::text(&notes()),
        () if request.holds(BRIEF) => Reply::text("Carrying on."),
        () => Reply::text("First reply.").context(260_000),
    }
}

fn seats(codex: &Codex) -> Vec<Value> {
    let listing: Value = serde_json::from_str(&codex.says(&["seat", "list", "--all", "--json"])).unwrap();
    listing["seats"].as_array().unwrap().clone()
}

fn launch(codex: &Codex, prefix: &[&str], arguments: &[&str]) -> Window {
    let launch = [
        "tokenstile",
        "seat",
        "launch",
        "--host",
        "codex",
        "--role",
        "lead",
        "--name",
        "ada",
        "--",
        TRUSTING,
    ];
    codex.window(&[prefix, &launch, arguments].concat())
}

#[track_caller]
fn wait_refused(codex: &Codex, reason: &str) {
    eventually(reason, || seats(codex).first().is_some_and(|seat| seat["refusals"][0]["reason"] == reason));
}

/// The successor started small, from the whole brief, in the same seat and run.
#[track_caller]
fn assert_restarted(codex: &Codex, mock: &Mock) {
    let requests = mock.requests();
    let [_, _, successor] = &requests[..] else { panic!("{} requests", requests.len()) };
    assert_eq!(successor.step, 1);
    assert!(
        successor.holds(&notes()) && successor.holds("Build the thing.") && successor.holds("First reply.")
    );
    eventually("the seat's figures", || {
        let seat = seats(codex).into_iter().find(|seat| seat["restarts"] == 1).unwrap_or_default();
        (&seat["context"], &seat["spend"], &seat["state"])
            == (&json!(20_000), &json!(mock.bill()), &json!("idle"))
    });
}

#[test]
fn launch_sets_the_compaction_limit_unless_the_user_has_one() {
    for (users, compacts) in [("", true), ("model_auto_compact_token_limit = 400000\n", false)] {
        let mock = Mock::start(|request| match request.step {
            1 => Reply::text("Looking.").and(Reply::shell("true")).context(310_000),
            _ => Reply::text("Done."),
        });
        let codex = Codex::installed(&mock);
        codex.edit_config(|config| users.to_owned() + &config);
        let window = launch(&codex, &[], &["exec", "--skip-git-repo-check", "Build the thing."]);
        assert_eq!(window.0.wait_exit(), 0, "{}", window.0.screen());
        assert_eq!(mock.requests().iter().any(|request| request.compaction), compacts);
        let brief = codex.says(&["seat", "brief", "ada"]);
        assert!(brief.contains("Build the thing.") && brief.contains("Done."), "{brief}");
    }
}

#[test]
fn under_tmux_a_seat_restarts_once_the_draft_is_gone() {
    let mock = Mock::start(outgrows);
    let codex = Codex::installed(&mock).env("TOKENSTILE_OWNER_QUIET", "1h");
    let window = launch(&codex, &[], &["Build the thing."]);
    window.0.wait_for("`tokenstile fresh` restarts it");
    wait_refused(&codex, "owner_active");
    assert_eq!(seats(&codex)[0]["context"], 260_000);
    window.type_text("half a thought");
    assert!(codex.run(&["seat", "restart", "ada"]).status.success());
    wait_refused(&codex, "draft");
    assert_eq!(mock.requests().len(), 1);
    window.0.keys(&["C-u"]);
    window.0.wait_for("Carrying on.");
    window.0.wait_for("The old session: codex resume ");
    assert_restarted(&codex, &mock);
}

#[test]
fn the_wrapper_restarts_a_seat_with_its_flags_and_gives_the_terminal_back() {
    let mock = Mock::start(outgrows);
    let codex = Codex::installed(&mock).env("TOKENSTILE_OWNER_QUIET", "0s");
    let shell = [&NO_TMUX[..], &["sh", "-c", "\"$@\"; stty -a", "sh"]].concat();
    let window = launch(
        &codex,
        &shell,
        &["-m", "gpt-6.3-astra", "-c", "model_context_window=500000", "-s", "read-only", "Build the thing."],
    );
    window.0.wait_for("Carrying on.");
    assert_restarted(&codex, &mock);
    let successor = &mock.requests()[2];
    assert!(successor.model == "gpt-6.3-astra" && successor.holds("read-only"));

    assert!(codex.run(&["seat", "retire", "ada"]).status.success());
    assert_eq!(window.0.wait_exit(), 0);
    assert!(window.0.screen().contains(" icanon"), "{}", window.0.screen());
    assert_eq!(
        window.0.tmux(&["display-message", "-p", "#{alternate_on}#{mouse_any_flag}#{cursor_flag}"]),
        "001\n"
    );
}

#[test]
fn a_running_command_refuses_the_restart_and_a_draft_refuses_the_wrappers() {
    let mock = Mock::start(|request| match request.step {
        1 => Reply::cell(
            "text(await tools.exec_command({cmd: 'tokenstile wait --file go', yield_time_ms: 250}))",
        ),
        _ => outgrows(request),
    });
    let codex = Codex::installed(&mock).env("TOKENSTILE_OWNER_QUIET", "0s");
    let window = launch(&codex, &NO_TMUX, &["Build the thing."]);
    wait_refused(&codex, "background_tasks");
    window.type_text("half a thought");
    codex.sandbox.write("project/go", "");
    eventually("the next guard", || {
        codex.run(&["seat", "restart", "ada"]);
        seats(&codex)[0]["refusals"][0]["reason"] == "draft_unknown"
    });
    assert!(!mock.heard(ASKED));
}

#[test]
fn with_no_route_fresh_saves_the_brief_for_the_owners_clear() {
    let mock = Mock::start(outgrows);
    let codex = Codex::installed(&mock);
    let window = codex.window(&[&NO_TMUX[..], &["codex", TRUSTING]].concat());
    window.submit("Build the thing.");
    window.0.wait_for("First reply.");
    window.submit("tokenstile fresh");
    window.0.wait_for("Type /clear to start from it");
    window.clear();
    window.submit("What next?");
    window.0.wait_for("Carrying on.");
    assert_restarted(&codex, &mock);
}

#[test]
fn a_plain_session_under_tmux_starts_no_turn_after_its_restart() {
    let mock = Mock::start(outgrows);
    let codex = Codex::installed(&mock).env("TOKENSTILE_OWNER_QUIET", "0s");
    let window = codex.window(&["codex", "--no-daemon", TRUSTING, "Build the thing."]);
    eventually("the restart", || seats(&codex).first().is_some_and(|seat| seat["state"] == "restarting"));
    window.wait_clear();
    assert_eq!(mock.requests().len(), 2);
    window.submit("What next?");
    window.0.wait_for("Its last reply:");
    window.0.wait_for("Carrying on.");
    assert_restarted(&codex, &mock);
}

#[test]
fn launching_a_seat_again_finishes_a_restart_that_was_cut_short() {
    let mock = Mock::start(outgrows);
    let codex = Codex::installed(&mock);
    let window = launch(&codex, &[], &["Build the thing."]);
    window.0.wait_for("First reply.");
    window.submit("tokenstile fresh");
    // Keys for tmux itself would be lost, so the restart stops short of `/clear`.
    window.0.tmux(&["copy-mode"]);
    wait_refused(&codex, "dialog");
    drop(window);
    eventually("the seat to be free", || seats(&codex)[0]["state"] == "ended");
    let window = codex.window(&["tokenstile", "seat", "launch", "--name", "ada", "--", TRUSTING]);
    window.0.wait_for("Carrying on.");
    assert_restarted(&codex, &mock);
}
