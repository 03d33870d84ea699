//! Flags on their way from a worker to its lead. One waits for a prompt that the lead gets anyway.

use std::path::PathBuf;

use anyhow::Result;

use super::state::Seat;
use super::work::Flag;
use super::{Role, SeatName, store};
use crate::hook::Context;
use crate::notice::TAG;
use crate::store::{Home, write_private};

pub fn post(context: &Context, worker: &Seat, flag: Option<Flag>) -> Result<()> {
    let Some(flag) = flag else { return Ok(()) };
    context.log("seat.flagged", format!("worker {}: {flag}", worker.name));
    if !context.observing() {
        write_private(&path(context.home, &worker.name), b"")?;
    }
    Ok(())
}

pub fn withdraw(home: &Home, worker: &SeatName) {
    std::fs::remove_file(path(home, worker)).ok();
}

/// Removing a worker's file is what claims it, so only one lead hears, and once.
pub fn collect(home: &Home, lead: &Seat) -> Vec<String> {
    let tell = |name: SeatName| {
        let worker = store::peek(home, &name).filter(Seat::is_live);
        if worker.as_ref().is_some_and(|worker| !answers_to(home, worker, lead)) {
            return None;
        }
        std::fs::remove_file(path(home, &name)).ok()?;
        let flags: Vec<_> = worker?.work.flags.iter().map(Flag::to_string).collect();
        Some(format!(
            "{TAG} Worker {name} is flagged: {}. When it suits, choose one: `tokenstile seat restart {name}`, \
             `tokenstile seat retire {name}` or `tokenstile seat keep {name} --reason TEXT`.",
            flags.join(", and ")
        ))
    };
    home.list("flags").into_iter().filter_map(tell).collect()
}

/// A worker with no live lead of its own answers to an interactive lead in the same project.
fn answers_to(home: &Home, worker: &Seat, lead: &Seat) -> bool {
    let own = worker.launch.as_ref().and_then(|launch| store::peek(home, launch.lead.as_ref()?));
    match own.filter(|own| own.name == lead.name || own.is_live()) {
        Some(own) => own.name == lead.name,
        None => lead.role == Role::Lead && lead.session.attended && worker.project.starts_with(&lead.project),
    }
}

fn path(home: &Home, worker: &SeatName) -> PathBuf {
    home.join("flags").join(worker.as_str())
}
