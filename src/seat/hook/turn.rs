//! Steps, ends of turns and compactions.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::amount::Tokens;
use crate::hook::Context;
use crate::host::json::Text;
use crate::host::{Answer, BackgroundTask, Event, Host, Kind, Timer, ToolResult};
use crate::ids::Key;
use crate::meter::latest::{Latest, last_words};
use crate::seat::briefing::{self, Occasion};
use crate::seat::client::CLEAR_COMMAND;
use crate::seat::state::{Background, Ending, Seat, Stage};
use crate::seat::{Limits, look, restart, window};
use crate::{budget, text};

/// From this far below a threshold, the end of a turn waits for its last call to reach the transcript.
const NEAR: Tokens = Tokens(35_000);
const LAG: Duration = Duration::from_millis(250);
const STOP_LINE: &str = "STOP: reason=";
const MOST_LISTED: usize = 30;

pub fn step<'a>(
    context: &Context,
    seat: &mut Seat,
    answers: impl Iterator<Item = &'a ToolResult<'a>>,
    halted: bool,
) -> Result<Answer> {
    for answer in answers {
        seat.owner_wrote = Some(context.now);
        let text = serde_json::from_str(answer.response).map_or(answer.response.into(), |Text(text)| text);
        briefing::keep_words(context.home, &seat.name, &text, true)?;
    }
    let limits = Limits::of(seat.role, context.settings);
    if limits.flag.is_some() {
        look::weigh(context, seat, &limits, &seat.session.latest())?;
    }
    if !halted {
        return Ok(Answer::default());
    }
    std::thread::sleep(LAG);
    keep_last_words(context, seat)?;
    seat.session.end_turn(false, context.now);
    brief_at_stop(context, seat)
}

pub fn end(context: &Context, event: &Event, earlier: &Answer, seat: &mut Seat) -> Result<Answer> {
    let Kind::TurnEnded { reply, tasks, timers, .. } = &event.kind else { return Ok(Answer::default()) };
    let (home, now) = (context.home, context.now);
    let id = event.payload.text("prompt_id").or_else(|| event.payload.text("turn_id")).unwrap_or_default();
    let turn = Key::of(reply.as_bytes()).and(id.as_bytes());
    if seat.session.last_turn.replace(turn) == Some(turn) {
        return Ok(Answer::default());
    }
    // The mod's refusal of a request stands where the model's reply would.
    let refused = event.host == Host::Claude && reply.contains(STOP_LINE) && !seat.session.latest().turn_over;
    if refused {
        keep_last_words(context, seat)?;
    }
    seat.background = background(tasks.as_deref().unwrap_or_default(), timers);
    let session = &mut seat.session;
    session.permission_mode = event.payload.get("permission_mode");
    session.model = event.payload.get("model");
    session.first_model = session.first_model.take().or_else(|| session.model.clone());
    let state = budget::standing(home, &context.binding.run).map_or(budget::State::Running, |run| run.state);
    // At the cap, the reply to a request for notes is only the refusal.
    let ending = session.end_turn(!reply.trim().is_empty() && state != budget::State::Stopped, now);
    if ending == Ending::AfterNotes {
        briefing::set_reply_aside(home, &seat.name)?;
    }
    if ending == Ending::Notes {
        briefing::keep_notes(home, &seat.name, reply, now)?;
    } else if !reply.trim().is_empty() && !refused {
        briefing::keep_reply(home, &seat.name, reply)?;
    }
    let mut answer = Answer::default();
    if ending != Ending::Ordinary {
        briefing::write(home, seat, Occasion::Restart, now)?;
        context.log("seat.briefed", format!("seat {}: wrote its brief", seat.name));
        if ending == Ending::Notes && look::route(seat).0.is_none() {
            seat.session.restart.stage = Stage::Clearing { route: None, at: now };
            seat.to_owner
                .push(format!("tokenstile: the brief is saved. Type {CLEAR_COMMAND} to start from it."));
        }
    } else if state == budget::State::Stopped {
        answer = brief_at_stop(context, seat)?;
    } else if earlier.passes() {
        weigh_at_end(context, seat)?;
    }
    if seat.session.attended && !context.observing() {
        answer.to_user.append(&mut seat.to_owner);
    }
    Ok(answer)
}

pub fn cut_short(context: &Context, event: &Event, seat: &mut Seat) -> Result<Answer> {
    if let Kind::Interrupted = event.kind {
        seat.owner_wrote = Some(context.now);
    }
    if seat.session.turn_began.is_some() {
        seat.session.end_turn(false, context.now);
    }
    seat.session.last_turn_failed = matches!(event.kind, Kind::TurnFailed);
    Ok(Answer::default())
}

/// In mid-turn, the latest reply is only in the transcript.
pub fn keep_last_words(context: &Context, seat: &Seat) -> Result<()> {
    let in_turn = seat.session.turn_began.is_some() && seat.session.restart.stage == Stage::Working;
    let words = seat.session.transcript.as_deref().filter(|_| in_turn).and_then(last_words);
    words.map_or(Ok(()), |words| briefing::keep_reply(context.home, &seat.name, &words))
}

/// Written once for each stop, since nothing more happens in a stopped run.
pub fn brief_at_stop(context: &Context, seat: &mut Seat) -> Result<Answer> {
    if !seat.session.unwritten || context.observing() {
        return Ok(Answer::default());
    }
    briefing::write(context.home, seat, Occasion::BudgetStop, context.now)?;
    context.log("seat.briefed", format!("seat {}: wrote its brief at the budget stop", seat.name));
    Ok(Answer::tell_user(format!(
        "tokenstile: `tokenstile seat brief {}` prints where the work stands.",
        seat.name
    )))
}

pub fn compact(context: &Context, seat: &mut Seat, automatic: bool) -> Result<Answer> {
    // On Codex, holding a compaction off would end the turn.
    if automatic && seat.session.host == Host::Claude && restart_can_follow(context, seat) {
        context.log("seat.held_compaction", format!("seat {}: a fresh restart can still follow", seat.name));
        if !context.observing() {
            return Ok(Answer::refuse("tokenstile: a fresh restart follows this turn."));
        }
    }
    if seat.session.restart.stage == Stage::Working && seat.session.unwritten && !context.observing() {
        keep_last_words(context, seat)?;
        briefing::write(context.home, seat, Occasion::Compaction, context.now)?;
        seat.session.unwritten = true;
    }
    Ok(Answer::default())
}

fn restart_can_follow(context: &Context, seat: &Seat) -> bool {
    let Some(window) = seat.session.attended.then(|| window::ours(context.home, seat)).flatten() else {
        return false;
    };
    let limits = Limits::of(seat.role, context.settings);
    // Compaction takes many seconds, and the call that set it off is not in the transcript yet.
    std::thread::sleep(LAG);
    let latest = latest_within(seat, LAG * 8, |latest| latest.context >= Some(limits.restart));
    latest.context.is_some_and(|size| window::has_room(size, window, seat.model_size))
        && restart::cause(seat, &limits, latest.context, context.now).is_some_and(|cause| {
            let sight = look::sight(context, seat, &latest);
            restart::lasting_guard(seat, &limits, cause, &sight, context.now).is_none()
        })
}

/// The look that follows a turn does this too, but under hooks alone it cannot reach the screen, and a
/// headless worker gets no look.
fn weigh_at_end(context: &Context, seat: &mut Seat) -> Result<()> {
    let limits = Limits::of(seat.role, context.settings);
    let may_suggest = seat.session.attended
        && !seat.session.restart.suggested_fresh
        && restart::owner_active(seat, &limits, context.now);
    if !may_suggest && (seat.session.attended || limits.flag.is_none()) {
        return Ok(());
    }
    let latest = latest_within(seat, LAG, |latest| {
        latest.turn_over || latest.context.is_none_or(|size| size + NEAR < limits.restart)
    });
    if let Some(cause) = restart::cause(seat, &limits, latest.context, context.now).filter(|_| may_suggest) {
        restart::suggest_fresh(seat, &limits, cause, context.now);
    }
    look::weigh(context, seat, &limits, &latest)
}

fn latest_within(seat: &Seat, patience: Duration, settled: impl Fn(&Latest) -> bool) -> Latest {
    let began = Instant::now();
    loop {
        let latest = seat.session.latest();
        if settled(&latest) || began.elapsed() >= patience {
            return latest;
        }
        std::thread::sleep(LAG / 10);
    }
}

fn background(tasks: &[BackgroundTask], timers: &[Timer]) -> Background {
    let line = |text: String| text::printable(&text::clip(&text, 400));
    let tasks = tasks.iter().map(|task| line(format!("{} {}: {}", task.kind, task.id, task.description)));
    let listed = timers.iter().map(|timer| line(format!("{}: {}", timer.schedule, timer.prompt)));
    Background {
        tasks: tasks.take(MOST_LISTED).collect(),
        timers: listed.take(MOST_LISTED).collect(),
        timer_prompts: timers.iter().map(|timer| Key::of(timer.prompt.trim())).collect(),
    }
}
