//! Where seats are kept. Every file of a seat is written under the lock of its `seat.jsonl`.

use std::path::PathBuf;

use anyhow::Result;

use super::SeatName;
use super::state::Seat;
use crate::clock::Time;
use crate::ids::SessionId;
use crate::store::sweep::Idle;
use crate::store::{Home, Journal, JournalError};

pub fn file(home: &Home, seat: &SeatName, name: &str) -> PathBuf {
    home.join(format!("seats/{seat}/{name}"))
}

pub fn seat_path(home: &Home, seat: &SeatName) -> PathBuf {
    file(home, seat, "seat.jsonl")
}

pub fn session_path(home: &Home, session: &SessionId) -> PathBuf {
    home.join(format!("sessions/{session}/seat.jsonl"))
}

pub fn peek(home: &Home, name: &SeatName) -> Option<Seat> {
    Journal::peek(&seat_path(home, name)).ok()?
}

pub fn all(home: &Home) -> impl Iterator<Item = Seat> {
    home.list::<SeatName>("seats").into_iter().filter_map(|name| peek(home, &name))
}

pub fn name_of(home: &Home, session: &SessionId) -> Option<SeatName> {
    super::name_of(home, session)?.try_into().ok()
}

/// The seat that `session` sits in now. A session that has been succeeded has none.
pub fn peek_current(home: &Home, session: &SessionId) -> Option<Seat> {
    peek(home, &name_of(home, session)?).filter(|seat| seat.session.id.as_ref() == Some(session))
}

/// Changes the seat that `session` sits in now, if there is one. A change that fails is not saved.
pub fn update<R: Default>(
    home: &Home,
    name: &SeatName,
    session: &SessionId,
    change: impl FnOnce(&mut Seat) -> Result<R>,
) -> Result<R> {
    let mut journal = Journal::<Seat>::lock(&seat_path(home, name))?;
    let current = journal.load()?.filter(|seat| seat.session.id.as_ref() == Some(session));
    let Some(mut seat) = current else { return Ok(R::default()) };
    let result = change(&mut seat)?;
    journal.save(&seat)?;
    Ok(result)
}

/// Removes a seat, with its brief and its notices, if it is empty and nothing in it has changed since `cutoff`.
pub fn prune(home: &Home, name: &SeatName, cutoff: Time) -> Result<()> {
    let folder = home.join(format!("seats/{name}"));
    let Some(idle) = Idle::claim(&folder, cutoff) else { return Ok(()) };
    match Journal::<Seat>::peek(&seat_path(home, name)) {
        Ok(Some(seat)) if seat.is_live() || seat.wrapper().is_some() => Ok(()),
        Ok(_) | Err(JournalError::Damaged { .. }) => Ok(idle.remove()?),
        Err(error) => Err(error.into()),
    }
}
