//! When to ask for a brief, when to clear, and which guard says no.

use super::limits::{Cause, Limits};
use super::refusal::Reason;
use super::route::{Activity, Input, Route};
use super::state::{Seat, Stage};
use crate::amount::Tokens;
use crate::clock::{Span, Time};
use crate::host::Host;

/// How long the client gets to act on a prompt or a clear before we look at what became of it.
pub const PATIENCE: Span = Span::seconds(30);
const ASK_AGAIN: Span = Span::hours(1);
/// A prompt's hook runs just before the client reports itself busy.
const TURN_START: Span = Span::seconds(10);

/// What was seen of a seat whose restart is due.
#[derive(Clone, Debug)]
pub struct Sight {
    pub run_stopped: bool,
    /// The first call's context, in a session that one of our restarts began.
    pub started_at: Option<Tokens>,
    pub route: Option<Route>,
    /// A new client would open a trust prompt here.
    pub untrusted: bool,
    /// `None` where the client does not say.
    pub activity: Option<Activity>,
    /// The transcript ends with a finished turn.
    pub turn_over: bool,
    pub held: Vec<String>,
    pub cache_life: Span,
    pub input: Input,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Wait,
    Refused(Reason),
    Ask,
    Clear(Route),
    Retire,
}

/// `None` for a seat that may work on.
pub fn cause(seat: &Seat, limits: &Limits, context: Option<Tokens>, now: Time) -> Option<Cause> {
    let restart = &seat.session.restart;
    let under_way = matches!(restart.stage, Stage::Asked | Stage::Answering | Stage::Clearing { .. });
    let ordered = restart.order.map(|_| Cause::Ordered);
    ordered
        .or_else(|| limits.due(context, now - seat.session.started, seat.assigned))
        .or(under_way.then_some(Cause::Ordered))
}

/// Takes a restart that is due one step on, and sets the time of the next look.
pub fn advance(seat: &mut Seat, limits: &Limits, cause: Cause, sight: &Sight, now: Time) -> Step {
    let busy = is_busy(seat, sight, now);
    let turn_ended = seat.session.turn_ended;
    let restart = &mut seat.session.restart;
    restart.deadline = Some(now + PATIENCE);
    match restart.stage {
        Stage::Asked | Stage::Answering => {
            if busy || restart.asked.is_some_and(|asked| now < asked + PATIENCE) {
                return Step::Wait;
            }
            restart.give_up();
            return refuse(seat, limits, Reason::NoBrief, "", now);
        }
        Stage::Clearing { route: None, .. } => return refuse(seat, limits, Reason::NoRoute, "", now),
        // The clear may be queued behind a turn.
        Stage::Clearing { at, .. } if busy || now < at.max(turn_ended) + PATIENCE => return Step::Wait,
        // A whole turn in the old session shows that it never happened.
        Stage::Clearing { at, .. } if turn_ended > at => restart.stage = Stage::Briefed,
        Stage::Clearing { .. } => return refuse(seat, limits, Reason::Unconfirmed, "", now),
        Stage::Working | Stage::Briefed => {}
    }
    let restart = &seat.session.restart;
    let (briefed, order) = (restart.stage == Stage::Briefed, restart.order);
    if let Some(reason) = guard(seat, limits, cause, sight, now) {
        let detail = if reason == Reason::ResourceHeld { sight.held.join(", ") } else { String::new() };
        return refuse(seat, limits, reason, &detail, now);
    }
    match sight.route.filter(|_| briefed) {
        None => {
            seat.session.restart.ask(now);
            Step::Ask
        }
        Some(_) if order.is_some_and(|order| order.retire) => {
            (seat.retired, seat.session.restart.deadline) = (true, None);
            Step::Retire
        }
        Some(route) => {
            seat.session.restart.stage = Stage::Clearing { route: Some(route), at: now };
            Step::Clear(route)
        }
    }
}

pub fn refuse(seat: &mut Seat, limits: &Limits, reason: Reason, detail: &str, now: Time) -> Step {
    let lapses = quiet_from(seat, limits).filter(|_| reason == Reason::OwnerActive);
    let restart = &mut seat.session.restart;
    restart.refusals.record(reason, detail, now);
    let notice = restart.refusals.take_notice(seat.name.as_str(), now);
    restart.deadline = restart.refusals.next_look(lapses, now);
    seat.to_owner.extend(notice.map(|line| seat.session.spell(line)));
    Step::Refused(reason)
}

/// The one line for an owner who is at work in a seat that is due.
pub fn suggest_fresh(seat: &mut Seat, limits: &Limits, cause: Cause, now: Time) {
    if cause != Cause::Ordered && owner_active(seat, limits, now) && !seat.session.restart.suggested_fresh {
        seat.session.restart.suggested_fresh = true;
        let line = format!("tokenstile: {cause}. At a good moment, /fresh restarts it from a brief.");
        seat.to_owner.push(seat.session.spell(line));
    }
}

pub fn owner_active(seat: &Seat, limits: &Limits, now: Time) -> bool {
    quiet_from(seat, limits).is_some_and(|quiet| now < quiet)
}

/// The guards that nothing in the coming minutes would lift.
pub fn lasting_guard(seat: &Seat, limits: &Limits, cause: Cause, sight: &Sight, now: Time) -> Option<Reason> {
    let restart = &seat.session.restart;
    let no_gain = match (cause, sight.started_at) {
        (Cause::Size(context), Some(first)) => {
            first >= limits.restart || context - first < limits.restart / 5
        }
        _ => false,
    };
    let asked_already = restart.stage == Stage::Working
        && restart.order.is_none()
        && restart.asked.is_some_and(|asked| now < asked + ASK_AGAIN || restart.turns_since_asked < 2);
    let by_owner = restart.order.is_some_and(|order| order.by_owner);
    first_of([
        (sight.run_stopped, Reason::BudgetStopped),
        (no_gain, Reason::NoGain),
        (sight.route.is_none(), Reason::NoRoute),
        (sight.untrusted && sight.route == Some(Route::Wrapper), Reason::TrustRequired),
        (asked_already, Reason::NoBrief),
        (!by_owner && owner_active(seat, limits, now), Reason::OwnerActive),
    ])
}

fn guard(seat: &Seat, limits: &Limits, cause: Cause, sight: &Sight, now: Time) -> Option<Reason> {
    let restart = &seat.session.restart;
    let would_ask_unbidden = restart.stage == Stage::Working && restart.order.is_none();
    let loses_tasks = seat.session.host == Host::Codex
        || sight.route == Some(Route::Wrapper)
        || restart.order.is_some_and(|order| order.retire);
    lasting_guard(seat, limits, cause, sight, now).or(first_of([
        (sight.activity == Some(Activity::Waiting), Reason::Dialog),
        (is_busy(seat, sight, now), Reason::Busy),
        (would_ask_unbidden && now >= seat.session.turn_ended + sight.cache_life, Reason::CacheCold),
        (!sight.held.is_empty(), Reason::ResourceHeld),
        (loses_tasks && !seat.background.tasks.is_empty(), Reason::BackgroundTasks),
        (sight.input == Input::Dialog, Reason::Dialog),
        (sight.input == Input::Draft, Reason::Draft),
        (sight.input == Input::Unknown, Reason::DraftUnknown),
    ]))
}

pub fn is_busy(seat: &Seat, sight: &Sight, now: Time) -> bool {
    let began = seat.session.turn_began;
    match sight.activity {
        None => began.is_some(),
        Some(Activity::Idle) => began.is_some_and(|began| now < began + TURN_START),
        Some(Activity::Waiting) => true,
        // The client is also busy while only a background task runs, and that survives a clear.
        Some(Activity::Busy) => began.is_some() || seat.background.tasks.is_empty() || !sight.turn_over,
    }
}

fn quiet_from(seat: &Seat, limits: &Limits) -> Option<Time> {
    seat.owner_wrote.map(|wrote| wrote + limits.owner_quiet)
}

fn first_of<const N: usize>(guards: [(bool, Reason); N]) -> Option<Reason> {
    guards.into_iter().find_map(|(refuses, reason)| refuses.then_some(reason))
}

#[cfg(test)]
mod tests;
