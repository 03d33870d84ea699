//! One conversation that makes requests, and the room held for those not yet in its transcript.
//!
//! A request is held from when it is admitted (`flight`), through its answer (`unrecorded`), until
//! its record is read. Only records charge the run.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::calibration::PRIORS;
use crate::amount::Tokens;
use crate::clock::Time;
use crate::host::Dispatch;
use crate::ids::{AgentId, Key, SessionId};

/// Added to every projection: above the mean growth per call in public sessions.
const LEAST_GROWTH: Tokens = Tokens(2_000);
/// The largest growth in those sessions. A larger jump is expected again only after a second one.
const ORDINARY_GROWTH: Tokens = Tokens(33_000);
/// Older holds are merged, so that a transcript that never comes cannot grow the state.
const MOST_HOLDS: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaneId {
    Main(SessionId),
    Agent(AgentId),
}

impl fmt::Display for LaneId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Main(session) => write!(f, "session {session}"),
            Self::Agent(agent) => write!(f, "agent {agent}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The run's own main thread.
    #[default]
    Root,
    /// An agent whose parent's tool call waits for it.
    Foreground,
    Background,
    /// The main thread of a headless child.
    Child,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Working,
    /// Told that this request is its last.
    Reporting,
    Halted,
}

/// What the mod has seen of the current request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sight {
    #[default]
    Unseen,
    Sent,
    Answered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    /// The model finished, so its last call will be recorded.
    Finished,
    /// An API error or our own halt: no request was left in flight.
    Failed,
    /// Interrupted or killed: a request in flight is billed, and may never be recorded.
    Cut,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rest {
    pub since: Time,
    pub ending: Ending,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Hold {
    tokens: Tokens,
    /// The first tool call of the answer, by which its record is recognised.
    tool: Option<Key>,
    /// The mod's figure, and not a projection.
    exact: bool,
}

/// The dispatches of the latest reply.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Batch {
    pub members: Vec<Dispatch>,
    /// The tool calls that carry them, when they were read from the transcript.
    pub tools: Vec<Key>,
    /// Tool calls that were let through one by one, before the batch could be seen.
    pub admitted: Vec<Key>,
    pub admitted_members: usize,
    /// For the whole batch: `Err` holds the refusal.
    pub verdict: Option<Result<(), String>>,
}

/// A response as the rules need it.
#[derive(Clone, Debug, Default)]
pub struct Recorded {
    pub charge: Tokens,
    pub is_new: bool,
    pub size: Tokens,
    pub tools: Vec<(Key, Vec<Dispatch>)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lane {
    pub id: LaneId,
    pub session: SessionId,
    pub role: Role,
    #[serde(default, skip_serializing_if = "is_default")]
    pub origin: Origin,
    pub reservation: Tokens,
    pub spent: Tokens,
    pub stage: Stage,
    pub sight: Sight,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rest: Option<Rest>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: Batch,
    /// The last tool batch that was admitted, to tell a repeated event from a new step.
    pub last_step: Option<Key>,
    /// A wait for this lane's transcript timed out, so there is no waiting until it moves again.
    pub stalled: bool,
    /// The size of the last answered request; zero until one is known.
    pub size: Tokens,
    /// Held for a compaction call, whose record is not in the lane's own transcript.
    #[serde(default, skip_serializing_if = "is_default")]
    pub compacting: Tokens,
    growth: [Tokens; 2],
    flight: Option<Tokens>,
    unrecorded: Vec<Hold>,
    last_recorded_tool: Option<Key>,
}

/// Where an agent came from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub agent_type: String,
    /// What messages may call it, beside its id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<LaneId>,
    /// It began with no history, so its total says what its type costs.
    #[serde(skip_serializing_if = "is_default")]
    pub fresh: bool,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Lane {
    pub fn new(id: LaneId, session: SessionId, role: Role) -> Self {
        Self {
            id,
            session,
            role,
            origin: Origin::default(),
            reservation: Tokens::ZERO,
            spent: Tokens::ZERO,
            stage: Stage::Working,
            sight: Sight::Unseen,
            rest: None,
            batch: Batch::default(),
            last_step: None,
            stalled: false,
            size: Tokens::ZERO,
            compacting: Tokens::ZERO,
            growth: [Tokens::ZERO; 2],
            flight: None,
            unrecorded: Vec::new(),
            last_recorded_tool: None,
        }
    }

    /// An agent or child that is still at work.
    pub fn is_running_dispatch(&self) -> bool {
        self.role != Role::Root && self.rest.is_none()
    }

    pub fn in_flight(&self) -> bool {
        self.flight.is_some()
    }

    /// Whether the reply to the current request has yet to show, in the transcript or through the mod.
    pub fn awaits_reply(&self) -> bool {
        self.rest.is_none() && (self.in_flight() || self.sight == Sight::Sent)
    }

    pub fn growth(&self) -> Tokens {
        let [latest, before] = self.growth;
        latest.min(before.max(ORDINARY_GROWTH)).max(LEAST_GROWTH)
    }

    /// The next request, once `added` tokens of prompt or tool output have joined it.
    pub fn project(&self, added: Tokens) -> Tokens {
        let last = self.unrecorded.last().map_or(self.size, |hold| hold.tokens);
        let base = if last.is_zero() { PRIORS.agents.first_call } else { last + self.growth() };
        self.flight.unwrap_or(base) + added
    }

    pub fn unrecorded(&self) -> Tokens {
        self.unrecorded.iter().map(|hold| hold.tokens).sum()
    }

    /// How many answered requests are known only by their projection.
    pub fn guesses(&self) -> usize {
        self.unrecorded.iter().filter(|hold| !hold.exact).count()
    }

    /// What it will spend even if it is wound down now: its calls so far, and one to report with.
    pub fn committed(&self) -> Tokens {
        let report = match (self.is_running_dispatch(), self.stage, self.flight) {
            (true, Stage::Working, Some(flight)) => flight + self.growth(),
            (true, Stage::Working, None) => self.project(Tokens::ZERO),
            _ => Tokens::ZERO,
        };
        self.unrecorded() + self.flight.unwrap_or_default() + self.compacting + report
    }

    /// Its share of the run's `reserved`. What a cut lane leaves is `unknown` instead.
    pub fn held(&self) -> Tokens {
        match self.rest {
            Some(Rest { ending: Ending::Cut, .. }) => Tokens::ZERO,
            Some(_) => self.committed(),
            None => self.committed().max(self.reservation - self.spent),
        }
    }

    pub fn unknown(&self) -> Tokens {
        if self.rest.is_some_and(|rest| rest.ending == Ending::Cut) {
            self.unrecorded()
        } else {
            Tokens::ZERO
        }
    }

    pub fn send(&mut self, projected: Tokens) {
        if self.flight.replace(projected).is_none() {
            (self.sight, self.batch) = (Sight::Unseen, Batch::default());
        }
        self.rest = None;
    }

    pub fn cancel_flight(&mut self) {
        self.flight = None;
    }

    /// The mod saw the answer; `charge` is `None` if the request failed.
    pub fn answered(&mut self, charge: Option<Tokens>) {
        self.sight = Sight::Answered;
        let Some(tokens) = charge else { return };
        self.resize(tokens);
        if self.flight.take().is_some() {
            self.hold(Hold { tokens, tool: None, exact: true });
        }
    }

    /// The request was answered with these tool calls, which have all run.
    pub fn ran_tools(&mut self, tools: &[Key]) {
        let (tokens, tool) = (self.project(Tokens::ZERO), tools.first().copied());
        let recorded = tool.is_none() || self.last_recorded_tool.is_some_and(|last| tools.contains(&last));
        (self.flight, self.compacting) = (None, Tokens::ZERO);
        match self.unrecorded.last_mut() {
            _ if recorded => {}
            Some(hold) if self.sight == Sight::Answered && hold.exact => hold.tool = tool,
            _ => self.hold(Hold { tokens, tool, exact: false }),
        }
    }

    pub fn end(&mut self, ending: Ending, now: Time) {
        if self.rest.is_some() {
            return;
        }
        if let Some(tokens) = self.flight.take().filter(|_| ending != Ending::Failed) {
            self.hold(Hold { tokens, tool: None, exact: false });
        }
        (self.rest, self.batch) = (Some(Rest { since: now, ending }), Batch::default());
        self.compacting = Tokens::ZERO;
    }

    /// Word that the last request failed may come after the lane was taken for cut off in mid-request.
    pub fn fail(&mut self) {
        if let Some(rest) = self.rest.as_mut().filter(|rest| rest.ending == Ending::Cut) {
            rest.ending = Ending::Failed;
            self.unrecorded.pop_if(|hold| !hold.exact && hold.tool.is_none());
        }
    }

    /// Gives up on the records that never came, and returns what was probably billed without one.
    pub fn write_off(&mut self) -> Tokens {
        let cut = self.rest.is_some_and(|rest| rest.ending == Ending::Cut);
        // After a normal end, a projection with no record is a request that never went out.
        let billed = |hold: &Hold| cut || hold.exact || hold.tool.is_some();
        self.unrecorded.drain(..).filter(billed).map(|hold| hold.tokens).sum()
    }

    pub fn record(&mut self, call: Recorded) {
        self.spent += call.charge;
        self.stalled = false;
        let names = |hold: &Hold| call.tools.iter().any(|(tool, _)| hold.tool == Some(*tool));
        match self.unrecorded.iter().rposition(names) {
            Some(position) => drop(self.unrecorded.drain(..=position)),
            None if !call.is_new => {}
            None if self.unrecorded.is_empty() => (self.flight, self.last_step) = (None, None),
            None => (_, self.last_step) = (self.unrecorded.remove(0), None),
        }
        // The mod is ahead of the transcript, so a late record must not turn the size back.
        if self.unrecorded.iter().all(|hold| !hold.exact) {
            self.resize(call.size);
        }
        for hold in self.unrecorded.iter_mut().filter(|hold| !hold.exact) {
            hold.tokens = hold.tokens.max(call.size);
        }
        self.flight = self.flight.map(|flight| flight.max(call.size));
        self.last_recorded_tool = call.tools.first().map(|(tool, _)| *tool);
        if self.sight != Sight::Answered && self.batch.verdict.is_none() {
            let carriers = call.tools.into_iter().filter(|(_, dispatches)| !dispatches.is_empty());
            let (tools, members): (_, Vec<_>) = carriers.unzip();
            (self.batch.tools, self.batch.members) = (tools, members.concat());
        }
    }

    fn resize(&mut self, size: Tokens) {
        if size != self.size && !self.size.is_zero() {
            self.growth = [size - self.size, self.growth[0]];
        }
        self.size = size;
    }

    fn hold(&mut self, hold: Hold) {
        if self.unrecorded.len() >= MOST_HOLDS {
            let oldest = self.unrecorded.remove(0);
            self.unrecorded[0].tokens += oldest.tokens;
        }
        self.unrecorded.push(hold);
    }
}
