//! Dispatches: waiting for their batch, and asking the rules.

use std::time::Duration;

use anyhow::Result;

use super::{Visit, finish};
use crate::budget::lane::Sight;
use crate::budget::rules::dispatch::{self, Evidence};
use crate::budget::settings::UNGATED_WORKFLOWS;
use crate::budget::{Learned, Ledger, Run, words};
use crate::host::{Answer, Dispatch};
use crate::ids::Key;
use crate::settings::Switch;

/// The batch is sure to show when its reply ends, and a reply of several prompts streams for a while.
const WAIT_WHEN_SURE: Duration = Duration::from_secs(45);
/// On an interactive main thread without the mod, it may never show until a call returns.
const WAIT_WHEN_UNSURE: Duration = Duration::from_millis(1_500);
/// The prompt is written as soon as it is sent, so the file exists long before a reply ends.
const WAIT_FOR_TRANSCRIPT: Duration = Duration::from_secs(5);

impl<'a> Visit<'a> {
    pub(super) fn gate_call(&self, mut ledger: Ledger<'a>, tool: Key, own: &[Dispatch]) -> Result<Answer> {
        if !ledger.run.is_capped() && ledger.run.terms.doubt.is_none() {
            return finish(ledger, Answer::default());
        }
        let written_at_once =
            self.event.attended == Some(false) || self.attended() && self.event.agent.is_some();
        let unseen = ledger
            .run
            .lane(&self.lane)
            .is_some_and(|lane| lane.sight == Sight::Unseen && lane.in_flight() && !lane.stalled);
        if written_at_once && unseen && !self.context.observing() && !ledger.read_lane(&self.lane)? {
            // A transcript that is only late must not be taken for none at all.
            let came;
            (ledger, came) = self.wait(ledger, WAIT_FOR_TRANSCRIPT, |ledger| ledger.read_lane(&self.lane))?;
            ledger.run.change_lane(&self.lane, |lane| lane.stalled = !came);
        }
        ledger.read_lanes()?;
        let should_wait = self.ask(&mut ledger, |run, evidence| {
            dispatch::should_see_batch(run, &self.lane, tool, own, evidence)
        });
        if should_wait && !self.context.observing() && !self.is_unmetered(&mut ledger)? {
            let limit = if written_at_once
                || ledger.run.lane(&self.lane).is_some_and(|lane| lane.sight != Sight::Unseen)
            {
                WAIT_WHEN_SURE
            } else {
                WAIT_WHEN_UNSURE
            };
            (ledger, _) = self.wait(ledger, limit, |ledger| {
                Ok(ledger
                    .run
                    .lane(&self.lane)
                    .is_none_or(|lane| dispatch::sees_batch(lane, tool) || !lane.awaits_reply()))
            })?;
        }
        let answer = self.gate_now(&mut ledger, tool, own)?;
        finish(ledger, answer)
    }

    pub(super) fn gate_now(&self, ledger: &mut Ledger, tool: Key, own: &[Dispatch]) -> Result<Answer> {
        if own.iter().any(|dispatch| !matches!(dispatch, Dispatch::Message(_))) {
            let unmetered = self.is_unmetered(ledger)?.then(words::no_transcript);
            if let Some(refusal) = ledger.run.terms.doubt.as_ref().map(words::doubt).or(unmetered) {
                ledger.run.log("budget.refused", &refusal);
                return Ok(Answer::refuse(refusal));
            }
        }
        Ok(verdict(
            self.ask(ledger, |run, evidence| dispatch::admit_call(run, &self.lane, tool, own, evidence)),
        ))
    }

    pub(super) fn gate_spawn(&self, ledger: &mut Ledger, tool: Key, spawn: &Dispatch) -> Result<Answer> {
        if !ledger.run.is_capped() {
            return Ok(Answer::default());
        }
        ledger.read_lanes()?;
        let now = self.context.now;
        Ok(verdict(self.ask(ledger, |run, evidence| {
            dispatch::admit_spawn(run, &self.lane, (tool, spawn), evidence, now)
        })))
    }

    /// A headless child that no shell command announced, or one of many from a loop.
    pub(super) fn gate_child(&self, ledger: &mut Ledger) -> Result<Answer> {
        ledger.read_lanes()?;
        let child = [Dispatch::Headless { session: None, hookless: false }];
        Ok(verdict(
            self.ask(ledger, |run, evidence| dispatch::reserve(run, &self.lane, &child, evidence, None)),
        ))
    }

    /// A request has been made under a cap, and neither a transcript nor the mod tells what it cost.
    pub(super) fn is_unmetered(&self, ledger: &mut Ledger) -> Result<bool> {
        let blind =
            ledger.run.lane(&self.lane).is_some_and(|lane| lane.sight == Sight::Unseen && lane.stalled);
        Ok(blind && ledger.run.is_capped() && !ledger.read_lane(&self.lane)?)
    }

    fn ask<T>(&self, ledger: &mut Ledger, rule: impl FnOnce(&mut Run, &Evidence) -> T) -> T {
        let (run, resting_context) = ledger.run_and_resting_contexts();
        let evidence = Evidence {
            learned: &Learned::load(self.context.home),
            resting_context: &resting_context,
            ungated_workflows: self.context.settings.get_or(&UNGATED_WORKFLOWS, Switch::Off) == Switch::On,
        };
        rule(run, &evidence)
    }
}

fn verdict(admitted: Result<(), String>) -> Answer {
    admitted.map_or_else(Answer::refuse, |()| Answer::default())
}
