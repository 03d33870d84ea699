//! What an arm was billed, and the figures that follow from it.

use serde::{Deserialize, Serialize};

use crate::model::{Counts, Purpose};

const LARGE_CALL: u64 = 400_000;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Charge {
    pub context: u64,
    pub purpose: Purpose,
}

#[derive(Serialize, Deserialize)]
pub struct SeatOutcome {
    pub name: String,
    pub charges: Vec<Charge>,
    pub counts: Counts,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub arm: String,
    /// The lead is first.
    pub seats: Vec<SeatOutcome>,
    pub notices_read: usize,
    pub repeats_dropped: usize,
    pub urgent_late: usize,
}

/// Some of an arm's calls.
pub struct Bill(Vec<Charge>);

impl Outcome {
    pub fn lead(&self) -> Bill {
        Bill::of(&self.seats[..1])
    }

    pub fn workers(&self) -> Bill {
        Bill::of(&self.seats[1..])
    }

    pub fn all(&self) -> Bill {
        Bill::of(&self.seats)
    }

    pub fn count(&self, field: impl Fn(&Counts) -> usize) -> usize {
        self.seats.iter().map(|seat| field(&seat.counts)).sum()
    }
}

impl Bill {
    fn of(seats: &[SeatOutcome]) -> Self {
        Self(seats.iter().flat_map(|seat| seat.charges.iter().copied()).collect())
    }

    pub fn calls(&self) -> usize {
        self.0.len()
    }

    /// Context tokens in the full day.
    pub fn tokens(&self) -> f64 {
        self.contexts().sum::<u64>() as f64
    }

    /// Context tokens as the mock billed them.
    pub fn unweighted(&self) -> f64 {
        self.0.iter().map(|charge| charge.context).sum::<u64>() as f64
    }

    pub fn median(&self) -> u64 {
        let mut contexts: Vec<_> = self.contexts().collect();
        contexts.sort_unstable();
        contexts[contexts.len() / 2]
    }

    pub fn share_in_large_calls(&self) -> f64 {
        self.contexts().filter(|context| *context > LARGE_CALL).sum::<u64>() as f64 / self.tokens()
    }

    pub fn share_for(&self, purposes: &[Purpose]) -> f64 {
        let wanted = self.0.iter().filter(|charge| purposes.contains(&charge.purpose));
        Self(wanted.copied().collect()).tokens() / self.tokens()
    }

    fn contexts(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(|charge| std::iter::repeat_n(charge.context, charge.purpose.weight() as usize))
    }
}
