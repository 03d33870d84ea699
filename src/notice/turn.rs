//! What the session at a seat is doing, as far as its prompts show.

use serde::{Deserialize, Serialize};

use super::watch::Look;
use crate::amount::Tokens;
use crate::clock::{Span, Time};
use crate::ids::Key;

/// Time for a request to reach the transcript.
const STRANDED_AFTER: Span = Span::seconds(1);
/// The client gives each queued prompt's hooks 30 seconds.
const LONGEST_BATCH: Span = Span::seconds(60);
/// Notices this close together would have shared one wake.
const SAME_BATCH: Span = Span(200);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Turn {
    session: Option<Key>,
    /// The prompt that began the running turn. Notices that arrive during it carry the same id.
    running: Option<Key>,
    /// When a prompt was last blocked, if none has passed since.
    blocked: Option<Time>,
    pub stranded: Option<Stranded>,
    /// When the waiter rang, until its prompt arrives.
    pub rung: Option<Time>,
    pub last: Option<Handled>,
    /// How far the transcript's queue records are accounted for.
    pub queue_offset: u64,
    /// What a wake would read now, once it has been looked up.
    pub context: Option<Tokens>,
    pub told_to_pipe: bool,
    /// How the last turn ended, until the next begins. `watch` reports it.
    pub ending: Option<Look>,
}

/// A prompt that passed after a blocked one. Of several queued prompts the client lets the first
/// decide whether the model wakes, so this one may be waiting for nothing.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Stranded {
    pub check_at: Time,
    /// When it passed, by the client's clock.
    pub passed: Time,
}

/// The last prompt, so that a hook that is registered twice answers it the same way twice.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Handled {
    pub prompt: Key,
    pub registration: Key,
    pub mid_turn: bool,
    pub blocked: bool,
}

impl Turn {
    /// Starts over when another session has taken the seat.
    pub fn enter(&mut self, session: Key) {
        if !self.is_of(session) {
            *self = Self { session: Some(session), ..Self::default() };
        }
    }

    pub fn is_of(&self, session: Key) -> bool {
        self.session == Some(session)
    }

    pub fn is_running(&self, prompt_id: Option<Key>) -> bool {
        prompt_id.is_some() && self.running == prompt_id
    }

    /// Whether this is the last prompt again. Within a turn two equal notices have one id, and only
    /// the registration tells a second run of the hook from a second notice.
    pub fn repeats(&mut self, prompt: Key, registration: Key) -> Option<Handled> {
        let again =
            |last: &Handled| last.prompt == prompt && (!last.mid_turn || last.registration != registration);
        let last = self.last.filter(again)?;
        if last.mid_turn {
            self.last = None;
        }
        Some(last)
    }

    /// Returns whether a wake was spared.
    pub fn block(&mut self, now: Time) -> bool {
        self.blocked.replace(now).is_none_or(|before| now - before > SAME_BATCH)
    }

    /// `queued` unless a person typed it, whose prompt always starts a turn.
    pub fn pass(&mut self, prompt_id: Option<Key>, queued: bool, now: Time, client_now: Time) {
        if self.blocked.take().is_some_and(|blocked| now - blocked <= LONGEST_BATCH) && queued {
            self.stranded = Some(Stranded { check_at: now + STRANDED_AFTER, passed: client_now });
        }
        (self.running, self.ending) = (prompt_id, None);
    }

    pub fn end(&mut self, ending: Look) {
        self.ending = Some(ending);
        (self.running, self.blocked, self.stranded, self.context) = (None, None, None, None);
    }
}
