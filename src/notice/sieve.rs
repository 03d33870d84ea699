//! The whole filter in memory, for a pipe and for replaying recorded prompts.

use std::collections::HashMap;

use super::envelope::Envelope;
use super::inbox::{Limits, Sighting, judge};
use super::{Fate, Inbox, Notice, Reading, Round, Rules, classify};
use crate::clock::Time;
use crate::ids::Key;

/// A digest beside a prompt. The client swaps 10,000 characters of hook output for a preview, and
/// other parts add theirs.
pub const DIGEST_ROOM: usize = 5_000;
/// At least this many subjects are remembered, and at most twice as many.
const GENERATION: usize = 100_000;

#[derive(Default)]
pub struct Subjects {
    recent: HashMap<Key, Sighting>,
    older: HashMap<Key, Sighting>,
}

impl Subjects {
    /// Judges a notice and remembers it.
    pub fn judge(&mut self, reading: &Reading, now: Time) -> Fate {
        let last = self.recent.get(&reading.subject).or_else(|| self.older.get(&reading.subject));
        let (fate, sighting) = judge(reading, last.copied(), now);
        if self.recent.len() >= GENERATION {
            self.older = std::mem::take(&mut self.recent);
        }
        self.recent.insert(reading.subject, sighting);
        fate
    }
}

/// One idle seat's filter. Before each prompt, call [`Self::timer`] with that prompt's time.
#[derive(Default)]
pub struct Sieve {
    pub rules: Rules,
    pub inbox: Inbox,
    subjects: Subjects,
}

pub struct Sifted {
    pub wakes: bool,
    /// The round that goes along.
    pub round: Option<Round>,
}

impl Sieve {
    pub fn new(rules: Rules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// Any prompt, as the client hands it over. A person's always wakes.
    pub fn prompt(&mut self, text: &str, now: Time) -> Sifted {
        match Envelope::open(text) {
            Some(Envelope::Notices { notices, .. }) => self.event(&notices, now),
            _ => Sifted { wakes: true, round: self.inbox.take_round() },
        }
    }

    /// Notices that arrive together.
    pub fn event(&mut self, notices: &[Notice], now: Time) -> Sifted {
        let readings: Vec<_> = notices.iter().map(|notice| classify(notice, &self.rules)).collect();
        let mut event: Vec<_> =
            readings.iter().map(|reading| (reading, self.subjects.judge(reading, now))).collect();
        let wakes = self.inbox.receive(&mut event, Limits { room: DIGEST_ROOM, awake: false }, now);
        Sifted { wakes, round: wakes.then(|| self.inbox.take_round()).flatten() }
    }

    /// The round that the timer delivered by `now`, and when it did.
    pub fn timer(&mut self, now: Time) -> Option<(Time, Round)> {
        let due = self.inbox.due(self.rules.round).filter(|due| *due <= now)?;
        self.inbox.counts.rounds += 1;
        Some((due, self.inbox.take_round()?))
    }
}
