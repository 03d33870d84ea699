use serde_json::json;
use tokenstile::amount::Tokens;
use tokenstile::budget::calibration::PRIORS;
use tokenstile::budget::protocol::prices::{fit, leave_one_out};

use super::Ship;
use crate::support::{Message, Sandbox};

#[test]
fn missing_and_falling_readings_change_nothing() {
    let ship = Ship::started("--token-cap 25M");
    ship.run("check --next 5").is(2, "BUDGET_READING_MISSING");
    ship.run("check --next 5 --reading 99999").is(2, "BUDGET_READING_REJECTED: the reading 99999");
    ship.run("check --next 5 --reading 500000 --prior-reading 500001").is(2, "BUDGET_READING_REJECTED");
    ship.run("check --next 99 --reading 500000").is(2, "\"99\" is not a step");
    ship.run("check --next 5 --reading 100000").is(0, "used=0 reserved=2250000");
    ship.run("check --next 6 --reading 900000 --prior-reading 50000").is(0, "call=unknown");
}

#[test]
fn a_cap_needs_a_meter() {
    let ship = Ship::on(Sandbox::new());
    ship.run("start --token-cap 25M").is(2, "BUDGET_METER_UNAVAILABLE");
    ship.run("start --token-cap 25M --session nobody").is(2, "BUDGET_METER_UNAVAILABLE");
    ship.run("start --token-cap 25M --meter capy").is(2, "BUDGET_READING_MISSING");
    Ship::on(ship.sandbox.clone().env("GSTACK_SHIP_TOKEN_CAP", "lots"))
        .run("start --reading 1")
        .is(2, "\"lots\"");
    ship.run("start").is(0, "admission_cap=none tail=0 unit=none meter=none");
    assert!(!ship.run("check --next 7").ok().text.contains("RESERVATION"));
}

#[test]
fn a_change_of_meter_opens_an_epoch_and_keeps_what_was_used() {
    let ship = Ship::started("--token-cap 25M");
    ship.run("check --next 5 --reading 600000").ok();
    ship.run("resume --meter estimate").is(0, "used=500000 reserved=0 unknown=0 admission_cap=25000000 tail=4480000 unit=estimate-tokens meter=estimate epoch=2");
    ship.run("check --next 6 --reading 1").is(2, "BUDGET_READING_REJECTED");
    for (settle, figures) in [
        ("settle --actual 100K", "used=600000 reserved=0 unknown=0"),
        ("settle --unknown", "unknown=2250000"),
        ("release", "used=600000 reserved=0"),
    ] {
        let id = ship.run("check --next 6").line("RESERVATION").to_owned();
        (0..2).for_each(|_| drop(ship.run(&format!("{settle} --reservation {id}")).is(0, figures)));
    }
    ship.run("resume --meter capy --reading 70").is(0, "epoch=3");
    ship.run("check --next 8 --reading 100 --projected 0").is(0, "used=600030");
    ship.run("resume --reading 5").is(2, "BUDGET_READING_REJECTED");
    ship.run("resume --meter capy --reading 5").is(0, "used=600030 ").is(0, "epoch=4");
}

#[test]
fn claude_journals_are_found_by_nonce_and_count_from_the_start() {
    let ship = Ship::on(Sandbox::new());
    let (ours, other) = (ship.sandbox.main_transcript("s1"), ship.sandbox.main_transcript("s2"));
    let nonce = ship
        .run("start --meter claude --token-cap 90M")
        .is(2, "BUDGET_METER_UNAVAILABLE")
        .line("NONCE")
        .to_owned();
    let start = || ship.run(&format!("start --meter claude --token-cap 90M --nonce {nonce}"));
    start().is(2, "is in 0 sessions");
    ours.append(Message::new("m1", 40_000, 0).tool("t", "Bash", json!({"command": format!("echo {nonce}")})));
    other.append(Message::new("x1", 70_000, 0));
    start().is(0, "used=0 reserved=0 unknown=0 admission_cap=90000000 tail=2080000 unit=claude-usage-tokens");

    ours.append(Message::new("m2", 50_000, 0));
    other.append(Message::new("x2", 70_000, 0));
    ship.sandbox.agent_transcript("s1", "a1").append(Message::new("a", 30_000, 0));
    let batch = ship
        .run("check --step 9 --next dispatch:specialist,outside-voice")
        .is(0, "used=80000 ")
        .is(0, "tail=2080000 ")
        .is(0, "call=50000");
    ship.run(&format!("settle --reservation {}", batch.line("RESERVATION")))
        .is(0, "reserved=0 unknown=7430000");
    ship.run("resume --session s2").is(0, "used=80000 ");
    other.append(Message::new("x3", 5_000, 0));
    ship.run("check --next 10").is(0, "used=85000 ");
}

#[test]
fn under_hooks_there_is_one_ledger_and_nothing_is_reserved_twice() {
    let ship = Ship::on(Sandbox::new().env("CLAUDE_CODE_SESSION_ID", "s1"));
    let fire = |event, fields| ship.sandbox.hook(&ship.sandbox.payload("s1", event, fields));
    fire("SessionStart", json!({}));
    ship.sandbox.main_transcript("s1").append(Message::new("m1", 40_000, 0));
    let run = ship.run("start --token-cap 3M").line("RUN").to_owned();
    let reserved = ship.run("check --step 9 --next dispatch:specialist").ok().figure("reserved");
    assert_eq!(fire("PreToolUse", json!({"tool_name": "Agent", "tool_use_id": "t"})).json, None);
    let status = ship.sandbox.status("s1");
    assert_eq!((&status["run"], &status["reserved"], reserved), (&json!(run), &json!(1_426_157), 1_426_157));
    ship.run("close").ok();
    assert_eq!(ship.sandbox.status("s1")["admission_cap"], json!(null), "the cap was only lent");
}

#[test]
fn under_hooks_the_parent_hears_once_that_delegating_is_due() {
    let ship = Ship::on(Sandbox::new().env("CLAUDE_CODE_SESSION_ID", "s1"));
    let step = |id: &str, context| {
        ship.sandbox.main_transcript("s1").append(Message::new(id, context, 0).tool(id, "Edit", json!({})));
        let batch = json!({"tool_calls": [{"tool_name": "Edit", "tool_use_id": id}]});
        ship.sandbox
            .hook(&ship.sandbox.payload("s1", "PostToolBatch", batch))
            .context()
            .map(|text| text.contains("steps 12-22 are due"))
    };
    step("a", 50_000);
    ship.run("start --token-cap 90M").ok();
    ship.run("check --next 11").ok();
    assert_eq!([step("b", 149_000), step("c", 150_000), step("d", 151_000)], [None, Some(true), None]);
}

#[test]
fn the_priors_are_the_specs_and_the_per_call_one_survives_leave_one_out() {
    let capy = &PRIORS.capy;
    assert_eq!(
        [&capy.calls, &capy.dispatches, &capy.stops].map(|seen| fit(seen).unwrap()),
        [750_000, 7_430_000, 2_480_000].map(Tokens)
    );
    assert_eq!((leave_one_out(&capy.calls), leave_one_out(&capy.dispatches)), (3, 1));
}

#[test]
fn calibrate_refits_from_closed_runs_only() {
    let ship = Ship::started("--token-cap 90M");
    let measured = ship.run("check --next 5 --reading 300000 --prior-reading 210000");
    assert_eq!(measured.figure("projected"), 3 * 140_000);
    ship.shell("tokenstile calibrate").is(0, "nothing was refitted");
    ship.run("close").ok();
    ship.shell("tokenstile calibrate").is(0, "capy: 140000 per call");
    ship.run("start --token-cap 90M --reading 0").ok();
    assert_eq!(ship.run("check --next 5 --reading 0").figure("projected"), 3 * 140_000);
}
