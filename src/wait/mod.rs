//! Taking waits out of the model loop: the guard, `wait`, heavy-job permits and leases.

mod advice;
pub mod classify;
pub mod deadline;
pub mod guard;
pub mod hook;
pub mod lease;
pub mod line;
pub mod permit;
mod polling;
mod programs;
mod shell;
pub mod until;

use crate::clock::Span;
use crate::ids::SessionId;
use crate::settings::{Checked, Setting, Switch};
use crate::store::Home;

const GUARD: Setting<Switch> = Setting::new("wait_guard");
/// How long a wait on an attended main thread stays in the foreground.
const FOREGROUND: Setting<Span> = Setting::new("wait_foreground");
pub const DEFAULT_FOREGROUND: Span = Span::seconds(15);

pub const SETTINGS: &[&dyn Checked] = &[&GUARD, &FOREGROUND, &permit::SLOTS, &lease::IDLE];

/// The leases and permits that a session holds or is queued for, each described in a few words.
pub fn held_by(home: &Home, session: &SessionId) -> anyhow::Result<Vec<String>> {
    let is_own = |owner: &Option<SessionId>| owner.as_ref() == Some(session);
    let leases = lease::current(home)?.held.into_iter().filter(|(_, lease)| is_own(&lease.holder.session));
    let awaited = lease::waiters(home)?.into_iter().filter(|(_, ticket)| is_own(&ticket.session));
    let (running, queued) = permit::Permits::of(home).running_and_queued()?;
    let jobs = |tickets: Vec<line::Ticket>| {
        tickets.into_iter().filter(|ticket| is_own(&ticket.session)).map(|ticket| ticket.program)
    };
    Ok(leases
        .map(|(resource, _)| format!("the lease on {resource}"))
        .chain(awaited.map(|(resource, _)| format!("a place in line for {resource}")))
        .chain(jobs(running).map(|program| format!("a permit for {program}")))
        .chain(jobs(queued).map(|program| format!("a place in line to run {program}")))
        .collect())
}

/// Each program that a shell command would run, as its words, through wrappers such as `timeout` and `bash -c`.
pub fn invocations(command: &str) -> Vec<Vec<String>> {
    shell::Step::parse(command).map(|step| step.invocations()).unwrap_or_default()
}
