//! The command line. Each part has a module here that holds its subcommands.

mod budget;
mod install;
mod ledger;
mod notice;
mod protocol;
mod seat;
mod wait;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// A usage or validation error.
const EXIT_INVALID: u8 = 2;
/// The run is stopped, or the work was not admitted.
const EXIT_STOPPED: u8 = 3;

/// Token caps, fresh restarts and an exact ledger for coding agents
#[derive(Parser)]
#[command(name = "tokenstile", version, max_term_width = 100)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Install(install::Command),
    #[command(flatten)]
    Budget(budget::Command),
    #[command(flatten)]
    Ledger(ledger::Command),
    #[command(flatten)]
    Seat(seat::Command),
    #[command(flatten)]
    Notice(notice::Command),
    #[command(flatten)]
    Wait(wait::Command),
    #[command(flatten)]
    Protocol(protocol::Command),
}

pub fn main() -> ExitCode {
    let command = ledger::Command::without_parsing().map_or_else(parse, Command::Ledger);
    let result = match command {
        Command::Install(command) => command.run(),
        Command::Budget(command) => command.run(),
        Command::Ledger(command) => command.run(),
        Command::Seat(command) => command.run(),
        Command::Notice(command) => command.run(),
        Command::Wait(command) => command.run(),
        Command::Protocol(command) => command.run(),
    };
    result.unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("tokenstile: {error:#}");
        ExitCode::from(EXIT_INVALID)
    })
}

/// A script looks for a result code in every error, so clap's have one too.
fn parse() -> Command {
    let refuse = |error: clap::Error| match error.to_string().strip_prefix("error: ") {
        Some(problem) => {
            eprint!("tokenstile: {}: {problem}", crate::failure::Code::UsageInvalid);
            std::process::exit(EXIT_INVALID.into())
        }
        None => error.exit(),
    };
    Cli::try_parse().map_or_else(refuse, |cli| cli.command)
}

/// Like `println!`, but a closed pipe is an error to return and not a panic.
fn say(text: impl std::fmt::Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

fn say_json(value: &impl serde::Serialize) -> Result<()> {
    say(serde_json::to_string_pretty(value)?)
}

/// One part's share of `status`: lines for people, and top-level fields for `--json`.
#[derive(Default)]
struct StatusSection {
    lines: Vec<String>,
    fields: serde_json::Map<String, serde_json::Value>,
}
