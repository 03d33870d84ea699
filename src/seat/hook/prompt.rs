//! Prompts: the owner's words, `/fresh`, and the brief on its way in.

use anyhow::Result;

use crate::handoff::brief::bounded;
use crate::hook::Context;
use crate::host::{Answer, Event, Host, Kind, Verdict};
use crate::ids::Key;
use crate::meter::latest::was_told;
use crate::notice::{self, Origin, TAG, WakeSource};
use crate::seat::briefing::{self, ASK_MARK, BRIEF_MARK, Occasion};
use crate::seat::client::ATTACHMENT_LIMIT;
use crate::seat::delivery::Handling;
use crate::seat::restart::PATIENCE;
use crate::seat::route::{Route, terminal};
use crate::seat::state::{Order, Seat, Stage, TRANSCRIPT_LAG};
use crate::seat::{Cause, Role, codex, flags, look, store};
use crate::{budget, wait};

/// Answers a brief that is to make no request, before any other part takes it for a step.
pub fn intercept(context: &Context, event: &Event) -> Result<Option<Answer>> {
    let Kind::Prompt { text } = &event.kind else { return Ok(None) };
    let name = is_ours(text, BRIEF_MARK).then(|| store::name_of(context.home, &event.session)).flatten();
    let Some(name) = name else { return Ok(None) };
    store::update(context.home, &name, &event.session, |seat| {
        let handling = seat.delivery.as_mut().map(|delivery| delivery.on_brief(Key::of(text.as_bytes())));
        Ok(handling.and_then(without_request))
    })
}

pub fn arrive(
    context: &Context,
    event: &Event,
    earlier: &Answer,
    seat: &mut Seat,
    text: &str,
) -> Result<Answer> {
    let (home, now) = (context.home, context.now);
    // Timers outlive a clear, and the new session has not listed them yet.
    let scheduled = seat.background.timer_prompts.contains(&Key::of(text.trim()));
    let by_owner = notice::origin(home, event) == Origin::Owner && !scheduled;
    let asks_for_notes = is_ours(text, ASK_MARK);
    note_empty_box(context, seat, by_owner, is_ours(text, BRIEF_MARK) || text == codex::CARRY_ON);
    if by_owner {
        seat.owner_wrote = Some(now);
        // The client submits our commands before it expands them, and they may make no request.
        if is_our_command(text) {
            return Ok(Answer::default());
        }
        if !matches!(earlier.verdict, Verdict::Refuse(_)) {
            briefing::keep_words(home, &seat.name, text, false)?;
            call_off_clear(context, seat);
        }
    }
    if let Verdict::Halt(_) = earlier.verdict {
        return super::turn::brief_at_stop(context, seat);
    }
    if !earlier.passes() {
        return Ok(Answer::default());
    }
    if asks_for_notes {
        match seat.session.restart.stage {
            Stage::Asked | Stage::Answering => seat.session.restart.stage = Stage::Answering,
            _ => return Ok(Answer::refuse("tokenstile: the restart that this was for is off.")),
        }
    } else if missed_notes(context, seat) {
        seat.session.restart.give_up();
    }
    let mut answer = deliver(context, earlier, seat, text);
    if !answer.passes() {
        return Ok(answer);
    }
    seat.session.begin_turn(now);
    if seat.role == Role::Worker && (by_owner || notice::wake_source(text) == WakeSource::WorkerReport) {
        let flag = seat.work.hear(text);
        flags::post(context, seat, flag)?;
    }
    // A turn that only writes notes would take the flags to its grave.
    if seat.session.restart.stage == Stage::Working && !context.observing() {
        answer.to_model.extend(flags::collect(home, seat));
    }
    answer.to_user.append(&mut seat.to_owner);
    Ok(answer)
}

/// The turn that wrote the notes ended with no hook to keep them. The next reply must not pass for them.
fn missed_notes(context: &Context, seat: &Seat) -> bool {
    let session = &seat.session;
    session.restart.stage == Stage::Answering
        && session.turn_began.is_some_and(|began| context.now.distance(began) >= TRANSCRIPT_LAG)
        && session.latest().turn_over
}

/// Codex's prompt that is one of our commands comes as no other event.
pub fn typed_in_codex(context: &Context, seat: &mut Seat) -> Result<Answer> {
    seat.owner_wrote = Some(context.now);
    note_empty_box(context, seat, true, false);
    Ok(Answer::default())
}

/// `/fresh` goes through as a prompt, with the request for notes attached.
pub fn fresh(context: &Context, seat: &mut Seat, arguments: &str) -> Result<Answer> {
    let (home, now) = (context.home, context.now);
    let held = wait::held_by(home, &context.binding.session)?;
    let standing = budget::standing(home, &context.binding.run);
    let obstacle = if context.observing() {
        context.log("seat.asked", format!("seat {}: /fresh", seat.name));
        "tokenstile is in observe mode".to_owned()
    } else if !seat.session.attended {
        "only an interactive session is restarted".to_owned()
    } else if standing.is_some_and(|standing| standing.state != budget::State::Running) {
        "the run is at its cap. Raise it with /cap first; `tokenstile seat brief` prints the brief".to_owned()
    } else if !held.is_empty() {
        format!("this session holds {}. Release that first", crate::text::printable(&held.join(", ")))
    } else if seat.session.turns == 0 && seat.session.latest() == Default::default() {
        "this session is fresh already".to_owned()
    } else {
        if !arguments.trim().is_empty() {
            briefing::keep_words(home, &seat.name, arguments, true)?;
        }
        briefing::write(home, seat, Occasion::Restart, now)?;
        seat.session.begin_turn(now);
        let restart = &mut seat.session.restart;
        restart.ask(now);
        (restart.stage, restart.order) = (Stage::Answering, Some(Order { retire: false, by_owner: true }));
        context.log("seat.asked", format!("seat {}: asked for its notes by /fresh", seat.name));
        return Ok(Answer::tell_model(format!("{TAG} {}", briefing::request_for_notes(Cause::Ordered))));
    };
    Ok(Answer::refuse(seat.session.spell(format!("/fresh did nothing: {obstacle}."))))
}

fn deliver(context: &Context, earlier: &Answer, seat: &mut Seat, text: &str) -> Answer {
    let (home, prompt) = (context.home, Key::of(text));
    let is_brief = is_ours(text, BRIEF_MARK);
    // Another hook may have blocked the prompt that the brief went with.
    let settled = seat.session.turn_began.is_some_and(|began| context.now.distance(began) >= TRANSCRIPT_LAG);
    if let Some(delivery) = seat.delivery.as_mut().filter(|_| settled && !seat.session.heard_brief()) {
        delivery.reopen();
    }
    if let (Some(delivery), Some(transcript)) = (&mut seat.delivery, &seat.session.transcript) {
        delivery.confirm(context.now, || transcript.exists() && !was_told(transcript, BRIEF_MARK));
    }
    let Some(delivery) = seat.delivery.as_mut().filter(|delivery| is_brief || delivery.is_owed()) else {
        return Answer::default();
    };
    let brief = briefing::read(home, &seat.name).unwrap_or_else(|error| format!("It is lost: {error}."));
    let taken: usize = earlier.to_model.iter().map(String::len).sum();
    // The rest is for the warning about pins and for flags.
    let room = match seat.session.host {
        Host::Claude => ATTACHMENT_LIMIT.saturating_sub(taken + 1_500),
        Host::Codex => usize::MAX,
    };
    let handling = if is_brief {
        delivery.on_brief(prompt)
    } else {
        delivery.on_other_prompt(brief.len() <= room, context.now)
    };
    let mut answer = match handling {
        Handling::Arrives => Answer::default(),
        Handling::Attach if brief.len() <= room => {
            Answer::tell_model(format!("{TAG} {BRIEF_MARK}.\n\n{brief}"))
        }
        Handling::Attach => Answer::tell_model(format!(
            "{TAG} {BRIEF_MARK}, with its middle cut. Run `tokenstile seat brief` to read it all.\n\n{}",
            bounded(&brief, room)
        )),
        Handling::Hold if !is_brief => {
            return Answer::halt("tokenstile: this goes out in a moment, with the brief.");
        }
        other => return without_request(other).unwrap_or_default(),
    };
    delivery.delivered(prompt, context.now);
    context.log(
        "seat.delivered",
        format!("seat {}: the brief of {} bytes was delivered", seat.name, brief.len()),
    );
    answer.to_model.extend(briefing::moved_pins(home, &seat.name).map(|warning| format!("{TAG} {warning}")));
    answer
}

fn without_request(handling: Handling) -> Option<Answer> {
    match handling {
        Handling::Hold => Some(Answer::halt("tokenstile: the brief will go with your next prompt.")),
        Handling::Drop => Some(Answer::refuse("tokenstile: the brief has arrived already.")),
        Handling::Pass | Handling::Arrives | Handling::Attach => None,
    }
}

/// For the wrapper's route. The box is empty in a new client, and when a prompt has just left it; a
/// queued prompt left it long ago.
fn note_empty_box(context: &Context, seat: &mut Seat, by_owner: bool, is_brief: bool) {
    let (Some(launch), Some(client)) = (seat.launch.as_mut(), seat.session.client) else { return };
    let from_command_line = std::mem::take(&mut launch.prompt_pending);
    if !seat.session.at_rest || !seat.session.attended {
        return;
    }
    if from_command_line || is_brief {
        if look::route(seat).0 == Some(Route::Wrapper) && context.now < seat.session.started + PATIENCE {
            terminal::mark_empty_after_start(client, || true);
        }
    } else if by_owner {
        terminal::mark_empty(client);
    }
}

/// The owner works on in the old session, so their next `/clear` is their own.
fn call_off_clear(context: &Context, seat: &mut Seat) {
    let restart = &mut seat.session.restart;
    if matches!(restart.stage, Stage::Clearing { route, at } if route.is_none() || context.now >= at + PATIENCE)
    {
        (restart.stage, restart.order) = (Stage::Briefed, None);
    }
}

/// Whether we submitted this prompt, and its first words are `mark`.
fn is_ours(text: &str, mark: &str) -> bool {
    notice::wake_source(text) == WakeSource::Timer
        && text.split_once(TAG).is_some_and(|(_, rest)| rest.trim_start().starts_with(mark))
}

fn is_our_command(text: &str) -> bool {
    let name = text.split_whitespace().next().and_then(|word| word.strip_prefix('/'));
    name.is_some_and(|name| name.starts_with("tokenstile:") || ["budget", "cap", "fresh"].contains(&name))
}
