mod filter;
mod pipe;
mod status;
mod watch;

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
    /// Print a line when a seat or a tmux pane is done, asking, blocked, failed or gone
    ///
    /// The lines pass through the same filter as `notice`, so this is fit to run as a Monitor. It
    /// ends when everything that was named is gone.
    Watch(watch::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Notice(args) => args.run(),
            Self::Watch(args) => args.run(),
        }
        .map(|()| ExitCode::SUCCESS)
    }
}
