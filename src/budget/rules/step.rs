//! Admitting one request of one lane.

use super::lifecycle;
use crate::amount::Tokens;
use crate::budget::lane::{Ending, Lane, LaneId, Role, Stage};
use crate::budget::run::{Phase, Run, Stop};
use crate::budget::words;
use crate::clock::Time;
use crate::host::Answer;

/// Within this many calls of the end of its room, a lane is admitted on fresh figures only.
const CLOSE: u64 = 4;
/// Left unspent against a last call that outgrows its projection, and the host's small side calls.
const MARGIN: Tokens = Tokens(50_000);

#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// The prompt or tool output that joins the conversation.
    pub added: Tokens,
    pub attended: bool,
    /// The host may send the conversation once more after the turn, unasked.
    pub echoed: bool,
    pub now: Time,
}

/// Three characters a token errs high for prose and is about right for code.
pub fn tokens_in(text: &str) -> Tokens {
    Tokens(text.len() as u64 / 3)
}

pub fn admit(run: &mut Run, id: &LaneId, step: Step) -> Answer {
    let Some(position) = run.lanes.iter().position(|lane| lane.id == *id) else { return Answer::default() };
    let mut answer = match run.lanes[position].role {
        Role::Root => admit_root(run, position, step),
        _ => admit_agent(run, position, step),
    };
    if answer.passes() {
        let notes = run.cut_short.extract_if(.., |note| note.parent == *id);
        answer.to_model.splice(..0, notes.map(|note| words::cut_short(&note)));
    }
    answer
}

/// Whether a decision about this lane is close enough that stale figures could change it.
pub fn is_close(run: &Run, lane: &Lane, added: Tokens) -> bool {
    run.is_capped() && working_room(run, lane) < lane.project(added) * CLOSE
}

/// Room for the lane's coming requests: its own reservation, then free room, never a sibling's.
fn working_room(run: &Run, lane: &Lane) -> Tokens {
    // The root may have begun on the tail, which must not shrink a reservation already given.
    let own = (lane.reservation - lane.spent).min(run.room(run.stop_overhead(), lane.held()));
    run.room(run.tail(), lane.held()).max(own) - lane.unrecorded()
}

fn admit_root(run: &mut Run, position: usize, step: Step) -> Answer {
    if run.stop().is_some() {
        return Answer::halt(words::stopped(run, step.attended));
    }
    let lane = &run.lanes[position];
    let (projected, same_request) = (lane.project(step.added), lane.in_flight());
    let fits = |kept| projected + lane.unrecorded() <= run.room(kept, lane.held());
    let for_stopping = run.root_call + if step.echoed { run.root_call } else { MARGIN.min(run.root_call) };
    let phase = if fits(run.tail()) {
        Phase::Running
    } else if fits(for_stopping) {
        Phase::WindingDown
    } else if fits(Tokens::ZERO) && (same_request || run.terms.phase != Phase::LastCall) {
        Phase::LastCall
    } else {
        run.lanes[position].end(Ending::Failed, step.now);
        if run.dispatches_open() > 0 {
            // They may hand room back, and their reports are worth waking for.
            run.terms.phase = Phase::LastCall;
            return Answer::halt(words::paused(run));
        }
        stop(run, projected, step.now);
        return Answer::halt(words::stopped(run, step.attended));
    };
    run.lanes[position].send(projected);
    enter(run, phase)
}

fn enter(run: &mut Run, phase: Phase) -> Answer {
    let was_warned = std::mem::replace(&mut run.root_warned, phase != Phase::Running);
    let changed = std::mem::replace(&mut run.terms.phase, phase) != run.terms.phase;
    let (kind, text) = match run.terms.phase {
        Phase::Running if was_warned => ("budget.room_again", words::room_again(run)),
        Phase::WindingDown if changed => ("budget.winding_down", words::wind_down(run)),
        Phase::LastCall if changed => ("budget.last_call", words::last_call(run)),
        _ => return Answer::default(),
    };
    run.log(kind, text.trim_start_matches("tokenstile: "));
    Answer::tell_model(text)
}

fn stop(run: &mut Run, projected: Tokens, now: Time) {
    let (reason, next) = ("budget_exhausted".to_owned(), "step".to_owned());
    run.terms.phase = Phase::Stopped(Stop { at: now, reason, next, projected, recover: None });
    run.log("budget.stopped", words::stop_lines(run, false).unwrap_or_default());
}

fn admit_agent(run: &mut Run, position: usize, step: Step) -> Answer {
    let lane = &run.lanes[position];
    let projected = lane.project(step.added);
    let may_work = run.stop().is_none() && projected * 2 + lane.growth() <= working_room(run, lane);
    // A report saves work already paid for, so it may dip into the tail.
    let may_report = projected + lane.unrecorded() <= run.room(run.stop_overhead() / 2, lane.held());
    let was = lane.stage;
    let stage = match was {
        _ if !run.is_capped() => Stage::Working,
        Stage::Reporting if lane.in_flight() => Stage::Reporting,
        _ if may_work => Stage::Working,
        Stage::Working if may_report => Stage::Reporting,
        _ => Stage::Halted,
    };
    let (id, spent) = (lane.id.clone(), lane.spent.short());
    run.lanes[position].stage = stage;
    if stage == Stage::Halted {
        lifecycle::end(run, &id, Ending::Failed, step.now);
        if was != Stage::Halted {
            run.log("budget.halted", format!("{id} was stopped after {spent}"));
        }
        return Answer::halt(words::agent_halted());
    }
    run.lanes[position].send(projected);
    match (was, stage) {
        (Stage::Working, Stage::Reporting) => {
            run.log("budget.report_now", format!("{id} was told to report after {spent}"));
            Answer::tell_model(words::REPORT_NOW)
        }
        (Stage::Reporting, Stage::Working) => Answer::tell_model(words::room_again(run)),
        _ => Answer::default(),
    }
}

/// A compaction is one more call at the lane's full size. One that does not fit is put off, and the
/// request that was admitted goes out as it is. One that the owner asks for may use the tail.
pub fn admit_compaction(run: &mut Run, id: &LaneId, automatic: bool) -> Answer {
    let Some(lane) = run.lane(id).filter(|lane| run.is_capped() && lane.compacting.is_zero()) else {
        return Answer::default();
    };
    let call = lane.project(Tokens::ZERO);
    // It would also replace the request for a report with a summary.
    let finishing = if lane.role == Role::Root {
        run.terms.phase != Phase::Running
    } else {
        lane.stage != Stage::Working
    };
    let room = if automatic {
        working_room(run, lane) + lane.unrecorded()
    } else {
        run.room(Tokens::ZERO, lane.held())
    };
    if automatic && finishing || lane.committed() + call > room {
        run.log("budget.compaction", format!("{id} has no room for a compaction of {}", call.short()));
        return Answer::refuse("tokenstile: there is no room under the token cap to compact.");
    }
    run.change_lane(id, |lane| lane.compacting = call);
    Answer::default()
}

/// The root has ended its turn. A run that has wound down stops here, unless reports are on their way.
pub fn root_finished(run: &mut Run, id: &LaneId, continued: bool, step: Step) -> Answer {
    let Some(lane) = run.lane(id).filter(|_| run.is_capped()) else { return Answer::default() };
    let projected = lane.project(Tokens::ZERO);
    let waiting = run.dispatches_open() > 0 || !run.reports_due.is_empty();
    match run.terms.phase {
        Phase::Stopped(_) => {}
        _ if projected <= run.free() => return Answer::default(),
        // Another plugin's Stop hook is keeping the turn alive, with no event that we could refuse.
        _ if continued && projected > run.room(run.stop_overhead(), Tokens::ZERO) => {
            stop(run, projected, step.now)
        }
        Phase::Running => return Answer::default(),
        _ if waiting => return Answer::default(),
        _ => stop(run, projected, step.now),
    }
    let text = words::stopped(run, step.attended);
    if continued { Answer::halt(text) } else { Answer::tell_user(text) }
}

/// The root's client has exited. A run that had no room left by then is stopped, so that a script can tell.
pub fn root_left(run: &mut Run, now: Time) {
    if matches!(run.terms.phase, Phase::WindingDown | Phase::LastCall) {
        // A root that was paused for its agents' sake was cut off too, whatever they handed back.
        if run.terms.phase == Phase::LastCall || run.root_call > run.free() {
            stop(run, run.root_call, now);
        } else {
            run.terms.phase = Phase::Running;
        }
    }
}
