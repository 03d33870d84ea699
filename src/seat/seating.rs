//! Which seat a session takes, and what it inherits there.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::delivery::Delivery;
use super::limits::{Limits, ROLE};
use super::state::{Relay, Seat, Session, Stage};
use super::work::Work;
use super::{SeatName, SeatOfSession, briefing, codex, flags, store};
use crate::env;
use crate::hook::Context;
use crate::host::{Answer, Event, Host, Kind, Source};
use crate::ids::RunId;
use crate::process::Process;
use crate::store::{Home, Journal, Stored};

/// Set by `seat launch` for its client.
pub const SEAT_VARIABLE: &str = "TOKENSTILE_SEAT";

/// The seat of a client process, which is how the session after a `/clear` finds it.
#[derive(Serialize, Deserialize)]
struct ClientSeat(SeatName);

impl Stored for ClientSeat {
    const VERSION: u32 = 1;
}

pub fn continued_run(home: &Home, event: &Event) -> Option<RunId> {
    let client = client(event);
    existing_seat(home, event, client).filter(|seat| succeeds(seat, event, client))?.session.run
}

/// The seat that `seat launch` made for this client. Clients started from its shell inherit the
/// variable too, and find the seat taken.
pub fn launched_seat(home: &Home, client: Option<Process>) -> Option<Seat> {
    let seat = store::peek(home, &env::text(SEAT_VARIABLE)?.parse().ok()?)?;
    let sitting = seat.session.client.filter(|sitting| sitting.is_alive());
    (seat.wrapper().is_some() && (sitting.is_none() || sitting == client)).then_some(seat)
}

pub fn client(event: &Event) -> Option<Process> {
    Process::find(event.client_pid?)
}

/// Seats the session. A successor's answer shows the owner where the old session left off.
pub fn sit(context: &Context, event: &Event) -> Result<Answer> {
    let (home, client) = (context.home, client(event));
    if context.binding.child && launched_seat(home, client).is_none() {
        return Ok(Answer::default());
    }
    // Held throughout, since one event can arrive twice at once.
    let mut record = Journal::lock(&store::session_path(home, &event.session))?;
    let found = existing_seat(home, event, client).map_or_else(|| new_seat(context, event), Ok)?;
    let mut journal = Journal::lock(&store::seat_path(home, &found.name))?;
    let mut seat = journal.load()?.unwrap_or(found);
    let mut answer = Answer::default();
    let same_client = seat.session.client == client;
    let relay = if same_client { seat.session.relay } else { Relay::Absent };
    if seat.session.id.as_ref() == Some(&event.session) {
        if !same_client || seat.session.ended {
            resume(&mut seat);
        }
    } else {
        let restarted = succeeds(&seat, event, client);
        if restarted {
            answer = succeed(context, &mut seat);
        } else if seat.session.id.is_some() {
            start_over(home, &mut seat)?;
        }
        seat.session =
            Session { restarted, at_rest: true, started: context.binding.started, ..Session::default() };
    }
    if !same_client {
        (seat.background, seat.model_size) = Default::default();
    }
    seat.project.clone_from(&event.project_dir);
    seat.session = Session {
        host: event.host,
        id: Some(event.session.clone()),
        run: Some(context.binding.run.clone()),
        transcript: event.transcript.clone(),
        attended: event.attended == Some(true),
        client,
        relay,
        ..seat.session
    };
    // First, since a seat that has its client is not sat in again, and the next session would not find it.
    if let Some(client) = client.filter(|_| !same_client) {
        Journal::lock(&client_path(home, client))?.save(&ClientSeat(seat.name.clone()))?;
    }
    journal.save(&seat)?;
    let (name, budget) = (seat.name.to_string(), Limits::of(seat.role, context.settings).budget());
    record.save(&SeatOfSession { name, role: seat.role, restarted: seat.session.restarted, budget })?;
    Ok(answer)
}

fn existing_seat(home: &Home, event: &Event, client: Option<Process>) -> Option<Seat> {
    let own = || {
        store::peek_current(home, &event.session)
            .filter(|seat| seat.session.client == client || !seat.is_live())
    };
    let clients = || {
        // Codex's daemon is every window's client, so only a seat that waits for this `/clear` is taken.
        if event.host == Host::Codex && !codex::has_own_terminal(client) {
            let cleared = matches!(event.kind, Kind::SessionStarted { source: Source::Clear });
            let waits = |seat: &Seat| {
                seat.session.client == client
                    && seat.project == event.project_dir
                    && succeeds(seat, event, client)
            };
            return cleared.then(|| store::all(home).find(waits))?;
        }
        let ClientSeat(name) = Journal::peek(&client_path(home, client?)).ok()??;
        store::peek(home, &name).filter(|seat| seat.session.client == client)
    };
    launched_seat(home, client).or_else(own).or_else(clients)
}

fn new_seat(context: &Context, event: &Event) -> Result<Seat> {
    let role =
        context.settings.get(&ROLE).map_err(|failure| context.settings.pass_over(failure)).ok().flatten();
    let name = generated_name(role.unwrap_or(super::Role::Lead))?;
    Ok(Seat::new(name, role, event.project_dir.clone()))
}

pub fn generated_name(role: super::Role) -> Result<SeatName> {
    Ok(format!("{role}-{:.8}", uuid::Uuid::new_v4().simple().to_string()).try_into()?)
}

/// Whether this session is the one that the seat's restart was waiting for.
fn succeeds(seat: &Seat, event: &Event, client: Option<Process>) -> bool {
    let brings_history = matches!(event.kind, Kind::SessionStarted { source: Source::Resume | Source::Fork });
    let awaited = if seat.session.client == client {
        matches!(seat.session.restart.stage, Stage::Clearing { .. })
    } else {
        was_cut_short(seat)
    };
    awaited && !brings_history && seat.session.id.as_ref() != Some(&event.session)
}

/// The last client died in mid-restart, so the next one starts from the brief.
pub fn was_cut_short(seat: &Seat) -> bool {
    let session = &seat.session;
    let owed = seat.delivery.as_ref().is_some_and(|delivery| delivery.is_owed() || !session.heard_brief());
    !seat.retired && (owed || session.restart.stage != Stage::Working)
}

fn succeed(context: &Context, seat: &mut Seat) -> Answer {
    // A successor that died before its first prompt hands the same brief on.
    seat.restarts += u32::from(seat.session.restart.stage != Stage::Working);
    seat.work.restart();
    seat.to_owner.clear();
    if seat.work.flags.is_empty() {
        flags::withdraw(context.home, &seat.name);
    }
    let length = briefing::read(context.home, &seat.name).map_or(0, |brief| brief.len());
    seat.delivery = Some(match context.binding.host {
        Host::Claude => Delivery::new(length, seat.assigned, context.now),
        // Its session has begun with a prompt, which takes an attachment of any length.
        Host::Codex => Delivery::new(0, false, context.now),
    });
    let old = seat.session.id.as_ref().map_or("", |id| id.as_str());
    context.log("seat.restarted", format!("seat {} restarted fresh from session {old}", seat.name));
    Answer::tell_user(briefing::greeting(context.home, seat, old))
}

/// The old session has its whole conversation again, so a restart that was under way is off.
fn resume(seat: &mut Seat) {
    (seat.retired, seat.session.ended, seat.session.turn_began) = (false, false, None);
    seat.session.at_rest = true;
    seat.session.restart.give_up();
    seat.session.restart.deadline = None;
}

/// The owner's own `/clear`, or a name used again: nothing of the old task carries over.
fn start_over(home: &Home, seat: &mut Seat) -> Result<()> {
    (seat.retired, seat.restarts, seat.delivery) = (false, 0, None);
    seat.work = Work::on(seat.work.item.take().filter(|_| seat.launch.is_some()));
    seat.to_owner.clear();
    flags::withdraw(home, &seat.name);
    briefing::forget(home, &seat.name)
}

fn client_path(home: &Home, client: Process) -> PathBuf {
    home.join(format!("clients/{}.seat.jsonl", client.pid))
}
