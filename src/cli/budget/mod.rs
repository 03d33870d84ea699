//! `status`, `log` and `cap`.

mod cap;
mod log;
mod status;
mod target;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show runs and seats as they are now
    ///
    /// With --session or --run, exits 3 if that run has stopped at its cap.
    Status(status::Args),
    /// Show why each decision of a run was taken
    ///
    /// With no run named, shows the one that changed last.
    Log(log::Args),
    /// Set a run's token cap
    ///
    /// With no run named, caps the live one, if there is only one.
    Cap(cap::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Status(args) => status::run(&args),
            Self::Log(args) => log::run(&args),
            Self::Cap(args) => cap::run(&args),
        }
    }
}
