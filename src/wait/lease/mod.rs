//! Leases on named resources. One journal holds them all; `rules` says when they lapse.

pub mod rules;

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use super::line::{Line, Ticket};
use super::permit::Permits;
use crate::clock::{Span, Time};
use crate::ids::SessionId;
use crate::process::Process;
use crate::settings::Setting;
use crate::store::{Home, Journal, JournalError, Stored, write_private};
use rules::{Leases, Resource, Signal, World};

pub const IDLE: Setting<Span> = Setting::new("lease_idle");
pub const DEFAULT_IDLE: Span = Span::minutes(10);

const LINES: &str = "leases/lines";

impl Stored for Leases {
    const VERSION: u32 = 1;
}

fn journal_path(home: &Home) -> PathBuf {
    home.join("leases/leases.jsonl")
}

/// Starting afresh unasked could give one resource two holders.
fn with_repair(error: JournalError) -> anyhow::Error {
    match error {
        JournalError::Damaged { .. } => anyhow::anyhow!("{error}. Delete the file, which frees every lease"),
        _ => error.into(),
    }
}

/// Present while a session's turns are followed, so that every other session pays one `stat`.
fn marker_path(home: &Home, session: &SessionId) -> PathBuf {
    home.join(format!("sessions/{session}/leasing"))
}

pub fn line(home: &Home, resource: &Resource) -> Line {
    Line(home.join(LINES).join(resource.as_str()))
}

/// Everyone who waits for a lease.
pub fn waiters(home: &Home) -> Result<Vec<(Resource, Ticket)>> {
    let mut waiters = Vec::new();
    for resource in home.list::<Resource>(LINES) {
        waiters.extend(line(home, &resource).tickets()?.into_iter().map(|ticket| (resource.clone(), ticket)));
    }
    Ok(waiters)
}

/// Drops what has lapsed and applies `change`, under the lock.
pub fn update<R>(home: &Home, now: Time, change: impl FnOnce(&mut Leases) -> R) -> Result<R> {
    let mut journal = Journal::<Leases>::lock(&journal_path(home))?;
    let mut leases = journal.load().map_err(with_repair)?.unwrap_or_default();
    let followed_before: Vec<_> = leases.seats.keys().cloned().collect();
    let (running, queued) = Permits::of(home).running_and_queued()?;
    let world = World {
        now,
        is_alive: &Process::is_alive,
        with_permit: &running.into_iter().chain(queued).filter_map(|job| job.session).collect::<Vec<_>>(),
        awaiting_lease: &waiters(home)?.into_iter().filter_map(|(_, it)| it.session).collect::<Vec<_>>(),
    };
    leases.sweep(&world);
    let result = change(&mut leases);
    leases.forget_seats(&world);
    for session in leases.seats.keys().filter(|session| !followed_before.contains(session)) {
        write_private(&marker_path(home, session), b"")?;
    }
    journal.save(&leases)?;
    for session in followed_before.iter().filter(|session| !leases.seats.contains_key(session)) {
        fs::remove_file(marker_path(home, session)).ok();
    }
    Ok(result)
}

/// The leases that stand now. Creates nothing if there has never been one.
pub fn current(home: &Home) -> Result<Leases> {
    if !journal_path(home).exists() {
        return Ok(Leases::default());
    }
    update(home, Time::now(), |leases| leases.clone())
}

pub fn is_followed(home: &Home, session: &SessionId) -> bool {
    marker_path(home, session).exists()
}

/// Records `signal`, and returns the leases that the session must be told it has lost.
pub fn signal(home: &Home, session: &SessionId, signal: &Signal, now: Time) -> Result<BTreeSet<Resource>> {
    // Most events come in mid-turn and change nothing.
    let before: Leases = Journal::peek(&journal_path(home)).map_err(with_repair)?.unwrap_or_default();
    let mut after = before.clone();
    after.signal(session, signal, now);
    if after == before {
        return Ok(BTreeSet::new());
    }
    update(home, now, |leases| leases.signal(session, signal, now))
}
