//! A generated week of one lead's notices, and what the filter makes of it.

use fastrand::Rng;
use tokenstile::clock::{Span, Time};
use tokenstile::notice::Sieve;

pub const REPORTS: usize = 1_326;
pub const WATCHES: usize = 368;
const ROUTINE_REPORTS: usize = REPORTS * 6 / 10;
const STILL_WORKING: usize = 115;
const FROM_ONE_PANE: usize = 95;
const WORKERS: [&str; 8] = ["alder", "birch", "cedar", "hazel", "linden", "maple", "rowan", "sage"];
const MONDAY: Time = Time(1_798_416_000_000);

pub struct Arrival {
    pub at: Time,
    pub prompt: String,
    pub urgent: bool,
}

/// Bursts start at random in 12-hour days. Their sizes are geometric with a mean of `burst`, their
/// notices come about a minute apart, and which notice comes when is random.
pub fn generate(seed: u64, burst: usize) -> Vec<Arrival> {
    let mut rng = Rng::with_seed(seed);
    let mut notices: Vec<_> = (0..REPORTS).map(report).chain((0..WATCHES).map(watch)).collect();
    rng.shuffle(&mut notices);
    let mut at = MONDAY;
    let mut week = Vec::new();
    for (prompt, urgent) in notices {
        at = if week.is_empty() || rng.usize(..burst) == 0 {
            MONDAY + Span::days(rng.u64(..7)) + Span(rng.u64(..Span::hours(12).0))
        } else {
            at + Span((-60_000.0 * (1.0 - rng.f64()).ln()) as u64)
        };
        week.push(Arrival { at, prompt, urgent });
    }
    week.sort_by_key(|arrival| arrival.at);
    week
}

/// Every report is different, so none can be dropped.
fn report(number: usize) -> (String, bool) {
    let (worker, peer) = (WORKERS[number % 8], WORKERS[(number + 3) % 8]);
    let urgent = number >= ROUTINE_REPORTS;
    let text = match (urgent, number % 3) {
        (false, 0) => format!("[relay] the branch for item {number} is ready for {peer}"),
        (false, _) => format!("[progress] item {number}: the parser is done and I am on to its tests"),
        (true, 0) => format!("Item {number} is merged, and the evidence is on the work item."),
        (true, 1) => format!("I am blocked on item {number}: the staging login was denied."),
        (true, _) => format!("Should item {number} keep the old flag?"),
    };
    (format!("<cross-session-message from-name=\"{worker}\">\n{text}\n</cross-session-message>"), urgent)
}

fn watch(number: usize) -> (String, bool) {
    let pane = if number < FROM_ONE_PANE { 1 } else { 2 + number % 7 };
    let urgent = number >= STILL_WORKING;
    let state = match (urgent, number % 5) {
        (false, _) => "settled, status working, completion unverified",
        (true, 0) => "settled, status blocked",
        (true, 1) => "failed: its turn ended with an error",
        (true, 2) => "is gone",
        (true, _) => "settled: its turn completed",
    };
    (monitor_event(&format!("pane w1:p{pane} {state}")), urgent)
}

pub fn monitor_event(lines: &str) -> String {
    format!(
        "<task-notification>\n<task-id>b1</task-id>\n<summary>Monitor event: \"panes\"</summary>\n\
         <event>{lines}</event>\n</task-notification>"
    )
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub before: usize,
    pub after: usize,
    pub timed_rounds: usize,
    pub urgent_delayed: usize,
    pub longest_hold: Span,
}

/// The lead is idle whenever a notice comes, so unfiltered each one is a wake.
pub fn replay(week: &[Arrival]) -> Outcome {
    let (mut sieve, mut outcome) = (Sieve::default(), Outcome { before: week.len(), ..Outcome::default() });
    let mut rounds = Vec::new();
    for arrival in week {
        rounds.extend(sieve.timer(arrival.at));
        let sifted = sieve.prompt(&arrival.prompt, arrival.at);
        outcome.after += usize::from(sifted.wakes);
        outcome.urgent_delayed += usize::from(arrival.urgent && !sifted.wakes);
        rounds.extend(sifted.round.map(|round| (arrival.at, round)));
    }
    rounds.extend(sieve.timer(Time(u64::MAX)));
    outcome.timed_rounds = sieve.inbox.counts.rounds as usize;
    outcome.after += outcome.timed_rounds;
    let holds = rounds.iter().flat_map(|(at, round)| round.held.iter().map(|held| *at - held.since));
    outcome.longest_hold = holds.max().unwrap_or_default();
    outcome
}
