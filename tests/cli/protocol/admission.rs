use super::Ship;
use crate::support::Sandbox;

#[test]
fn exactly_at_the_cap_is_admitted_and_one_token_over_stops() {
    // 25M less 1M used, the 2M reserve and the 2.48M stop overhead.
    let check = |projected: u64| {
        Ship::started("--token-cap 25M")
            .run(&format!("check --step 4 --next 5 --reading 1100000 --projected {projected}"))
    };
    check(19_520_000).is(0, "verdict=continue\nRESERVATION: ");
    check(19_520_001).is(3, "verdict=stop\nBUDGET_CAP_REACHED");
}

#[test]
fn a_stop_holds_until_the_owner_raises_the_cap() {
    let ship = Ship::started("--token-cap 8M");
    let _filters = ship.sandbox.filters();
    ship.run("check --step 5 --next 6 --reading 200000").ok();
    ship.run("check --step 6 --next 7 --reading 900000").is(3, "RECOVER: /ship --resume ship-");
    ship.run("check --next 6 --reading 900000 --projected 1").is(3, "STOP: reason=budget_exhausted");
    ship.run("start --token-cap 1B --reading 900000").is(3, "the cap stays 8000000");
    ship.run("resume --token-cap 200M --reading 900000").is(2, "BUDGET_OWNER_REQUIRED");
    ship.run("resume --token-cap 200M --approved-by owner --words 'raise it to finish' --reading 950000")
        .ok();
    ship.run("check --step 6 --next 7 --reading 1050000 --prior-reading 950000").is(0, "verdict=continue");
    ship.run("close").ok();
    ship.shell("tokenstile log").is(0, "\"raise it to finish\" (unverified)");
    insta::assert_snapshot!(ship.session());
}

#[test]
fn a_reservation_is_spent_once() {
    let ship = Ship::started("--token-cap 100M");
    let step = ship.run("check --next 9 --reading 100000").line("RESERVATION").to_owned();
    let batch = ship.run("check --step 9 --next dispatch:specialist,red-team --reading 100000");
    assert_eq!((batch.figure("projected"), batch.figure("reserved")), (14_860_000, 23_860_000));
    let start = |role: &str, id: &str| ship.run(&format!("dispatch --start {role} --reservation {id}"));
    let id = batch.line("RESERVATION");
    let first = start("specialist", id).ok().text;
    for (role, id) in
        [("specialist", id), ("fix-check", id), ("red-team", &step), ("red-team", "ship-other-r2")]
    {
        start(role, id).is(3, "BUDGET_CHECK_SKIPPED");
    }
    ship.run(&format!("release --reservation {id}")).is(2, "has started");
    let second = start("review", id).ok().text;
    let finish = |token: &str| {
        ship.run(&format!("dispatch --finish {} --reading 1100000", token.trim())).ok().figure("reserved")
    };
    assert_eq!([finish(&first), finish(&second), finish(&second)], [23_860_000, 9_000_000, 9_000_000]);
    // Two reviewers cost 1M, so the next is priced at 500K and half as much again.
    assert_eq!(ship.run("check --next dispatch:fix-check --reading 1100000").figure("projected"), 750_000);
    ship.run("close").ok();
}

#[test]
fn close_audits_dispatches_that_had_no_reservation() {
    let ship = Ship::started("--token-cap 100M");
    ship.run("dispatch --start specialist").is(3, "BUDGET_CHECK_SKIPPED");
    ship.run("dispatch --finish from-elsewhere").is(3, "BUDGET_CHECK_SKIPPED");
    let audit = ship.run("close").is(3, "GSTACK_RESULT: skill=ship status=incomplete run=");
    assert_eq!(audit.text.matches("BUDGET_CHECK_SKIPPED").count(), 2);
    let accept = "close --approved-by owner --words 'accept them'";
    Ship::on(ship.sandbox.clone().env("CLAUDECODE", "1")).run(accept).is(2, "BUDGET_OWNER_REQUIRED");
    assert!(!ship.run(accept).ok().text.contains("GSTACK_RESULT"));
    ship.run("check --next 5 --reading 100000").is(2, "is closed");
}

#[test]
fn delegation_follows_the_thresholds() {
    let verdict = |flags: &str, next: &str, call: Option<u64>| {
        let prior = call.map(|call| format!("--prior-reading {}", 900_000 - call)).unwrap_or_default();
        Ship::started(flags)
            .run(&format!("check --next {next} --reading 900000 {prior}"))
            .field("verdict")
            .to_owned()
    };
    assert_eq!(verdict("--token-cap 90M", "7", Some(149_999)), "continue");
    assert_eq!(verdict("--token-cap 90M", "12", Some(150_000)), "delegate");
    assert_eq!(verdict("--token-cap 90M", "7", None), "delegate");
    assert_eq!(verdict("--token-cap 90M", "8", Some(500_000)), "continue");
    assert_eq!(verdict("--token-cap 90M --call-floor 150K", "7", Some(299_999)), "continue");
    assert_eq!(verdict("--token-cap 90M --delegate never", "7", Some(150_000)), "stop");
    assert_eq!(verdict("", "7", Some(500_000)), "continue");
    for (prior, verdict) in [(100_001, "continue"), (100_000, "delegate")] {
        let start = Ship::on(Sandbox::new())
            .run(&format!("start --token-cap 25M --reading 200000 --prior-reading {prior}"));
        assert_eq!(start.ok().field("verdict"), verdict);
    }
}

#[test]
fn a_plan_of_ones_own_recovers_by_our_own_command() {
    let ship = Ship::on(Sandbox::new().env("GSTACK_SHIP_TOKEN_CAP", "1"));
    let plan = "\u{feff}version = 1\r\nname = 'port'\r\nsteps = ['read', 'write']\r\ncalls = 2\r\n[work]\r\nwrite = { calls = 10 }\r\n";
    ship.sandbox.write("project/port.toml", plan);
    ship.sandbox.write("project/bad.toml", plan.replace("write =", "rite ="));
    ship.run("start --plan bad.toml --meter estimate").is(2, "has work for step rite");
    ship.run("start --plan port.toml --token-cap 6M --meter estimate").is(0, "RUN: port-");
    ship.run("check --next 7").is(2, "Use one of: read write.");
    assert_eq!(ship.run("check --next read").figure("projected"), 1_500_000);
    let stop = ship.run("check --next write").is(3, "skill=port");
    ship.shell(stop.line("RECOVER")).ok();
    ship.run("check --next write").is(0, "used=1500000 reserved=7500000");
}

#[test]
fn a_reservation_and_a_token_name_their_run_and_a_late_figure_corrects_the_charge() {
    let ship = Ship::on(Sandbox::new());
    ship.run("start --token-cap 90M --meter estimate").ok();
    ship.run("dispatch --start review").is(3, "BUDGET_CHECK_SKIPPED");
    let id = ship.run("check --next dispatch:specialist --projected 2M").line("RESERVATION").to_owned();
    let token = ship.shell(&format!("tokenstile dispatch --start specialist --reservation {id}")).ok().text;
    ship.shell(&format!("tokenstile dispatch --finish {token}")).is(0, "used=2000000 ");
    let settle = |flag| ship.shell(&format!("tokenstile settle --reservation {id} {flag}"));
    settle("--unknown").is(0, "used=0 reserved=0 unknown=2000000 ");
    for _ in 0..2 {
        settle("--actual 9M").is(0, "used=9000000 reserved=0 unknown=0 ");
    }
    ship.run("close").ok();
}

#[test]
fn a_repeated_check_is_estimated_once_with_or_without_a_cap() {
    for cap in ["none", "90M"] {
        let ship = Ship::on(Sandbox::new());
        ship.run(&format!("start --token-cap {cap} --meter estimate")).ok();
        (0..2).for_each(|_| drop(ship.run("check --next 5").ok()));
        ship.run("close").is(0, "used=2250000 ");
    }
}

#[test]
fn a_run_that_cannot_delegate_goes_on_once_it_is_resumed() {
    let ship = Ship::on(Sandbox::new());
    ship.run("start --token-cap 900M --meter estimate --delegate never").ok();
    for step in ["7", "12"] {
        ship.run(&format!("check --next {step}")).is(3, "reason=context_threshold");
        ship.run("resume").ok();
        ship.run(&format!("check --next {step}")).is(0, "verdict=continue");
    }
}

#[test]
fn every_usage_error_has_a_code() {
    let ship = Ship::started("").in_repository();
    ship.run("start --token-cap 25X").is(2, "USAGE_INVALID: invalid value '25X'");
    ship.run("handoff --from 12 --to 22 --base origin/nope").is(2, "USAGE_INVALID: HEAD has no merge base");
    ship.shell("tokenstile check --next 5").is(2, "USAGE_INVALID: no run was named");
    ship.shell("tokenstile start --meter claude").is(2, "NONCE: ");
}
