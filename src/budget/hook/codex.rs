//! The cap on Codex, where a hook sees each request and can stop none.
//!
//! A tool call is always followed by a request, so that request is admitted when the tool is asked
//! for. If it does not fit, the tool is denied and the model is told to end its turn.

use std::time::Duration;

use anyhow::Result;

use super::{Visit, finish};
use crate::amount::Tokens;
use crate::budget::calibration::PRIORS;
use crate::budget::lane::{Ending, Lane, LaneId, Role, Sight, Stage};
use crate::budget::rules::lifecycle;
use crate::budget::rules::step::{self, Step, tokens_in};
use crate::budget::{Ledger, Run, recovery, words};
use crate::hook::Context;
use crate::host::{Answer, Dispatch, Event, Kind, Source, ToolCall, Verdict, codex};
use crate::ids::Key;
use crate::meter::follow::rollout;

/// A tool starts while its reply may still be streaming, and the usage comes at the end.
const WAIT_FOR_USAGE: Duration = Duration::from_secs(1);
/// A reply of several prompts streams for a while.
const WAIT_FOR_BATCH: Duration = Duration::from_secs(45);
/// Codex cuts a tool's output to this unless the model asks for more.
const LARGEST_RESULT: Tokens = Tokens(10_000);

/// What the cap's texts say of Claude Code, and what is true here.
const REWORDINGS: [(&str, &str); 5] = [
    (" /cap ", " tokenstile cap "),
    (" /cap.", " tokenstile cap."),
    ("and end your turn; their reports will wake you", "and call wait_agent once, with a long timeout"),
    ("SendMessage resumes", "A follow-up task resumes"),
    ("No request follows a tool call", "Any further tool call is refused"),
];

/// Events within a turn, which Claude Code's glue would read differently.
pub(super) fn is_step(event: &Event) -> bool {
    matches!(
        event.kind,
        Kind::ToolRequested { .. } | Kind::ToolsDone { .. } | Kind::Replied { .. } | Kind::Compacting { .. }
    )
}

/// Without a cap, one look at the run for each request is enough to meter it.
pub(super) fn concerns_cap(context: &Context, event: &Event) -> bool {
    match &event.kind {
        Kind::ToolRequested { call } if call.name == codex::GOAL_TOOL => false,
        Kind::ToolRequested { call } if codex::dispatch(call).is_some() => true,
        _ => recovery::was_capped(context.home, &context.binding.run),
    }
}

/// Its request has gone out, and nothing has told the cost yet.
fn awaits_usage(lane: &Lane) -> bool {
    lane.in_flight() && lane.sight == Sight::Sent
}

impl<'a> Visit<'a> {
    pub(super) fn decide_for_codex(&self, dispatches: &[Dispatch]) -> Result<Answer> {
        let mut ledger = self.open_thread()?;
        let answer = match &self.event.kind {
            Kind::ToolRequested { call } => {
                ledger = self.with_usage(ledger, !dispatches.is_empty())?;
                self.tool_requested(&mut ledger, call, dispatches)?
            }
            Kind::ToolsDone { results } => {
                let added = results.iter().map(|result| tokens_in(result.response).min(LARGEST_RESULT)).sum();
                self.admit_next(&mut ledger, added)?
            }
            Kind::Requesting => self.request_sent(&mut ledger),
            Kind::Replied { charge, .. } => self.usage_came(&mut ledger.run, *charge),
            Kind::AgentStarted { .. } => {
                self.start_agent(&mut ledger);
                self.admit_next(&mut ledger, Tokens::ZERO)?
            }
            Kind::Compacting { automatic } => self.compacting(&ledger.run, *automatic),
            Kind::SessionStarted { source: Source::Compact } => {
                ledger
                    .run
                    .change_lane(&self.lane, |lane| lane.size = lane.size.min(PRIORS.agents.first_call));
                Answer::default()
            }
            Kind::Command { name, arguments, .. } => {
                // A RECOVER line may be pasted whole. Another run's name is left in, and refused.
                let own_run = format!(" --run {}", self.context.binding.run);
                self.own_command(&mut ledger, name, arguments.strip_suffix(&own_run).unwrap_or(arguments))?
            }
            kind => {
                if let Kind::TurnEnded { .. } | Kind::Interrupted | Kind::SessionEnded { .. } = kind {
                    self.forget_unsent(&mut ledger.run);
                }
                self.end_idle_agents(&mut ledger)?;
                ledger.commit()?;
                return self.decide(dispatches).map(reword);
            }
        };
        finish(ledger, reword(answer))
    }

    fn open_thread(&self) -> Result<Ledger<'a>> {
        let (mut ledger, payload) = (self.open()?, &self.event.payload);
        let own_file = || payload.path("agent_transcript_path").or_else(|| payload.path("transcript_path"));
        if let Some(agent) = &self.event.agent
            && let Some(file) = own_file()
        {
            ledger.attach(agent, &file)?;
            ledger.read_lane(&self.lane)?;
        }
        Ok(ledger)
    }

    /// Waits for the end of the reply where a guess could change the decision.
    fn with_usage(&self, ledger: Ledger<'a>, dispatches: bool) -> Result<Ledger<'a>> {
        let run = &ledger.run;
        let matters =
            |lane: &Lane| dispatches || lane.size.is_zero() || step::is_close(run, lane, Tokens::ZERO);
        let waits = run.lane(&self.lane).is_some_and(|lane| awaits_usage(lane) && matters(lane));
        if !waits || !run.is_capped() || self.context.observing() {
            return Ok(ledger);
        }
        let limit = if dispatches { WAIT_FOR_BATCH } else { WAIT_FOR_USAGE };
        Ok(self.wait(ledger, limit, |ledger| Ok(!ledger.run.lane(&self.lane).is_some_and(awaits_usage)))?.0)
    }

    fn tool_requested(
        &self,
        ledger: &mut Ledger,
        call: &ToolCall,
        dispatches: &[Dispatch],
    ) -> Result<Answer> {
        let mut answer = self.admit_next(ledger, Tokens::ZERO)?;
        if dispatches.is_empty() || !answer.passes() {
            return Ok(answer);
        }
        self.end_idle_agents(ledger)?;
        let describe = |call: &ToolCall| codex::dispatch(call).map(|dispatch| (call.key(), dispatch));
        let reply =
            ledger.lane_file(&self.lane).map(|file| rollout::reply_holding(&file, &call.id, describe));
        ledger.run.change_lane(&self.lane, |lane| {
            (lane.batch.tools, lane.batch.members) = reply.into_iter().flatten().flatten().unzip();
        });
        answer.merge(self.gate_now(ledger, call.key(), dispatches)?);
        Ok(answer)
    }

    /// Admits the request that follows this event. Each further tool of the reply only adds its output.
    fn admit_next(&self, ledger: &mut Ledger, added: Tokens) -> Result<Answer> {
        let tool = Key::of(self.event.payload.text("tool_use_id").unwrap_or_default().as_bytes());
        ledger.run.change_lane(&self.lane, |lane| {
            if awaits_usage(lane) {
                lane.ran_tools(&[tool]);
            }
        });
        if ledger.needs_fresh_figures(&self.lane, added) {
            self.end_idle_agents(ledger)?;
        }
        let answer = step::admit(&mut ledger.run, &self.lane, self.next_step(added));
        // A halted agent is still there to be refused, and its parent is told when it really ends.
        if let (LaneId::Agent(agent), false) = (&self.lane, answer.passes()) {
            ledger.run.cut_short.retain(|note| note.agent != *agent);
            ledger.run.change_lane(&self.lane, |lane| lane.send(lane.project(added)));
        }
        Ok(answer)
    }

    /// Events within a turn do not say who is watching, and `tokenstile cap … --run` suits a shell too. The
    /// echo is the request that a denial costs.
    fn next_step(&self, added: Tokens) -> Step {
        Step { added, attended: false, echoed: true, now: self.context.now }
    }

    /// Holds room for the request, whether or not it was admitted. A script that calls no tool, a poll
    /// and an agent's follow-up task all come with no other event.
    fn request_sent(&self, ledger: &mut Ledger) -> Answer {
        if self.event.agent.is_some() && ledger.run.lane(&self.lane).is_some_and(|lane| lane.rest.is_some()) {
            self.start_agent(ledger);
        }
        let run = &mut ledger.run;
        // An agent can start after its parent's next request, so from here on its room is held by the clock.
        for ticket in run.tickets.iter_mut().filter(|ticket| ticket.parent == self.lane) {
            ticket.launched.get_or_insert(self.context.now);
        }
        let overruns = run.lane(&self.lane).is_some_and(|lane| {
            lane.role == Role::Root && lane.project(Tokens::ZERO) > run.room(Tokens::ZERO, run.reserved())
        });
        if overruns {
            step::admit(run, &self.lane, self.next_step(Tokens::ZERO));
        }
        ledger.run.change_lane(&self.lane, |lane| {
            lane.send(lane.project(Tokens::ZERO));
            lane.sight = Sight::Sent;
        });
        Answer::default()
    }

    /// A report that comes after the next request was admitted is left to the rollout's record.
    fn usage_came(&self, run: &mut Run, charge: Option<Tokens>) -> Answer {
        run.change_lane(&self.lane, |lane| {
            if awaits_usage(lane) {
                lane.answered(charge);
                lane.cancel_flight();
            }
        });
        Answer::default()
    }

    fn start_agent(&self, ledger: &mut Ledger) {
        let thread = ledger.lane_file(&self.lane).and_then(|file| rollout::thread(&file));
        let run = &mut ledger.run;
        let name = thread.as_ref().and_then(|thread| thread.path.as_deref()).map(codex::agent_name);
        // An agent in an ephemeral run has no file to say that it forked.
        let only_forks_wait =
            !run.tickets.is_empty() && run.tickets.iter().all(|it| it.dispatch == Dispatch::Fork);
        let agent_type = match thread.map_or(only_forks_wait, |thread| thread.forked) {
            true => Dispatch::Fork.agent_type().into(),
            false => self.event.payload.text("agent_type").unwrap_or(codex::DEFAULT_AGENT.into()),
        };
        run.change_lane(&self.lane, |lane| lane.origin.name = name);
        lifecycle::start(run, &self.lane, &agent_type);
        run.change_lane(&self.lane, |lane| lane.role = Role::Background);
    }

    /// The one event at which Codex lets a hook end a turn, so a model that will not stop ends here.
    fn compacting(&self, run: &Run, automatic: bool) -> Answer {
        let halted = run.lane(&self.lane).is_some_and(|lane| lane.stage == Stage::Halted);
        match automatic && (halted || run.stop().is_some()) {
            true => Answer::halt(words::stopped(run, self.attended())),
            false => Answer::default(),
        }
    }

    /// The turn ended before the request that its last tool call had been admitted for.
    fn forget_unsent(&self, run: &mut Run) {
        run.change_lane(&self.lane, |lane| {
            if !awaits_usage(lane) {
                lane.cancel_flight();
            }
        });
    }

    fn end_idle_agents(&self, ledger: &mut Ledger) -> Result<()> {
        ledger.read_lanes()?;
        let others =
            ledger.run.lanes.iter().filter(|lane| lane.id != self.lane && lane.is_running_dispatch());
        let is_idle = |id: &LaneId| ledger.lane_file(id).is_some_and(|file| rollout::is_idle(&file));
        for id in others.map(|lane| lane.id.clone()).filter(is_idle).collect::<Vec<_>>() {
            let in_request = ledger.run.lane(&id).is_some_and(awaits_usage);
            let ending = if in_request { Ending::Cut } else { Ending::Failed };
            lifecycle::end(&mut ledger.run, &id, ending, self.context.now);
        }
        // An agent's report does not wake its parent here, so none is waited for.
        ledger.run.reports_due.clear();
        Ok(())
    }
}

fn reword(mut answer: Answer) -> Answer {
    let reason = match &mut answer.verdict {
        Verdict::Refuse(reason) | Verdict::Halt(reason) => Some(reason),
        Verdict::Pass => None,
    };
    for text in answer.to_model.iter_mut().chain(&mut answer.to_user).chain(reason) {
        for (claude, codex) in REWORDINGS {
            *text = text.replace(claude, codex);
        }
    }
    answer
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::run::Doubt;
    use crate::settings::Mode;

    #[test]
    fn no_text_keeps_advice_that_is_only_true_of_claude_code() {
        let mut run = Run::new("run".parse().unwrap(), Mode::Enforce);
        let agent = LaneId::Agent("a".parse().unwrap());
        run.lanes.push(Lane::new(agent, "s".parse().unwrap(), Role::Background));
        let texts = vec![
            words::wind_down(&run),
            words::room_again(&run),
            words::doubt(&Doubt::BadSetting(String::new())),
            words::doubt(&Doubt::LostLedger),
            words::REPORT_NOW.to_owned(),
        ];
        assert!(REWORDINGS.iter().all(|(claude, _)| texts.concat().contains(claude)));
        let reworded = reword(Answer { to_model: texts, ..Answer::default() }).to_model.concat();
        assert!(!["/cap", "wake", "SendMessage"].iter().any(|word| reworded.contains(word)), "{reworded}");
    }
}
