//! `wait`, `heavy` and `lease`.

mod heavy;
mod holdings;
mod lease;
mod until;

use std::process::ExitCode;

use anyhow::Result;

use crate::ids::SessionId;
use crate::store::Home;
use holdings::Holdings;

/// What was asked for cannot come about.
const EXIT_FAILED: u8 = 1;
/// As from `timeout`.
const EXIT_TIMED_OUT: u8 = 124;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Block until a process ends, a file appears, a log matches, a port opens or a command succeeds
    Wait(until::Args),
    /// Run a heavy job when one of this machine's permits is free, first come first served
    Heavy(heavy::Args),
    /// Take turns with a named resource, such as a simulator
    #[command(subcommand)]
    Lease(lease::Command),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Wait(args) => until::run(args),
            Self::Heavy(args) => heavy::run(args),
            Self::Lease(command) => command.run(),
        }
    }
}

/// `session` narrows the report to one session.
pub(super) fn status(home: &Home, session: Option<&SessionId>) -> Result<super::StatusSection> {
    let holdings = Holdings::read(home, session)?;
    Ok(super::StatusSection {
        lines: holdings.lines(),
        fields: serde_json::from_value(serde_json::to_value(holdings)?)?,
    })
}
