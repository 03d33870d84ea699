//! The cap under hooks: each event, to the rule that it calls for.

mod codex;
mod commands;
mod gate;
mod start;
mod steps;

use std::time::{Duration, Instant};

use anyhow::Result;

use super::lane::{Ending, LaneId, Role};
use super::rules::{lifecycle, step};
use super::{Ledger, configured_cap, protocol, recovery, words};
use crate::hook::Context;
use crate::host::{Answer, Dispatch, Event, Host, Kind, Source};
use crate::settings::{MODE, Mode, Settings};

pub fn handle(context: &Context, event: &Event, earlier: &Answer) -> Result<Answer> {
    let dispatches = dispatches_in(event);
    let concerns_cap = match &event.kind {
        _ if event.host == Host::Codex && codex::is_step(event) => codex::concerns_cap(context, event),
        Kind::ToolRequested { .. } => !dispatches.is_empty(),
        Kind::Prompt { .. } => earlier.passes(),
        Kind::ToolReturned { launch, .. } => launch.is_some(),
        Kind::Relayed { name } => name == "budget.command",
        Kind::Waiting { .. } => false,
        _ => true,
    };
    if !concerns_cap {
        return Ok(Answer::default());
    }
    let visit = Visit::new(context, event);
    let decided = match event.host {
        Host::Claude => visit.decide(&dispatches),
        Host::Codex => visit.decide_for_codex(&dispatches),
    };
    match decided {
        Ok(_)
            if context.observing()
                && !matches!(event.kind, Kind::Command { ours: true, .. } | Kind::Relayed { .. }) =>
        {
            Ok(Answer::default())
        }
        Ok(answer) => Ok(answer),
        Err(error) => {
            let capped =
                recovery::was_capped(context.home, &context.binding.run) || may_be_capped(context.settings);
            if capped && !context.observing() { fail_closed(event, &dispatches, &error) } else { None }
                .ok_or(error)
        }
    }
}

/// The answer when the state folder cannot be used at all.
pub fn without_store(settings: &Settings, event: &Event, error: &anyhow::Error) -> Answer {
    if settings.get_or(&MODE, Mode::Enforce) == Mode::Observe {
        return Answer::default();
    }
    match (&event.kind, configured_cap(settings)) {
        (Kind::Prompt { .. }, Err(failure)) => Answer::refuse(failure.to_string()),
        (Kind::Command { ours: true, .. }, _) => {
            Answer::refuse(format!("tokenstile: {error:#}. Run `tokenstile doctor`."))
        }
        _ if may_be_capped(settings) => fail_closed(event, &dispatches_in(event), error).unwrap_or_default(),
        _ => Answer::default(),
    }
}

fn may_be_capped(settings: &Settings) -> bool {
    !configured_cap(settings).is_ok_and(|cap| cap.0.is_none())
}

/// Under a cap that cannot be kept, ordinary tools run and dispatches do not.
fn fail_closed(event: &Event, dispatches: &[Dispatch], error: &anyhow::Error) -> Option<Answer> {
    let starts_work = dispatches.iter().any(|dispatch| !matches!(dispatch, Dispatch::Message(_)));
    let refuses = starts_work || matches!(event.kind, Kind::Command { ours: true, .. });
    refuses.then(|| Answer::refuse(words::ledger_unusable(&format!("{error:#}"))))
}

fn dispatches_in(event: &Event) -> Vec<Dispatch> {
    match &event.kind {
        Kind::ToolRequested { call } => Dispatch::in_call(call, &event.project_dir),
        Kind::Spawning { dispatch, .. } => vec![dispatch.clone()],
        Kind::Command { name, ours: false, .. } => {
            Vec::from_iter(Dispatch::in_skill(name, &event.project_dir))
        }
        _ => Vec::new(),
    }
}

/// One event on its way through the ledger.
struct Visit<'a> {
    context: &'a Context<'a>,
    event: &'a Event<'a>,
    /// The lane that the event happened in.
    lane: LaneId,
}

impl<'a> Visit<'a> {
    fn new(context: &'a Context<'a>, event: &'a Event<'a>) -> Self {
        let lane = event.agent.clone().map_or_else(|| LaneId::Main(event.session.clone()), LaneId::Agent);
        Self { context, event, lane }
    }

    fn attended(&self) -> bool {
        self.event.attended == Some(true)
    }

    /// Locks the run, with this event's lane read up to date.
    fn open(&self) -> Result<Ledger<'a>> {
        let (Context { home, binding, now, .. }, event) = (self.context, self.event);
        let mut ledger = Ledger::open(home, &binding.run, binding.mode, *now)?;
        ledger.session = Some(event.session.clone());
        ledger.run.on_codex = event.host == Host::Codex;
        ledger.join(&event.session, event.transcript.as_deref(), &event.project_dir, event.client_pid)?;
        let role = match (&event.agent, binding.child) {
            (Some(_), _) => Role::Background,
            (None, true) => Role::Child,
            (None, false) => Role::Root,
        };
        ledger.open_lane(&self.lane, &event.session, role)?;
        self.agree_terms(&mut ledger)?;
        ledger.read_lane(&self.lane)?;
        Ok(ledger)
    }

    /// Polls with the lock released, and says whether `ready` came true within `limit`.
    fn wait(
        &self,
        mut ledger: Ledger<'a>,
        limit: Duration,
        ready: impl Fn(&mut Ledger) -> Result<bool>,
    ) -> Result<(Ledger<'a>, bool)> {
        let start = Instant::now();
        loop {
            let came = ready(&mut ledger)?;
            // What cannot be saved would be lost with the lock, so it is decided on now.
            if came || start.elapsed() >= limit || ledger.save().is_err() {
                return Ok((ledger, came));
            }
            ledger.commit()?;
            // Most waits end within tens of milliseconds; a long one need not keep the CPU busy.
            std::thread::sleep(
                (start.elapsed() / 20).clamp(Duration::from_millis(8), Duration::from_millis(200)),
            );
            ledger = self.open()?;
        }
    }

    fn decide(&self, dispatches: &[Dispatch]) -> Result<Answer> {
        // Before this run is locked, because its parent's lock comes first. Only our own prompt starts a child.
        if let Kind::Prompt { text } = &self.event.kind
            && text.starts_with(crate::notice::TAG)
            && let Some(refusal) = protocol::verify_for_hook(self.context.home, &self.context.binding.run)?
        {
            return Ok(Answer::refuse(refusal));
        }
        let (mut ledger, now) = (self.open()?, self.context.now);
        let answer = match &self.event.kind {
            Kind::ToolRequested { call } => return self.gate_call(ledger, call.key(), dispatches),
            Kind::ToolsDone { results } => return self.tools_done(ledger, results),
            Kind::SessionStarted { source: Source::Compact } => return self.compacted(ledger),
            Kind::Compacting { automatic } => step::admit_compaction(&mut ledger.run, &self.lane, *automatic),
            Kind::Relayed { .. } => self.relayed_command(&mut ledger)?,
            Kind::AgentEnded => self.agent_ended(&mut ledger),
            Kind::Spawning { ticket, dispatch } => self.gate_spawn(&mut ledger, *ticket, dispatch)?,
            Kind::SessionStarted { source } => self.session_started(&mut ledger, *source)?,
            Kind::SessionEnded { cleared } => self.session_ended(&mut ledger, *cleared)?,
            Kind::Command { name, ours: true, arguments } => {
                self.own_command(&mut ledger, name, arguments)?
            }
            Kind::Command { name, arguments, .. } => {
                self.other_command(&mut ledger, name, arguments, dispatches)?
            }
            Kind::Prompt { text } => self.prompt(&mut ledger, text)?,
            Kind::AgentStarted { agent_type } => self.agent_started(&mut ledger, agent_type)?,
            Kind::Requesting => self.requesting(&mut ledger)?,
            Kind::Replied { charge, calls } => self.replied(&mut ledger, *charge, calls),
            Kind::TurnEnded { continued, tasks, timers, .. } => {
                self.turn_ended(&mut ledger, *continued, tasks.as_deref(), timers)?
            }
            other => {
                let run = &mut ledger.run;
                match other {
                    Kind::ToolReturned { call, launch: Some(launch) } => {
                        let name =
                            call.input.text("name").map(|name| crate::text::clip(&name, 128).into_owned());
                        lifecycle::returned(run, &self.lane, launch, name, now);
                    }
                    Kind::TurnFailed => lifecycle::failed(run, &self.lane, now),
                    Kind::Interrupted => lifecycle::end(run, &self.lane, Ending::Cut, now),
                    _ => {}
                }
                Answer::default()
            }
        };
        finish(ledger, answer)
    }
}

fn finish(mut ledger: Ledger, answer: Answer) -> Result<Answer> {
    match ledger.tidy().and_then(|()| ledger.commit()) {
        // A refusal reserves nothing, so it stands even when the disk is full.
        Err(error) if answer.passes() => Err(error),
        _ => Ok(answer),
    }
}
