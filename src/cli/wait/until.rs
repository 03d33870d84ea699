//! `tokenstile wait`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::ArgGroup;
use serde_json::json;

use super::{EXIT_FAILED, EXIT_TIMED_OUT};
use crate::cli::{say, say_json};
use crate::clock::Span;
use crate::text::printable;
use crate::wait::deadline::{DEFAULT_TIMEOUT, Deadline};
use crate::wait::until::{self, Condition, Delay, Exit, FileExists, LogMatch, Outcome, PortOpen};
use crate::wait::until::{Succeeds, WhileAlive};

const CONDITIONS: [&str; 5] = ["file", "log", "port", "delay", "command"];

#[derive(clap::Args)]
#[group(skip)]
#[command(
    group = ArgGroup::new("one").args(CONDITIONS),
    group = ArgGroup::new("some").args(CONDITIONS).arg("pid").multiple(true).required(true),
    override_usage = "tokenstile wait [OPTIONS] <--pid PID | --file PATH | --log PATH --match REGEX | \
        --port PORT | -- COMMAND...>",
    after_help = "Exit codes: 0 it happened, 124 timed out, 1 it no longer can (--fail, or --pid ended first), \
        2 bad usage."
)]
pub struct Args {
    /// Until this process ends. Beside another condition: fail if it ends first
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// Until this file or folder exists
    #[arg(long, value_name = "PATH")]
    file: Option<PathBuf>,
    /// Until a line of this file matches --match
    #[arg(long, value_name = "PATH", requires = "pattern")]
    log: Option<PathBuf>,
    /// The line to wait for; start with (?i) to ignore case
    #[arg(long = "match", value_name = "REGEX", requires = "log", allow_hyphen_values = true)]
    pattern: Option<String>,
    /// A line that means the wait has failed
    #[arg(long, value_name = "REGEX", requires = "log", allow_hyphen_values = true)]
    fail: Option<String>,
    /// Pass over what the log already holds
    #[arg(long, requires = "log")]
    new: bool,
    /// Until this TCP port accepts a connection
    #[arg(long, value_name = "[HOST:]PORT")]
    port: Option<PortOpen>,
    /// Until this much time has passed, as for a rate limit
    #[arg(long, value_name = "TIME")]
    delay: Option<Span>,
    /// The pause between tries of COMMAND
    #[arg(long, value_name = "TIME", default_value = "2s", requires = "command")]
    every: Span,
    /// Give up after this long [default: 9m, or the --delay]
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    /// Until this command exits 0
    #[arg(last = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let deadline = Deadline::after(args.timeout.or(args.delay).or(Some(DEFAULT_TIMEOUT)));
    let as_json = args.json;
    let mut condition = condition(args)?;
    let outcome = until::wait(&mut *condition, deadline)?;
    let (waited, state, lines) = (deadline.elapsed(), condition.describe(outcome), condition.evidence());
    let (verdict, code) = match outcome {
        Outcome::Met => ("Done", 0),
        Outcome::Failed => ("Failed", EXIT_FAILED),
        Outcome::TimedOut => ("Timed out", EXIT_TIMED_OUT),
    };
    // A reader that has gone away must not turn a timeout into a success.
    if as_json {
        say_json(&json!({"outcome": outcome, "waited_ms": waited, "state": state, "lines": lines})).ok();
    } else {
        let lines: String = lines.iter().map(|line| format!("\n  {line}")).collect();
        say(format_args!("{verdict} after {waited}: {}.{lines}", printable(&state))).ok();
    }
    Ok(code.into())
}

fn condition(args: Args) -> Result<Box<dyn Condition>> {
    let condition: Box<dyn Condition> = match args {
        Args { file: Some(path), .. } => Box::new(FileExists(path)),
        Args { port: Some(port), .. } => Box::new(port),
        Args { delay: Some(length), .. } => Box::new(Delay(length)),
        Args { log: Some(path), pattern: Some(pattern), fail, new, .. } => {
            let mut log = LogMatch::new(path, &pattern, fail.as_deref())?;
            if new {
                log.skip_existing()?;
            }
            Box::new(log)
        }
        Args { pid: Some(pid), ref command, .. } if command.is_empty() => return Ok(Box::new(Exit::of(pid))),
        Args { command, every, .. } => Box::new(Succeeds::new(command, every)?),
    };
    Ok(match args.pid {
        Some(pid) => Box::new(WhileAlive { condition, exit: Exit::of(pid), ended_first: false }),
        None => condition,
    })
}
