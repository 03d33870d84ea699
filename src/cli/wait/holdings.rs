//! The report of leases and permits, for `lease list` and `status`.

use anyhow::Result;
use serde::Serialize;

use crate::clock::{Span, Time};
use crate::ids::{AgentId, SessionId};
use crate::store::Home;
use crate::wait::lease;
use crate::wait::line::Ticket;
use crate::wait::permit::Permits;

#[derive(Serialize)]
pub struct Holdings {
    leases: Vec<Holding>,
    permits: Vec<Holding>,
}

crate::word_enum!(State { Held = "held", Queued = "queued" });

#[derive(Serialize)]
struct Holding {
    /// The resource, or the job's program.
    name: String,
    state: State,
    pid: i32,
    session: Option<SessionId>,
    agent: Option<AgentId>,
    age_ms: Span,
    /// Set while the holder's seat is idle.
    lapses_in_ms: Option<Span>,
}

impl Holdings {
    pub fn read(home: &Home, session: Option<&SessionId>) -> Result<Self> {
        let (current, now) = (lease::current(home)?, Time::now());
        let of_ticket = |name: String, state, ticket: Ticket| Holding {
            name,
            state,
            pid: ticket.process.pid,
            session: ticket.session,
            agent: None,
            age_ms: now - ticket.since,
            lapses_in_ms: None,
        };
        let held = current.held.iter().map(|(resource, lease)| Holding {
            name: resource.to_string(),
            state: State::Held,
            pid: lease.holder.process.pid,
            session: lease.holder.session.clone(),
            agent: lease.holder.agent.clone(),
            age_ms: now - lease.since,
            lapses_in_ms: current.idle_since(lease).map(|since| since + lease.idle_limit - now),
        });
        let waiting = lease::waiters(home)?.into_iter();
        let waiting =
            waiting.map(|(resource, ticket)| of_ticket(resource.to_string(), State::Queued, ticket));
        let (running, queued) = Permits::of(home).running_and_queued()?;
        let jobs =
            [(State::Held, running), (State::Queued, queued)].into_iter().flat_map(|(state, tickets)| {
                tickets.into_iter().map(move |ticket| of_ticket(ticket.program.clone(), state, ticket))
            });
        let is_wanted = |holding: &Holding| session.is_none() || holding.session.as_ref() == session;
        Ok(Self {
            leases: held.chain(waiting).filter(is_wanted).collect(),
            permits: jobs.filter(is_wanted).collect(),
        })
    }

    pub fn lines(&self) -> Vec<String> {
        let leases = self.leases.iter().map(|lease| lease.line("Lease"));
        leases.chain(self.permits.iter().map(|permit| permit.line("Permit for"))).collect()
    }
}

impl Holding {
    fn line(&self, kind: &str) -> String {
        let Self { name, state, pid, age_ms, .. } = self;
        let mut line = format!("{kind} {name}: {state} for {age_ms} by process {pid}");
        line.extend(self.session.iter().map(|session| format!(", session {session}")));
        line.extend(self.agent.iter().map(|agent| format!(", as {agent}")));
        line.extend(self.lapses_in_ms.map(|left| format!("; idle, lapses in {left}")));
        line
    }
}
