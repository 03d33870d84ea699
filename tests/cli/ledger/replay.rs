//! `replay`, on sessions small enough to work out by hand.

use serde_json::{Value, json};

use super::{at, prompt, stdout};
use crate::support::{Message, Sandbox};

const MINUTE: u64 = 60;

fn turn(sandbox: &Sandbox, minute: u64, text: &str, calls: &[(u64, &str)]) {
    let main = sandbox.main_transcript("s");
    main.append_raw(prompt("s", minute * MINUTE, text));
    for (second, (context, command)) in (minute * MINUTE + 1..).zip(calls) {
        let message = Message::new(&format!("m{second}"), *context, 0).at(&at(second));
        main.append(message.tool("t", "Bash", json!({"command": command})));
    }
}

fn replay(sandbox: &Sandbox, more: &[&str]) -> Value {
    serde_json::from_str(&stdout(sandbox, &[&["replay", "--all", "--json"], more].concat())).unwrap()
}

fn rule(replay: &Value, name: &str) -> Value {
    replay["rules"].as_array().unwrap().iter().find(|outcome| outcome["rule"] == name).unwrap().clone()
}

#[test]
fn the_sample_needs_no_history() {
    let sandbox = Sandbox::new();
    insta::assert_snapshot!("sample", stdout(&sandbox, &["replay", "--sample"]));
    assert!(!sandbox.tokenstile_home().exists());
    assert!(stdout(&sandbox, &["replay"]).contains("--sample"));
}

#[test]
fn a_restart_pays_for_a_brief_and_waits_for_a_quiet_owner() {
    let sandbox = Sandbox::new();
    turn(&sandbox, 0, "Start.", &[(260_000, "ls")]);
    turn(&sandbox, 5, "Go on.", &[(270_000, "ls")]);
    turn(&sandbox, 30, "And on.", &[(280_000, "ls"), (290_000, "ls"), (100_000, "ls")]);
    let restarts = rule(&replay(&sandbox, &[]), "restarts");
    // 60K and 70K for 280K and 290K; after the compaction, 70K for 100K.
    assert_eq!(restarts["saved"], 220_000 * 2 + 30_000 - 272_000);
    assert_eq!(restarts["counts"], json!({"restarts": 1, "refused": 1}));
    assert_eq!(rule(&replay(&sandbox, &["--threshold", "300K"]), "restarts")["saved"], 0);
}

#[test]
fn routine_notices_share_a_round() {
    let sandbox = Sandbox::new();
    for (minute, text) in
        [(0, "[progress] one"), (1, "[progress] two"), (2, "[progress] three"), (30, "[blocker] stuck")]
    {
        turn(
            &sandbox,
            minute,
            &format!("<cross-session-message from=\"w\">{text}</cross-session-message>"),
            &[(100_000, "ls")],
        );
    }
    assert_eq!(rule(&replay(&sandbox, &[]), "notices")["saved"], 200_000);
    std::fs::remove_file(sandbox.transcript("s")).unwrap();
    let notices = rule(&replay(&sandbox, &[]), "notices");
    assert_eq!((&notices["saved"], &notices["counts"]["not_judged"]), (&json!(0), &json!(4)));
}

#[test]
fn a_series_of_looks_becomes_one_wait_and_a_lone_sleep_costs_a_call() {
    let sandbox = Sandbox::new();
    let (sleep, look) = ((100_000, "sleep 60"), (100_000, "gh pr checks"));
    turn(&sandbox, 0, "Wait for CI.", &[sleep, look, sleep, look, sleep, look]);
    assert_eq!(rule(&replay(&sandbox, &[]), "waits")["saved"], 300_000);
    turn(&sandbox, 10, "Once more.", &[sleep, (100_000, "sleep 1")]);
    assert_eq!(rule(&replay(&sandbox, &[]), "waits")["saved"], 200_000);
}

#[test]
fn a_run_ends_under_its_cap() {
    let sandbox = Sandbox::new();
    turn(&sandbox, 0, "Work.", &[(100_000, "ls"); 40]);
    sandbox.agent_transcript("s", "a").append(Message::new("agent", 30_000, 0).at(&at(5)));
    let tight = replay(&sandbox, &["--cap", "1M"]);
    assert!((800_000..=1_000_000).contains(&tight["modelled"].as_u64().unwrap()), "{tight}");
    assert_eq!(
        tight["cap"]["counts"],
        json!({"runs": 1, "stopped": 1, "agents_refused": 1, "agents_halted": 0, "overran": 0})
    );
    assert_eq!(replay(&sandbox, &["--cap", "25M"])["modelled"], 4_030_000);
}
