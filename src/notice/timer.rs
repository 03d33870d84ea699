//! The rounds' share of the waiter.

use std::path::Path;

use anyhow::Result;

use super::desk::State;
use super::envelope::BELL;
use super::hook::{is_stopped, place, rules};
use super::{Desk, Rules};
use crate::clock::{Span, Time};
use crate::hook::Context;
use crate::host::{Answer, Event};
use crate::ids::Key;
use crate::meter::queue;

/// The wait for a ring to come back as a prompt, before the next.
const RING_AGAIN: Span = Span::seconds(30);

pub fn next_deadline(context: &Context) -> Result<Option<Time>> {
    if context.observing() {
        return Ok(None);
    }
    let mut state = place(context).peek()?;
    state.turn.enter(Key::of(context.binding.session.as_str()));
    if state.rewind(context.now) {
        return Ok(Some(context.now));
    }
    let checks = state.sent.iter().map(|sent| sent.check_at());
    let deadline = checks.chain(ring_at(&state, &rules(context))).min();
    Ok(deadline.filter(|_| !is_stopped(context)))
}

/// `to_model` wakes the model.
pub fn on_deadline(context: &Context, event: &Event) -> Result<Answer> {
    let mut desk = Desk::open(&place(context))?;
    desk.state.turn.enter(Key::of(event.session.as_str()));
    desk.state.check_deliveries(context.now);
    check_stranded(&mut desk.state, event.transcript.as_deref());
    let ring = ring_at(&desk.state, &rules(context)).is_some_and(|at| at <= context.now);
    if ring {
        desk.state.turn.rung = Some(context.now);
    }
    desk.save()?;
    Ok(if ring { Answer::tell_model(BELL) } else { Answer::default() })
}

/// A prompt is not stranded once a request has followed it.
pub(super) fn check_stranded(state: &mut State, transcript: Option<&Path>) {
    let followed = |passed| transcript.and_then(queue::last_request).is_some_and(|sent| sent >= passed);
    state.turn.stranded.take_if(|stranded| followed(stranded.passed));
}

fn ring_at(state: &State, rules: &Rules) -> Option<Time> {
    let stranded = state.turn.stranded.map(|stranded| stranded.check_at);
    let due = state.inbox.due(rules.round).into_iter().chain(stranded).min()?;
    Some(state.turn.rung.map_or(due, |rung| due.max(rung + RING_AGAIN)))
}
