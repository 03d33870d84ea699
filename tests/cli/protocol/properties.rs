//! No sequence of commands counts a token twice or loses one.

use super::Ship;
use crate::support::Sandbox;

/// Drives a run at random, keeping its own count of what was spent: the counter's growth on Capy,
/// and under the estimate meter the work that was admitted and not released.
fn drive(seed: u64, capy: bool) {
    let (mut random, ship) = (fastrand::Rng::with_seed(seed), Ship::on(Sandbox::new()));
    let (mut counter, mut admitted, mut reservations, mut tokens) =
        (0, 0, Vec::<(String, u64)>::new(), Vec::new());
    let reading = |counter: u64| if capy { format!("--reading {counter}") } else { String::new() };
    let meter = if capy { "capy" } else { "estimate" };
    let run =
        ship.run(&format!("start --token-cap 900B --meter {meter} {}", reading(0))).line("RUN").to_owned();
    let on = |id: &str, command: &str, counter| {
        ship.shell(&format!("tokenstile {command} --run {id} {}", reading(counter)))
    };
    for round in 0..30 {
        counter += random.u64(0..500_000);
        let (projected, earlier) = (random.u64(1..3_000_000), random.choice(&reservations).cloned());
        match (random.u8(0..9), earlier) {
            (0..=2, _) | (_, None) => {
                // A check for the step that is open already would replace it, so steps alternate.
                let next = if random.bool() {
                    "dispatch:specialist"
                } else {
                    ["2", "3"][reservations.iter().filter(|(id, _)| id.starts_with(' ')).count() % 2]
                };
                let said = on(&run, &format!("check --next {next} --projected {projected}"), counter).ok();
                reservations.push((
                    format!("{}{}", if next.len() == 1 { " " } else { "" }, said.line("RESERVATION")),
                    projected,
                ));
                admitted += projected;
            }
            (3, Some((id, _))) => drop(on(&run, &format!("settle --reservation {id}"), counter).ok()),
            (4, Some((id, tokens))) => {
                let open = on(&run, "resume", counter).figure("reserved");
                let released = on(&run, &format!("release --reservation {id}"), counter);
                admitted -= if released.code == 0 && released.figure("reserved") < open { tokens } else { 0 };
            }
            (5, Some((id, _))) => tokens.extend(
                Some(on(&run, &format!("dispatch --start review --reservation {id}"), counter))
                    .filter(|said| said.code == 0)
                    .map(|said| said.text),
            ),
            (6, _) => drop(
                random
                    .choice(&tokens)
                    .map(|token| on(&run, &format!("dispatch --finish {}", token.trim()), counter).ok()),
            ),
            (7, _) if capy && round > 0 => {
                on(&run, "resume", counter).ok();
                on(&run, "check --next 4", counter - 1).is(2, "BUDGET_READING_REJECTED");
            }
            _ => {
                let brief = on(&run, "handoff --from 13 --to 14", counter).ok().line("HANDOFF").to_owned();
                let child =
                    ship.shell(&format!("tokenstile verify-handoff --in {brief}")).line("RUN").to_owned();
                (counter, admitted) = (counter + 70_000, admitted + 1_000);
                on(&child, "check --next 13 --projected 1000", counter).ok();
                on(&child, "return", counter).ok();
                (0..random.u8(1..3)).for_each(|_| drop(on(&run, "reconcile", counter).ok()));
            }
        }
        if !capy {
            let now = on(&run, "resume", counter);
            assert_eq!(now.figure("used") + now.figure("reserved"), admitted, "{}", ship.session());
        }
    }
    let closed = on(&run, "close", counter).ok();
    let figures = ["used", "reserved", "unknown"].map(|name| closed.figure(name));
    assert_eq!(figures, [if capy { counter } else { admitted }, 0, 0], "{}", ship.session());
}

#[test]
fn on_capy_readings() {
    (0..8).for_each(|seed| drive(seed, true));
}

#[test]
fn on_estimates() {
    (0..8).for_each(|seed| drive(seed, false));
}
