//! An inbox on disk, with the subjects that it remembers and the rounds that are on their way.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::inbox::{Sighting, judge};
use super::turn::Turn;
use super::watch::Look;
use super::{Fate, Inbox, Reading, Round};
use crate::clock::{Span, Time};
use crate::ids::{Key, SessionId};
use crate::meter::queue;
use crate::settings::Mode;
use crate::store::{Home, Index, Journal, JournalError, Stored};

/// Another plugin's hook can keep a prompt back for 30 seconds before the client records it.
const DELIVERY_GRACE: Span = Span::seconds(45);
/// A client that never recorded a round would otherwise be woken with it for ever.
const MOST_DOUBTS: u8 = 3;

crate::id_type!(
    /// The name under which a pipe keeps its state.
    PipeName,
    "name"
);

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    pub inbox: Inbox,
    pub(super) sent: Vec<Sent>,
    pub(super) turn: Turn,
    /// Turns in a row that ended with their round missing from the transcript.
    doubts: u8,
}

impl Stored for State {
    const VERSION: u32 = 1;
}

/// A round that was attached to a prompt. The budget, another hook or a crash can still stop it.
#[derive(Serialize, Deserialize)]
pub(super) struct Sent {
    pub round: Round,
    pub at: Time,
    /// The prompt, if the end of its turn will prove that it went out.
    pub prompt: Option<Key>,
    pub transcript: Option<PathBuf>,
    /// The transcript's length then.
    pub offset: u64,
}

impl Sent {
    pub fn check_at(&self) -> Time {
        self.at + DELIVERY_GRACE
    }

    fn is_recorded(&self) -> bool {
        let recorded = |path: &Path| queue::recorded(path, self.offset, &self.round.heading());
        self.transcript.as_deref().is_some_and(recorded)
    }
}

impl State {
    /// Settles the rounds whose turn was never seen to end, by whether the client recorded them.
    pub(super) fn check_deliveries(&mut self, now: Time) {
        self.rewind(now);
        for sent in self.sent.extract_if(.., |sent| sent.check_at() <= now) {
            if sent.is_recorded() {
                self.doubts = 0;
            } else {
                self.inbox.put_back(sent.round);
            }
        }
    }

    /// The prompt went out, but without its round if our hook was killed. A round that the transcript
    /// does not show yet is left for [`Self::check_deliveries`].
    pub(super) fn end_turn_of(&mut self, prompt: Option<Key>) {
        self.sent.retain(|sent| {
            if sent.prompt != prompt {
                return true;
            }
            let missing = sent.transcript.as_deref().is_some_and(Path::exists) && !sent.is_recorded();
            self.doubts = if missing { self.doubts.saturating_add(1) } else { 0 };
            missing && self.doubts <= MOST_DOUBTS
        });
    }

    /// After the clock has gone back, waits count from now and not from a time that is yet to come.
    /// Says whether it has.
    pub(super) fn rewind(&mut self, now: Time) -> bool {
        let sent = self.sent.iter_mut().map(|sent| &mut sent.at);
        let checks = self.turn.stranded.iter_mut().map(|stranded| &mut stranded.check_at);
        self.inbox.rewind(now) | now.pull_back(sent.chain(checks).chain(&mut self.turn.rung))
    }

    /// How the seat's last turn ended, unless another has begun.
    pub fn ending(&self) -> Option<&Look> {
        self.turn.ending.as_ref()
    }

    pub fn waiting(&self) -> usize {
        self.inbox.held.len()
    }
}

/// Where an inbox is kept.
#[derive(Clone, Debug)]
pub struct Place(PathBuf);

impl Place {
    /// The seat's, so that a successor finds it. What is only observed is kept apart.
    pub fn of_session(home: &Home, session: &SessionId, mode: Mode) -> Self {
        let folder = match crate::seat::name_of(home, session) {
            Some(seat) => home.join(format!("seats/{seat}/notices")),
            None => home.join(format!("sessions/{session}/notices")),
        };
        Self::in_folder(&folder, mode)
    }

    pub fn of_pipe(home: &Home, name: &PipeName) -> Self {
        Self::in_folder(&home.join(format!("pipes/{name}")), Mode::Enforce)
    }

    /// Every inbox there is, with its kind and name.
    pub fn all(home: &Home) -> Vec<(&'static str, String, Mode, Self)> {
        let mut places = Vec::new();
        for (kind, parent, below) in
            [("seat", "seats", "notices"), ("pipe", "pipes", ""), ("session", "sessions", "notices")]
        {
            for name in home.list::<String>(parent) {
                let folder = home.join(parent).join(&name).join(below);
                let modes = [Mode::Enforce, Mode::Observe].map(|mode| (mode, Self::in_folder(&folder, mode)));
                let used = modes.into_iter().filter(|(_, place)| place.exists());
                places.extend(used.map(|(mode, place)| (kind, name.clone(), mode, place)));
            }
        }
        places
    }

    fn in_folder(folder: &Path, mode: Mode) -> Self {
        Self(folder.join(if mode == Mode::Observe { "observed.jsonl" } else { "inbox.jsonl" }))
    }

    pub fn exists(&self) -> bool {
        self.0.exists()
    }

    pub fn peek(&self) -> Result<State, JournalError> {
        Ok(Journal::peek(&self.0)?.unwrap_or_default())
    }
}

/// Holds the inbox's lock until it is dropped. Nothing changes on disk before [`Self::save`].
pub struct Desk {
    pub state: State,
    journal: Journal<State>,
    index_path: PathBuf,
    index: Option<Index>,
    seen: HashMap<Key, Sighting>,
}

impl Desk {
    /// A damaged inbox is emptied and reported; the log still has what it held.
    pub fn open(place: &Place) -> Result<Self> {
        let mut journal = Journal::lock(&place.0)?;
        let index_path = place.0.with_extension("subjects");
        let state = match journal.load() {
            Err(error @ JournalError::Damaged { .. }) => {
                // Or the next copy of a lost notice would be dropped as its repeat.
                std::fs::remove_file(&index_path).ok();
                journal.save(&State::default())?;
                anyhow::bail!("{error}; it was started afresh, and `tokenstile log` has the notices it held");
            }
            loaded => loaded?.unwrap_or_default(),
        };
        Ok(Self { state, journal, index_path, index: None, seen: HashMap::new() })
    }

    /// Judges a notice and remembers it.
    pub fn judge(&mut self, reading: &Reading, now: Time) -> Result<Fate> {
        let last = match self.seen.get(&reading.subject) {
            Some(last) => Some(*last),
            None => self.index()?.get(reading.subject)?.map(Sighting),
        };
        let (fate, sighting) = judge(reading, last, now);
        self.seen.insert(reading.subject, sighting);
        Ok(fate)
    }

    /// Forgets what was judged since the last save.
    pub(super) fn unjudge(&mut self) {
        self.seen.clear();
    }

    /// The round is saved before the subjects, so that no crash leaves a notice remembered but not kept.
    pub fn save(&mut self) -> Result<()> {
        self.journal.save(&self.state)?;
        for (subject, sighting) in std::mem::take(&mut self.seen) {
            self.index()?.set(subject, sighting.0)?;
        }
        Ok(())
    }

    fn index(&mut self) -> Result<&mut Index> {
        let index = match self.index.take().map_or_else(|| Index::open(&self.index_path), Ok) {
            // Forgetting costs at most one more delivery for each subject.
            Err(error) if error.kind() == ErrorKind::InvalidData => {
                std::fs::remove_file(&self.index_path)?;
                Index::open(&self.index_path)?
            }
            index => index?,
        };
        Ok(self.index.insert(index))
    }
}
