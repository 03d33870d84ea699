//! Recorded sessions run through the real rules. The rules' decisions are real; what the model would
//! have done next is assumed, and [`Scenario::assumptions`] says how.

mod cap;
mod notices;
mod restarts;
pub mod sample;
mod waits;

use std::ops::Range;

use serde::Serialize;

use super::book::{Book, Track};
use super::tally::within;
use crate::amount::{Cap, Tokens};
use crate::clock::Time;
use crate::meter::history::{Mark, Moment, Purpose};
use crate::notice;
use crate::seat::Limits;

/// The rules to try. `None` or `false` leaves one out.
pub struct Scenario {
    pub notices: Option<notice::Rules>,
    pub waits: bool,
    pub lead: Limits,
    pub worker: Limits,
    /// The context that a fresh session starts with, brief included.
    pub fresh_start: Tokens,
    pub cap: Cap,
    pub reserve: Option<Tokens>,
}

/// A call as it is modelled.
#[derive(Clone, Copy)]
struct Modelled {
    at: Time,
    context: Tokens,
    charge: Tokens,
    is_turn: bool,
}

/// One track's calls, in time order, as the rules so far have left them.
#[derive(Clone)]
struct Timeline<'a> {
    track: &'a Track,
    calls: Vec<Modelled>,
    marks: &'a [Mark],
}

impl Timeline<'_> {
    fn total(&self) -> Tokens {
        self.calls.iter().map(|call| call.charge).sum()
    }

    /// The index of the first call at or after `at`.
    fn call_from(&self, at: Time) -> usize {
        self.calls.partition_point(|call| call.at < at)
    }

    fn wakes(&self) -> impl Iterator<Item = &Mark> {
        self.marks.iter().filter(|mark| matches!(mark.moment, Moment::Wake(_)))
    }

    /// Makes each call as many times as `copies` says.
    fn repeat(&mut self, copies: &[u32]) {
        self.calls = self
            .calls
            .iter()
            .zip(copies)
            .flat_map(|(call, count)| std::iter::repeat_n(*call, *count as usize))
            .collect();
    }
}

/// A name for programs, words for people, and how many.
type Count = (&'static str, &'static str, u64);

#[derive(Serialize)]
pub struct Outcome {
    pub rule: &'static str,
    /// Negative where the rule would have cost tokens.
    pub saved: i64,
    #[serde(serialize_with = "by_name")]
    pub counts: Vec<Count>,
}

fn by_name<S: serde::Serializer>(counts: &[Count], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(counts.iter().map(|(name, _, count)| (name, count)))
}

#[derive(Serialize)]
pub struct Replay {
    pub calls: usize,
    pub recorded: Tokens,
    /// Each rule by itself.
    pub rules: Vec<Outcome>,
    /// The three rules that keep the work, one after another.
    pub saved_together: i64,
    /// The cap, applied to what those leave. It stops work, so what it spares is not a saving.
    pub cap: Option<Outcome>,
    pub modelled: Tokens,
}

type Rule = fn(&Book, &Scenario, &mut [Timeline]) -> Vec<Count>;

pub fn run(book: &Book, times: &Range<Time>, scenario: &Scenario) -> Replay {
    let recorded: Vec<_> = book
        .tracks
        .iter()
        .map(|track| timeline(track, times))
        .filter(|line| !line.calls.is_empty())
        .collect();
    let total = |lines: &[Timeline]| lines.iter().map(Timeline::total).sum::<Tokens>();
    let apply = |(rule, run): (&'static str, Rule), lines: &mut [Timeline]| {
        let (before, counts) = (total(lines), run(book, scenario, lines));
        Outcome { rule, saved: (before.0 as i64).saturating_sub(total(lines).0 as i64), counts }
    };
    let rules: [(bool, _, Rule); 3] = [
        (scenario.notices.is_some(), "notices", notices::apply),
        (scenario.waits, "waits", waits::apply),
        (scenario.lead.restarts, "restarts", restarts::apply),
    ];
    let rules = rules.into_iter().filter_map(|(on, name, rule)| on.then_some((name, rule)));
    let mut together = recorded.clone();
    Replay {
        calls: recorded.iter().map(|line| line.calls.len()).sum(),
        recorded: total(&recorded),
        rules: rules.clone().map(|rule| apply(rule, &mut recorded.clone())).collect(),
        saved_together: rules.map(|rule| apply(rule, &mut together).saved).fold(0, i64::saturating_add),
        cap: scenario.cap.0.map(|_| apply(("cap", cap::apply), &mut together)),
        modelled: total(&together),
    }
}

fn timeline<'a>(track: &'a Track, times: &Range<Time>) -> Timeline<'a> {
    let calls = track.calls[within(&track.calls, times, |call| call.at)].iter().map(|call| Modelled {
        at: call.at,
        context: call.context,
        charge: call.usage.charge(),
        is_turn: call.purpose == Purpose::Turn,
    });
    Timeline {
        track,
        calls: calls.collect(),
        marks: &track.marks[within(&track.marks, times, |mark| mark.at)],
    }
}

impl Scenario {
    pub fn assumptions(&self) -> Vec<String> {
        let (fresh, quiet, cache) = (self.fresh_start.short(), self.lead.owner_quiet, restarts::CACHE_LIFE);
        let restarts = format!(
            "Restarts: a Claude Code seat restarts between turns, once its owner has been quiet for {quiet} and within {cache} of its \
            last call, as with a subscription's cache; no other guard refuses. It pays one call for a brief, starts again at {fresh}, and then grows as recorded."
        );
        let all = [
            (
                true,
                "The same work is done in the same calls, except as follows. Tokens of every kind count alike, and unitemised ones are left out.",
            ),
            (
                self.notices.is_some(),
                "Notices: one that is held or dropped spares only the first call of its turn, and each round that the timer delivers costs one call.",
            ),
            (
                self.waits,
                "Waits: guarded waits in one turn, with at most one call between each and the next, become one wait. A refusal costs one more call.",
            ),
            (self.lead.restarts, &restarts),
            (
                self.cap.0.is_some(),
                "Cap: each run is capped from its first call in the period and works until it is halted. Nobody raises the cap, and a refused agent's work is not done.",
            ),
        ];
        all.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.to_owned()).collect()
    }
}
