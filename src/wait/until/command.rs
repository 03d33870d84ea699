//! Waiting for a command to succeed.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process_group};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::log::read_at;
use super::{CHEAP_LOOK, Condition, Deadline, Outcome, last_lines};
use crate::clock::Span;

/// Even with no time left, a try has this long to answer.
const SHORTEST_TRY: Span = Span::seconds(1);
const SHOWN_BYTES: u64 = 4 * 1024;

pub struct Succeeds {
    words: Vec<OsString>,
    every: Span,
    last_ended: Option<Instant>,
    /// `None` if the last try was cut off.
    status: Option<ExitStatus>,
    output: Vec<u8>,
    /// A try has a process group of its own, to be ended whole, so our signals must be passed on.
    signal: Arc<AtomicUsize>,
}

impl Succeeds {
    pub fn new(words: Vec<OsString>, every: Span) -> Result<Self> {
        let signal = Arc::default();
        for number in [SIGHUP, SIGINT, SIGTERM] {
            signal_hook::flag::register_usize(number, Arc::clone(&signal), number as usize)?;
        }
        Ok(Self { words, every, last_ended: None, status: None, output: Vec::new(), signal })
    }

    fn signalled(&self) -> Option<i32> {
        Some(self.signal.load(Ordering::Relaxed) as i32).filter(|number| *number != 0)
    }

    fn try_once(&mut self, limit: Duration) -> Result<()> {
        // A file, since a pipe would fill up, or be kept open by a daemon.
        let output = tempfile::tempfile()?;
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).stdin(Stdio::null()).process_group(0);
        let child = command.stdout(output.try_clone()?).stderr(output.try_clone()?).spawn();
        let mut child = child.with_context(|| {
            format!("cannot run {:?} (for a pipeline or a builtin, write -- sh -c '…')", self.words[0])
        })?;
        let deadline = Deadline::after(Some(Span(limit.as_millis() as u64).max(SHORTEST_TRY)));
        deadline.poll(CHEAP_LOOK, || {
            Ok((child.try_wait()?.is_some() || self.signalled().is_some()).then_some(()))
        })?;
        self.status = child.try_wait()?;
        if self.status.is_none() {
            kill_process_group(Pid::from_child(&child), Signal::KILL).ok();
        }
        let length = output.metadata()?.len();
        self.output = read_at(&output, length.saturating_sub(SHOWN_BYTES), length)?;
        self.last_ended = Some(Instant::now());
        Ok(())
    }
}

impl Condition for Succeeds {
    fn look(&mut self, deadline: Deadline) -> Result<Option<Outcome>> {
        let is_due = |ended: Instant| ended.elapsed() >= self.every.duration() && !deadline.left().is_zero();
        if self.last_ended.is_none_or(is_due) {
            self.try_once(deadline.left())?;
        }
        if let Some(number) = self.signalled() {
            signal_hook::low_level::emulate_default_handler(number)?;
        }
        Ok(self.status.filter(ExitStatus::success).map(|_| Outcome::Met))
    }

    fn hurry(&mut self) {
        self.last_ended = None;
    }

    fn describe(&self, _: Outcome) -> String {
        let program = self.words[0].to_string_lossy();
        match self.status {
            Some(status) if status.success() => format!("{program} succeeded"),
            Some(status) => format!("{program} still fails ({status})"),
            None => format!("{program} did not finish"),
        }
    }

    fn evidence(&self) -> Vec<String> {
        last_lines(&self.output)
    }
}
