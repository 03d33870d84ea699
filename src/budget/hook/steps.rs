//! The events around each model request.

use std::time::Duration;

use anyhow::Result;

use super::{Visit, finish};
use crate::amount::Tokens;
use crate::budget::lane::{Ending, Lane, Role, Sight, Stage};
use crate::budget::protocol::rules::admit;
use crate::budget::rules::lifecycle;
use crate::budget::rules::step::{self, Step, tokens_in};
use crate::budget::run::Doubt;
use crate::budget::{Ledger, Run, said, words};
use crate::host::{
    Answer, BackgroundTask, Dispatch, Host, Kind, Timer, ToolCall, ToolResult, Verdict, side_calls,
};
use crate::notice;

/// A record is written about 100 ms after its reply ends, and later on a busy machine.
const WAIT_FOR_RECORD: Duration = Duration::from_secs(2);
/// Shorter, because this record may have been read already.
const WAIT_FOR_COMPACTION: Duration = Duration::from_millis(300);
/// An image counts by its pixels and not its bytes, and the client cuts any longer text.
const LARGEST_RESULT: Tokens = Tokens(50_000);

impl<'a> Visit<'a> {
    fn step(&self, added: Tokens) -> Step {
        let echoed = side_calls::may_suggest_prompt(self.event);
        Step { added, attended: self.attended(), echoed, now: self.context.now }
    }

    fn own<'r>(&self, run: &'r Run) -> Option<&'r Lane> {
        run.lane(&self.lane)
    }

    fn admit(&self, ledger: &mut Ledger, added: Tokens) -> Result<Answer> {
        if ledger.needs_fresh_figures(&self.lane, added) {
            ledger.read_lanes()?;
        }
        let mut answer = step::admit(&mut ledger.run, &self.lane, self.step(added));
        if answer.passes() && self.event.agent.is_none() && !matches!(self.event.kind, Kind::Requesting) {
            answer.to_model.extend(admit::take_due(&mut ledger.run));
        }
        Ok(answer)
    }

    fn note_permission_mode(&self, run: &mut Run) {
        if self.event.agent.is_none() && !self.context.binding.child {
            run.permission_mode = self.event.payload.get("permission_mode").or(run.permission_mode.take());
        }
    }

    pub(super) fn prompt(&self, ledger: &mut Ledger, text: &str) -> Result<Answer> {
        let typed = notice::origin(self.context.home, self.event) == notice::Origin::Owner;
        if typed && !self.context.binding.child {
            // Losing this only means that an approval has to be typed again.
            said::note(self.context.home, &self.event.session, self.context.now, text).ok();
        }
        if let Some(answer) = self.command_in_prompt(ledger, text, typed)? {
            return Ok(answer);
        }
        let (run, from_owner) = (&mut ledger.run, typed && !self.context.binding.child);
        if let Some(doubt @ Doubt::BadSetting(_)) = &run.terms.doubt {
            return Ok(Answer::refuse(words::doubt(doubt)));
        }
        lifecycle::notified(run, text, self.context.now);
        self.note_permission_mode(run);
        let Some(lane) = run.lane_mut(&self.lane) else { return Ok(Answer::default()) };
        let starts_child = lane.role == Role::Child && lane.reservation.is_zero();
        if !lane.unknown().is_zero() {
            let cut_call = lane.write_off();
            run.unmetered += cut_call;
        }
        if starts_child && !lifecycle::start(run, &self.lane, Dispatch::HEADLESS_AGENT) && run.is_capped() {
            ledger.run.change_lane(&self.lane, |lane| lane.end(Ending::Failed, self.context.now));
            let answer = self.gate_child(ledger)?;
            if !answer.passes() {
                return Ok(answer);
            }
            lifecycle::start(&mut ledger.run, &self.lane, Dispatch::HEADLESS_AGENT);
        }
        let mut answer = self.admit(ledger, tokens_in(text))?;
        // A halted notice is kept for the resume. A person is better served by getting their prompt back.
        if let (Verdict::Halt(reason), true) = (&answer.verdict, from_owner) {
            let is_handed_back = self.attended() && self.event.host == Host::Claude;
            let hint = if is_handed_back { words::CLEAR_THE_BOX } else { "" };
            answer.verdict = Verdict::Refuse(format!("{reason}{hint}"));
        }
        Ok(answer)
    }

    pub(super) fn tools_done(&self, mut ledger: Ledger<'a>, results: &[ToolResult]) -> Result<Answer> {
        let tools: Vec<_> = results.iter().map(|result| result.call.key()).collect();
        let added = results.iter().map(|result| tokens_in(result.response).min(LARGEST_RESULT)).sum();
        self.start_late(&mut ledger);
        let run = &mut ledger.run;
        let Some(lane) = run.lane_mut(&self.lane) else { return Ok(Answer::default()) };
        if lane.last_step.is_some() && lane.last_step == tools.first().copied() {
            // The same event again. A halt must hold whichever answer the host reads.
            let halted = lane.rest.is_some_and(|rest| rest.ending == Ending::Failed) && run.is_capped();
            let answer = if halted { self.admit(&mut ledger, added)? } else { Answer::default() };
            return finish(ledger, answer);
        }
        lane.ran_tools(&tools);
        (lane.rest, lane.last_step) = (None, tools.first().copied());
        self.note_permission_mode(run);
        lifecycle::tools_over(run, &self.lane, Ending::Failed, self.context.now);
        if run.is_capped() {
            run.unmetered += results.iter().map(|result| side_calls::behind_tool(&result.call)).sum();
        }
        for result in results.iter().filter(|result| result.call.name == "Bash") {
            for dispatch in Dispatch::in_call(&result.call, &self.event.project_dir) {
                if let Dispatch::Headless { session: Some(child), .. } = dispatch {
                    ledger.adopt(&child)?;
                }
            }
        }
        if !self.should_wait_for_record(&ledger.run, added) {
            let answer = self.admit(&mut ledger, added)?;
            return finish(ledger, answer);
        }
        let caught_up =
            |ledger: &mut Ledger| Ok(self.own(&ledger.run).is_none_or(|lane| lane.guesses() == 0));
        let (mut ledger, came) = self.wait(ledger, WAIT_FOR_RECORD, caught_up)?;
        ledger.run.change_lane(&self.lane, |lane| lane.stalled = !came);
        let unmetered = self.is_unmetered(&mut ledger)?.then(words::no_transcript);
        let mut answer = self.admit(&mut ledger, added)?;
        answer.to_user.extend(unmetered);
        finish(ledger, answer)
    }

    /// An agent whose start was missed takes its ticket now, or it would be halted beside its own room.
    fn start_late(&self, ledger: &mut Ledger) {
        let (run, resting_context) = ledger.run_and_resting_contexts();
        let unstarted = self.own(run).is_some_and(|lane| lane.origin.agent_type.is_empty());
        if let Some(agent) = self.event.agent.as_ref().filter(|_| unstarted)
            && let Some(agent_type) = self.event.payload.text("agent_type")
            && run.tickets.iter().any(|ticket| ticket.dispatch.agent_type() == agent_type)
            && resting_context(agent.as_str()).is_none()
        {
            lifecycle::start(run, &self.lane, &agent_type);
        }
    }

    /// A projection built on projections is good enough only far from the cap, and only one call deep.
    fn should_wait_for_record(&self, run: &Run, added: Tokens) -> bool {
        let Some(lane) = self.own(run).filter(|lane| !lane.stalled && lane.guesses() > 0) else {
            return false;
        };
        let unsure = lane.size.is_zero() || lane.guesses() > 1 || step::is_close(run, lane, added);
        unsure && run.is_capped() && !self.context.observing()
    }

    /// The compaction's hold is given up once its record has been read.
    pub(super) fn compacted(&self, mut ledger: Ledger<'a>) -> Result<Answer> {
        if self.own(&ledger.run).is_some_and(|lane| !lane.compacting.is_zero()) {
            let before = ledger.run.metered;
            (ledger, _) = self.wait(ledger, WAIT_FOR_COMPACTION, |ledger| Ok(ledger.run.metered > before))?;
            ledger.run.change_lane(&self.lane, |lane| lane.compacting = Tokens::ZERO);
        }
        finish(ledger, Answer::default())
    }

    /// The mod sees every request, so one that it has not seen never went out.
    pub(super) fn agent_ended(&self, ledger: &mut Ledger) -> Answer {
        let sent = self.own(&ledger.run).is_some_and(|lane| lane.sight != Sight::Unseen);
        lifecycle::end(
            &mut ledger.run,
            &self.lane,
            if sent { Ending::Cut } else { Ending::Failed },
            self.context.now,
        );
        Answer::default()
    }

    pub(super) fn agent_started(&self, ledger: &mut Ledger, agent_type: &str) -> Result<Answer> {
        lifecycle::start(&mut ledger.run, &self.lane, agent_type);
        let mut answer = self.admit(ledger, Tokens::ZERO)?;
        // This event cannot refuse. The mod will stop the request; without it, the request goes out.
        if std::mem::take(&mut answer.verdict) != Verdict::Pass {
            ledger.run.change_lane(&self.lane, |lane| lane.send(lane.project(Tokens::ZERO)));
            answer.to_model.push(words::REPORT_NOW.to_owned());
        }
        Ok(answer)
    }

    /// The mod's view of a request. Most have been admitted by a hook already.
    pub(super) fn requesting(&self, ledger: &mut Ledger) -> Result<Answer> {
        let admitted =
            self.own(&ledger.run).is_some_and(|lane| lane.in_flight() && lane.stage != Stage::Halted);
        let mut answer = Answer::default();
        if !admitted {
            let notes = ledger.run.cut_short.clone();
            answer.verdict = self.admit(ledger, Tokens::ZERO)?.verdict;
            // Nothing said here would reach the model, so it keeps for the next hook.
            if answer.passes() {
                ledger.run.cut_short = notes;
            }
        }
        if answer.passes() {
            ledger.run.change_lane(&self.lane, |lane| lane.sight = Sight::Sent);
        }
        Ok(answer)
    }

    pub(super) fn replied(&self, ledger: &mut Ledger, charge: Option<Tokens>, calls: &[ToolCall]) -> Answer {
        let capped = ledger.run.is_capped();
        let members =
            calls.iter().filter(|_| capped).flat_map(|call| Dispatch::in_call(call, &self.event.project_dir));
        ledger.run.change_lane(&self.lane, |lane| {
            lane.answered(charge);
            lane.batch.members = members.collect();
        });
        Answer::default()
    }

    pub(super) fn turn_ended(
        &self,
        ledger: &mut Ledger,
        continued: bool,
        tasks: Option<&[BackgroundTask]>,
        timers: &[Timer],
    ) -> Result<Answer> {
        let now = self.context.now;
        let role = self.own(&ledger.run).map(|lane| lane.role);
        if self.event.agent.is_some()
            || role == Some(Role::Child) && tasks.is_none_or(|tasks| tasks.is_empty())
        {
            lifecycle::end(&mut ledger.run, &self.lane, Ending::Finished, now);
        }
        if self.event.agent.is_some() {
            return Ok(Answer::default());
        }
        ledger.read_lanes()?;
        let run = &mut ledger.run;
        if let Some(tasks) = tasks {
            lifecycle::reconcile(run, &self.event.session, tasks, now);
        }
        if role != Some(Role::Root) {
            return Ok(Answer::default());
        }
        let first_sight = self.own(run).is_some_and(|lane| lane.rest.is_none() || continued);
        lifecycle::end(run, &self.lane, Ending::Finished, now);
        run.timer_sets_cap = timers.iter().any(|timer| timer.prompt.contains("--token-cap"));
        if first_sight && run.is_capped() && side_calls::may_suggest_prompt(self.event) {
            run.unmetered += run.root_call;
        }
        Ok(step::root_finished(run, &self.lane, continued, self.step(Tokens::ZERO)))
    }
}
