//! Seats as `status` shows them.

use serde::Serialize;

use super::refusal::Reason;
use super::route::Activity;
use super::state::{Seat, Stage};
use super::{Limits, Role, SeatName, store};
use crate::amount::Tokens;
use crate::budget;
use crate::clock::Time;
use crate::ids::{RunId, SessionId};
use crate::settings::Settings;
use crate::store::Home;

crate::word_enum!(State {
    Starting = "starting",
    Idle = "idle",
    Busy = "busy",
    /// On a person, in a dialog.
    Waiting = "waiting",
    Briefing = "briefing",
    Restarting = "restarting",
    Ended = "ended",
    Retired = "retired",
});

/// An unknown figure is `None`, never zero.
#[derive(Serialize)]
pub struct SeatReport {
    pub name: SeatName,
    pub role: Role,
    pub work_item: Option<String>,
    pub session: Option<SessionId>,
    pub run: Option<RunId>,
    pub state: State,
    /// The last turn ended in an API error.
    pub last_turn_failed: bool,
    /// The last turn only wrote the notes for a restart.
    #[serde(skip)]
    pub last_turn_was_notes: bool,
    pub turns: u32,
    pub context: Option<Tokens>,
    pub age_seconds: Option<u64>,
    /// The run's, across restarts.
    pub spend: Option<Tokens>,
    pub restarts: u32,
    pub flags: Vec<String>,
    pub kept: Option<String>,
    /// When its restart was first refused.
    pub over_budget_since: Option<String>,
    /// The latest first.
    pub refusals: Vec<RefusalReport>,
}

#[derive(Serialize)]
pub struct RefusalReport {
    pub reason: Reason,
    pub meaning: String,
    pub count: u64,
    pub last: String,
}

pub enum Which<'a> {
    Live,
    All,
    /// The seat that this session sits or sat in.
    Of(&'a SessionId),
}

pub fn seats(home: &Home, which: Which, now: Time) -> Vec<SeatReport> {
    let seats: Vec<_> = match which {
        Which::Live => store::all(home).filter(|seat| seat.is_live() || seat.wrapper().is_some()).collect(),
        Which::All => store::all(home).collect(),
        Which::Of(session) => {
            store::name_of(home, session).and_then(|name| store::peek(home, &name)).into_iter().collect()
        }
    };
    seats.into_iter().map(|seat| report(home, seat, now)).collect()
}

/// The seat's context now. Its flag is raised here too, since its hooks may not have run for a while.
pub(super) fn measure(seat: &mut Seat) -> Option<Tokens> {
    let context = seat.session.latest().context?;
    if let Some(limit) = Limits::of(seat.role, &Settings::for_project(&seat.project)).flag {
        seat.work.weigh(context, limit);
    }
    Some(context)
}

fn report(home: &Home, mut seat: Seat, now: Time) -> SeatReport {
    let context = measure(&mut seat);
    let (state, session) = (state(&seat), seat.session);
    let refused = &session.restart.refusals;
    let mut tallies: Vec<_> = refused.by_reason.iter().filter(|_| state != State::Retired).collect();
    tallies.sort_by_key(|(reason, tally)| std::cmp::Reverse((Some(**reason) == refused.last, tally.last)));
    let refusals = tallies.into_iter().map(|(&reason, tally)| {
        let mut meaning = reason.meaning().to_owned();
        if Some(reason) == refused.last && !refused.detail.is_empty() {
            meaning = format!("{meaning}: {}", crate::text::printable(&refused.detail));
        }
        RefusalReport { reason, meaning, count: tally.count, last: tally.last.to_string() }
    });
    SeatReport {
        name: seat.name,
        role: seat.role,
        state,
        last_turn_failed: session.last_turn_failed,
        last_turn_was_notes: session.restart.stage == Stage::Briefed
            && session.restart.turns_since_asked == 1,
        turns: session.turns,
        context,
        age_seconds: session.id.as_ref().map(|_| (now - session.started).duration().as_secs()),
        spend: session.run.as_ref().and_then(|run| budget::standing(home, run)).map(|standing| standing.used),
        restarts: seat.restarts,
        flags: seat.work.flags.iter().map(ToString::to_string).collect(),
        kept: seat.work.kept,
        work_item: seat.work.item,
        over_budget_since: refused.since.map(|since| since.to_string()),
        refusals: refusals.collect(),
        session: session.id,
        run: session.run,
    }
}

fn state(seat: &Seat) -> State {
    let session = &seat.session;
    match (session.restart.stage, session.activity()) {
        _ if seat.retired => State::Retired,
        _ if !seat.is_live() && seat.wrapper().is_some() => State::Starting,
        _ if !seat.is_live() => State::Ended,
        (Stage::Asked | Stage::Answering, _) => State::Briefing,
        (Stage::Clearing { .. }, _) => State::Restarting,
        (_, Some(Activity::Waiting)) => State::Waiting,
        (_, Some(Activity::Busy)) => State::Busy,
        (_, None) if session.turn_began.is_some() => State::Busy,
        _ => State::Idle,
    }
}
