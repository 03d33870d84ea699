//! What a dispatch is expected to cost, from the agents that have finished on this machine.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::calibration::PRIORS;
use crate::amount::Tokens;
use crate::store::{Home, Journal, JournalError, Stored};

/// With fewer samples than this the prior still stands, unless one of them exceeds it.
const ENOUGH_SAMPLES: usize = 5;
const MOST_SAMPLES: usize = 40;
const MOST_TYPES: usize = 64;

/// The latest totals of each agent type, with the type that finished last at the end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Learned(Vec<(String, Vec<Tokens>)>);

impl Stored for Learned {
    const VERSION: u32 = 1;
}

impl Learned {
    /// An unreadable file only means that the priors stand again.
    pub fn load(home: &Home) -> Self {
        Journal::peek(&path(home)).ok().flatten().unwrap_or_default()
    }

    pub fn store(home: &Home, samples: Vec<(String, Tokens)>) -> Result<(), JournalError> {
        let mut journal = Journal::<Self>::lock(&path(home))?;
        let mut learned = match journal.load() {
            Err(JournalError::Damaged { .. }) => Self::default(),
            loaded => loaded?.unwrap_or_default(),
        };
        samples.into_iter().for_each(|(agent_type, total)| learned.add(agent_type, total));
        journal.save(&learned)
    }

    pub fn add(&mut self, agent_type: String, total: Tokens) {
        let known = self.0.iter().position(|(name, _)| *name == agent_type);
        let mut samples = known.map_or_else(Vec::new, |position| self.0.remove(position).1);
        samples.push(total);
        samples.drain(..samples.len().saturating_sub(MOST_SAMPLES));
        self.0.push((agent_type, samples));
        self.0.drain(..self.0.len().saturating_sub(MOST_TYPES));
    }

    pub fn fresh(&self, agent_type: &str) -> Tokens {
        let samples =
            self.0.iter().find(|(name, _)| name == agent_type).map_or(&[][..], |(_, samples)| samples);
        let floor = if samples.len() < ENOUGH_SAMPLES { p90(&PRIORS.agents.totals) } else { Tokens::ZERO };
        // However cheap its kind has been, an agent needs one call to work and one to report.
        p90(samples).max(floor).max(PRIORS.agents.first_call * 2)
    }

    /// A fork or a resumed agent also re-reads what it inherits on every call.
    pub fn inheriting(&self, agent_type: &str, context: Tokens) -> Tokens {
        self.fresh(agent_type) + (context - PRIORS.agents.first_call) * PRIORS.agents.calls
    }
}

fn path(home: &Home) -> PathBuf {
    home.join("learned.jsonl")
}

/// By nearest rank.
fn p90(samples: &[Tokens]) -> Tokens {
    let mut sorted = samples.to_vec();
    sorted.sort_unstable();
    sorted.get((samples.len() * 9).div_ceil(10).saturating_sub(1)).copied().unwrap_or_default()
}
