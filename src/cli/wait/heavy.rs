//! `tokenstile heavy`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;

use super::EXIT_TIMED_OUT;
use crate::clock::Span;
use crate::env;
use crate::settings::Settings;
use crate::store::Home;
use crate::wait::deadline::Deadline;
use crate::wait::line::Ticket;
use crate::wait::permit::{self, ENCLOSING, Permits, SLOTS};

/// As from a shell.
const EXIT_CANNOT_RUN: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is the job's own. The heavy_slots setting (TOKENSTILE_HEAVY_SLOTS) is \
    how many jobs run at once; the default is one for every four cores."
)]
pub struct Args {
    /// Exit 124 if no permit is free within this time; the job itself has no limit
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// The job
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let permits = Permits::of(&Home::locate()?);
    let slots = Settings::here().get(&SLOTS)?.unwrap_or_else(permit::default_slots);
    let mut job = Command::new(&args.command[0]);
    job.args(&args.command[1..]);
    if let Some(enclosing) = env::text(ENCLOSING)
        && permits.running()?.iter().any(|ticket| permit::name(ticket) == enclosing)
    {
        return Ok(become_job(&mut job));
    }

    // A command line given as one word is no program name, and may hold secrets.
    let program = args.command[0].to_string_lossy();
    let program = Path::new(program.split(' ').next().unwrap_or_default()).file_name().unwrap_or_default();
    let mut ticket = Ticket::for_this_process(&program.to_string_lossy())?;
    let place = permits.line.join(&ticket)?;
    let (running, queued) = permits.running_and_queued()?;
    let ahead = queued.iter().take_while(|other| other.process != ticket.process).count();
    if running.len() + ahead >= slots.get() {
        eprintln!("tokenstile: waiting for a permit ({} running, {ahead} queued ahead).", running.len());
    }
    let deadline = Deadline::after(args.timeout);
    let Some(_permit) = place.take_turn(deadline, || permits.try_take(&mut ticket, slots))? else {
        eprintln!(
            "tokenstile: no permit after {}; `tokenstile status` shows who has them.",
            deadline.elapsed()
        );
        return Ok(EXIT_TIMED_OUT.into());
    };
    // The place is given up by the `exec` itself, so jobs start in their order.
    Ok(become_job(job.env(ENCLOSING, permit::name(&ticket))))
}

/// Returns only if the job cannot be started.
fn become_job(job: &mut Command) -> ExitCode {
    let error = job.exec();
    eprintln!("tokenstile: cannot run {:?}: {error}. For a pipeline, write -- sh -c '…'.", job.get_program());
    if error.kind() == ErrorKind::NotFound { EXIT_NOT_FOUND } else { EXIT_CANNOT_RUN }.into()
}
