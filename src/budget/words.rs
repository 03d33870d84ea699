//! What the model and the owner are told. Each text says what happened and what to do next, and
//! none invites a retry.

use super::protocol::MeterKind;
use super::protocol::plan::StepId;
use super::protocol::rules::admit::BUDGET_EXHAUSTED;
use super::run::{CutShort, Doubt};
use super::{LaneId, Run};
use crate::amount::Tokens;
use crate::failure::Code;
use crate::handoff::returns::Status;

pub fn agents(count: usize) -> String {
    format!("{count} agent{}", if count == 1 { "" } else { "s" })
}

fn spend(run: &Run) -> String {
    format!("{} of its {} token cap", run.used().short(), run.terms.cap.short())
}

/// `fitting` of the `count` agents in the batch would have been admitted.
pub fn batch_refused(run: &Run, count: usize, projected: Tokens, free: Tokens, fitting: usize) -> String {
    let advice = match (fitting, run.dispatches_open()) {
        (0, 0) => "Another dispatch will be refused too: do the work here, or finish and say what is left."
            .to_owned(),
        (0, open) => {
            format!("{} at work may leave room on finishing. Until then, work here or wait.", agents(open))
        }
        _ => format!("{fitting} of the {count} would fit: dispatch only that many, or do the work here."),
    };
    format!(
        "{}: tokenstile started nothing. {} would need about {} tokens and {} is free; the run has used {}. \
         {advice} Only the owner can raise the cap.",
        Code::BudgetCapReached,
        agents(count),
        projected.short(),
        free.short(),
        spend(run),
    )
}

pub fn workflow_refused() -> String {
    let problem = "a workflow's agents cannot be held to the token cap without the tokenstile mod, which is not running";
    let repair =
        "Use the Agent tool for this work. The owner can allow workflows with ungated_workflows = \"on\".";
    Code::BudgetMeterUnavailable.because(problem, repair).to_string()
}

pub fn hookless_child_refused() -> String {
    let problem =
        "a child started with --bare or --safe-mode runs no hooks, so the token cap could not stop it";
    Code::BudgetMeterUnavailable
        .because(problem, "Start it without that flag, or use the Agent tool.")
        .to_string()
}

pub fn no_transcript() -> String {
    let problem = "this session has a token cap but writes no transcript, so its steps are estimated and no agent starts";
    let repair = "Do the work here. The owner can restart without --no-session-persistence.";
    Code::BudgetMeterUnavailable.because(problem, repair).to_string()
}

pub fn doubt(doubt: &Doubt) -> String {
    match doubt {
        Doubt::BadSetting(failure) => {
            format!("{failure} Or type /cap with an amount, or /cap none, for this run.")
        }
        Doubt::LostLedger => ledger_unusable("this run had a cap, and its journal and log are both damaged"),
    }
}

pub fn ledger_unusable(problem: &str) -> String {
    let repair = "No agent starts until this is mended, so do the work here. The owner can run `tokenstile doctor`, \
                  then set the cap again with /cap.";
    Code::BudgetLedgerInvalid.because(problem, repair).to_string()
}

pub const REPORT_NOW: &str = "tokenstile: your share of the run's token cap is spent, and this is your last reply. \
    Give your report now: what you found or changed, and what is left. No request follows a tool call.";

pub fn agent_halted() -> String {
    format!(
        "{}: tokenstile stopped this agent at the run's token cap. Its work is unfinished.",
        Code::BudgetCapReached
    )
}

pub fn cut_short(note: &CutShort) -> String {
    let outcome = if note.reported {
        "was told to report early, so its report may be partial"
    } else {
        "was stopped before it reported, so its result is not a finished report"
    };
    let agent = LaneId::Agent(note.agent.clone());
    format!(
        "tokenstile: {agent} ran out of room under the token cap and {outcome}. Do not start it again under this cap."
    )
}

pub fn wind_down(run: &Run) -> String {
    match run.dispatches_open() {
        0 => format!(
            "tokenstile: this run has used {} and is winding down. Start nothing new. Save your work, then end your \
             turn with a brief: what is done, what is left, and the next step.",
            spend(run)
        ),
        open => format!(
            "tokenstile: this run has used {}, and the rest is held by {} at work. Start nothing new. Save your work \
             and end your turn; their reports will wake you.",
            spend(run),
            agents(open)
        ),
    }
}

pub fn last_call(run: &Run) -> String {
    format!(
        "tokenstile: this run has used {}, and this is your last reply. Call no tool. Say what is done, what is \
         left, and the next step.",
        spend(run)
    )
}

pub fn room_again(run: &Run) -> String {
    format!(
        "tokenstile: there is room again; this run has used {}. The wind-down is over: go on where you stopped. \
         SendMessage resumes an agent that was cut short.",
        spend(run)
    )
}

pub fn paused(run: &Run) -> String {
    let open = agents(run.dispatches_open());
    format!(
        "tokenstile: the main thread is paused, because what is left of the token cap is held by {open} at work."
    )
}

/// Enough to be worth resuming: half the cap again, and at least ten more of what did not fit.
fn recover_cap(run: &Run, projected: Tokens) -> Tokens {
    run.cap_admitting((run.terms.cap.0.unwrap_or_default() / 2).max(projected * 10))
}

/// The STOP and RECOVER lines of a stopped run. `attended` picks a slash command over a shell one.
pub fn stop_lines(run: &Run, attended: bool) -> Option<String> {
    let stop = run.any_stop()?;
    let cap = recover_cap(run, stop.projected);
    let recover = match &stop.recover {
        Some(recover) => recover.clone(),
        None if run.terms.shipping => format!("/ship --resume {} --token-cap {cap}", run.id),
        None if attended => format!("/cap {cap}"),
        None => format!("tokenstile cap {cap} --run {}", run.id),
    };
    Some(format!(
        "STOP: reason={} spent={} reserved={} unknown={} admission_cap={} next={} projected={}\nRECOVER: {recover}",
        stop.reason,
        run.used(),
        run.reserved(),
        run.unknown(),
        run.terms.cap,
        stop.next,
        stop.projected,
    ))
}

pub fn stopped(run: &Run, attended: bool) -> String {
    format!(
        "{}: tokenstile stopped this run at {}. Raise the cap and the next prompt goes on from here.\n{}",
        Code::BudgetCapReached,
        spend(run),
        stop_lines(run, attended).unwrap_or_default()
    )
}

pub const CLEAR_THE_BOX: &str =
    "\nIf your prompt is back in the input box, clear it (Ctrl-U) before you type that.";

pub fn result_line(run: &Run, status: Status) -> String {
    format!("GSTACK_RESULT: skill={} status={status} run={}", run.protocol.plan().name, run.id)
}

/// What a protocol command prints when the run has stopped.
pub fn protocol_stop(run: &Run) -> Vec<String> {
    let code = run.any_stop().filter(|stop| stop.reason == BUDGET_EXHAUSTED).map(|stop| {
        format!(
            "{}: {} does not fit under the cap. Only the owner can raise it.",
            Code::BudgetCapReached,
            stop.next
        )
    });
    [code, stop_lines(run, false), Some(result_line(run, Status::Incomplete))].into_iter().flatten().collect()
}

pub fn handoff_command(run: &Run, from: &StepId, to: &StepId) -> String {
    let reading = run.protocol.reading.filter(|_| run.protocol.meter == MeterKind::Capy);
    let reading = reading.map(|reading| format!(" --reading {reading}")).unwrap_or_default();
    format!("tokenstile handoff --run {} --from {from} --to {to}{reading}", run.id)
}

pub fn delegation_due(run: &Run, from: &StepId, to: &StepId) -> String {
    format!(
        "tokenstile: each call now costs {}, so steps {from}-{to} are due to go to a fresh child. When you reach step \
         {from}, run `{}` with --base, then `tokenstile launch --in` the brief that it prints.",
        run.root_call.short(),
        handoff_command(run, from, to)
    )
}
