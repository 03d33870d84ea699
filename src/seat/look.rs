//! Looking at a seat between turns, for the mod or for the waiter, and acting on what the rules say.

use anyhow::Result;

use super::briefing::{self, BRIEF_MARK, Occasion};
use super::limits::Limits;
use super::refusal::{Reason, Refusals};
use super::restart::{self, Sight, Step};
use super::route::tmux::Pane;
use super::route::{Activity, Input, Route, terminal};
use super::state::{Relay, SETTLE, Seat, Stage, TRANSCRIPT_LAG};
use super::{client, codex, flags, store};
use crate::clock::{Span, Time};
use crate::hook::Context;
use crate::host::{Answer, Event, Host};
use crate::meter::latest::{Latest, first_context};
use crate::notice::TAG;
use crate::{budget, wait};

/// How long the waiter gives the mod, twice over, before it takes the mod for gone.
const RELAY_GRACE: Span = Span::seconds(5);
/// The mod's timer cannot be moved from outside, so it never sleeps longer than this.
const RELAY_POLL: Span = Span::seconds(3);

/// What the mod sees of the client.
#[derive(Clone, Copy)]
struct View {
    activity: Option<Activity>,
    input: Input,
}

/// What is left to do once the seat's lock has been let go.
#[derive(Default)]
enum Deed {
    #[default]
    Nothing,
    Submit(String),
    Clear(Route, Option<Pane>),
    EndClient,
}

pub fn next_deadline(context: &Context) -> Option<Time> {
    let seat = store::peek_current(context.home, &context.binding.session)?;
    let look = due(&seat).map(|due| match seat.session.relay {
        Relay::Absent => due,
        Relay::Present => due + RELAY_GRACE,
        Relay::Late(since) => due.max(since) + RELAY_GRACE,
    });
    seat.delivery.and_then(|delivery| delivery.due(context.now)).or(look)
}

/// The waiter submits a brief on every route, since its wake-ups stay off the screen.
pub fn for_waiter(context: &Context) -> Result<Answer> {
    let (home, session) = (context.home, &context.binding.session);
    let Some(name) = store::name_of(home, session) else { return Ok(Answer::default()) };
    let sending = store::update(home, &name, session, |seat| {
        let due = seat
            .delivery
            .as_mut()
            .filter(|delivery| delivery.due(context.now).is_some_and(|due| due <= context.now));
        Ok(due.map(|delivery| (delivery.send(context.now), seat.assigned)))
    })?;
    let Some((copy, assigned)) = sending else { return Ok(look(context, None)?.0) };
    let ending =
        if assigned { "\nCarry on from here. If nothing can be done yet, say so in a line." } else { "" };
    Ok(Answer::tell_model(format!("{BRIEF_MARK} (copy {copy}).\n\n{}{ending}", briefing::read(home, &name)?)))
}

pub fn for_mod(context: &Context, event: &Event) -> Result<Answer> {
    let activity = event.payload.text("status").and_then(|status| status.parse().ok());
    let input = if event.payload.flag("draft") { Input::Draft } else { Input::Empty };
    let (mut answer, seat) = look(context, Some(View { activity, input }))?;
    for text in &mut answer.to_model {
        text.insert_str(0, &format!("{TAG} "));
    }
    let pause = seat.as_ref().and_then(due).map_or(RELAY_POLL, |due| RELAY_POLL.min(due - context.now));
    // A session that is starting takes its seat at any moment.
    let starting = seat.is_none() && context.now < context.binding.started + restart::PATIENCE;
    let pause = if starting || answer.to_mod.contains_key("clear") { SETTLE } else { pause };
    answer.to_mod.insert("lookInMs".into(), pause.0.into());
    Ok(answer)
}

fn due(seat: &Seat) -> Option<Time> {
    seat.session.restart.deadline.filter(|_| seat.session.attended && !seat.session.ended)
}

fn look(context: &Context, view: Option<View>) -> Result<(Answer, Option<Seat>)> {
    let (home, session) = (context.home, &context.binding.session);
    let Some(name) = store::name_of(home, session) else { return Ok(Default::default()) };
    let mut answer = Answer::default();
    let (deed, seat) = store::update(home, &name, session, |seat| {
        let session = &mut seat.session;
        if view.is_some() && session.relay == Relay::Absent && session.restart.refusals.last.is_some() {
            session.restart.deadline = Some(context.now);
        }
        let is_due = due(seat).is_some_and(|due| due <= context.now);
        seat.session.relay = match (view, seat.session.relay) {
            (Some(_), _) => Relay::Present,
            (None, relay) if !is_due => relay,
            (None, Relay::Present) => Relay::Late(context.now),
            (None, _) => Relay::Absent,
        };
        let ours_to_take = is_due && !matches!(seat.session.relay, Relay::Late(_));
        let deed = if ours_to_take { decide(context, seat, view)? } else { Deed::Nothing };
        if view.is_some() {
            answer.to_user = std::mem::take(&mut seat.to_owner);
        }
        Ok((deed, Some(seat.clone())))
    })?;
    match deed {
        Deed::Nothing => {}
        Deed::Submit(text) => answer.to_model.push(text),
        Deed::Clear(Route::Mod, _) => drop(answer.to_mod.insert("clear".into(), true.into())),
        Deed::Clear(Route::Tmux, pane) => {
            if let Some((pane, seat)) =
                pane.filter(|pane| pane.enter(client::CLEAR_COMMAND)).zip(seat.as_ref())
            {
                if seat.session.host == Host::Codex {
                    begin_codex_session(context, seat, &pane)?;
                }
            } else {
                store::update(home, &name, session, |seat| {
                    seat.session.restart.stage = Stage::Briefed;
                    let limits = Limits::of(seat.role, context.settings);
                    restart::refuse(seat, &limits, Reason::Draft, "", Time::now());
                    Ok(())
                })?;
            }
        }
        Deed::Clear(Route::Wrapper, _) | Deed::EndClient => {
            if let Some((Some(client), host)) =
                seat.as_ref().map(|seat| (seat.session.client, seat.session.host))
            {
                if host == Host::Codex {
                    codex::reset_terminal(client);
                }
                terminal::end(client);
            }
        }
    }
    Ok((answer, seat))
}

/// After `/clear`, Codex starts no session until it gets a prompt.
fn begin_codex_session(context: &Context, seat: &Seat, pane: &Pane) -> Result<()> {
    if seat.assigned && pane.becomes_empty() && pane.enter(codex::CARRY_ON) {
        return Ok(());
    }
    pane.show("tokenstile: restarted fresh. The brief goes with your next prompt.");
    store::update(context.home, &seat.name, &context.binding.session, |seat| {
        seat.session.restart.deadline = None;
        Ok(())
    })
}

fn decide(context: &Context, seat: &mut Seat, view: Option<View>) -> Result<Deed> {
    let now = context.now;
    let (limits, latest) = (Limits::of(seat.role, context.settings), seat.session.latest());
    if !latest.turn_over
        && seat.session.turn_began.is_none()
        && now < seat.session.turn_ended + TRANSCRIPT_LAG
    {
        seat.session.restart.deadline = Some(now + SETTLE);
        return Ok(Deed::Nothing);
    }
    if seat.launch.is_some() && seat.session.turn_began.is_none() {
        seat.session.at_rest = seat.session.activity() == Some(Activity::Idle);
    }
    weigh(context, seat, &limits, &latest)?;
    let Some(cause) = restart::cause(seat, &limits, latest.context, now) else {
        if latest.context.is_none() && !latest.compacted && limits.restarts {
            restart::refuse(seat, &limits, Reason::UsageUnreadable, "", now);
        } else {
            seat.session.restart.give_up();
            // A compaction may have overtaken the last request for notes. That is no reason to put off the next.
            (seat.session.restart.asked, seat.session.restart.refusals) = (None, Refusals::default());
        }
        seat.session.restart.deadline = None;
        return Ok(Deed::Nothing);
    };
    if seat.session.host == Host::Codex {
        seat.background.tasks = codex::background(context.home, seat);
    }
    let (sight, pane) = see(context, seat, &latest, view);
    let (stage, lines) = (seat.session.restart.stage, seat.to_owner.len());
    restart::suggest_fresh(seat, &limits, cause, now);
    let step = restart::advance(seat, &limits, cause, &sight, now);
    let log = |kind, what: &str| context.log(kind, format!("seat {}: {what}", seat.name));
    match step {
        Step::Refused(reason) if seat.session.restart.refusals.is_news() => {
            log("seat.refused", &format!("{cause}, but {} ({reason})", reason.meaning()));
        }
        Step::Wait | Step::Refused(_) => {}
        Step::Ask => log("seat.asked", &format!("asked for its notes before a restart, as {cause}")),
        Step::Clear(route) => log("seat.clearing", &format!("restarting by the {route} route")),
        Step::Retire => log("seat.retired", "retired"),
    }
    if context.observing() {
        seat.to_owner.clear();
        if step == Step::Ask {
            (seat.session.restart.stage, seat.session.restart.order) = (stage, None);
            seat.session.restart.deadline = None;
        }
        return Ok(Deed::Nothing);
    }
    // The waiter has no way to the screen, so a line would wait for the next event.
    if let (Some(pane), Some(line)) = (&pane, seat.to_owner[lines..].last()) {
        pane.show(line);
    }
    Ok(match step {
        Step::Wait | Step::Refused(_) => Deed::Nothing,
        Step::Ask => {
            // If the client dies before it answers, the facts are there for the successor.
            if let Err(error) = briefing::write(context.home, seat, Occasion::Restart, now) {
                seat.session.restart.give_up();
                restart::refuse(seat, &limits, Reason::NoBrief, &format!("{error:#}"), now);
                return Ok(Deed::Nothing);
            }
            Deed::Submit(briefing::request_for_notes(cause))
        }
        Step::Clear(route) => Deed::Clear(route, pane),
        Step::Retire => Deed::EndClient,
    })
}

pub fn weigh(context: &Context, seat: &mut Seat, limits: &Limits, latest: &Latest) -> Result<()> {
    let flag = latest.context.zip(limits.flag).and_then(|(size, limit)| seat.work.weigh(size, limit));
    flags::post(context, seat, flag)
}

/// The best route that the seat has.
pub fn route(seat: &Seat) -> (Option<Route>, Option<Pane>) {
    if seat.session.relay != Relay::Absent {
        return (Some(Route::Mod), None);
    }
    match seat.session.client.and_then(Pane::of) {
        Some(pane) => (Some(Route::Tmux), Some(pane)),
        None => (seat.wrapper().map(|_| Route::Wrapper), None),
    }
}

/// The seat as a command hook sees it.
pub fn sight(context: &Context, seat: &Seat, latest: &Latest) -> Sight {
    see(context, seat, latest, None).0
}

fn see(context: &Context, seat: &Seat, latest: &Latest, view: Option<View>) -> (Sight, Option<Pane>) {
    let (session, (route, pane)) = (&seat.session, route(seat));
    let held = wait::held_by(context.home, &context.binding.session);
    let standing = budget::standing(context.home, &context.binding.run);
    let input = view.map(|view| view.input).or_else(|| pane.as_ref().map(Pane::input));
    let sight = Sight {
        run_stopped: standing.is_some_and(|standing| standing.state != budget::State::Running),
        started_at: session.transcript.as_deref().filter(|_| session.restarted).and_then(first_context),
        route,
        untrusted: session.host == Host::Claude && client::asks_for_trust(&seat.project),
        activity: view.and_then(|view| view.activity).or_else(|| session.activity()),
        turn_over: latest.turn_over,
        held: held.unwrap_or_else(|error| vec![format!("unknown: {error:#}")]),
        cache_life: latest.cache_life(),
        input: input.or_else(|| session.client.map(terminal::input)).unwrap_or(Input::Unknown),
    };
    (sight, pane)
}
