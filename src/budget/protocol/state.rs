//! What `start` adds to a run.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::plan::{Plan, Rates, RoleId, SHIP, Segment, StepId};
use super::prices::Prices;
use crate::amount::{Cap, Tokens};
use crate::clock::Time;
use crate::handoff::returns::Status;
use crate::ids::{Key, RunId, SessionId};
use crate::process::Process;
use crate::{id_type, word_enum};

id_type!(ReservationId, "reservation id");

word_enum!(
    #[derive(Default)]
    MeterKind {
        Capy = "capy",
        #[default]
        Claude = "claude",
        Estimate = "estimate",
        /// Only for a run with no cap.
        None = "none",
    }
);

impl MeterKind {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Capy => "capy-tokens",
            Self::Claude => "claude-usage-tokens",
            Self::Estimate => "estimate-tokens",
            Self::None => "none",
        }
    }
}

word_enum!(
    #[derive(Default)]
    Delegation {
        #[default]
        Auto = "auto",
        Never = "never",
    }
);

/// The default is a run that only hooks know.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Protocol {
    /// `None` until `start`.
    pub record: Option<PathBuf>,
    /// Counts the commands that were saved, which tells a stale copy of the run from the latest.
    pub revision: u64,
    /// Kept whole, so that it moves with the checkpoint. `None` is the ship plan.
    pub own_plan: Option<Plan>,
    pub delegation: Delegation,
    pub call_floor: Tokens,

    pub meter: MeterKind,
    /// How many times the meter has been changed.
    pub meter_changes: u32,
    /// The counter's last reading.
    pub reading: Option<Tokens>,
    /// The latest call's charge, on a counter.
    pub call: Option<Tokens>,
    /// The session whose transcripts are the meter.
    pub session: Option<SessionId>,
    /// The part of `metered` that came from earlier sessions.
    pub before_session: Tokens,
    /// Hooks admit each request of that session, and this is their price for an agent.
    pub hooked_dispatch: Option<Tokens>,
    pub prices: Prices,
    /// The tail reserve and stop overhead, fixed when the run first has a cap.
    pub tail: Option<Tokens>,
    /// `start` put a cap on a session that had none, so `close` takes it off.
    pub lent_cap: bool,

    pub step: Option<StepId>,
    /// The next segment, until hooks have told the model that it is due.
    pub upcoming: Option<Segment>,
    /// A segment that was stopped for its context and then resumed, so it stays here.
    pub kept_segment: Option<StepId>,
    pub issued: u32,
    pub reservations: Vec<Reservation>,
    /// The latest whose charge a later `settle` may correct.
    pub settled: Vec<Settled>,
    /// Dispatches that have started, with the reservation that each spent.
    pub started: Vec<(Key, Option<ReservationId>)>,
    /// The latest that have finished, so that a repeated receipt is not taken for a stranger's.
    pub finished: Vec<Key>,
    pub unreserved: Vec<Unreserved>,
    pub handoffs: Vec<Handoff>,
    pub parent: Option<Parent>,
    pub closed: Option<Status>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    pub id: ReservationId,
    pub tokens: Tokens,
    /// The step that it is for, or that its dispatches belong to.
    pub step: Option<StepId>,
    /// One entry for each dispatch; none for a step.
    pub roles: Vec<RoleId>,
    pub unstarted: Vec<RoleId>,
    /// The part that the meter will not see.
    pub external: Tokens,
    /// `used` when it was admitted, while no other dispatch or child has shared the meter with it.
    pub alone_since: Option<Tokens>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settled {
    pub id: ReservationId,
    pub reserved: Tokens,
    pub used: Tokens,
    pub unknown: Tokens,
}

/// A dispatch for `close` to audit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unreserved {
    pub at: Time,
    pub role: String,
    /// It was turned away at the gate, and has not come back with a reservation.
    pub refused: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handoff {
    pub child: RunId,
    /// The SHA-256 of the brief.
    pub hash: String,
    pub from: StepId,
    pub to: StepId,
    pub base: Option<String>,
    pub sub_cap: Cap,
    pub used_before: Tokens,
    /// For a child with a meter of its own: how much of its spend has been brought over.
    pub brought: Option<Tokens>,
    /// Its process, for as long as it may spend.
    pub process: Option<Process>,
    pub outcome: Option<(Status, Tokens)>,
}

impl Handoff {
    /// A child that shares its parent's meter is charged with all that the meter has gained.
    pub fn child_used(&self, parent_used: Tokens) -> Tokens {
        self.brought.unwrap_or(parent_used - self.used_before)
    }

    /// What the child has spent is in `used` already, so together they make max(sub_cap, child_used).
    fn unspent(&self, parent_used: Tokens) -> Tokens {
        self.sub_cap.0.unwrap_or_default() - self.child_used(parent_used)
    }
}

/// In a child's run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parent {
    pub run: RunId,
    pub brief: PathBuf,
    pub hash: String,
    pub from: StepId,
    pub to: StepId,
    pub verified: bool,
}

impl Protocol {
    pub fn plan(&self) -> &Plan {
        self.own_plan.as_ref().unwrap_or_else(|| &SHIP)
    }

    pub fn rates(&self) -> Rates {
        let rates = self.prices.rates();
        Rates { dispatch: self.hooked_dispatch.unwrap_or(rates.dispatch), ..rates }
    }

    pub fn open_handoff(&self) -> Option<&Handoff> {
        self.handoffs.iter().find(|handoff| handoff.outcome.is_none())
    }

    /// Room for work that this run's own hooks would hold too, if it has any.
    pub fn planned(&self, used: Tokens) -> Tokens {
        let shared = self.open_handoff().filter(|handoff| handoff.brought.is_none());
        let reservations =
            self.reservations.iter().map(|reservation| reservation.tokens - reservation.external);
        reservations.chain(shared.map(|handoff| handoff.unspent(used))).sum()
    }

    /// Room for work that they never see.
    pub fn elsewhere(&self, used: Tokens) -> Tokens {
        let apart = self.open_handoff().filter(|handoff| handoff.brought.is_some());
        let reservations = self.reservations.iter().map(|reservation| reservation.external);
        reservations.chain(apart.map(|handoff| handoff.unspent(used))).sum()
    }
}
