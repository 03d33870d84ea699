//! Records what happens in a seat's session. Nothing here restarts anything: `look` does.

mod prompt;
mod turn;

use anyhow::Result;

pub use self::prompt::intercept;
use super::briefing::{self, Occasion};
pub use super::seating::continued_run;
use super::seating::{self, SEAT_VARIABLE};
use super::state::{Seat, Stage};
use super::{client, codex, look, store, window};
use crate::clock::Time;
use crate::env;
use crate::hook::Context;
use crate::host::{Answer, Event, Host, Kind, Source, ToolResult, Verdict};
use crate::notice::TAG;

pub fn handle(context: &Context, event: &Event, earlier: &Answer) -> Result<Answer> {
    if event.agent.is_some() {
        return Ok(Answer::default());
    }
    // A halted Codex turn goes on to its own end.
    let halted = matches!(earlier.verdict, Verdict::Halt(_)) && event.host == Host::Claude;
    if let (Host::Codex, Kind::Command { .. }) = (event.host, &event.kind) {
        change(context, event, |seat| prompt::typed_in_codex(context, seat))?;
    }
    let is_question = |result: &ToolResult| result.call.name == client::QUESTION_TOOL;
    match &event.kind {
        Kind::SessionStarted { source } => start_session(context, event, *source),
        Kind::SessionEnded { .. } => change(context, event, |seat| end_session(context, event, seat)),
        Kind::Command { ours: true, name, arguments } if name == "fresh" => {
            change(context, event, |seat| prompt::fresh(context, seat, arguments))
        }
        Kind::Prompt { text } => {
            change(context, event, |seat| prompt::arrive(context, event, earlier, seat, text))
        }
        // Only a launched seat is weighed in mid-turn, so that other sessions' steps touch no file here.
        Kind::ToolsDone { results }
            if halted || results.iter().any(is_question) || env::path(SEAT_VARIABLE).is_some() =>
        {
            let answers = results.iter().filter(|result| is_question(result));
            change(context, event, |seat| turn::step(context, seat, answers, halted))
        }
        Kind::TurnEnded { .. } => change(context, event, |seat| turn::end(context, event, earlier, seat)),
        Kind::TurnFailed | Kind::Interrupted => {
            change(context, event, |seat| turn::cut_short(context, event, seat))
        }
        Kind::Compacting { automatic } => {
            change(context, event, |seat| turn::compact(context, seat, *automatic))
        }
        Kind::Relayed { name } if name == "seat.window" => Ok(window::for_mod(context, event)),
        Kind::Relayed { name } if name == "seat.look" => look::for_mod(context, event),
        _ => Ok(Answer::default()),
    }
}

/// When the waiter should next call [`on_deadline`] for this session.
pub fn next_deadline(context: &Context) -> Result<Option<Time>> {
    Ok(look::next_deadline(context))
}

/// `to_model` wakes the model. `event` is the one that armed the waiter.
pub fn on_deadline(context: &Context, _event: &Event) -> Result<Answer> {
    look::for_waiter(context)
}

/// Whether a Codex session has a window of its own to restart in, and so any use for a waiter.
pub fn codex_can_restart(event: &Event) -> bool {
    codex::has_own_terminal(seating::client(event))
}

/// A Codex hook cannot wake the model by its exit. If this fails, the restart is refused for want of a brief.
pub fn wake_codex(context: &Context, prompt: &str) {
    if let Err(error) = codex::queue(&context.binding.session, prompt) {
        context.log("fault", format!("{error:#}"));
    }
}

/// A session whose start we missed takes its seat now.
fn change(
    context: &Context,
    event: &Event,
    change: impl FnOnce(&mut Seat) -> Result<Answer>,
) -> Result<Answer> {
    let mut name = store::name_of(context.home, &event.session);
    if name.is_none()
        && matches!(event.kind, Kind::Prompt { .. } | Kind::Command { .. } | Kind::TurnEnded { .. })
    {
        seating::sit(context, event)?;
        name = store::name_of(context.home, &event.session);
    }
    let model_size = event.payload.object("context_window").get("context_window_size");
    let change = |seat: &mut Seat| {
        seat.model_size = model_size.or(seat.model_size);
        change(seat)
    };
    name.map_or_else(
        || Ok(Answer::default()),
        |name| store::update(context.home, &name, &event.session, change),
    )
}

fn start_session(context: &Context, event: &Event, source: Source) -> Result<Answer> {
    let mut answer = Answer::default();
    if source != Source::Compact {
        answer = seating::sit(context, event)?;
        window::keep_from_shell()?;
    }
    let lacks_guidance = !matches!(source, Source::Resume | Source::Fork) && !context.observing();
    // It rests on notices that wake a seat, and Codex has none.
    if event.host == Host::Claude
        && lacks_guidance
        && store::peek_current(context.home, &event.session).is_some_and(|seat| seat.assigned)
    {
        answer.to_model.push(guidance());
    }
    Ok(answer)
}

/// The skill's advice for agents in a fleet. The skill itself is hidden from the model, so that it
/// costs a plain session nothing.
fn guidance() -> String {
    let sections = include_str!("../../../skill/SKILL.md").split("\n## ");
    let wanted =
        sections.filter(|section| section.starts_with("Reporting") || section.starts_with("Waiting"));
    wanted.fold(format!("{TAG} How seats work here.\n"), |text, section| text + "\n## " + section)
}

fn end_session(context: &Context, event: &Event, seat: &mut Seat) -> Result<Answer> {
    seat.session.ended = true;
    // Leaving by `/exit` or `/clear` is the owner's choice. A signal leaves a restart to the next launch.
    let left_by_owner = event.payload.text("reason").is_some_and(|reason| reason != "other");
    if !matches!(seat.session.restart.stage, Stage::Clearing { .. }) && left_by_owner {
        seat.session.restart.give_up();
    }
    if seat.session.unwritten && seat.session.restart.stage == Stage::Working && !context.observing() {
        turn::keep_last_words(context, seat)?;
        briefing::write(context.home, seat, Occasion::SessionEnd, context.now)?;
    }
    Ok(Answer::default())
}
