use std::fs;

use super::Ship;
use crate::support::{Message, Sandbox};

fn with_drive() -> Ship {
    let sandbox = Sandbox::new();
    fs::create_dir_all(sandbox.home().join(".capy/drive/project-user-demo")).unwrap();
    Ship::on(sandbox)
}

#[test]
fn a_whole_ship_on_capy_readings_moves_to_an_empty_machine_midway() {
    let ship = with_drive().in_repository();
    let _filters = ship.sandbox.filters();
    ship.transcript.take();
    let run = ship.run("start --token-cap 25M --reading 98000 --call-floor 150K").line("RUN").to_owned();
    let counter = std::cell::Cell::new(98_000);
    let on = |id: &str, command: &str| {
        let prior = counter.replace(counter.get() + 200_000);
        ship.shell(&format!(
            "tokenstile {command} --run {id} --reading {} --prior-reading {prior}",
            counter.get()
        ))
        .ok()
    };
    for step in ["1", "3", "6", "7", "9"] {
        on(&run, &format!("check --next {step}"));
    }
    let batch = on(&run, "check --step 9 --next dispatch:specialist,red-team");
    let token =
        ship.run(&format!("dispatch --start review --reservation {}", batch.line("RESERVATION"))).ok().text;
    let revision = regex::Regex::new(r"revision=\d+").unwrap();
    let read_record = || revision.replace(&fs::read_to_string(ship.record()).unwrap(), "").into_owned();
    let record = read_record();

    fs::remove_dir_all(ship.sandbox.tokenstile_home()).unwrap();
    fs::remove_file(ship.record()).unwrap();
    ship.shell(&format!("tokenstile check --run {run} --next 10 --reading 1")).is(2, "BUDGET_LEDGER_INVALID");
    ship.shell(&format!("tokenstile resume --run {run} --reading {}", counter.get())).ok();
    assert_eq!(read_record(), record);

    on(&run, &format!("dispatch --finish {}", token.trim()));
    let brief = on(&run, "handoff --from 12 --to 22 --base main").line("HANDOFF").to_owned();
    let child = ship.shell(&format!("tokenstile verify-handoff --in {brief}")).line("RUN").to_owned();
    on(&child, "check --next 12");
    on(&child, "check --next 22");
    on(&child, "return --summary 'Release: 1.2.0'");
    on(&run, &format!("reconcile --return {}", brief.replace("handoff-1.md", "return-1.txt")));
    let closed = on(&run, "close");
    assert_eq!((closed.figure("used"), closed.figure("reserved")), (counter.get() - 98_000, 0));
    insta::assert_snapshot!(ship.session());
}

fn damaged() -> (Ship, String) {
    let ship = with_drive();
    let run = ship.run("start --token-cap 25M --reading 100000").line("RUN").to_owned();
    ship.run("check --next 5 --reading 600000").ok();
    ship.sandbox.write(format!("tokenstile/runs/{run}/journal.jsonl"), "garbage");
    ship.run("check --next 6 --reading 700000").is(2, "BUDGET_LEDGER_INVALID");
    (ship, run)
}

#[test]
fn a_damaged_ledger_is_restored_from_its_checkpoint() {
    let (ship, _) = damaged();
    ship.run("resume --reading 700000")
        .is(0, "used=600000 reserved=2250000 unknown=0 admission_cap=25000000");
}

#[test]
fn a_tampered_checkpoint_is_refused_and_the_record_rebuilds_the_ledger() {
    for (from, to) in [("25000000,", "95000000,"), ("## Release", "## Releases"), ("{", "[")] {
        let (ship, run) = damaged();
        let path = ship
            .sandbox
            .home()
            .join(format!(".capy/drive/project-user-demo/ship-budget/{run}/checkpoint.json"));
        fs::write(&path, fs::read_to_string(&path).unwrap().replacen(from, to, 1)).unwrap();
        ship.run("resume --reading 700000").is(2, "BUDGET_LEDGER_INVALID: the checkpoint");
        let rebuilt = ship.run("resume --rebuild-from-record --reading 700000");
        rebuilt
            .is(0, "used=600000 reserved=0 unknown=2250000 admission_cap=25000000 tail=4480000")
            .is(0, "epoch=2");
        ship.run("check --next 6 --reading 800000").is(0, "-r2\n");
    }
}

#[test]
fn a_machine_that_the_run_has_left_never_overwrites_what_happened_since() {
    let here = with_drive();
    let run = here.run("start --token-cap 25M --reading 0").line("RUN").to_owned();
    let there = Ship::on(here.sandbox.clone().env("TOKENSTILE_HOME", here.sandbox.path("other")));
    there.shell(&format!("tokenstile resume --run {run} --record there.md")).ok();
    there
        .shell("echo 'A later note.' >> there.md && tokenstile check --record there.md --next 5 --reading 9M")
        .ok();
    there.shell(&format!("tokenstile cap 40M --run {run}")).ok();

    here.run("check --next 5 --reading 100").is(2, "out of date");
    here.shell(&format!("tokenstile cap 30M --run {run}")).is(2, "out of date");
    here.run("resume").is(0, "used=9000000 reserved=2250000 unknown=0 admission_cap=40000000");
    assert!(fs::read_to_string(here.record()).unwrap().contains("A later note."));
    assert_eq!(fs::read_dir(here.record().parent().unwrap()).unwrap().count(), 2, "the older record is kept");
}

#[test]
fn a_restored_run_counts_the_calls_made_since_its_last_command() {
    for how in ["", "--rebuild-from-record"] {
        let ship = with_drive();
        let call = |id, size| _ = ship.sandbox.main_transcript("s1").append(Message::new(id, size, 0));
        call("before", 50_000);
        ship.run("start --token-cap 90M --session s1").ok();
        let mut spent = 0;
        for (seen, unseen) in [("a", "b"), ("c", "d")] {
            call(seen, 60_000);
            ship.run("check --next 1").ok();
            call(unseen, 70_000);
            spent += 130_000;
            fs::remove_dir_all(ship.sandbox.tokenstile_home()).unwrap();
            assert_eq!(ship.run(&format!("resume {how}")).ok().figure("used"), spent, "{how}");
        }
        fs::remove_file(ship.sandbox.transcript("s1")).unwrap();
        ship.run("check --next 2").is(2, "BUDGET_METER_UNAVAILABLE");
    }
}
