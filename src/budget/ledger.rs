//! A run's journal, open under its lock.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::reading::Session;
use super::{Learned, Run, Standing, Terms, dormant, recovery};
use crate::amount::Tokens;
use crate::clock::Time;
use crate::ids::{RunId, SessionId};
use crate::meter::follow::{Meter, Tally};
use crate::process::Process;
use crate::settings::Mode;
use crate::store::{Home, Journal, JournalError, Stored, log};

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    pub run: Run,
    pub sessions: Vec<Session>,
    pub tally: Tally,
}

impl Stored for Saved {
    const VERSION: u32 = 1;
}

pub struct Ledger<'a> {
    pub home: &'a Home,
    pub run: Run,
    pub now: Time,
    /// The session that the next log entries are about.
    pub session: Option<SessionId>,
    /// Sessions whose transcripts may still grow.
    pub(super) sessions: Vec<Session>,
    pub(super) meter: Meter,
    pub(super) finished_agents: Vec<(String, Tokens)>,
    pub(super) entries: Vec<log::Entry>,
    /// Several calls of one lane were news, so steps are going unsaved and other lanes' figures may be stale too.
    pub(super) is_behind: bool,
    logged_terms: Option<Terms>,
    journal: Journal<Saved>,
}

impl<'a> Ledger<'a> {
    /// Rebuilds a damaged journal. A run that has never been saved opens uncapped in `mode`, and [`Self::is_new`].
    pub fn open(home: &'a Home, id: &RunId, mode: Mode, now: Time) -> Result<Self> {
        let mut journal = Journal::<Saved>::lock(&journal_path(home, id))?;
        let index = home.run_dir(id).join("calls.index");
        let (kept, damage) = match journal.load() {
            Ok(Some(Saved { run, sessions, tally })) => match Meter::open(&index, tally) {
                Ok(meter) => {
                    let terms = Some(run.terms.clone());
                    return Ok(Self::assemble(home, journal, (run, sessions, meter), terms, now));
                }
                Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                    (Some(run), Some(error.to_string()))
                }
                Err(error) => return Err(error).with_context(|| format!("cannot use {}", index.display())),
            },
            Ok(None) => (None, None),
            Err(error @ JournalError::Damaged { .. }) => (None, Some(error.to_string())),
            Err(error) => return Err(error.into()),
        };
        // The index is only what the transcripts say, so it is dropped and they are counted again.
        std::fs::remove_file(&index).ok();
        let meter = Meter::open(&index, Tally::default())
            .with_context(|| format!("cannot use {}", index.display()))?;
        let Some(run) = kept.map_or_else(|| recovery::rebuild(home, id, mode), |run| Ok(Some(run)))? else {
            return Ok(Self::assemble(
                home,
                journal,
                (Run::new(id.clone(), mode), Vec::new(), meter),
                None,
                now,
            ));
        };
        let terms = Some(run.terms.clone());
        let mut ledger = Self::assemble(home, journal, (run, Vec::new(), meter), terms, now);
        ledger.recount(&damage.unwrap_or_else(|| "the journal was empty or pruned".to_owned()))?;
        Ok(ledger)
    }

    fn assemble(
        home: &'a Home,
        journal: Journal<Saved>,
        parts: (Run, Vec<Session>, Meter),
        terms: Option<Terms>,
        now: Time,
    ) -> Self {
        let (run, sessions, meter) = parts;
        let (finished_agents, entries) = (Vec::new(), Vec::new());
        Self {
            home,
            run,
            now,
            session: None,
            sessions,
            meter,
            finished_agents,
            entries,
            is_behind: false,
            logged_terms: terms,
            journal,
        }
    }

    pub fn is_new(&self) -> bool {
        self.logged_terms.is_none()
    }

    /// Saves the run and logs its decisions. An answer is given only after this has returned.
    pub fn commit(self) -> Result<Run> {
        Ok(self.commit_and_hold()?.0)
    }

    /// The same, keeping the lock for as long as the second value lives.
    pub fn commit_and_hold(mut self) -> Result<(Run, impl Sized + use<>)> {
        let observed = self.run.terms.mode == Mode::Observe;
        let mut must_last = false;
        for (kind, text) in std::mem::take(&mut self.run.decisions) {
            must_last |= matches!(kind, "budget.admitted" | "budget.cap");
            if matches!(kind, "budget.cap" | "budget.stopped") {
                self.run.decided_at = self.now;
            }
            let mut entry = log::Entry::new(self.now, kind, text);
            (entry.session, entry.observed) = (self.session.clone(), observed && kind != "budget.cap");
            self.entries.push(entry);
        }
        if self.logged_terms.as_ref() != Some(&self.run.terms) {
            self.entries.push(recovery::note_terms(self.home, &self.run, self.now)?);
        }
        self.save()?;
        if must_last {
            self.journal.sync()?;
        }
        // The decision stands even if a full disk keeps it from the log, or from being learned from.
        log::append(self.home, &self.run.id, &self.entries).ok();
        if !self.finished_agents.is_empty() {
            Learned::store(self.home, self.finished_agents).ok();
        }
        Ok((self.run, self.journal))
    }

    pub(super) fn save(&mut self) -> Result<()> {
        let saved =
            Saved { run: self.run.clone(), sessions: self.sessions.clone(), tally: self.meter.tally.clone() };
        Ok(self.journal.save(&saved)?)
    }
}

pub(super) fn journal_path(home: &Home, run: &RunId) -> PathBuf {
    home.run_dir(run).join("journal.jsonl")
}

impl Run {
    /// The run as last saved. It takes no lock and reads no transcript.
    pub fn peek(home: &Home, id: &RunId) -> Option<Self> {
        Some(Journal::<Saved>::peek(&journal_path(home, id)).ok()??.run)
    }

    pub fn changed_at(home: &Home, id: &RunId) -> Option<Time> {
        Some(journal_path(home, id).metadata().and_then(|file| file.modified()).ok()?.into())
    }

    /// Whether a client is still in one of its sessions.
    pub fn is_live(home: &Home, id: &RunId) -> bool {
        let saved = Journal::<Saved>::peek(&journal_path(home, id)).ok().flatten();
        let running =
            |session: &Session| session.open && session.client.is_none_or(|client| client.is_alive());
        saved.is_some_and(|saved| saved.sessions.iter().any(running))
    }
}

/// The process that runs a session, as the hooks saw it.
pub fn client_of(home: &Home, run: &RunId, id: &SessionId) -> Option<Process> {
    let saved = Journal::<Saved>::peek(&journal_path(home, run)).ok()??;
    saved.sessions.iter().find(|session| session.id == *id && session.open)?.client
}

/// A run's figures as last saved.
pub fn standing(home: &Home, run: &RunId) -> Option<Standing> {
    Run::peek(home, run).as_ref().map(Standing::of)
}

pub fn mode_of(home: &Home, run: &RunId) -> Option<Mode> {
    let pruned = || Some(dormant::find(home, run).ok()??.run);
    Some(Run::peek(home, run).or_else(pruned)?.terms.mode)
}
