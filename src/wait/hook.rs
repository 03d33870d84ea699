//! The wait rules' share of each event.

use anyhow::Result;

use super::classify::{SHORTEST_WAIT, Wait};
use super::guard::{self, Caller, Route, Ruling};
use super::lease::{self, rules::Signal};
use super::polling::Streak;
use super::{DEFAULT_FOREGROUND, FOREGROUND, GUARD, advice};
use crate::clock::Span;
use crate::env;
use crate::hook::Context;
use crate::host::{Answer, Event, Host, Kind, ToolCall, ToolResult, Verdict};
use crate::settings::Switch;
use crate::store::{Journal, JournalError};

/// Claude Code's limit on a foreground command, and the variable that moves it.
const LONGEST_BLOCK: Span = Span::minutes(10);
const LONGEST_BLOCK_MS: &str = "BASH_MAX_TIMEOUT_MS";
/// With this set, a command's timeout kills it.
const NO_BACKGROUND_TASKS: &str = "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS";
const CODEX_SLEEP: &str = "clocksleep";

pub fn handle(context: &Context, event: &Event, earlier: &Answer) -> Result<Answer> {
    let mut answer = match &event.kind {
        Kind::ToolRequested { call } if earlier.passes() => guard_call(context, event, call),
        Kind::ToolsDone { results } if earlier.passes() => notice_polling(context, event, results)?,
        _ => Answer::default(),
    };
    if let Some(signal) = lease_signal(event, earlier)
        && lease::is_followed(context.home, &event.session)
    {
        for resource in lease::signal(context.home, &event.session, &signal, context.now)? {
            context
                .log("wait.lease-lapsed", format!("The lease on {resource} lapsed while the seat was idle."));
            answer.to_model.push(format!(
                "tokenstile: your lease on {resource} lapsed while you were idle. Acquire it again before you use it."
            ));
        }
    }
    Ok(if context.observing() { Answer::default() } else { answer })
}

fn is_on(context: &Context) -> bool {
    context.settings.get_or(&GUARD, Switch::On) == Switch::On
}

/// `patience` is how long an attended wait stays in the foreground.
fn route(event: &Event, patience: Span) -> Route {
    let has_background = env::text(NO_BACKGROUND_TASKS).is_none_or(|value| matches!(&*value, "0" | "false"));
    match event.host {
        Host::Codex => Route::Cell,
        Host::Claude if event.attended == Some(true) && event.agent.is_none() && has_background => {
            Route::Notice(patience)
        }
        Host::Claude => Route::Block(
            env::text(LONGEST_BLOCK_MS).and_then(|ms| ms.parse().ok()).map_or(LONGEST_BLOCK, Span),
        ),
    }
}

fn guard_call(context: &Context, event: &Event, call: &ToolCall) -> Answer {
    let command = call.shell_command().unwrap_or_default();
    if let Some(agent) = event.agent.as_ref().filter(|_| guard::leases_namelessly(&command)) {
        context.log("wait.refused", "A subagent's lease command had no --as.");
        return Answer::refuse(advice::about_nameless_lease(agent));
    }
    let millis = |field| call.input.get::<f64>(field).map(|millis| Span(millis as u64));
    let caller = Caller {
        route: route(event, Span::ZERO),
        in_background: call.input.flag("run_in_background"),
        timeout: millis("timeout"),
    };
    let ruling = match millis("duration_ms").filter(|_| call.name == CODEX_SLEEP) {
        Some(length) if length >= SHORTEST_WAIT => Ruling::Refuse(Wait::Blind(length)),
        _ => guard::judge(&command, &caller),
    };
    // Settings are read only now, so that an ordinary command costs no file.
    let ruling = match ruling {
        Ruling::Detach(_) => {
            let patience = context.settings.get_or(&FOREGROUND, DEFAULT_FOREGROUND).max(Span::seconds(1));
            guard::judge(&command, &Caller { route: route(event, patience), ..caller })
        }
        ruling => ruling,
    };
    let Some(text) = advice::about(ruling, &command, caller.route).filter(|_| is_on(context)) else {
        return Answer::default();
    };
    // The command is left out of the log: it may hold secrets, and the call's id finds it.
    let (kind, what) = describe(ruling);
    context.log(kind, format!("{what} (call {}).", call.id));
    match ruling {
        Ruling::Refuse(_) => Answer::refuse(text),
        Ruling::Detach(timeout) | Ruling::Block(timeout) => Answer {
            input_changes: [("timeout".to_owned(), timeout.0.into())].into_iter().collect(),
            ..Answer::tell_model(text)
        },
        _ => Answer::tell_model(text),
    }
}

fn describe(ruling: Ruling) -> (&'static str, String) {
    match ruling {
        Ruling::Refuse(Wait::Blind(length)) => ("wait.refused", format!("Refused a blind wait of {length}")),
        Ruling::Refuse(_) => ("wait.refused", "Refused a command that never ends".into()),
        Ruling::Detach(after) => ("wait.detached", format!("A wait goes to the background after {after}")),
        Ruling::Block(longest) => ("wait.extended", format!("A wait may block for {longest}")),
        Ruling::AdviseAgainstTimer(length) => ("wait.timer", format!("Advised against a timer of {length}")),
        Ruling::AdviseCell | Ruling::Pass => ("wait.advised", "Advised waiting in one cell".into()),
    }
}

fn notice_polling(context: &Context, event: &Event, batch: &[ToolResult]) -> Result<Answer> {
    let thread = event.agent.as_ref().map_or("main", |agent| agent.as_str());
    let path = context.home.join(format!("sessions/{}/looks-{thread}.jsonl", event.session));
    let turn = event.payload.text("prompt_id").or_else(|| event.payload.text("turn_id")).unwrap_or_default();
    let mut journal = Journal::<Streak>::lock(&path)?;
    let mut streak = match journal.load() {
        Err(JournalError::Damaged { .. }) => Streak::default(),
        streak => streak?.unwrap_or_default(),
    };
    let looks = streak.add(&turn, batch);
    journal.save(&streak)?;
    let Some(looks) = looks.filter(|_| is_on(context)) else { return Ok(Answer::default()) };
    context.log("wait.polling", format!("The same look was taken {looks} times running."));
    let command = batch.iter().find_map(|result| result.call.shell_command()).unwrap_or_default();
    Ok(Answer::tell_model(advice::about_polling(looks, &command, route(event, DEFAULT_FOREGROUND))))
}

fn lease_signal(event: &Event, earlier: &Answer) -> Option<Signal> {
    let agent = || event.agent.clone();
    Some(match &event.kind {
        // A prompt that is dropped or held starts no turn.
        Kind::Prompt { .. } if earlier.passes() => Signal::Working(None),
        Kind::ToolsDone { .. } if earlier.passes() => Signal::Working(agent()),
        Kind::AgentStarted { .. } => Signal::Working(agent()),
        Kind::TurnEnded { .. } if matches!(earlier.verdict, Verdict::Refuse(_)) => return None,
        Kind::TurnEnded { tasks: Some(tasks), .. } if event.agent.is_none() => {
            Signal::StoppedBeside(tasks.iter().filter_map(|task| task.id.parse().ok()).collect())
        }
        // A halted turn has no end of its own.
        Kind::TurnEnded { .. } | Kind::TurnFailed | Kind::ToolsDone { .. } => Signal::Stopped(agent()),
        Kind::AgentEnded => Signal::Stopped(Some(agent()?)),
        // An agent that survives the interrupt shows itself with its next tool.
        Kind::Interrupted => Signal::StoppedBeside(Vec::new()),
        Kind::Waiting { reason } if reason == "idle_prompt" => Signal::Stopped(None),
        Kind::SessionEnded { .. } => Signal::Ended,
        _ => return None,
    })
}
