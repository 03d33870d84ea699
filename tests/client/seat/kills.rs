//! A client that is killed in mid-restart loses no brief and delivers none twice.

use serde_json::json;

use super::*;
use crate::support::eventually;

/// Stalls the client in the first hook of `event` whose input holds `text`, kills everything, and
/// launches the seat again. Returns the first request of the launch that got the brief.
fn killed_at(event: &str, text: &str) -> Option<String> {
    let desk = Desk::new(Route::Tmux);
    let stalled = desk.client.sandbox.path("stalled");
    let stall = format!("grep -q '{text}' && mkdir {} && exec sleep 600; exit 0", stalled.display());
    let hooks = json!({event: [{"hooks": [{"type": "command", "command": stall, "timeout": 600}]}]});
    let desk = Desk { client: desk.client.settings(|settings| settings["hooks"] = hooks), ..desk };
    let options = ["--role", "lead", "--name", "ada"];
    let tui = desk.launch(&options, &["Port the parser, grow 255"]);
    eventually("the stage to be reached", || stalled.exists());
    let run = desk.seat_when(&tui, |seat| seat["run"].is_string())["run"].clone();
    if event == "Stop" {
        eventually("our own hook to finish", || desk.run(&["seat", "brief", "ada"]).contains(NOTES));
    }
    kill(&desk, tui);

    let request = (desk.sent(BRIEF) == 0).then(|| {
        let tui = desk.launch(&options, &[]);
        let request = desk.successor(&tui, 1).full_text();
        assert_eq!(desk.seat_when(&tui, |seat| seat["turns"] == 1)["run"], run);
        kill(&desk, tui);
        request
    });
    assert_delivered_once(&desk);
    request
}

fn kill(desk: &Desk, tui: Tui) {
    drop(tui);
    eventually("the seat to be empty", || desk.run(&["seat", "list"]).contains("No live seats"));
}

fn assert_delivered_once(desk: &Desk) {
    let _tui = desk.launch(&["--name", "ada"], &["Another task"]);
    desk.mock.wait_for(|call| call.newest_text().contains("Another task"));
    assert_eq!(desk.sent(BRIEF), 1);
}

fn assert_holds(request: Option<String>, parts: &[&str]) {
    let request = request.expect("the brief had been delivered before the kill");
    assert!(parts.iter().all(|part| request.contains(part)), "{request}");
}

#[test]
fn when_asked() {
    assert_holds(killed_at("UserPromptSubmit", ASKED), &["Port the parser", ANSWER]);
}

#[test]
fn when_briefed() {
    assert_holds(killed_at("Stop", NOTES), &["Port the parser", ANSWER, NOTES]);
}

#[test]
fn while_clearing() {
    assert_holds(killed_at("SessionEnd", "\"clear\""), &["Port the parser", ANSWER, NOTES]);
}

#[test]
fn as_the_successor_starts() {
    assert_holds(killed_at("SessionStart", "\"clear\""), &["Port the parser", ANSWER, NOTES]);
}

#[test]
fn as_the_brief_goes_in() {
    assert_holds(killed_at("UserPromptSubmit", BRIEF), &["Port the parser", ANSWER, NOTES]);
}

#[test]
fn after_delivery() {
    assert_eq!(killed_at("Stop", "Carrying on"), None);
}

#[test]
fn during_the_successors_first_request() {
    let desk = Desk::scripted(Route::Tmux, |request| {
        script(request).delay_ms(if request.newest_text().contains(BRIEF) { 600_000 } else { 0 })
    });
    let tui = desk.launch(&["--role", "lead", "--name", "ada"], &["Port the parser, grow 255"]);
    let transcript = desk.client.sandbox.transcript(&desk.successor(&tui, 1).session);
    eventually("the session to be resumable", || {
        let lines = std::fs::read_to_string(&transcript).unwrap_or_default();
        lines.lines().any(|line| line.contains(BRIEF) && line.contains(r#""type":"user""#))
    });
    kill(&desk, tui);
    assert_delivered_once(&desk);
}
