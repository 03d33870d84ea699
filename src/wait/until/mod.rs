//! The conditions of `tokenstile wait`.

mod command;
mod log;

use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};

pub use command::Succeeds;
pub use log::LogMatch;

use super::deadline::Deadline;
use crate::clock::Span;
use crate::process::Process;

/// How often a look is taken, at the least, when it costs only a system call.
const CHEAP_LOOK: Span = Span(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Met,
    /// It can no longer come about.
    Failed,
    TimedOut,
}

pub trait Condition {
    /// `None` while there is more to wait for.
    fn look(&mut self, deadline: Deadline) -> Result<Option<Outcome>>;

    /// Makes the next look a real one, however recent the last.
    fn hurry(&mut self) {}

    /// One clause that says how things stand.
    fn describe(&self, outcome: Outcome) -> String;

    /// What was last seen.
    fn evidence(&self) -> Vec<String> {
        Vec::new()
    }

    fn slowest_look(&self) -> Span {
        CHEAP_LOOK
    }
}

pub fn wait(condition: &mut dyn Condition, deadline: Deadline) -> Result<Outcome> {
    Ok(deadline.poll(condition.slowest_look(), || condition.look(deadline))?.unwrap_or(Outcome::TimedOut))
}

fn met_if(holds: bool) -> Result<Option<Outcome>> {
    Ok(holds.then_some(Outcome::Met))
}

fn either(outcome: Outcome, met: &'static str, unmet: &'static str) -> &'static str {
    if outcome == Outcome::Met { met } else { unmet }
}

pub struct Exit {
    pid: i32,
    process: Option<Process>,
}

impl Exit {
    pub fn of(pid: i32) -> Self {
        Self { pid, process: Process::find(pid) }
    }

    fn has_happened(&self) -> bool {
        !self.process.is_some_and(Process::is_alive)
    }
}

impl Condition for Exit {
    fn look(&mut self, _: Deadline) -> Result<Option<Outcome>> {
        met_if(self.has_happened())
    }

    fn describe(&self, outcome: Outcome) -> String {
        let ended = if self.process.is_some() { "ended" } else { "is not running" };
        format!("process {} {}", self.pid, either(outcome, ended, "is still running"))
    }
}

/// A condition that fails if the process meant to bring it about ends first.
pub struct WhileAlive {
    pub condition: Box<dyn Condition>,
    pub exit: Exit,
    pub ended_first: bool,
}

impl Condition for WhileAlive {
    fn look(&mut self, deadline: Deadline) -> Result<Option<Outcome>> {
        // Asked first, so that the process's last act is still seen.
        let has_ended = self.exit.has_happened();
        if has_ended {
            self.condition.hurry();
        }
        let outcome = self.condition.look(deadline)?;
        self.ended_first = has_ended && outcome.is_none();
        Ok(outcome.or(has_ended.then_some(Outcome::Failed)))
    }

    fn describe(&self, outcome: Outcome) -> String {
        if !self.ended_first {
            return self.condition.describe(outcome);
        }
        format!("{}, and {}", self.exit.describe(Outcome::Met), self.condition.describe(Outcome::TimedOut))
    }

    fn evidence(&self) -> Vec<String> {
        self.condition.evidence()
    }

    fn slowest_look(&self) -> Span {
        self.condition.slowest_look()
    }
}

pub struct FileExists(pub PathBuf);

impl Condition for FileExists {
    fn look(&mut self, _: Deadline) -> Result<Option<Outcome>> {
        met_if(self.0.try_exists().with_context(|| format!("cannot look for {}", self.0.display()))?)
    }

    fn describe(&self, outcome: Outcome) -> String {
        format!("{} {}", self.0.display(), either(outcome, "exists", "does not exist"))
    }
}

#[derive(Clone)]
pub struct PortOpen {
    host: String,
    port: u16,
}

impl std::str::FromStr for PortOpen {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (host, port) = text.rsplit_once(':').unwrap_or(("", text));
        let host = if host.is_empty() { "localhost" } else { host.trim_matches(['[', ']']) };
        let port = port.parse().ok().filter(|port| *port > 0 && !host.contains('/'));
        Ok(Self {
            host: host.to_owned(),
            port: port.ok_or("write a port or HOST:PORT, such as 3000 or db:5432")?,
        })
    }
}

impl Condition for PortOpen {
    fn look(&mut self, deadline: Deadline) -> Result<Option<Outcome>> {
        let patience = || deadline.left().clamp(Duration::from_millis(100), Duration::from_secs(3));
        let accepts = |address: SocketAddr| TcpStream::connect_timeout(&address, patience()).is_ok();
        // A container's name resolves only once it is up, so a failed look-up is no error.
        met_if((&*self.host, self.port).to_socket_addrs().is_ok_and(|mut addresses| addresses.any(accepts)))
    }

    fn describe(&self, outcome: Outcome) -> String {
        format!(
            "{}:{} {}",
            self.host,
            self.port,
            either(outcome, "accepts connections", "accepts no connection")
        )
    }
}

pub struct Delay(pub Span);

impl Condition for Delay {
    fn look(&mut self, deadline: Deadline) -> Result<Option<Outcome>> {
        met_if(deadline.elapsed() >= self.0)
    }

    fn describe(&self, outcome: Outcome) -> String {
        format!("the delay {}", either(outcome, "is over", "is longer than the timeout"))
    }
}

/// The last few lines of some output, safe to print.
fn last_lines(bytes: &[u8]) -> Vec<String> {
    const LINES: usize = 5;
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "");
    let mut lines: Vec<_> =
        text.rsplit(['\n', '\r']).filter(|it| !it.trim().is_empty()).take(LINES).collect();
    lines.reverse();
    lines.into_iter().map(|line| crate::text::printable(&crate::text::clip(line, 300))).collect()
}
