//! A run's state, and the sums that admission compares with its cap.

use serde::{Deserialize, Serialize};

use super::lane::{Lane, LaneId, Role, is_default};
use super::protocol::{MeterKind, Protocol};
use crate::amount::{Cap, Tokens};
use crate::clock::Time;
use crate::host::Dispatch;
use crate::ids::{AgentId, RunId};
use crate::settings::Mode;

const DEFAULT_TAIL: Tokens = Tokens(2_000_000);

/// What was agreed for the run. Every change is logged whole, so that it outlives a damaged journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub cap: Cap,
    /// What had been metered when the cap was first set.
    pub baseline: Tokens,
    /// The tail reserve, if one was chosen.
    pub reserve: Option<Tokens>,
    pub mode: Mode,
    pub phase: Phase,
    /// A stop decided by a protocol command. It refuses further commands, and leaves hooks to their own sum.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Stop>,
    /// The owner began the run with `/ship`, so that is how they resume it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shipping: bool,
    /// The cap in the settings when they were last read, so that only a change to them has effect.
    pub configured: Cap,
    /// Why the cap cannot be known. Until the owner mends it, that never means "no cap".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub doubt: Option<Doubt>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    BadSetting(String),
    LostLedger,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Running,
    /// The root is spending the tail.
    WindingDown,
    /// The root has been told that this request is its last.
    LastCall,
    Stopped(Stop),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stop {
    pub at: Time,
    pub reason: String,
    /// The work that did not fit, and its projection.
    pub next: String,
    pub projected: Tokens,
    /// The command that goes on from here, where it does not depend on who is reading.
    pub recover: Option<String>,
}

/// Room for an admitted dispatch whose agent has not started yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub parent: LaneId,
    pub dispatch: Dispatch,
    pub tokens: Tokens,
    /// The context that a fork starts with.
    pub inherits: Tokens,
    /// When the host said that it is starting. From then on it outlives its parent's tool batch.
    pub launched: Option<Time>,
    pub agent: Option<AgentId>,
}

/// An agent that we cut short, until its parent has been told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CutShort {
    pub agent: AgentId,
    pub parent: LaneId,
    pub reported: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub id: RunId,
    pub terms: Terms,
    /// Every call recorded in the run's transcripts, from before the cap too.
    pub metered: Tokens,
    /// Usage that came another way: counter readings, settled estimates, and children with their own meter.
    pub carried: Tokens,
    /// Charges that no record shows, at their projection.
    pub unmetered: Tokens,
    /// The size of the root's last call.
    pub root_call: Tokens,
    pub lanes: Vec<Lane>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tickets: Vec<Ticket>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cut_short: Vec<CutShort>,
    /// Background agents that have ended and whose notice has not reached the root.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reports_due: Vec<AgentId>,
    /// The root was told to wind down and has not been told otherwise.
    #[serde(default, skip_serializing_if = "is_default")]
    pub root_warned: bool,
    /// A timer's prompt holds `--token-cap`, so that flag no longer proves that the owner typed it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timer_sets_cap: bool,
    /// When the cap last changed or the run last stopped. An approval must be later than this.
    pub decided_at: Time,
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_codex: bool,
    /// The root's permission mode, which a launched child must not exceed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub permission_mode: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub protocol: Protocol,
    /// Decisions taken since the run was loaded, on their way to the log.
    #[serde(skip)]
    pub decisions: Vec<(&'static str, String)>,
}

impl Run {
    pub fn new(id: RunId, mode: Mode) -> Self {
        Self {
            id,
            terms: Terms {
                cap: Cap::NONE,
                baseline: Tokens::ZERO,
                reserve: None,
                mode,
                phase: Phase::Running,
                gate: None,
                shipping: false,
                configured: Cap::NONE,
                doubt: None,
            },
            metered: Tokens::ZERO,
            carried: Tokens::ZERO,
            unmetered: Tokens::ZERO,
            root_call: Tokens::ZERO,
            lanes: Vec::new(),
            tickets: Vec::new(),
            cut_short: Vec::new(),
            reports_due: Vec::new(),
            root_warned: false,
            timer_sets_cap: false,
            decided_at: Time::default(),
            on_codex: false,
            permission_mode: None,
            protocol: Protocol::default(),
            decisions: Vec::new(),
        }
    }

    pub fn is_capped(&self) -> bool {
        self.terms.cap.0.is_some()
    }

    pub fn stop(&self) -> Option<&Stop> {
        if let Phase::Stopped(stop) = &self.terms.phase { Some(stop) } else { None }
    }

    pub fn any_stop(&self) -> Option<&Stop> {
        self.terms.gate.as_ref().or(self.stop())
    }

    pub fn used(&self) -> Tokens {
        self.metered - self.terms.baseline + self.carried
    }

    /// The latest call's charge, if the meter shows it.
    pub fn call(&self) -> Option<Tokens> {
        if self.protocol.meter == MeterKind::Claude {
            Some(self.root_call).filter(|call| !call.is_zero())
        } else {
            self.protocol.call
        }
    }

    /// What a check has reserved and what hooks hold are the same work, so the larger counts and not both.
    pub fn reserved(&self) -> Tokens {
        self.held().max(self.protocol.planned(self.used())) + self.protocol.elsewhere(self.used())
    }

    fn held(&self) -> Tokens {
        self.lanes.iter().map(Lane::held).chain(self.tickets.iter().map(|ticket| ticket.tokens)).sum()
    }

    pub fn unknown(&self) -> Tokens {
        self.unmetered + self.lanes.iter().map(Lane::unknown).sum()
    }

    pub fn tail_reserve(&self) -> Tokens {
        self.terms.cap.0.map_or(Tokens::ZERO, |cap| self.terms.reserve.unwrap_or(DEFAULT_TAIL.min(cap / 5)))
    }

    /// One call for the root's last reply, and one against what a projection or the meter missed.
    pub fn stop_overhead(&self) -> Tokens {
        if self.is_capped() { self.root_call * 2 } else { Tokens::ZERO }
    }

    /// The tail reserve and the stop overhead, which no admission may touch.
    pub fn tail(&self) -> Tokens {
        self.tail_reserve() + self.stop_overhead()
    }

    /// What may still be spent if `kept` is left untouched and `freed`, a part of `reserved`, is given up.
    pub fn room(&self, kept: Tokens, freed: Tokens) -> Tokens {
        let reserved = self.held() - freed + self.protocol.elsewhere(self.used());
        let taken = self.used() + reserved + self.unknown() + kept;
        self.terms.cap.0.map_or(Tokens(u64::MAX), |cap| cap - taken)
    }

    /// The largest projection that would be admitted now.
    pub fn free(&self) -> Tokens {
        self.room(self.tail(), Tokens::ZERO)
    }

    /// The smallest round cap under which `more` would be admitted.
    pub fn cap_admitting(&self, more: Tokens) -> Tokens {
        let need = self.used() + self.reserved() + self.unknown() + self.stop_overhead() + more;
        (need + self.terms.reserve.unwrap_or(DEFAULT_TAIL.min(need / 4 + Tokens(1)))).round_up_to(100_000)
    }

    pub fn lane(&self, id: &LaneId) -> Option<&Lane> {
        self.lanes.iter().find(|lane| lane.id == *id)
    }

    pub fn lane_mut(&mut self, id: &LaneId) -> Option<&mut Lane> {
        self.lanes.iter_mut().find(|lane| lane.id == *id)
    }

    /// Agents and children at work or about to start.
    pub fn dispatches_open(&self) -> usize {
        self.lanes.iter().filter(|lane| lane.is_running_dispatch()).count()
            + self.tickets.len()
            + usize::from(self.protocol.open_handoff().is_some())
    }

    /// Counts a response from a lane's transcript, or from one that has no lane any more.
    pub fn record(&mut self, id: Option<&LaneId>, call: super::Recorded) {
        self.metered += call.charge;
        if let Some(id) = id {
            self.change_lane(id, |lane| lane.record(call));
        }
    }

    /// For a change that may resize the lane, which the stop overhead follows.
    pub fn change_lane(&mut self, id: &LaneId, change: impl FnOnce(&mut Lane)) {
        let Some(lane) = self.lane_mut(id) else { return };
        change(lane);
        if lane.role == Role::Root {
            self.root_call = lane.size;
        }
    }

    pub fn log(&mut self, kind: &'static str, text: impl Into<String>) {
        self.decisions.push((kind, text.into()));
    }
}
