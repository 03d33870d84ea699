//! Filtering of notices, with the real client.

mod lead;

use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Client, Mock, Plugin, PrintRun, Reply, Request, Sandbox, eventually, poll};
use lead::{ARMING, Lead};

const SETTLED: &str = "pane w1:p2 settled, status working, completion unverified";
const FAILED: &str = "pane w1:p3 failed: exit code 1";

#[test]
fn eight_repeats_and_a_failure_cost_one_request() {
    for plugin in Plugin::BOTH {
        let lead = Lead::start(plugin);
        (0..8).for_each(|second| lead.send(&format!("12:00:0{second} {SETTLED}")));
        lead.wait_count("dropped", 7);
        lead.send(FAILED);
        let text = lead.wake(1);
        assert!(text.contains(FAILED) && text.contains("8 times"), "{plugin:?}: {text}");
        assert_eq!(lead.wakes()[0].full_text().matches(SETTLED).count(), 1, "{plugin:?}");
        lead.assert_wakes(1);
        let counts = lead.counts();
        assert_eq!([&counts["woken"], &counts["held"], &counts["dropped"]], [1, 1, 7]);
        assert!(counts["saved_tokens"].as_u64().unwrap() >= 22_000, "{counts}");
    }
}

#[test]
fn unguarded_they_cost_nine() {
    let lead = Lead::start(Plugin::None);
    for (earlier, line) in [SETTLED; 8].into_iter().chain([FAILED]).enumerate() {
        lead.send(line);
        assert!(lead.wake(earlier + 1).contains(line));
    }
    assert_eq!(lead.wakes().len(), 9);
}

#[test]
fn a_notice_queued_behind_a_dropped_one_is_not_stranded() {
    for plugin in Plugin::BOTH {
        let lead = Lead::start(plugin);
        lead.think(true);
        lead.tui.submit("think it over");
        eventually("the request", || lead.wakes().len() == 1);
        [SETTLED, SETTLED, FAILED].into_iter().for_each(|line| lead.send(line));
        lead.think(false);
        let text = lead.wake(2);
        assert!(text.contains(FAILED), "{plugin:?}: {text}");
        assert_eq!(text.matches(SETTLED).count(), 1, "{plugin:?}: {text}");
        lead.assert_wakes(2);
    }
}

#[test]
fn the_timer_delivers_a_round_once_and_an_empty_one_never() {
    for plugin in Plugin::BOTH {
        let lead = Lead::start(plugin);
        // The waiter that an interrupted prompt armed must live on.
        lead.think(true);
        lead.tui.submit("think it over");
        eventually("the request", || lead.wakes().len() == 1);
        lead.tui.keys(&["Escape"]);
        lead.wake(1);
        lead.think(false);
        lead.tui.keys(&["C-u"]);
        eventually("one waiter", || lead.waiters() == 1);
        lead.send(SETTLED);
        lead.wait_count("waiting", 1);
        lead.advance("10m");
        assert_eq!(lead.wake(2).matches(SETTLED).count(), 1, "{plugin:?}");
        lead.send(SETTLED);
        lead.wait_count("dropped", 1);
        lead.advance("40m");
        lead.assert_wakes(2);
        assert_eq!(lead.counts()["rounds"], 1);
    }
}

#[test]
fn held_notices_outlive_clear() {
    for plugin in Plugin::BOTH {
        let lead = Lead::start(plugin);
        lead.send(SETTLED);
        lead.wait_count("waiting", 1);
        let before = lead.tui.session_id();
        lead.tui.submit("/clear");
        eventually("a new session", || lead.tui.session_id() != before);
        lead.advance("10m");
        let call = lead.mock.wait_for(|call| call.session != before);
        assert_eq!(call.full_text().matches(SETTLED).count(), 1, "{plugin:?}");
    }
}

#[test]
fn a_person_who_quotes_a_notice_is_never_held() {
    let message = format!("<agent-message from=\"sage\">\n{SETTLED}\n</agent-message>");
    for plugin in Plugin::BOTH {
        let lead = Lead::start(plugin);
        lead.send(SETTLED);
        lead.wait_count("waiting", 1);
        lead.tui.submit(SETTLED);
        assert!(lead.wake(1).contains("[tokenstile] Round 1"), "a prompt brings the round along");

        // Three lines are pasted as they are, with nothing to show that a person did it.
        lead.tui.tmux(&["set-buffer", &message]);
        lead.tui.tmux(&["paste-buffer", "-p"]);
        lead.enter();
        assert!(lead.wake(2).contains(&message), "{plugin:?}");

        // The very notice that was just blocked, typed key by key.
        let records = lead.transcript();
        let mut records = records.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let notice = records.find(|record| record["operation"] == "enqueue").unwrap()["content"].clone();
        lead.send(SETTLED);
        lead.wait_count("dropped", 1);
        for (position, line) in notice.as_str().unwrap().lines().enumerate() {
            if position > 0 {
                lead.tui.keys(&["C-j"]);
            }
            lead.tui.type_text(line);
        }
        lead.enter();
        assert!(lead.wake(3).contains(notice.as_str().unwrap()), "{plugin:?}");
        assert_eq!(lead.counts()["dropped"], 1);
    }
}

#[test]
fn a_routine_notice_rides_with_a_running_turn() {
    for plugin in Plugin::BOTH {
        let work = |request: &Request| (request.step == ARMING).then(|| Reply::new().bash("true"));
        let lead = Lead::with(plugin, "", |client| client, work);
        lead.think(true);
        lead.tui.submit("do a step");
        eventually("the request", || lead.wakes().len() == 1);
        [SETTLED; 3].into_iter().for_each(|line| lead.send(line));
        lead.think(false);
        assert_eq!(lead.wake(2).matches(SETTLED).count(), 1, "{plugin:?}");
        lead.advance("11m");
        lead.assert_wakes(2);
    }
}

#[test]
fn a_chatty_monitor_gets_the_advice_once() {
    for plugin in Plugin::BOTH {
        let lead = Lead::start(plugin);
        eventually("a second warning from the client", || {
            lead.print(SETTLED);
            std::thread::sleep(Duration::from_millis(250));
            lead.transcript()
                .lines()
                .filter(|line| line.contains("enqueue") && line.contains(" suppressed"))
                .count()
                > 2
        });
        lead.wake(1);
        lead.tui.submit("anything else");
        let call = lead.mock.wait_for(|call| call.newest_text().contains("anything else"));
        assert_eq!(call.full_text().matches("| tokenstile notice").count(), 1, "{plugin:?}");
    }
}

#[test]
fn piped_through_notice_a_chatty_monitor_stays_quiet() {
    let lead = Lead::with(Plugin::Hooks, "| tokenstile notice --name panes", |client| client, |_| None);
    (0..500).for_each(|_| lead.print(SETTLED));
    lead.wait_count("dropped", 499);
    lead.print(FAILED);
    let text = lead.wake(1);
    assert!(text.contains(FAILED) && text.contains("500 times") && !text.contains("suppressed"), "{text}");
    lead.assert_wakes(1);
}

/// A worker that reports progress to `recipient`, and finishes when the file `go` exists.
fn reporting_worker(agent: Value, recipient: &'static str) -> impl Fn(&Request) -> Option<Reply> {
    move |request| match (request.is_main(), request.step) {
        (true, ARMING) => Some(Reply::new().tool("Agent", agent.clone())),
        (false, 0) => Some(Reply::new().bash("until [ -e report ]; do sleep 0.1; done")),
        (false, 1) => Some(Reply::new().tool("ToolSearch", json!({"query": "select:SendMessage"}))),
        (false, 2) => {
            let message =
                json!({"to": recipient, "message": "[progress] 2 of 5 done", "summary": "progress"});
            Some(Reply::new().tool("SendMessage", message))
        }
        (false, 3) => Some(Reply::new().bash("until [ -e finish ]; do sleep 0.1; done")),
        (false, _) => Some(Reply::say("all five are merged")),
        _ => None,
    }
}

fn assert_progress_waits_for_the_outcome(lead: &Lead) {
    lead.tui.submit("hire someone");
    eventually("the lead to rest", || lead.transcript().matches(r#""text":"noted""#).count() >= 2);
    std::thread::sleep(Duration::from_secs(1));
    lead.sandbox.write("project/report", "");
    lead.wait_count("waiting", 1);
    lead.sandbox.write("project/finish", "");
    let text = lead.wake(3);
    assert!(text.contains("all five are merged"), "{text}");
    assert_eq!(text.matches("2 of 5 done").count(), 1, "{text}");
    lead.advance("11m");
    lead.assert_wakes(3);
}

#[test]
fn a_subagents_progress_waits_for_its_outcome() {
    for plugin in Plugin::BOTH {
        let worker = reporting_worker(json!({"description": "work", "prompt": "work"}), "main");
        assert_progress_waits_for_the_outcome(&Lead::with(plugin, "", |client| client, worker));
    }
}

#[test]
fn with_the_mod_a_teammates_progress_waits_for_its_outcome() {
    let worker =
        reporting_worker(json!({"name": "sage", "description": "work", "prompt": "work"}), "team-lead");
    let with_teams = |client: Client| {
        let client = client.env("CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS", "1");
        client.settings(|settings| settings["teammateMode"] = json!("in-process"))
    };
    assert_progress_waits_for_the_outcome(&Lead::with(Plugin::Mod, "", with_teams, worker));
}

#[test]
fn another_sessions_progress_is_held() {
    let lead = Lead::start(Plugin::Hooks);
    let name = lead.tui.state().unwrap()["name"].clone();
    let peer = Mock::start(move |request| match request.step {
        0 => Reply::new().tool("ToolSearch", json!({"query": "select:SendMessage"})),
        1 => Reply::new()
            .tool("SendMessage", json!({"to": name, "message": "[relay] for Linden", "summary": "relay"})),
        _ => Reply::say("sent"),
    });
    assert_eq!(Client::new(&lead.sandbox, &peer, Plugin::None).print("tell the lead", &[]).text, "sent");
    lead.wait_count("waiting", 1);
    lead.send(FAILED);
    assert_eq!(lead.wake(1).matches("for Linden").count(), 1);
}

#[test]
fn a_round_whose_prompt_another_hook_blocks_comes_again() {
    let veto = json!({"hooks": [{"type": "command", "command": "! grep -q VETO || exit 2"}]});
    let set_up =
        |client: Client| client.settings(|settings| settings["hooks"]["UserPromptSubmit"] = json!([veto]));
    let lead = Lead::with(Plugin::Hooks, "", set_up, |_| None);
    lead.send(SETTLED);
    lead.wait_count("waiting", 1);
    lead.tui.submit("VETO");
    lead.wait_count("waiting", 0);
    lead.advance("10m");
    lead.wake(1);
    assert_eq!(lead.wakes()[0].full_text().matches(SETTLED).count(), 1);
}

#[test]
fn a_print_runs_result_is_never_replaced() {
    for plugin in Plugin::BOTH {
        let command = format!("for i in 1 2 3; do sleep 0.5; echo '{SETTLED}'; done");
        let mock = Mock::start(move |request| match request.step {
            0 => Reply::new().tool("ToolSearch", json!({"query": "select:Monitor"})),
            1 => Reply::new()
                .tool("Monitor", json!({"command": command, "description": "panes", "timeout_ms": 60_000})),
            _ => Reply::say("the answer"),
        });
        let result = Client::new(&Sandbox::new(), &mock, plugin).print("watch", &[]);
        assert_eq!((result.code, &*result.text), (Some(0), "the answer"), "{result:?}");
        assert!(mock.turns().last().unwrap().full_text().contains(&format!("<event>{SETTLED}")));
        assert!(!result.stdout.contains("tokenstile"), "{result:?}");
    }
}

#[test]
fn a_stopped_run_keeps_its_round_for_the_raise() {
    for plugin in Plugin::BOTH {
        let lead = Lead::start(plugin);
        lead.send(SETTLED);
        lead.wait_count("waiting", 1);
        lead.cap("10K");
        // The budget halts the very prompt that carries the round.
        lead.send(FAILED);
        lead.tui.wait_for("STOP");
        lead.advance("11m");
        std::thread::sleep(Duration::from_millis(1_600));
        assert_eq!(lead.wakes().len(), 0, "{plugin:?}");
        lead.cap("5M");
        lead.tui.submit("go on");
        lead.mock.wait_for(|call| call.full_text().contains("go on"));
        std::thread::sleep(Duration::from_millis(1_600));
        lead.wake(lead.wakes().len());
        let all = lead.wakes().last().unwrap().full_text();
        assert_eq!([FAILED, SETTLED].map(|line| all.matches(line).count()), [1, 1], "{plugin:?}: {all}");
    }
}

#[test]
fn a_round_outlives_a_fresh_restart() {
    for plugin in Plugin::BOTH {
        let lead = Lead::start(plugin);
        lead.send(SETTLED);
        lead.wait_count("waiting", 1);
        let before = lead.tui.session_id();
        let output = lead.sandbox.tokenstile(&["seat", "restart", lead.seat().as_str()]).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        eventually("a new session", || lead.tui.session_id() != before);
        lead.advance("10m");
        let call = lead.mock.wait_for(|call| call.session != before && call.full_text().contains("] Round"));
        assert_eq!(call.full_text().matches(SETTLED).count(), 1, "{plugin:?}");
    }
}

#[test]
fn watch_follows_a_real_agent_as_a_seat_and_as_a_pane() {
    let script = |request: &Request| {
        match &*request.marker {
        "ask" => Some(Reply::say("Which branch?")),
        "fail" => Some(Reply::new().status(400)),
        "dialog" => Some(Reply::new().tool("AskUserQuestion", json!({"questions": [{"question": "Red or blue?", "header": "Colour", "multiSelect": false, "options": [{"label": "Red", "description": "r"}, {"label": "Blue", "description": "b"}]}]}))),
        _ => None,
    }
    };
    let lead = Lead::with(Plugin::Hooks, "", |client| client, script);
    let socket = lead.tui.tmux(&["display-message", "-p", "#{socket_path},0,0"]);
    let command = format!("exec tokenstile watch {} --pane %0 --every 0.2s > ../watched", lead.seat());
    let mut command_line = lead.sandbox.command("sh");
    let watch =
        PrintRun::spawn(&lead.sandbox, command_line.args(["-c", &command]).env("TMUX", socket.trim()));
    let both_say = |state: &str| {
        let watched = || std::fs::read_to_string(lead.path("watched")).unwrap_or_default();
        let said = |subject| watched().lines().any(|line| line.contains(subject) && line.contains(state));
        let found = poll(Duration::from_secs(60), || (said("] seat ") && said("] pane %0")).then_some(()));
        assert!(found.is_some(), "{state}:\n{}\n{}", watched(), lead.tui.screen());
    };
    both_say("done: noted");
    for (prompt, state) in
        [("[[ask]]", "asking: Which branch?"), ("[[fail]]", "failed: API Error"), ("[[dialog]]", "blocked")]
    {
        lead.tui.submit(prompt);
        both_say(state);
    }
    lead.tui.tmux(&["kill-pane"]);
    both_say("gone");
    assert_eq!(watch.wait().code, Some(0));
}
