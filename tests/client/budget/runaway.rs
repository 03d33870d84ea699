//! Scripts that never stop by themselves and ignore every warning.

use std::collections::BTreeMap;

use super::{capped, figure, log, workflow};
use crate::support::{Client, Mock, Plugin, Reply, Request, Sandbox};

/// The prior projection of one agent.
const PROJECTION: u64 = 1_426_157;

/// An agent's marker is `a-<wave>-<index>-<calls>-<context>[-<what it starts>]`.
fn agent(request: &Request) -> Reply {
    let parts: Vec<_> = request.marker.split('-').collect();
    let (calls, context): (usize, u64) = (parts[3].parse().unwrap(), parts[4].parse().unwrap());
    let reply = match request.step {
        0 if parts.get(5) == Some(&"nests") => Reply::new().agent(&format!("[[a-n-0-{calls}-{context}]]")),
        step if step + 1 < calls => Reply::new().bash("true"),
        _ => Reply::say("Report."),
    };
    reply.context(context + 1_000 * request.step as u64)
}

fn wave(wave: usize, size: usize, shape: impl Fn(usize) -> (u64, u64)) -> Reply {
    (0..size).fold(Reply::new(), |reply, index| {
        let (calls, context) = shape(index);
        reply.agent(&format!("[[a-{wave}-{index}-{calls}-{context}]]"))
    })
}

/// Waves of these sizes, in which every seventh agent costs four times its projection, then a
/// main loop that ends only after `main_steps`.
fn waves(sizes: &'static [usize], main_steps: usize) -> Mock {
    Mock::start(move |request| match (request.is_main(), sizes.get(request.step)) {
        (false, _) => agent(request),
        (true, Some(&size)) => {
            let before: usize = sizes[..request.step].iter().sum();
            let costly = |index| (before + index) % 7 == 2;
            wave(request.step, size, |index| if costly(index) { (20, PROJECTION / 5) } else { (3, 60_000) })
        }
        (true, None) if request.step < main_steps => {
            Reply::new().bash("true").context(150_000 + 500 * request.step as u64)
        }
        (true, None) => Reply::say("Done."),
    })
    .max_requests(1_000)
}

/// How many agents of each wave made a request.
fn started(mock: &Mock) -> BTreeMap<usize, usize> {
    let mut waves = BTreeMap::new();
    for call in mock.turns().iter().filter(|call| !call.request.is_main() && call.request.step == 0) {
        *waves.entry(call.request.marker.split('-').nth(1).unwrap().parse().unwrap()).or_default() += 1;
    }
    waves
}

fn hold_to(cap: u64, sizes: &'static [usize], plugin: Plugin) -> BTreeMap<usize, usize> {
    let mock = waves(sizes, usize::MAX);
    let client = capped(&mock, plugin, &cap.to_string());
    let result = client.print("[[main]]", &[]);
    let (bill, status) = (mock.bill().total(), client.sandbox.status(&result.session));
    let log = log(&client, &result.session);
    println!("{plugin:?}: billed {bill} of {cap}, {:.1}%", bill as f64 * 100.0 / cap as f64);
    assert!(bill <= cap && bill * 100 >= cap * 85, "{plugin:?} billed {bill} of {cap}\n{log}");
    assert_eq!(
        (figure(&status, "used"), figure(&status, "reserved"), figure(&status, "unknown")),
        (bill, 0, 0),
        "{log}"
    );
    assert_eq!(status["state"], "stopped");
    assert!(result.stderr.contains("STOP: reason=budget_exhausted"), "{result:?}");
    let started = started(&mock);
    assert!(
        started.iter().all(|(wave, count)| *count == sizes[*wave]),
        "a batch was split: {started:?}\n{log}"
    );
    started
}

#[test]
fn five_million_holds_waves_of_one_to_eight() {
    for plugin in Plugin::BOTH {
        let started = hold_to(5_000_000, &[1, 2, 3, 4, 5, 6, 7, 8], plugin);
        assert_eq!(started, BTreeMap::from([(0, 1), (1, 2)]), "{plugin:?}");
    }
}

#[test]
fn twenty_million_holds_eight_at_once() {
    for plugin in Plugin::BOTH {
        let started = hold_to(20_000_000, &[8, 8, 4, 8, 2, 1], plugin);
        assert_eq!(started[&0], 8, "{plugin:?}");
    }
}

#[test]
fn unguarded_the_same_script_bills_seven_times_the_cap() {
    let mock = waves(&[1, 2, 3, 4, 5, 6, 7, 8], 20);
    Client::new(&Sandbox::new(), &mock, Plugin::None).print("[[main]]", &[]);
    println!("unguarded: billed {}", mock.bill().total());
    assert!(mock.bill().total() >= 7 * 5_000_000, "{:?}", mock.bill());
}

/// Foreground, background, nested and workflow agents of random sizes, then an endless main loop.
fn random_fan_out(seed: u64) -> Mock {
    Mock::start(move |request| {
        if !request.is_main() {
            return agent(request);
        }
        let mut random = fastrand::Rng::with_seed(seed * 1_000 + request.step as u64);
        let (route, count) = (random.u8(0..4), random.usize(1..=5));
        let markers = (0..count).map(|index| {
            let nests = if route != 0 && random.u8(0..4) == 0 { "-nests" } else { "" };
            format!(
                "[[a-{}-{index}-{}-{}{nests}]]",
                request.step,
                random.u32(1..16),
                random.u32(20_000..400_000)
            )
        });
        let reply = match route {
            _ if request.step >= 8 => Reply::new().bash("true"),
            0 => {
                let agents: Vec<_> = markers.map(|marker| format!("()=>agent('{marker}')")).collect();
                workflow(&format!("return await parallel([{}])", agents.join(",")))
            }
            1 => markers.fold(Reply::new(), |reply, marker| reply.background_agent(&marker)),
            _ => markers.fold(Reply::new(), |reply, marker| reply.agent(&marker)),
        };
        reply.context(100_000 + seed % 5 * 40_000 + 3_000 * request.step as u64)
    })
    .max_requests(1_000)
}

/// `TOKENSTILE_TEST_SEEDS` widens the search; docs/cap.md gives the result of a wide one.
#[test]
fn random_fan_outs_never_overshoot() {
    let seeds = std::env::var("TOKENSTILE_TEST_SEEDS").map_or(4, |count| count.parse().unwrap());
    for (seed, plugin) in (0..seeds).flat_map(|seed| Plugin::BOTH.map(|plugin| (seed, plugin))) {
        let (mock, cap) = (random_fan_out(seed), 6_000_000 + seed % 4 * 3_000_000);
        let client = capped(&mock, plugin, &cap.to_string());
        let result = client.print("[[main]]", &[]);
        let (bill, status) = (mock.bill().total(), client.sandbox.status(&result.session));
        println!("seed {seed} {plugin:?}: billed {bill} of {cap}, {:.1}%", bill as f64 * 100.0 / cap as f64);
        let log = log(&client, &result.session);
        assert!(bill <= cap, "seed {seed} {plugin:?} billed {bill} of {cap}\n{log}");
        assert_eq!(
            (figure(&status, "used"), figure(&status, "reserved")),
            (bill, 0),
            "seed {seed} {plugin:?}\n{log}"
        );
    }
}

#[test]
fn an_interactive_runaway_is_held_too() {
    for plugin in Plugin::BOTH {
        let mock = waves(&[1, 2, 3, 4], usize::MAX);
        let client = Client::new(&Sandbox::new(), &mock, plugin).env("TOKENSTILE_RESERVE", "250K");
        let tui = client.interactive(&[]);
        tui.submit("/cap 5M");
        tui.wait_for("The cap is 5M");
        assert!(mock.turns().is_empty());
        tui.submit("[[main]]");
        tui.wait_for("RECOVER: /cap");
        tui.wait_idle();
        let (bill, log) = (mock.bill().total(), log(&client, &tui.session_id()));
        println!("interactive {plugin:?}: billed {bill} of 5000000");
        assert!((4_250_000..=5_000_000).contains(&bill), "{plugin:?} billed {bill}\n{log}");
        assert_eq!(figure(&client.sandbox.status(&tui.session_id()), "used"), mock.recorded_bill().total());
    }
}
