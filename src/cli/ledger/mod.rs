//! `usage`, `replay` and `statusline`.

mod export;
mod replay;
mod select;
mod statusline;
mod table;
mod text;
mod usage;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Report the tokens that Claude Code and Codex have spent
    Usage(usage::Args),
    /// Model what a cap, fresh restarts, the notice filter and the wait guard would have saved
    Replay(replay::Args),
    /// Print one line for Claude Code's status line, from the JSON on stdin
    Statusline(statusline::Args),
}

impl Command {
    /// A bare `statusline` runs after every message, and cannot afford to build the whole parser.
    pub fn without_parsing() -> Option<Self> {
        std::env::args_os().skip(1).eq(["statusline"]).then(|| Self::Statusline(statusline::Args::default()))
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Usage(args) => args.run(),
            Self::Replay(args) => args.run(),
            Self::Statusline(args) => args.run(),
        }?;
        Ok(ExitCode::SUCCESS)
    }
}
