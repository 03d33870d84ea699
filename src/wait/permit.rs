//! First-come permits for heavy jobs.
//!
//! The job replaces the process that queued for it, so its exit status, signals and terminal are
//! its own, and no kill can free the permit while leaving the job running.

use std::fs::{self, File};
use std::num::NonZeroUsize;
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::Result;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::{FdFlags, fcntl_dupfd_cloexec, fcntl_setfd};

use super::line::{Line, Ticket};
use crate::clock::Time;
use crate::settings::Setting;
use crate::store::Home;

pub const SLOTS: Setting<NonZeroUsize> = Setting::user_only("heavy_slots");
/// Names the permit that a job runs under, so that a nested `heavy` shares it.
pub const ENCLOSING: &str = "TOKENSTILE_PERMIT";

const HELD: &str = "held";
/// Above the descriptors that shell scripts redirect.
const LOWEST_DESCRIPTOR: i32 = 100;

/// A heavy job usually keeps about four cores busy.
pub fn default_slots() -> NonZeroUsize {
    let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
    NonZeroUsize::new(cores / 4).unwrap_or(NonZeroUsize::MIN)
}

pub struct Permits {
    pub line: Line,
}

/// Lasts through `exec`, until the process ends.
pub struct Permit {
    _lock: OwnedFd,
}

/// The value of [`ENCLOSING`] inside the job that `ticket` started.
pub fn name(ticket: &Ticket) -> String {
    format!("{}-{}", ticket.process.pid, ticket.since.0)
}

impl Permits {
    pub fn of(home: &Home) -> Self {
        Self { line: Line(home.join("permits")) }
    }

    /// Oldest first. The files of ended jobs are removed on the way.
    pub fn running(&self) -> Result<Vec<Ticket>> {
        if !self.line.0.exists() {
            return Ok(Vec::new());
        }
        let _lock = self.line.lock()?;
        Ok(self.holders()?.into_iter().filter_map(|(_, ticket)| ticket).collect())
    }

    /// Those running, then those queued. The line is read first, since jobs move from it to the other list.
    pub fn running_and_queued(&self) -> Result<(Vec<Ticket>, Vec<Ticket>)> {
        let (mut queued, running) = (self.line.tickets()?, self.running()?);
        queued.retain(|ticket| running.iter().all(|job| job.process != ticket.process));
        Ok((running, queued))
    }

    /// For the front of the line only. The ticket then dates from now.
    pub fn try_take(&self, ticket: &mut Ticket, slots: NonZeroUsize) -> Result<Option<Permit>> {
        let _lock = self.line.lock()?;
        let holders = self.holders()?;
        if holders.len() >= slots.get() {
            return Ok(None);
        }
        ticket.since = Time::now();
        let path = self.line.path(holders.last().map_or(1, |(last, _)| last + 1), HELD);
        // Closing any descriptor of a file drops a record lock, so the first is closed before locking.
        let lock = fcntl_dupfd_cloexec(ticket.write(&path)?, LOWEST_DESCRIPTOR)?;
        fcntl_setfd(&lock, FdFlags::empty())?;
        // Unlike `flock`, a record lock does not pass to children, so a daemon cannot keep the permit.
        fcntl_lock(&lock, FlockOperation::NonBlockingLockExclusive)?;
        Ok(Some(Permit { _lock: lock }))
    }

    fn holders(&self) -> Result<Vec<(u64, Option<Ticket>)>> {
        let mut holders = Vec::new();
        for number in self.line.numbers(HELD)? {
            let path = self.line.path(number, HELD);
            // The lock speaks for a job in another PID namespace, and the process for one that has
            // closed its descriptors.
            if is_locked(&path)? || Ticket::read(&path).is_some_and(|ticket| ticket.process.is_seen()) {
                holders.push((number, Ticket::read(&path)));
            } else {
                fs::remove_file(path)?;
            }
        }
        Ok(holders)
    }
}

fn is_locked(path: &Path) -> Result<bool> {
    Ok(fcntl_lock(File::open(path)?, FlockOperation::NonBlockingLockShared).is_err())
}
