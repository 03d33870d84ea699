mod filter;
mod pipe;
mod status;

use std::process::ExitCode;

pub(super) use status::status;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Filter lines from stdin down to those that should wake an agent
    ///
    /// Results, failures, blocks, questions and new lines are printed at once. Routine ones are
    /// held and printed as one round, and repeats are dropped. A line is text, or a JSON object
    /// with any of text, from, kind, subject and state.
    Notice(pipe::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Notice(args) => args.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
