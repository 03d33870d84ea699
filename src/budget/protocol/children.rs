//! Handing a segment to a fresh child, and taking its result and its spend back.
//!
//! A child is a run of its own, whose cap is the sub-cap. A parent's lock is always taken before a child's.

use std::path::Path;

use anyhow::{Context, Result};

use super::desk::{Desk, Report};
use super::plan::StepId;
use super::record::Record;
use super::rules::admit::{self, Outcome};
use super::rules::gate::{self, Charge};
use super::state::{Handoff, MeterKind, Parent, Protocol};
use crate::amount::{Cap, Tokens};
use crate::budget::run::Stop;
use crate::budget::{Ledger, Run, Standing, words};
use crate::failure::Code;
use crate::handoff::order::{self, Order};
use crate::handoff::pins::Pins;
use crate::handoff::returns::{Return, Status};
use crate::handoff::sha256;
use crate::ids::RunId;
use crate::settings::Mode;
use crate::store::{Home, write_private};
use crate::text::shell_word;

/// Under hooks every call is admitted, so a parent must keep room to launch, wait and reconcile.
const PARENT_CALLS: u64 = 8;
const MOST_HANDOFFS: usize = 100;

#[derive(Debug, clap::Args)]
pub struct HandoffRequest {
    /// The segment's first step
    #[arg(long, value_name = "STEP")]
    from: String,
    /// Its last step
    #[arg(long, value_name = "STEP")]
    to: String,
    /// The branch that the work will merge into, whose merge base is pinned
    #[arg(long, value_name = "REF")]
    base: Option<String>,
    /// The tree that the reviews agreed on
    #[arg(long, value_name = "HASH")]
    reviewed_tree: Option<String>,
    /// The child's cap [default: the segment's estimate, or the room left]
    #[arg(long, value_name = "AMOUNT")]
    sub_cap: Option<Tokens>,
}

impl Ledger<'_> {
    /// Adds what children with a meter of their own have spent since the last look.
    pub fn bring_in_children(&mut self) -> Result<()> {
        let may_spend = |handoff: &&mut Handoff| handoff.outcome.is_none() || handoff.process.is_some();
        for handoff in self.run.protocol.handoffs.iter_mut().filter(may_spend) {
            let Some(brought) = handoff.brought else { continue };
            // Looked at before the reading, so that nothing it wrote can be missed.
            handoff.process.take_if(|process| !process.is_alive());
            let Some(child) = Desk::find(self.home, &handoff.child)? else { continue };
            let used = child.ledger.commit()?.used();
            self.run.carried += used - brought;
            handoff.brought = Some(used.max(brought));
        }
        Ok(())
    }
}

impl<'a> Desk<'a> {
    /// The run that `id` was handed down from, or `id` itself.
    pub fn open_parent(home: &'a Home, id: &RunId) -> Result<Self> {
        Self::open(
            home,
            &Run::peek(home, id).and_then(|run| run.protocol.parent).map_or(id.clone(), |parent| parent.run),
        )
    }

    pub fn hand_off(mut self, request: &HandoffRequest) -> Result<Report> {
        self.require_open()?;
        let protocol = &self.run().protocol;
        if protocol.parent.is_some() || protocol.handoffs.len() >= MOST_HANDOFFS {
            let problem = format!("a child never delegates, and a run has at most {MOST_HANDOFFS} handoffs");
            return Err(Code::UsageInvalid
                .because(problem, "Finish with `tokenstile return`, or reconcile first.")
                .into());
        }
        let plan = protocol.plan();
        let (from, to) = (admit::parse_step(plan, &request.from)?, admit::parse_step(plan, &request.to)?);
        let estimate = plan.estimate(plan.span(&from, &to)?, protocol.rates());
        let path = protocol.record.clone().unwrap_or_default();
        let record =
            Record::read(&path)?.with_context(|| format!("the record {} is gone", path.display()))?;
        let (sections, here) = (record.sections()?, std::env::current_dir()?);
        let (base, reviewed) = (request.base.as_deref(), request.reviewed_tree.as_deref());
        let pins = Pins::take_without(Some(&record.path), &here, base, reviewed)
            .map_err(|error| Code::UsageInvalid.because(format!("{error:#}"), "No handoff was made."))?;
        if protocol.open_handoff().is_some() {
            self.conclude(None)?;
        }

        let (next, now, run) = (format!("handoff:{from}-{to}"), self.ledger.now, &mut self.ledger.run);
        run.terms.gate.take_if(|stop| stop.reason.starts_with("child_"));
        admit::move_to(run, None, true);
        let own_calls =
            if run.protocol.hooked_dispatch.is_some() { run.root_call * PARENT_CALLS } else { Tokens::ZERO };
        let room = run.terms.cap.0.map(|cap| cap - admit::taken(run) - own_calls);
        let sub_cap = request.sub_cap.or(room.map(|room| room.min(estimate)));
        if run.any_stop().is_none()
            && sub_cap.is_some_and(|sub_cap| sub_cap.is_zero() || !admit::fits(run, sub_cap))
        {
            admit::move_to(run, Some(&from), false);
            admit::stop_for_budget(run, next.clone(), request.sub_cap.unwrap_or(estimate), now);
        }
        if run.any_stop().is_some() {
            let report = self.verdict(&next, request.sub_cap.unwrap_or(estimate), &Outcome::Stop);
            return self.save(report);
        }

        let (number, home) = (run.protocol.handoffs.len() + 1, self.ledger.home);
        let (run, dir) = (self.run(), home.run_dir(&self.run().id));
        let order = Order {
            v: order::VERSION,
            parent: run.id.clone(),
            child: format!("{}-h{number}", run.id).parse()?,
            steps: format!("{from}-{to}"),
            sub_cap: Cap(sub_cap),
            reading: run.protocol.reading,
            dir: here,
            pins,
            record: record.path,
            return_file: dir.join(format!("return-{number}.txt")),
        };
        let brief = dir.join(format!("handoff-{number}.md"));
        let text =
            order.brief(&brief, &sections, &Standing::of(run).to_string(), &order::trail(home, &run.id))?;
        write_private(&brief, text.as_bytes())?;
        let parent = Parent {
            run: run.id.clone(),
            brief: brief.clone(),
            hash: sha256(&text),
            from,
            to,
            verified: false,
        };
        self.begin_child(&order, parent, request.base.clone())?;
        let mut report = self.verdict(&next, sub_cap.unwrap_or_default(), &Outcome::Continue(None));
        report.lines.push(format!("HANDOFF: {}", brief.display()));
        self.save(report)
    }

    fn begin_child(&mut self, order: &Order, parent: Parent, base: Option<String>) -> Result<()> {
        let mut ledger = Ledger::open(self.ledger.home, &order.child, Mode::Enforce, self.ledger.now)?;
        let (used, run) = (self.run().used(), &mut self.ledger.run);
        let overhead = run.protocol.tail.unwrap_or_default() - run.tail_reserve();
        let protocol = &mut run.protocol;
        protocol.reservations.iter_mut().for_each(|open| open.alone_since = None);
        protocol.upcoming = None;
        protocol.handoffs.push(Handoff {
            child: order.child.clone(),
            hash: parent.hash.clone(),
            from: parent.from.clone(),
            to: parent.to.clone(),
            base,
            sub_cap: order.sub_cap,
            used_before: used,
            brought: (protocol.meter == MeterKind::Estimate).then_some(Tokens::ZERO),
            process: None,
            outcome: None,
        });
        (ledger.run.terms.cap, ledger.run.terms.reserve) = (order.sub_cap, Some(Tokens::ZERO));
        ledger.run.protocol = Protocol {
            record: protocol.record.clone(),
            own_plan: protocol.own_plan.clone(),
            call_floor: protocol.call_floor,
            meter: protocol.meter,
            reading: if protocol.meter == MeterKind::Claude { Some(used) } else { protocol.reading },
            prices: protocol.prices.clone(),
            tail: order.sub_cap.0.map(|sub_cap| overhead.min(sub_cap / 5)),
            parent: Some(parent),
            ..Protocol::default()
        };
        super::mirror::commit(ledger)?;
        run.log(
            "budget.admitted",
            format!("steps {} went to {} with a sub-cap of {}", order.steps, order.child, order.sub_cap),
        );
        Ok(())
    }

    /// The child's last command.
    pub fn write_return(
        mut self,
        status: Option<Status>,
        last_step: Option<&str>,
        summary: &str,
    ) -> Result<Report> {
        let run = &mut self.ledger.run;
        let not_child = || {
            Code::UsageInvalid.because(
                format!("{} is not a child's run", run.id),
                "Use the run that `verify-handoff` printed.",
            )
        };
        let parent = run.protocol.parent.clone().ok_or_else(not_child)?;
        let order = Order::read(&parent.brief)?.0;
        let status = match status {
            // No step was admitted, so whatever it says, none was done under these pins.
            _ if !parent.verified => Status::Refused,
            Some(status) => status,
            None if run.any_stop().is_some() => Status::Incomplete,
            None => Status::Complete,
        };
        let reached = if status == Status::Complete {
            parent.to.clone()
        } else {
            run.protocol.step.clone().unwrap_or(parent.from.clone())
        };
        let last = last_step
            .map(|step| admit::parse_step(run.protocol.plan(), step))
            .transpose()?
            .unwrap_or(reached);
        admit::move_to(run, None, true);
        let closing = [self.standing().lines, vec![words::result_line(self.run(), status)]].concat();
        let pins = Pins::take_without(Some(&order.record), &order.dir, None, None).ok().flatten();
        let steps = format!("{}-{last}", parent.from);
        let lines =
            Return { hash: parent.hash, status, steps, used: None }.lines(pins.as_ref(), summary, closing)?;
        write_private(&order.return_file, (lines.join("\n") + "\n").as_bytes())?;
        self.save(Report { lines, stopped: false })
    }

    /// Safe to repeat: a handoff is charged once, and afterwards only its result is printed.
    pub fn reconcile(mut self, file: Option<&Path>) -> Result<Report> {
        let (id, handoffs) = (&self.run().id, &self.run().protocol.handoffs);
        let own_file = self.ledger.home.run_dir(id).join(format!("return-{}.txt", handoffs.len()));
        let returned = Return::read(file.unwrap_or(&own_file));
        let position = match &returned {
            Some(returned) => handoffs.iter().position(|handoff| handoff.hash == returned.hash),
            None => handoffs.len().checked_sub(1),
        };
        let stranger = || {
            Code::UsageInvalid.because(
                format!("{id} made no handoff that this return answers"),
                "Pass the return file that its brief names.",
            )
        };
        let position = position.ok_or_else(stranger)?;
        if handoffs[position].outcome.is_none() {
            let returned = returned.or_else(|| Return::read(&own_file));
            let launched =
                self.run().protocol.meter == MeterKind::Claude && handoffs[position].brought.is_some();
            // A mistyped path must not pass for a child that died.
            let strange = |file: &&Path| file.file_name() != own_file.file_name() && !file.exists();
            if let Some(file) = file.filter(strange).filter(|_| returned.is_none() && !launched) {
                let repair =
                    "Pass the file that the brief names, or leave out --return if the child has died.";
                return Err(Code::UsageInvalid
                    .because(format!("there is no return at {}", file.display()), repair)
                    .into());
            }
            self.conclude(returned)?;
        }
        let handoff = &self.run().protocol.handoffs[position];
        let (status, spent) = handoff.outcome.unwrap_or((Status::Interrupted, Tokens::ZERO));
        let mut report = self.standing();
        report.lines.insert(
            0,
            format!(
                "RECONCILED: handoff={} status={status} steps={}-{} child_used={spent}",
                handoff.hash, handoff.from, handoff.to
            ),
        );
        if status != Status::Complete {
            report.lines.extend(words::protocol_stop(self.run()));
            report.stopped = true;
        }
        self.save(report)
    }

    /// Ends the open handoff. Any outcome but complete stops the run.
    fn conclude(&mut self, returned: Option<Return>) -> Result<()> {
        let (home, now, used) = (self.ledger.home, self.ledger.now, self.run().used());
        let Some(handoff) =
            self.ledger.run.protocol.handoffs.iter_mut().find(|handoff| handoff.outcome.is_none())
        else {
            return Ok(());
        };
        if let (None, Some(process)) = (&returned, handoff.process) {
            let repair = format!("Wait for it with `tokenstile wait --pid {}`.", process.pid);
            return Err(Code::UsageInvalid
                .because(format!("the child {} is still at work", handoff.child), repair)
                .into());
        }
        let status = match &returned {
            None => Status::Interrupted,
            Some(Return { status: Status::Complete, steps, .. })
                if *steps != format!("{}-{}", handoff.from, handoff.to) =>
            {
                Status::Incomplete
            }
            Some(returned) => returned.status,
        };
        let (mut spent, mut unknown) = (handoff.child_used(used), Tokens::ZERO);
        match Run::peek(home, &handoff.child) {
            Some(_) => {
                let mut child = Ledger::open(home, &handoff.child, Mode::Enforce, now)?;
                // Nobody knows what the work that it left open came to, unless a meter saw it.
                let charge = if child.run.protocol.meter == MeterKind::Estimate {
                    Charge::Unknown
                } else {
                    Charge::Metered
                };
                for open in child.run.protocol.reservations.clone() {
                    gate::settle(&mut child.run, &open.id, charge);
                }
                child.run.protocol.closed = Some(status);
                let child = child.commit()?;
                unknown = child.unknown();
                self.ledger.run.protocol.unreserved.extend(child.protocol.unreserved);
            }
            None if handoff.brought.is_none() => {}
            // The child's ledger stayed on another machine.
            None => match returned.and_then(|returned| returned.used) {
                Some(reported) => {
                    (self.ledger.run.carried, spent) =
                        (self.ledger.run.carried + (reported - spent), spent.max(reported))
                }
                None => unknown = handoff.sub_cap.0.unwrap_or_default() - spent,
            },
        }
        handoff.outcome = Some((status, spent));
        let (handoff, run) = (handoff.clone(), &mut self.ledger.run);
        run.unmetered += unknown;
        run.log("budget.reconciled", format!("{} ended {status} after {spent}", handoff.child));
        if status != Status::Complete {
            let recover = Some(again(run, &handoff.from, &handoff.to, handoff.base.as_deref()));
            let (reason, next) = (format!("child_{status}"), handoff.from.to_string());
            admit::stop(
                run,
                Stop { at: now, reason, next, projected: handoff.sub_cap.0.unwrap_or_default(), recover },
            );
        }
        Ok(())
    }
}

pub(super) fn again(run: &Run, from: &StepId, to: &StepId, base: Option<&str>) -> String {
    words::handoff_command(run, from, to)
        + &base.map(|base| format!(" --base {}", shell_word(base))).unwrap_or_default()
}
