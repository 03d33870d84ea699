use anyhow::Result;

use crate::hook::Context;
use crate::host::{Answer, Event};

pub fn handle(_context: &Context, _event: &Event, _earlier: &Answer) -> Result<Answer> {
    Ok(Answer::default())
}

/// The run that a new session carries on, if one of our restarts began it.
pub fn continued_run(_home: &crate::store::Home, _event: &Event) -> Option<crate::ids::RunId> {
    None
}

/// When the waiter should next call [`on_deadline`] for this session.
pub fn next_deadline(_context: &Context) -> Result<Option<crate::clock::Time>> {
    Ok(None)
}

/// `to_model` wakes the model. `event` is the one that armed the waiter.
pub fn on_deadline(_context: &Context, _event: &Event) -> Result<Answer> {
    Ok(Answer::default())
}
