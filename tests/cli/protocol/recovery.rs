use std::fs;

use super::Ship;
use crate::support::Sandbox;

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
    let record = fs::read(ship.record()).unwrap();

    fs::remove_dir_all(ship.sandbox.tokenstile_home()).unwrap();
    fs::remove_file(ship.record()).unwrap();
    ship.shell(&format!("tokenstile check --run {run} --next 10 --reading 1")).is(2, "BUDGET_LEDGER_INVALID");
    ship.shell(&format!("tokenstile resume --run {run} --reading {}", counter.get())).ok();
    assert_eq!(fs::read(ship.record()).unwrap(), record);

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
