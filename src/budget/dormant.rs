//! What is kept of a capped run once it has been pruned, so that a resume finds the same cap.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::ledger::{Saved, journal_path};
use super::reading::Session;
use super::rules::lifecycle;
use super::{Run, recovery};
use crate::clock::Time;
use crate::ids::RunId;
use crate::settings::Mode;
use crate::store::sweep::Idle;
use crate::store::{Home, Journal, JournalError, Stored};

#[derive(Serialize, Deserialize)]
pub(super) struct Dormant {
    pub run: Run,
    pub sessions: Vec<Session>,
}

impl Stored for Dormant {
    const VERSION: u32 = 1;
}

fn path(home: &Home, run: &RunId) -> PathBuf {
    home.join(format!("dormant/runs/{run}.jsonl"))
}

pub fn is_dormant(home: &Home, run: &RunId) -> bool {
    path(home, run).exists()
}

/// Whether a run can be opened: it has its folder, or gets it back.
pub fn run_exists(home: &Home, run: &RunId) -> bool {
    home.run_dir(run).is_dir() || is_dormant(home, run)
}

pub(super) fn find(home: &Home, run: &RunId) -> Result<Option<Dormant>, JournalError> {
    Journal::peek(&path(home, run))
}

/// Removes a run that nothing has used since `cutoff` and that nobody is waiting on.
pub fn prune(home: &Home, id: &RunId, cutoff: Time) -> Result<()> {
    let folder = home.run_dir(id);
    let Some(idle) = Idle::claim(&folder, cutoff) else { return Ok(()) };
    let (run, mut sessions) = match Journal::<Saved>::peek(&journal_path(home, id)) {
        Ok(Some(Saved { run, sessions, .. })) => (Some(run), sessions),
        Ok(None) | Err(JournalError::Damaged { .. }) => {
            (recovery::rebuild(home, id, Mode::Enforce)?, Vec::new())
        }
        Err(error) => return Err(error.into()),
    };
    let running = |session: &Session| session.open && session.client.is_some_and(|client| client.is_alive());
    if sessions.iter().any(running) || run.as_ref().is_some_and(|run| is_awaited(home, run)) {
        return Ok(());
    }
    let binds = |run: &Run| run.is_capped() || run.any_stop().is_some() || run.terms.doubt.is_some();
    match run.filter(binds) {
        Some(mut run) => {
            // What was in flight when its clients went may have been billed.
            sessions.iter().for_each(|session| lifecycle::session_gone(&mut run, &session.id, cutoff));
            (run.unmetered, run.lanes, run.tickets) = (run.unknown(), Vec::new(), Vec::new());
            (run.reports_due, run.cut_short) = (Vec::new(), Vec::new());
            sessions.extend(recovery::sessions(home, id));
            sessions.sort_by(|a, b| (&a.id, &a.transcript).cmp(&(&b.id, &b.transcript)));
            sessions.dedup_by(|a, b| (&a.id, &a.transcript) == (&b.id, &b.transcript));
            Journal::write_lasting(&path(home, id), &Dormant { run, sessions })?;
        }
        None => match fs::remove_file(path(home, id)) {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        },
    }
    Ok(idle.remove()?)
}

/// A protocol run has no client to show that it is alive. It is unfinished, or its parent has yet to reconcile it.
fn is_awaited(home: &Home, run: &Run) -> bool {
    let unfinished = |run: &Run| {
        run.protocol.closed.is_none() && run.protocol.record.as_ref().is_some_and(|record| record.exists())
    };
    let parent = run.protocol.parent.as_ref().and_then(|parent| Run::peek(home, &parent.run));
    match parent {
        Some(parent) => unfinished(&parent),
        None => unfinished(run),
    }
}
