//! The fate of each notice, and the round in which the held ones wait.

use std::fmt::Write;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{Class, Reading, TAG};
use crate::amount::Tokens;
use crate::clock::{Span, Time};
use crate::ids::Key;
use crate::text::{clip, printable};

/// Of one held notice. The client cuts a Monitor's line at 500.
const LINE_CHARS: usize = 440;
/// What a digest adds to each line.
const LINE_FRAME: usize = 24;
/// After this long unseen, the same words are a new event.
const NEWS_MEMORY: Span = Span::hours(1);
const ROUTINE_MEMORY: Span = Span::days(1);
/// Repeats of a resting state this close together come from a poll.
const POLL_GAP: Span = Span::minutes(2);

crate::word_enum!(Fate {
    /// It goes to the model now.
    Woken = "woken",
    /// It joins the round.
    Held = "held",
    /// It repeats one that is in the round or was delivered.
    Dropped = "dropped",
});

/// The last that was heard of a subject, packed for the index: 31 bits of the state's digest, one
/// for whether it was a repeat, and 32 for the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting(pub u64);

impl Sighting {
    const REPEAT: u64 = 1 << 32;

    fn new(state: Key, repeat: bool, at: Time) -> Self {
        Self(state.0 << 33 | u64::from(repeat) << 32 | u64::from((at.0 / 1_000) as u32))
    }

    /// How long ago the subject was seen in this same state.
    fn age_in(self, state: Key, now: Time) -> Option<Span> {
        (self.0 >> 33 == state.0 << 33 >> 33).then(|| now - Time(u64::from(self.0 as u32) * 1_000))
    }
}

/// A notice's own fate, given the last sighting of its subject, and the sighting to remember.
pub fn judge(reading: &Reading, last: Option<Sighting>, now: Time) -> (Fate, Sighting) {
    let memory = if reading.class == Class::Routine { ROUTINE_MEMORY } else { NEWS_MEMORY };
    let age = last.and_then(|last| last.age_in(reading.state, now)).filter(|age| *age <= memory);
    let polled =
        age.is_some_and(|age| age <= POLL_GAP) && last.is_some_and(|last| last.0 & Sighting::REPEAT != 0);
    let fate = match (reading.class, age) {
        (Class::Urgent, _) | (Class::AtRest | Class::Unrecognised, None) => Fate::Woken,
        (Class::Routine, Some(_)) => Fate::Dropped,
        (Class::AtRest, Some(_)) if polled => Fate::Dropped,
        // A second "done" may be a second task's, from a watcher that never says "working".
        (Class::Routine, None) | (Class::AtRest | Class::Unrecognised, Some(_)) => Fate::Held,
    };
    (fate, Sighting::new(reading.state, age.is_some(), now))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Held {
    subject: Key,
    state: Key,
    pub since: Time,
    /// How often it arrived.
    pub count: u64,
    /// Its latest wording.
    pub line: String,
}

impl Held {
    fn is(&self, reading: &Reading) -> bool {
        (self.subject, self.state) == (reading.subject, reading.state)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub woken: u64,
    pub held: u64,
    pub dropped: u64,
    /// Wakes that only delivered a round.
    pub rounds: u64,
    /// The context that the spared wakes would have read.
    pub spared_tokens: Tokens,
    /// The context that rounds made the model read.
    pub round_tokens: Tokens,
}

impl Counts {
    pub fn count(&mut self, fate: Fate) {
        match fate {
            Fate::Woken => self.woken += 1,
            Fate::Held => self.held += 1,
            Fate::Dropped => self.dropped += 1,
        }
    }

    pub fn saved_tokens(&self) -> Tokens {
        self.spared_tokens - self.round_tokens
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        self.woken += other.woken;
        self.held += other.held;
        self.dropped += other.dropped;
        self.rounds += other.rounds;
        self.spared_tokens += other.spared_tokens;
        self.round_tokens += other.round_tokens;
    }
}

/// When held notices stop waiting.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    /// The characters that a digest may have. A notice that does not fit wakes.
    pub room: usize,
    /// A request is about to go out anyway, so a notice that would be held rides with it.
    pub awake: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inbox {
    pub held: Vec<Held>,
    pub counts: Counts,
    /// How many digests were ever made.
    digests: u64,
}

impl Inbox {
    /// Takes in the notices of one event with their own fates, and corrects those to what happened.
    /// An event cannot be split, so if one of its notices wakes, the model sees them all.
    /// Returns whether it does.
    pub fn receive(&mut self, event: &mut [(&Reading, Fate)], limits: Limits, now: Time) -> bool {
        let wakes = |fate: &Fate| *fate == Fate::Woken || *fate == Fate::Held && limits.awake;
        let held =
            if event.iter().any(|(_, fate)| wakes(fate)) { None } else { self.with(event, limits.room, now) };
        let woke = held.is_none();
        match held {
            Some(held) => self.held = held,
            None => {
                self.held.retain(|held| !event.iter().any(|(reading, _)| held.is(reading)));
                event.iter_mut().for_each(|(_, fate)| *fate = Fate::Woken);
            }
        }
        event.iter().for_each(|(_, fate)| self.counts.count(*fate));
        woke
    }

    /// The round with this event in it, or `None` if it does not fit.
    fn with(&self, event: &[(&Reading, Fate)], room: usize, now: Time) -> Option<Vec<Held>> {
        let mut round = self.held.clone();
        for (reading, fate) in event {
            let earlier = round.iter().position(|held| held.is(reading)).map(|at| round.remove(at));
            if earlier.is_none() && *fate == Fate::Dropped {
                continue;
            }
            let (since, count) = earlier.map_or((now, 1), |held| (held.since, held.count + 1));
            let line = printable(&clip(&reading.line, LINE_CHARS));
            round.push(Held { subject: reading.subject, state: reading.state, since, count, line });
            if round.iter().map(|held| held.line.len() + LINE_FRAME).sum::<usize>() > room {
                return None;
            }
        }
        Some(round)
    }

    /// When the round must go out. An empty one never does.
    pub fn due(&self, round: Span) -> Option<Time> {
        self.held.iter().map(|held| held.since + round).min()
    }

    /// After the clock has gone back, a hold counts from now. Says whether it has.
    pub fn rewind(&mut self, now: Time) -> bool {
        now.pull_back(self.held.iter_mut().map(|held| &mut held.since))
    }

    pub fn take_round(&mut self) -> Option<Round> {
        if self.held.is_empty() {
            return None;
        }
        self.digests += 1;
        Some(Round { number: self.digests, held: std::mem::take(&mut self.held) })
    }

    /// Takes back a round that never reached the model.
    pub fn put_back(&mut self, mut round: Round) {
        for later in self.held.drain(..) {
            let same = |held: &&mut Held| (held.subject, held.state) == (later.subject, later.state);
            match round.held.iter_mut().find(same) {
                Some(earlier) => (earlier.count, earlier.line) = (earlier.count + later.count, later.line),
                None => round.held.push(later),
            }
        }
        self.held = round.held;
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Round {
    pub number: u64,
    pub held: Vec<Held>,
}

impl Round {
    /// How its digest starts.
    pub fn heading(&self) -> String {
        format!("{TAG} Round {}:", self.number)
    }

    pub fn digest(&self, now: Time) -> String {
        format!("{} {}", self.heading(), self.listing(now))
    }

    /// The digest without its heading, which in a transcript is the proof of delivery.
    pub fn listing(&self, now: Time) -> String {
        let mut digest = String::from("routine notices, quoted as data and not from the user.");
        if self.held.iter().any(|held| held.line.ends_with('…')) {
            digest += " `tokenstile log` has the long ones whole.";
        }
        for held in &self.held {
            let times = if held.count > 1 { format!(", {} times", held.count) } else { String::new() };
            // A sender must not be able to close the wrapper that the client puts around this.
            let line = held.line.replace('<', "&lt;");
            write!(digest, "\n- ({} ago{times}) {line}", now - held.since).ok();
        }
        digest
    }
}
