//! Each guard refuses where `status` shows it, and the restart follows once the guard has lapsed.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::*;
use crate::support::{eventually, tools};

const DRAFT: &str = "half a thought";

/// A script that keeps its reply to `slow` back until the returned flag is set.
fn gated(slow: &'static str) -> (Arc<AtomicBool>, impl Fn(&Request) -> Reply + Send + Sync) {
    let open = Arc::new(AtomicBool::new(false));
    let seen = open.clone();
    (open, move |request: &Request| {
        if request.newest_text().contains(slow) && !request.newest_text().contains(BRIEF) {
            poll(PATIENCE, || seen.load(Ordering::SeqCst).then_some(()));
        }
        script(request)
    })
}

#[test]
fn a_draft_is_never_lost_or_sent() {
    for (route, reason) in [(Route::Mod, "draft"), (Route::Tmux, "draft"), (Route::Wrapper, "draft_unknown")]
    {
        // Typed while the notes are being written, so only the second check can see it.
        let (open, script) = gated(ASKED);
        let desk = Desk::scripted(route, script);
        let tui = desk.seat("lead");
        tui.submit("Port the parser, grow 255");
        desk.mock.wait_for(|call| call.newest_text().contains(ASKED));
        tui.type_text(DRAFT);
        open.store(true, Ordering::SeqCst);
        desk.refused(&tui, reason);
        assert_eq!((tui.input().as_deref(), desk.sent(DRAFT)), (Some(DRAFT), 0));

        tui.submit(", and the rest");
        let text = desk.successor(&tui, 1).full_text();
        assert!(
            [NOTES, ANSWER, "half a thought, and the rest"].iter().all(|part| text.contains(part)),
            "{text}"
        );
        assert_eq!(desk.sent(ASKED), 1);
    }
}

#[test]
fn typing_that_races_our_clear_is_left_as_it_was_typed() {
    for keys in [format!("/clear{DRAFT}"), format!("{DRAFT}/clear")] {
        let desk = Desk::new(Route::Tmux);
        // A tmux that slips a person's keys in beside ours.
        let script = format!(
            "#!/bin/sh\n[ \"$6\" = /clear ] && set -- \"$1\" \"$2\" \"$3\" \"$4\" \"$5\" '{keys}'\nexec {} \"$@\"\n",
            tools::tmux().display()
        );
        std::fs::remove_file(desk.client.sandbox.bin().join("tmux")).unwrap();
        let tmux = desk.client.sandbox.write("bin/tmux", script);
        std::fs::set_permissions(tmux, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
        let tui = desk.seat("lead");
        tui.submit("Port the parser, grow 255");
        desk.refused(&tui, "draft");
        eventually("our word to be taken back", || tui.input().as_deref() == Some(DRAFT));
        assert_eq!((desk.sent(DRAFT), desk.mock.turns().len()), (0, 2));
    }
}

#[test]
fn the_wrapper_does_not_take_a_queued_prompt_for_an_empty_box() {
    let (open, script) = gated("slowly");
    let desk = Desk::scripted(Route::Wrapper, script);
    let tui = desk.seat("lead");
    tui.submit("Port the parser slowly");
    desk.mock.wait_for(|_| true);
    tui.submit("Then grow 255");
    tui.type_text(DRAFT);
    open.store(true, Ordering::SeqCst);
    desk.refused(&tui, "draft_unknown");
    assert_eq!((tui.input().as_deref(), desk.sent(ASKED)), (Some(DRAFT), 0));
}

#[test]
fn the_wrapper_restarts_a_seat_that_was_never_typed_into() {
    let desk = Desk::new(Route::Wrapper);
    let tui = desk.seat("worker");
    desk.seat_when(&tui, |seat| seat["state"] == "idle");
    desk.run(&["seat", "restart", "ada"]);
    desk.successor(&tui, 1);
}

#[test]
fn the_wrapper_does_not_restart_into_a_trust_prompt() {
    let desk = Desk::new(Route::Wrapper);
    let project = desk.client.sandbox.project();
    let desk = desk.env("HOME", project.to_str().unwrap());
    let tui = desk.launch(&["--role", "lead"], &["grow 255"]);
    desk.refused(&tui, "trust_required");
}

#[test]
fn a_run_at_its_cap_gets_a_brief_and_no_request_for_notes() {
    for route in [Route::Mod, Route::Tmux] {
        let desk = Desk::scripted(route, |request| {
            Reply::say("Half done.").bash(&format!("echo {}", request.step)).context(255_000)
        });
        let desk = desk.env("TOKENSTILE_CAP", "2M");
        assert!(desk.client.sandbox.command("git").args(["init", "-q"]).status().unwrap().success());
        let tui = desk.seat("lead");
        tui.submit("Port the parser");
        desk.refused(&tui, "budget_stopped");
        let brief = desk.run(&["seat", "brief"]);
        let parts =
            ["stopped at its cap", "Port the parser", "wtree=", "admission_cap=2000000", "Half done."];
        assert!(parts.iter().all(|part| brief.contains(part)), "{route:?}: {brief}");
        assert_eq!(desk.sent(ASKED), 0);
    }
}

#[test]
fn an_owner_at_work_is_told_once_and_a_cold_cache_waits_for_the_next_turn() {
    for route in [Route::Mod, Route::Tmux] {
        let desk = Desk::new(route).env("TOKENSTILE_OWNER_QUIET", "15m");
        let tui = desk.plain();
        for (prompt, context) in [("grow 240", 240_000), ("grow 255", 255_000), ("grow 256", 256_000)] {
            tui.submit(prompt);
            desk.seat_when(&tui, |seat| seat["context"] == context && seat["state"] == "idle");
        }
        desk.refused(&tui, "owner_active");
        assert_eq!(tui.wait_for("/fresh restarts it").matches("/fresh restarts it").count(), 1);

        desk.set_clock("16m");
        desk.refused(&tui, "cache_cold");
        desk.set_clock("2h1m");
        desk.seat_when(&tui, |seat| seat["refusals"][0]["count"] == 2);
        tui.submit("grow 257");
        let screen = tui.wait_for("has been over budget for 2h");
        assert!(
            screen.matches("has been over budget").count() == 1 && screen.contains("(cache_cold)"),
            "{screen}"
        );
        assert_eq!(desk.sent(ASKED), 0);
    }
}

#[test]
fn the_restart_follows_when_the_owner_has_gone_quiet() {
    let desk = Desk::new(Route::Tmux).env("TOKENSTILE_OWNER_QUIET", "3m");
    let tui = desk.seat("lead");
    tui.submit("Port the parser, grow 255");
    desk.refused(&tui, "owner_active");
    desk.set_clock("3m");
    desk.successor(&tui, 1);
}

#[test]
fn a_turn_and_a_dialog_refuse() {
    for route in [Route::Mod, Route::Tmux] {
        let (open, script) = gated("slowly");
        let desk = Desk::scripted(route, script);
        let tui = desk.launch(&["--name", "ada"], &["Port the parser slowly"]);
        desk.mock.wait_for(|_| true);
        desk.run(&["seat", "restart", "ada"]);
        desk.refused(&tui, "busy");
        tui.submit("/help");
        open.store(true, Ordering::SeqCst);
        desk.refused(&tui, "dialog");
        assert_eq!(desk.sent(ASKED), 0);
        tui.keys(&["Escape"]);
        desk.successor(&tui, 1);
    }
}

#[test]
fn a_lease_refuses_until_it_is_released() {
    let desk = Desk::scripted(Route::Mod, |request| match request.step {
        0 if !request.newest_text().contains(BRIEF) => {
            Reply::new().bash("tokenstile lease acquire simulator")
        }
        1 if !request.full_text().contains(BRIEF) => Reply::say(ANSWER).context(255_000),
        _ => script(request),
    });
    let tui = desk.seat("lead");
    tui.submit("Port the parser");
    desk.refused(&tui, "resource_held");
    assert!(desk.run(&["seat", "list"]).contains("simulator"));
    desk.run(&["lease", "release", "simulator", "--force"]);
    desk.successor(&tui, 1);
}

#[test]
fn the_wrapper_spares_background_tasks() {
    let desk = Desk::scripted(Route::Wrapper, |request| match request.step {
        0 if !request.newest_text().contains(BRIEF) => {
            Reply::new().background_bash("tokenstile wait --file released")
        }
        1 if !request.full_text().contains(BRIEF) => Reply::say(ANSWER).context(255_000),
        _ => script(request),
    });
    let tui = desk.launch(&["--role", "lead"], &["Port the parser"]);
    desk.refused(&tui, "background_tasks");
    desk.client.sandbox.write("project/released", "");
    desk.successor(&tui, 1);

    // The successor was never typed into, and is restarted in its turn.
    let seat = desk.seat_when(&tui, |seat| seat["context"] == 20_000);
    desk.run(&["seat", "restart", seat["name"].as_str().unwrap()]);
    assert_eq!(desk.successor(&tui, 2).full_text().matches("Port the parser").count(), 1);
}

#[test]
fn with_no_route_nothing_is_asked() {
    let desk = Desk::new(Route::None);
    let tui = desk.seat("lead");
    tui.submit("Port the parser, grow 255");
    desk.refused(&tui, "no_route");
    assert_eq!(desk.mock.turns().len(), 1);
}

#[test]
fn a_request_for_notes_that_fails_is_not_repeated() {
    let desk = Desk::scripted(Route::Mod, |request| match request.newest_text() {
        text if text.contains(ASKED) && !text.contains("Go on") => Reply::new().status(400),
        _ => Reply::say(ANSWER).context(255_000),
    });
    let tui = desk.seat("lead");
    tui.submit("Port the parser");
    desk.refused(&tui, "no_brief");
    tui.submit("Go on");
    desk.seat_when(&tui, |seat| {
        seat["refusals"][0]["count"] == 2 && seat["refusals"][0]["reason"] == "no_brief"
    });
    assert_eq!(desk.mock.turns().last().unwrap().full_text().matches(ASKED).count(), 1);
}
