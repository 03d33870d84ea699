//! Restarts that go through, by each route.

use serde_json::json;

use super::*;
use crate::support::eventually;

fn restarts_once(route: Route, role: &str, prompt: &str, clock: &str) {
    let desk = Desk::new(route);
    let tui = desk.seat(role);
    let old = desk.seat_when(&tui, |seat| seat["session"].is_string());
    desk.set_clock(clock);
    tui.submit(prompt);

    let first = desk.successor(&tui, 1);
    let text = first.full_text();
    assert!(old["session"] != first.session);
    assert!(
        [BRIEF, prompt, NOTES, ANSWER, "## Reporting", "## Waiting"].iter().all(|part| text.contains(part)),
        "{text}"
    );
    let new = desk.seat_when(&tui, |seat| seat["context"] == 20_000 && seat["state"] == "idle");
    assert_eq!((&new["name"], &new["run"]), (&old["name"], &old["run"]));
    assert_eq!((desk.sent(ASKED), desk.sent(BRIEF), desk.mock.turns().len()), (1, 1, 3));
}

macro_rules! by_each_route {
    ($($name:ident: $role:literal, $prompt:literal, $clock:literal;)+) => {$(
        mod $name {
            #[test]
            fn with_the_mod() {
                super::restarts_once(super::Route::Mod, $role, $prompt, $clock);
            }

            #[test]
            fn under_tmux() {
                super::restarts_once(super::Route::Tmux, $role, $prompt, $clock);
            }

            #[test]
            fn under_the_wrapper() {
                super::restarts_once(super::Route::Wrapper, $role, $prompt, $clock);
            }
        }
    )+};
}

by_each_route! {
    a_lead_at_255k: "lead", "Port the parser, grow 255", "0s";
    a_worker_at_450k: "worker", "Port the parser, grow 450", "0s";
    a_lead_after_12_hours: "lead", "Port the parser, grow 030", "12h";
}

#[test]
fn a_plain_session_waits_for_its_owner_and_gets_the_brief_whole() {
    let long_note: String = (0..700).map(|line| format!("note line {line:03} of 700\n")).collect();
    for (route, note) in
        [(Route::Mod, "short"), (Route::Tmux, "short"), (Route::Mod, &long_note), (Route::Tmux, &long_note)]
    {
        let desk = Desk::new(route);
        desk.client.sandbox.write("project/.local/HANDOFF", note);
        let tui = desk.plain();
        tui.submit("Port the parser, grow 255");
        desk.seat_when(&tui, |seat| seat["restarts"] == 1);
        let screen = tui.wait_for("Its last reply:");
        assert!(screen.rsplit("Its last reply:").next().unwrap().contains(ANSWER), "{screen}");
        if note == long_note {
            tui.wait_for("the brief will go with your next prompt");
        }
        tui.wait_idle();
        assert_eq!(desk.mock.turns().len(), 2, "{route:?}");
        // A command of ours makes no request, so it must not take the brief.
        tui.submit("/budget");
        tui.wait_for("BUDGET: ");

        tui.submit("What next?");
        let text = desk.successor(&tui, 1).full_text();
        assert!(
            [NOTES, note.trim(), "What next?"].iter().all(|part| text.contains(part)),
            "{route:?}: {text}"
        );
        assert_eq!(desk.sent(BRIEF), 1);
    }
}

#[test]
fn a_prompt_that_another_hook_blocks_takes_no_brief_and_is_in_none() {
    // The pause has the next prompt queued, and taken in mid-turn.
    let desk = Desk::scripted(Route::Tmux, |request| match request.step {
        0 if request.newest_text().contains("What next?") => Reply::new().bash("sleep 3"),
        _ => script(request),
    });
    let block = json!([{"hooks": [{"type": "command", "command": "! grep -q password || exit 2"}]}]);
    let desk = Desk { client: desk.client.settings(|all| all["hooks"]["UserPromptSubmit"] = block), ..desk };
    let tui = desk.plain();
    tui.submit("Port the parser, grow 255");
    desk.seat_when(&tui, |seat| seat["restarts"] == 1);
    tui.submit("Here is my password");
    tui.wait_for("blocked by hook");
    desk.set_clock("1m");
    tui.keys(&["C-u"]);
    tui.submit("What next?");
    assert_eq!(desk.successor(&tui, 1).full_text().matches(NOTES).count(), 1);
    tui.submit("Mind the lexer");
    tui.submit("Now grow 255");
    desk.seat_when(&tui, |seat| seat["restarts"] == 2);
    let brief = desk.run(&["seat", "brief"]);
    assert!(
        ["Port the parser", "What next?", "Mind the lexer"].iter().all(|said| brief.contains(said)),
        "{brief}"
    );
    assert!(!brief.contains("password"), "{brief}");
}

#[test]
fn the_largest_brief_arrives_whole_and_a_moved_pin_is_told() {
    let filler = |word: &str| format!("{word} ").repeat(12_000);
    for route in [Route::Mod, Route::Tmux] {
        let desk = Desk::scripted(route, move |request| match request.newest_text() {
            text if text.contains(ASKED) => Reply::say(&filler("notes")).delay_ms(1_500),
            text if text.contains(BRIEF) => Reply::say("Carrying on."),
            _ => Reply::say(&filler("reply")).context(255_000),
        });
        let sandbox = &desk.client.sandbox;
        assert!(sandbox.command("git").args(["init", "-q"]).status().unwrap().success());
        sandbox.write("project/.local/HANDOFF.md", filler("handoff"));
        let tui = desk.start(&["env", "TOKENSTILE_ROLE=lead", "claude"], &[&filler("task")]);
        desk.mock.wait_for(|call| call.newest_text().contains(ASKED));
        tui.type_text("x");
        desk.refused(&tui, "draft");
        sandbox.write("project/new-file", "");
        let brief = desk.run(&["seat", "brief"]);
        tui.keys(&["BSpace"]);

        let text = desk.successor(&tui, 1).full_text();
        assert!((70_000..128 * 1024).contains(&brief.len()), "{}", brief.len());
        assert!(text.contains(brief.trim()), "{route:?}: {} bytes arrived", text.len());
        assert!(text.contains("HANDOFF_PIN_MOVED") && text.contains("pin=wtree"), "{route:?}");
    }
}

#[test]
fn fresh_restarts_at_any_size_and_the_owners_own_clear_gets_no_brief() {
    for route in [Route::Mod, Route::Tmux, Route::None] {
        let desk = Desk::new(route).env("TOKENSTILE_OWNER_QUIET", "15m");
        let tui = desk.plain();
        tui.submit("Port the parser, grow 040");
        let old = desk.seat_when(&tui, |seat| seat["context"] == 40_000);
        tui.submit("/fresh keep the lexer");
        if route == Route::None {
            tui.wait_for("Type /clear to start from it");
            tui.submit("/clear");
        }
        let new = desk.seat_when(&tui, |seat| seat["restarts"] == 1);
        tui.submit("What next?");
        let text = desk.successor(&tui, 1).full_text();
        assert!(
            [NOTES, ANSWER, "keep the lexer"].iter().all(|part| text.contains(part)),
            "{route:?}: {text}"
        );
        assert_eq!(new["run"], old["run"]);

        tui.wait_idle();
        tui.submit("/clear");
        let own = desk.seat_when(&tui, |seat| seat["restarts"] == 0);
        tui.submit("Something else");
        desk.mock.wait_for(|call| own["session"] == call.session);
        assert_ne!(own["run"], old["run"]);
        assert_eq!((desk.sent(ASKED), desk.sent(BRIEF)), (1, 1));
    }
}

#[test]
fn ten_restarts_keep_one_budget_and_the_owners_words() {
    let (task, decision) = ("Port the parser to Rust, and keep `--strict` working", "Never touch the lexer");
    let desk = Desk::new(Route::Mod).env("TOKENSTILE_CAP", "50M");
    let tui = desk.seat("lead");
    tui.submit(task);
    desk.seat_when(&tui, |seat| seat["context"] == 20_000);
    tui.submit(decision);
    let first = desk.seat_when(&tui, |seat| seat["context"] == 21_000);
    let mut brief = String::new();
    for round in 1..=10 {
        tui.submit(&format!("Round {round}, grow 255"));
        brief = desk.successor(&tui, round).full_text();
        desk.seat_when(&tui, |seat| seat["context"] == 20_000 && seat["state"] == "idle");
    }
    assert!([task, decision, "Round 1,", "Round 10,"].iter().all(|words| brief.contains(words)), "{brief}");
    assert_eq!((brief.matches(BRIEF).count(), desk.sent(ASKED), desk.sent(BRIEF)), (1, 10, 10));
    let session = tui.session_id();
    assert_eq!(tui.exit(), 0);
    let status = desk.client.sandbox.status(&session);
    assert_eq!(
        (&status["seats"][0]["run"], status["admission_cap"].as_u64()),
        (&first["run"], Some(50_000_000))
    );
    let (used, recorded) = (status["used"].as_u64().unwrap(), desk.mock.recorded_bill().total());
    assert!((recorded..=desk.mock.bill().total()).contains(&used), "{used} against {recorded}");
}

#[test]
fn a_successor_that_starts_over_its_threshold_stays() {
    let desk = Desk::scripted(Route::Mod, |request| script(request).context(255_000));
    let tui = desk.seat("lead");
    tui.submit("Port the parser");
    desk.refused(&tui, "no_gain");
    assert_eq!((desk.sent(ASKED), desk.mock.turns().len()), (1, 3));
}

#[test]
fn background_work_reports_to_the_successor() {
    let until_released = "while [ ! -e released ]; do sleep 0.2; done";
    for route in [Route::Mod, Route::Tmux] {
        let desk = Desk::scripted(route, move |request| match (request.is_main(), request.step) {
            (false, 0) => Reply::new().bash("tokenstile wait --file released"),
            (false, _) => Reply::say("The part is done."),
            (true, 0) if !request.newest_text().contains(BRIEF) => {
                Reply::new().background_bash(until_released).background_agent("Do a part")
            }
            (true, 1) if !request.full_text().contains(BRIEF) => Reply::say(ANSWER).context(255_000),
            _ => script(request),
        });
        let tui = desk.seat("lead");
        tui.submit("Port the parser");
        let first = desk.successor(&tui, 1);
        assert!(first.full_text().contains(": Run a task") && first.full_text().contains(": Do a part"));
        desk.client.sandbox.write("project/released", "");
        for news in ["The part is done.", "\"Run a task\" completed"] {
            desk.mock.wait_for(|call| {
                call.is_main() && call.session == first.session && call.newest_text().contains(news)
            });
        }
    }
}

#[test]
fn an_answer_to_a_question_and_a_timer_are_in_the_brief_and_the_old_session_resumes() {
    let options = ["nom", "winnow"].map(|label| json!({"label": label, "description": "A parser crate"}));
    let question =
        json!({"question": "Which crate?", "header": "Crate", "options": options, "multiSelect": false});
    let desk = Desk::scripted(Route::Mod, move |request| {
        match (request.full_text().contains(BRIEF), request.step) {
            (false, 0) => Reply::new().tool("ToolSearch", json!({"query": "select:CronCreate,CronList"})),
            (false, 1) => {
                Reply::new().tool("CronCreate", json!({"cron": "7 3 29 6 *", "prompt": "Check the nightly"}))
            }
            (false, 2) => Reply::new().tool("AskUserQuestion", json!({"questions": [question]})),
            (false, 3) => Reply::say(ANSWER).context(255_000),
            _ => script(request),
        }
    });
    let tui = desk.seat("lead");
    tui.submit("Port the parser");
    tui.wait_for("A parser crate");
    let old = desk.seat_when(&tui, |seat| seat["state"] == "waiting");
    tui.wait_for("winnow");
    poll(PATIENCE, || {
        tui.keys(&["Enter"]);
        poll(std::time::Duration::from_secs(2), || tui.input())
    });
    let brief = desk.successor(&tui, 1).full_text();
    assert!(
        brief.contains(r#""Which crate?"="nom""#) && brief.contains("7 3 29 6 *: Check the nightly"),
        "{brief}"
    );

    desk.client.print("Still there?", &["--resume", old["session"].as_str().unwrap()]);
    let resumed = desk.mock.wait_for(|call| call.newest_text().contains("Still there?")).full_text();
    assert!(resumed.contains(ANSWER) && !resumed.contains(BRIEF));
    assert!(desk.run(&["seat", "list"]).contains(old["name"].as_str().unwrap()));
}

#[test]
fn a_held_notice_reaches_the_successor() {
    let desk = Desk::new(Route::Tmux);
    let tui = desk.seat("lead");
    let seat = desk.seat_when(&tui, |seat| seat["session"].is_string());
    tui.submit("Port the parser");
    tui.wait_for("Carrying on.");
    tui.wait_idle();
    let name = tui.state().unwrap()["name"].clone();
    let peer = Mock::start(move |request| match request.step {
        0 => Reply::new().tool("ToolSearch", json!({"query": "select:SendMessage"})),
        1 => Reply::new()
            .tool("SendMessage", json!({"to": name, "message": "[progress] 2 of 5", "summary": "news"})),
        _ => Reply::say("Sent."),
    });
    Client::new(&desk.client.sandbox, &peer, Plugin::None).print("Tell the lead", &[]);
    tui.wait_for("blocked by hook");
    desk.run(&["seat", "restart", seat["name"].as_str().unwrap()]);
    let successor = desk.successor(&tui, 1);
    assert_eq!(desk.sent("2 of 5"), 0);
    desk.set_clock("11m");
    desk.mock.wait_for(|call| call.session == successor.session && call.newest_text().contains("2 of 5"));
}

#[test]
fn the_waiter_takes_over_from_a_mod_that_has_gone() {
    let desk = Desk::new(Route::Tmux);
    let tui = desk.seat("lead");
    let session = desk.seat_when(&tui, |seat| seat["session"].is_string())["session"].clone();
    let sandbox = &desk.client.sandbox;
    sandbox.hook(&sandbox.payload(session.as_str().unwrap(), "mod:seat.look", json!({})));
    tui.submit("Port the parser, grow 255");
    desk.successor(&tui, 1);
    assert!(desk.run(&["log", "--session", session.as_str().unwrap()]).contains("by the tmux route"));
}

#[test]
fn a_lead_hears_of_a_flag_once_and_restarts_then_retires_the_worker() {
    let desk = Desk::new(Route::Tmux);
    let lead = desk.launch(&["--role", "lead", "--name", "zoe"], &[]);
    let worker =
        desk.launch(&["--name", "ada", "--work-item", "APP-1", "--lead", "zoe"], &["APP-1: grow 310"]);
    desk.seat_when(&worker, |seat| seat["flags"][0] == "its context reached 310K tokens");
    eventually("the flag to be posted", || desk.client.sandbox.tokenstile_home().join("flags/ada").exists());
    assert_eq!(desk.mock.turns().len(), 1);
    for prompt in ["How goes it?", "And now?"] {
        lead.submit(prompt);
        desk.mock.wait_for(|call| call.newest_text().contains(prompt));
        lead.wait_idle();
    }
    assert_eq!(desk.sent("Worker ada is flagged"), 1);

    desk.run(&["seat", "restart", "ada"]);
    assert!(desk.successor(&worker, 1).full_text().contains("APP-1"));
    desk.seat_when(&worker, |seat| seat["flags"][0].is_null() && seat["context"] == 20_000);
    desk.run(&["seat", "retire", "ada"]);
    assert_eq!(worker.wait_exit(), 0);
    assert!(desk.run(&["seat", "list", "--all"]).contains("ada   worker  retired"));
}
