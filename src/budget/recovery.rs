//! What a run writes to its log so that a damaged journal can be rebuilt, and the rebuilding.

use std::fs::OpenOptions;
use std::path::PathBuf;

use anyhow::Result;
use serde::de::DeserializeOwned;

use super::reading::Session;
use super::run::Doubt;
use super::{Ledger, Run, Terms, dormant};
use crate::amount::Tokens;
use crate::clock::Time;
use crate::ids::{RunId, SessionId};
use crate::settings::Mode;
use crate::store::{Home, JournalError, log, open_private};

const TERMS: &str = "ledger.terms";
const JOINED: &str = "ledger.joined";

/// An empty file, which says that the run has a cap even when no file can be read.
fn marker(home: &Home, run: &RunId) -> PathBuf {
    home.run_dir(run).join("capped")
}

pub(super) fn was_capped(home: &Home, run: &RunId) -> bool {
    marker(home, run).exists()
}

pub(super) fn note_terms(home: &Home, run: &Run, now: Time) -> Result<log::Entry> {
    if run.is_capped() {
        open_private(&marker(home, &run.id), OpenOptions::new().write(true))?;
    } else if run.terms.doubt.is_none() {
        std::fs::remove_file(marker(home, &run.id)).ok();
    }
    let mut entry = log::Entry::new(now, TERMS, super::Standing::of(run).summary());
    entry.data = serde_json::to_value((&run.terms, run.carried, run.unmetered))?;
    Ok(entry)
}

pub(super) fn note_joined(session: &Session, now: Time) -> Result<log::Entry> {
    let mut entry = log::Entry::new(now, JOINED, format!("session {} joined the run", session.id));
    (entry.session, entry.data) = (Some(session.id.clone()), serde_json::to_value(session)?);
    Ok(entry)
}

fn logged<T: DeserializeOwned>(
    home: &Home,
    run: &RunId,
    kind: &'static str,
) -> impl Iterator<Item = T> + use<T> {
    let entries = log::read(home, run).into_iter().flatten().filter(move |entry| entry.kind == kind);
    entries.filter_map(|entry| serde_json::from_value(entry.data).ok())
}

/// Every session that has been part of the run.
pub(super) fn sessions(home: &Home, run: &RunId) -> Vec<Session> {
    logged(home, run, JOINED).collect()
}

/// The run that a session belongs to, when its own record of that is damaged.
pub fn run_holding(home: &Home, session: &SessionId) -> Option<RunId> {
    home.list("runs")
        .into_iter()
        .rev()
        .find(|run| sessions(home, run).iter().any(|joined| joined.id == *session))
}

/// A run that has no usable journal, from its log and from what pruning kept. `None` if it never began.
pub(super) fn rebuild(home: &Home, id: &RunId, mode: Mode) -> Result<Option<Run>> {
    let (pruned, lost) = match dormant::find(home, id) {
        Err(JournalError::Damaged { .. }) => (None, true),
        pruned => (pruned?, false),
    };
    let mut run = pruned.as_ref().map_or_else(|| Run::new(id.clone(), mode), |pruned| pruned.run.clone());
    match (logged::<(Terms, Tokens, Tokens)>(home, id, TERMS).last(), pruned) {
        (Some(last), _) => (run.terms, run.carried, run.unmetered) = last,
        (None, Some(pruned)) => {
            let now = Time::now();
            let joined = pruned.sessions.iter().map(|session| note_joined(session, now));
            let entries = joined.chain([note_terms(home, &run, now)]).collect::<Result<Vec<_>>>()?;
            log::append(home, id, &entries)?;
        }
        (None, None) if lost || was_capped(home, id) => run.terms.doubt = Some(Doubt::LostLedger),
        (None, None) => return Ok(None),
    }
    Ok(Some(run))
}

impl Ledger<'_> {
    /// Counts the run again from its transcripts. Running agents take up their room again at their next request.
    pub(super) fn recount(&mut self, damage: &str) -> Result<()> {
        let before = std::mem::take(&mut self.run.metered);
        (self.run.lanes, self.run.tickets) = (Vec::new(), Vec::new());
        self.read_everything()?;
        self.remember_contexts();
        // A transcript may have been deleted or trimmed since, and what it held was still spent.
        self.run.metered = self.run.metered.max(before);
        self.run.log("budget.rebuilt", format!("{damage}; the run was counted again from its transcripts"));
        Ok(())
    }
}
