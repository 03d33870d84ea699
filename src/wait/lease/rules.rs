//! Who holds which lease, and when one lapses.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::clock::{Span, Time};
use crate::ids::{AgentId, SessionId};
use crate::process::Process;

crate::id_type!(
    /// Something that one holder uses at a time, such as a simulator.
    Resource,
    "lease name"
);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub process: Process,
    pub session: Option<SessionId>,
    /// Tells apart the agents of one session, whose shells look alike.
    pub agent: Option<AgentId>,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.agent.iter().try_for_each(|agent| write!(f, "{agent} in "))?;
        match &self.session {
            Some(session) => write!(f, "session {session}"),
            None => write!(f, "process {}", self.process.pid),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: Holder,
    pub since: Time,
    pub idle_limit: Span,
}

/// A session that holds a lease, waits for one, or has yet to hear that it lost one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    process: Process,
    /// Who is in a turn; `None` is the main thread.
    working: BTreeSet<Option<AgentId>>,
    idle_since: Option<Time>,
    lost: BTreeSet<Resource>,
}

/// What an event says about a session's turns. `None` is the main thread.
#[derive(Clone, Debug)]
pub enum Signal {
    Working(Option<AgentId>),
    Stopped(Option<AgentId>),
    /// The main thread stopped, and no agent runs but these. It covers agents that end silently.
    StoppedBeside(Vec<AgentId>),
    Ended,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leases {
    pub held: BTreeMap<Resource, Lease>,
    pub seats: BTreeMap<SessionId, Seat>,
}

/// What is true outside the record.
pub struct World<'a> {
    pub now: Time,
    pub is_alive: &'a dyn Fn(Process) -> bool,
    /// Sessions that hold or are queued for a permit.
    pub with_permit: &'a [SessionId],
    pub awaiting_lease: &'a [SessionId],
}

impl Leases {
    /// Starts following the turns of a session, which is in one now. A holder that is not followed
    /// keeps its leases for as long as its process lives.
    pub fn follow(&mut self, session: &SessionId, process: Process) {
        let seat = || Seat { process, working: [None].into(), idle_since: None, lost: BTreeSet::new() };
        self.seats.entry(session.clone()).or_insert_with(seat);
    }

    /// Whether `lease.holder` now has it. Taking one's own lease again changes nothing.
    pub fn take(&mut self, resource: &Resource, lease: &Lease) -> bool {
        let is_taken =
            self.held.entry(resource.clone()).or_insert_with(|| lease.clone()).holder == lease.holder;
        if is_taken && let Some(seat) = lease.holder.session.as_ref().and_then(|it| self.seats.get_mut(it)) {
            seat.lost.remove(resource);
        }
        is_taken
    }

    /// Returns the leases that the session lost while it was idle, once it is working again.
    pub fn signal(&mut self, session: &SessionId, signal: &Signal, now: Time) -> BTreeSet<Resource> {
        let Some(seat) = self.seats.get_mut(session) else { return BTreeSet::new() };
        match signal {
            Signal::Working(agent) => {
                seat.working.insert(agent.clone());
                seat.idle_since = None;
                return std::mem::take(&mut seat.lost);
            }
            Signal::Stopped(agent) => seat.working.retain(|working| working != agent),
            Signal::StoppedBeside(agents) => {
                seat.working.retain(|working| working.as_ref().is_some_and(|agent| agents.contains(agent)));
            }
            Signal::Ended => {
                self.seats.remove(session);
                self.held.retain(|_, lease| lease.holder.session.as_ref() != Some(session));
                return BTreeSet::new();
            }
        }
        if seat.working.is_empty() {
            seat.idle_since.get_or_insert(now);
        }
        BTreeSet::new()
    }

    /// When the holder's seat went idle; `None` while it works, or if it is not followed.
    pub fn idle_since(&self, lease: &Lease) -> Option<Time> {
        self.seats.get(lease.holder.session.as_ref()?)?.idle_since
    }

    /// Drops what has lapsed.
    pub fn sweep(&mut self, world: &World) {
        self.seats.retain(|_, seat| (world.is_alive)(seat.process));
        for session in world.with_permit {
            if let Some(since) = self.seats.get_mut(session).and_then(|seat| seat.idle_since.as_mut()) {
                // Not at every look, or a waiter's polling would write ten lines a second.
                if world.now - *since >= Span::seconds(1) {
                    *since = world.now;
                }
            }
        }
        self.held.retain(|resource, Lease { holder, idle_limit, .. }| {
            if let Some(session) = holder.session.as_ref().filter(|it| !world.with_permit.contains(it))
                && let Some(seat) = self.seats.get_mut(session)
                && seat.idle_since.is_some_and(|since| world.now - since >= *idle_limit)
            {
                seat.lost.insert(resource.clone());
                return false;
            }
            (world.is_alive)(holder.process)
        });
    }

    /// Stops following sessions that have no more to do with leases.
    pub fn forget_seats(&mut self, world: &World) {
        self.seats.retain(|session, seat| {
            !seat.lost.is_empty()
                || world.awaiting_lease.contains(session)
                || self.held.values().any(|lease| lease.holder.session.as_ref() == Some(session))
        });
    }
}
