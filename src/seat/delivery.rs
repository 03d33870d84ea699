//! Getting a brief to the successor whole, and once.
//!
//! A short brief is attached to the successor's first prompt. The host cuts a longer attachment,
//! so a long brief is submitted as a prompt of its own. Either way the prompt's hook decides, so a
//! sender that dies can send again without harm.

use serde::{Deserialize, Serialize};

use super::client::ATTACHMENT_LIMIT;
use super::restart::PATIENCE;
use super::state::TRANSCRIPT_LAG;
use crate::clock::Time;
use crate::ids::Key;

/// Leaves room for what the other parts attach, and for a warning about pins.
const SHORT: usize = ATTACHMENT_LIMIT * 3 / 4;
const MOST_SENDS: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    state: State,
    /// The brief is to start a turn.
    wake: bool,
    /// A prompt is being kept for the brief to join.
    holding: bool,
    sends: u32,
    /// When it went out, until the transcript has been checked for it.
    unconfirmed: Option<Time>,
    misses: u32,
    /// When to submit it, if it has not arrived by then.
    due: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum State {
    Owed,
    /// In the conversation, by the prompt with this digest, and waiting for the next request.
    Parked(Key),
    Delivered(Key),
}

/// What to do with a prompt in the successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Handling {
    Pass,
    /// This prompt's request carries the brief already.
    Arrives,
    Attach,
    /// Keep the prompt in the conversation, and make no request for it.
    Hold,
    /// A second copy of the brief.
    Drop,
}

impl Delivery {
    pub fn new(length: usize, wake: bool, now: Time) -> Self {
        let due = (wake || length > SHORT).then_some(now);
        Self { state: State::Owed, wake, holding: false, sends: 0, unconfirmed: None, misses: 0, due }
    }

    pub fn is_owed(&self) -> bool {
        !matches!(self.state, State::Delivered(_))
    }

    pub fn reopen(&mut self) {
        self.state = State::Owed;
    }

    /// A hook that is killed after its save attaches nothing, and the turn goes ahead all the same.
    /// `is_missing` says whether the transcript lacks the brief.
    pub fn confirm(&mut self, now: Time, is_missing: impl FnOnce() -> bool) {
        let settled = self.unconfirmed.take_if(|sent| now.distance(*sent) >= TRANSCRIPT_LAG).is_some();
        if settled && self.misses < MOST_SENDS && is_missing() {
            self.misses += 1;
            self.reopen();
        }
    }

    /// When to submit it. It is never put off for long, so a far time means that the clock was set back.
    pub fn due(&self, now: Time) -> Option<Time> {
        self.due.map(|due| if due.is_far_ahead_of(now) { now } else { due })
    }

    /// Numbers the copy that is about to be submitted.
    pub fn send(&mut self, now: Time) -> u32 {
        self.sends += 1;
        self.due = (self.sends < MOST_SENDS).then_some(now + PATIENCE);
        self.sends
    }

    /// The prompt that we submitted has come back, with the brief in it.
    pub fn on_brief(&mut self, prompt: Key) -> Handling {
        self.due = None;
        match self.state {
            State::Owed if !self.wake => {
                self.state = State::Parked(prompt);
                Handling::Hold
            }
            State::Owed => Handling::Arrives,
            State::Parked(first) if first == prompt => Handling::Hold,
            State::Delivered(first) if first == prompt => Handling::Pass,
            State::Parked(_) | State::Delivered(_) => Handling::Drop,
        }
    }

    /// Any other prompt. `fits` if the whole brief can be attached to it.
    pub fn on_other_prompt(&mut self, fits: bool, now: Time) -> Handling {
        match self.state {
            State::Delivered(_) => Handling::Pass,
            State::Parked(_) => Handling::Arrives,
            // It beat a long brief to the session, so it waits and they go together.
            State::Owed if !fits && !self.holding => {
                (self.wake, self.holding) = (true, true);
                self.due.get_or_insert(now);
                Handling::Hold
            }
            State::Owed => Handling::Attach,
        }
    }

    /// A request with the brief in it is going out, for this prompt.
    pub fn delivered(&mut self, prompt: Key, now: Time) {
        (self.state, self.due, self.unconfirmed) = (State::Delivered(prompt), None, Some(now));
    }
}
