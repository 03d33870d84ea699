//! A first-come line of processes, kept as a folder of numbered files.
//!
//! Each member holds a kernel lock on its own file and sleeps on the lock of the one ahead, so a
//! death of any kind gives up the place, and only the front of the line ever polls.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::deadline::Deadline;
use crate::clock::{Span, Time};
use crate::ids::SessionId;
use crate::process::Process;
use crate::store::{lock, open_private};

const QUEUED: &str = "queued";
const VERSION: u32 = 1;

/// Who is in a line. It names the program and never its arguments, which may hold secrets.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    v: u32,
    pub process: Process,
    pub session: Option<SessionId>,
    pub program: String,
    pub since: Time,
}

impl Ticket {
    pub fn for_this_process(program: &str) -> Result<Self> {
        let process =
            Process::find(std::process::id().cast_signed()).context("cannot look up this process")?;
        let session = crate::env::shell_session();
        Ok(Self {
            v: VERSION,
            process,
            session,
            program: crate::text::printable(program),
            since: Time::now(),
        })
    }

    pub(super) fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok().filter(|ticket: &Self| ticket.v == VERSION)
    }

    pub(super) fn write(&self, path: &Path) -> io::Result<File> {
        let mut file = open_private(path, OpenOptions::new().write(true).truncate(true))?;
        file.write_all(&serde_json::to_vec(self)?)?;
        Ok(file)
    }
}

pub struct Line(pub PathBuf);

/// Given up on drop, on `exec` and on death.
pub struct Place<'a> {
    line: &'a Line,
    number: u64,
    _file: File,
}

impl Line {
    /// Keeps a file from being judged dead between its creation and its lock.
    pub(super) fn lock(&self) -> Result<File> {
        let path = self.0.join("lock");
        lock::take(&path).with_context(|| format!("cannot lock {}", path.display()))
    }

    /// The numbers of the files that end in `extension`, in order.
    pub(super) fn numbers(&self, extension: &str) -> Result<Vec<u64>> {
        let mut numbers = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let name = entry?.file_name();
            let parts = name.to_str().and_then(|name| name.split_once('.'));
            numbers.extend(parts.filter(|it| it.1 == extension).and_then(|it| it.0.parse::<u64>().ok()));
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(super) fn path(&self, number: u64, extension: &str) -> PathBuf {
        self.0.join(format!("{number}.{extension}"))
    }

    pub fn join(&self, ticket: &Ticket) -> Result<Place<'_>> {
        let _lock = self.lock()?;
        let number = self.numbers(QUEUED)?.last().map_or(1, |last| last + 1);
        let file = ticket.write(&self.path(number, QUEUED))?;
        file.lock()?;
        Ok(Place { line: self, number, _file: file })
    }

    /// Front first.
    pub fn tickets(&self) -> Result<Vec<Ticket>> {
        if !self.0.exists() {
            return Ok(Vec::new());
        }
        let _lock = self.lock()?;
        let mut tickets = Vec::new();
        for number in self.numbers(QUEUED)? {
            if self.member(number)?.is_some() {
                tickets.extend(Ticket::read(&self.path(number, QUEUED)));
            }
        }
        Ok(tickets)
    }

    /// The file of a member that is still in line. The file of one that has left is removed.
    fn member(&self, number: u64) -> io::Result<Option<File>> {
        let path = self.path(number, QUEUED);
        let file = File::open(&path)?;
        match file.try_lock_shared() {
            Ok(()) => fs::remove_file(path).map(|()| None),
            Err(TryLockError::WouldBlock) => Ok(Some(file)),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl Place<'_> {
    /// Waits for the front of the line, and there tries `attempt`. `None` at the deadline.
    pub fn take_turn<T>(
        &self,
        deadline: Deadline,
        attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        while let Some(ahead) = self.next_ahead()? {
            // A lock has no timeout of its own. The thread is left behind only when we give up and exit.
            let (sender, left) = mpsc::channel();
            std::thread::spawn(move || sender.send(ahead.lock_shared()));
            let Ok(locked) = left.recv_timeout(deadline.left()) else { return Ok(None) };
            locked?;
        }
        deadline.poll(Span(100), attempt)
    }

    fn next_ahead(&self) -> Result<Option<File>> {
        let _lock = self.line.lock()?;
        let ahead = self.line.numbers(QUEUED)?.into_iter().rev().filter(|number| *number < self.number);
        Ok(ahead.filter_map(|number| self.line.member(number).transpose()).next().transpose()?)
    }
}
