//! A started run, open for one command: its meter brought up to date, and its mirrors kept afterwards.

use std::path::PathBuf;

use anyhow::Result;

use super::record::Record;
use super::rules::admit::{self, Next, Outcome};
use super::rules::gate::{self, Charge};
use super::rules::meter;
use super::{MeterKind, ReservationId, checkpoint, mirror, prices};
use crate::amount::Tokens;
use crate::budget::rules::cap::{self, Authority};
use crate::budget::standing::Verdict;
use crate::budget::{LaneId, Learned, Ledger, Run, Standing, words};
use crate::clock::Time;
use crate::failure::{Code, Failure};
use crate::handoff::returns::Status;
use crate::host::Dispatch;
use crate::ids::{Key, RunId};
use crate::settings::Mode;
use crate::store::Home;

/// Runs are never found by branch or directory.
#[derive(Clone, Debug, clap::Args)]
pub struct Locator {
    /// The run
    #[arg(long, value_name = "ID")]
    pub run: Option<RunId>,
    /// The run that this record names
    #[arg(long, value_name = "PATH")]
    pub record: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Readings {
    /// On Capy: the thread's cost.tokens now
    #[arg(long, value_name = "N")]
    pub reading: Option<Tokens>,
    /// The same in the call before, which gives one call's charge
    #[arg(long, value_name = "N")]
    pub prior_reading: Option<Tokens>,
}

/// What a command prints.
#[derive(Debug, Default)]
pub struct Report {
    pub lines: Vec<String>,
    /// What it was asked about must not go ahead.
    pub stopped: bool,
}

impl Locator {
    pub fn resolve(&self) -> Result<RunId, Failure> {
        if let Some(run) = &self.run {
            return Ok(run.clone());
        }
        let unnamed = || Code::UsageInvalid.because("no run was named", "Pass --run ID or --record PATH.");
        let path = self.record.as_deref().ok_or_else(unnamed)?;
        let problem = || format!("the record {} is missing, or has no gstack-budget block", path.display());
        let missing = || {
            Code::BudgetLedgerInvalid
                .because(problem(), "Use --run, or begin with `tokenstile start --record PATH`.")
        };
        Record::read(path)?.as_ref().and_then(Record::block).ok_or_else(missing)?.get("run")
    }
}

pub struct Desk<'a> {
    pub(super) ledger: Ledger<'a>,
}

impl<'a> Desk<'a> {
    pub fn open(home: &'a Home, id: &RunId) -> Result<Self> {
        Self::find(home, id)?.ok_or_else(|| mirror::lost(home, id).into())
    }

    /// `None` if this machine has no readable and current ledger for a started run of that id.
    pub(super) fn find(home: &'a Home, id: &RunId) -> Result<Option<Self>> {
        if !crate::budget::dormant::run_exists(home, id) {
            return Ok(None);
        }
        let mut ledger = Ledger::open(home, id, Mode::Enforce, Time::now())?;
        let protocol = &ledger.run.protocol;
        // A child that works inside its parent's session is metered by its parent, whose lock comes first.
        if let Some(parent) = protocol
            .parent
            .as_ref()
            .filter(|_| protocol.meter == MeterKind::Claude && protocol.session.is_none())
        {
            let parent = parent.run.clone();
            drop(ledger);
            let used = Self::open(home, &parent)?.ledger.commit()?.used();
            ledger = Ledger::open(home, id, Mode::Enforce, Time::now())?;
            meter::advance(&mut ledger.run, used);
        }
        if ledger.run.protocol.record.is_none() || checkpoint::is_ahead_of(&ledger.run) {
            return Ok(None);
        }
        let mut desk = Self { ledger };
        desk.catch_up()?;
        Ok(Some(desk))
    }

    pub fn run(&self) -> &Run {
        &self.ledger.run
    }

    pub(super) fn catch_up(&mut self) -> Result<()> {
        let ledger = &mut self.ledger;
        let last_call = ledger.run.root_call;
        if let Some(session) = ledger.run.protocol.session.clone() {
            let hooked = ledger.run.protocol.hooked_dispatch.is_some();
            if hooked { ledger.read_lanes().and_then(|()| ledger.tidy()) } else { ledger.follow(&session) }?;
            let protocol = &mut ledger.run.protocol;
            protocol.hooked_dispatch =
                hooked.then(|| Learned::load(ledger.home).fresh(Dispatch::DEFAULT_AGENT));
            if hooked || ledger.run.root_call != last_call {
                protocol.prices.calls.add(ledger.run.root_call);
            }
        }
        ledger.bring_in_children()?;
        self.fix_tail();
        Ok(())
    }

    /// The tail stays as it was when the run first had a cap.
    pub(super) fn fix_tail(&mut self) {
        let run = &mut self.ledger.run;
        if run.is_capped() && run.protocol.tail.is_none() {
            let overhead = if run.protocol.meter == MeterKind::Claude {
                run.stop_overhead()
            } else {
                prices::stop_overhead()
            };
            run.protocol.tail = Some(run.tail_reserve() + overhead);
        }
    }

    pub fn read(mut self, readings: Readings, needed: bool) -> Result<Self> {
        meter::read(&mut self.ledger.run, readings, needed)?;
        let protocol = &self.run().protocol;
        let decides = needed && self.run().is_capped() && protocol.closed.is_none();
        if let Some(session) =
            protocol.session.as_ref().filter(|_| decides && protocol.hooked_dispatch.is_none())
            && !self.ledger.lane_file(&LaneId::Main(session.clone())).is_some_and(|file| file.exists())
            && protocol.parent.is_none()
        {
            let repair = "Go on in another session with `tokenstile resume --session ID`.";
            return Err(Code::BudgetMeterUnavailable
                .because(format!("the transcript of {session} is gone"), repair)
                .into());
        }
        Ok(self)
    }

    pub(super) fn require_open(&self) -> Result<(), Failure> {
        let Run { id, protocol, .. } = self.run();
        match (&protocol.closed, &protocol.parent) {
            (Some(_), _) => Err(Code::UsageInvalid
                .because(format!("{id} is closed"), "Begin another run with `tokenstile start`.")),
            (_, Some(parent)) if !parent.verified => {
                let repair = format!(
                    "Run `tokenstile verify-handoff --in {}` first.",
                    crate::text::shell_word(&parent.brief.to_string_lossy())
                );
                Err(Code::BudgetCheckSkipped
                    .because(format!("the pins of {id} have not been verified"), repair))
            }
            _ => Ok(()),
        }
    }

    pub fn check(mut self, step: Option<&str>, next: &str, projected: Option<Tokens>) -> Result<Report> {
        self.require_open()?;
        let plan = self.run().protocol.plan();
        let (step, next) =
            (step.map(|step| admit::parse_step(plan, step)).transpose()?, Next::parse(plan, next)?);
        let (projected, outcome) =
            admit::check(&mut self.ledger.run, step, &next, projected, self.ledger.now)?;
        let report = self.verdict(&next.to_string(), projected, &outcome);
        self.save(report)
    }

    pub(super) fn verdict(&self, next: &str, projected: Tokens, outcome: &Outcome) -> Report {
        let run = self.run();
        let (verdict, more) = match outcome {
            Outcome::Continue(reservation) => {
                (Verdict::Continue, Vec::from_iter(reservation.iter().map(|id| format!("RESERVATION: {id}"))))
            }
            Outcome::Delegate(segment) => (
                Verdict::Delegate,
                vec![format!("DELEGATE: {}", words::handoff_command(run, &segment.from, &segment.to))],
            ),
            Outcome::Stop => (Verdict::Stop, words::protocol_stop(run)),
        };
        let line = Standing { next: next.to_owned(), projected, verdict, ..Standing::of(run) }.to_string();
        Report { lines: [vec![line], more].concat(), stopped: *outcome == Outcome::Stop }
    }

    /// The BUDGET line of a command that asks for nothing.
    pub(super) fn standing(&self) -> Report {
        let line = Standing { next: "none".to_owned(), projected: Tokens::ZERO, ..Standing::of(self.run()) };
        Report { lines: vec![line.to_string()], stopped: false }
    }

    pub fn settle(mut self, id: &ReservationId, charge: Charge) -> Result<Report> {
        let run = &mut self.ledger.run;
        gate::require_issued(run, id)?;
        if matches!(charge, Charge::Actual(_)) && run.protocol.meter != MeterKind::Estimate {
            let problem =
                format!("--actual was given, but the {} meter counts this work itself", run.protocol.meter);
            return Err(Code::BudgetReadingRejected
                .because(problem, "Leave it out, or use --unknown.")
                .into());
        }
        if charge == Charge::Nothing {
            gate::release(run, id)
        } else {
            gate::settle_or_correct(run, id, charge)
        }?;
        let report = self.standing();
        self.save(report)
    }

    /// Prints the token alone, so that a shell can capture it.
    pub fn start_dispatch(mut self, name: &str, reservation: Option<&ReservationId>) -> Result<Report> {
        self.require_open()?;
        let token = format!("{}-t{}", self.run().id, uuid::Uuid::new_v4().simple());
        let report =
            match gate::start(&mut self.ledger.run, name, reservation, Key::of(&token), self.ledger.now) {
                Ok(()) => Report { lines: vec![token], stopped: false },
                Err(refusal) => refused(&refusal),
            };
        self.save(report)
    }

    pub fn finish_dispatch(mut self, token: &str, charge: Charge) -> Result<Report> {
        let finished = gate::finish(&mut self.ledger.run, Key::of(token.trim()), charge, self.ledger.now);
        let report = finished.map_or_else(|refusal| refused(&refusal), |()| self.standing());
        self.save(report)
    }

    /// What is left undone keeps the run open and incomplete, until the owner accepts it.
    pub fn close(mut self, authority: Authority) -> Result<Report> {
        let run = &mut self.ledger.run;
        admit::move_to(run, None, true);
        let mut faults: Vec<_> = run
            .protocol
            .unreserved
            .iter()
            .map(|row| {
                format!(
                    "{}: {} at {} had no reservation",
                    Code::BudgetCheckSkipped,
                    crate::text::printable(&row.role),
                    row.at
                )
            })
            .collect();
        faults.extend(
            run.protocol
                .open_handoff()
                .map(|open| format!("UNRECONCILED: child={} steps={}-{}", open.child, open.from, open.to)),
        );
        faults.extend(words::stop_lines(run, false));
        let accepted = authority.has_approval() && run.protocol.closed.is_none();
        if accepted {
            cap::require_owner(authority, "accept an incomplete run")?;
            run.log("budget.accepted", format!("{} open points were accepted by {authority}", faults.len()));
        }
        if !faults.is_empty() && !accepted && run.protocol.closed.is_none() {
            faults.push(format!(
                "ACCEPT: tokenstile close --run {} --approved-by NAME --words \"WHAT THE OWNER SAID\"",
                run.id
            ));
            faults.push(words::result_line(run, Status::Incomplete));
            let report = Report { lines: [self.standing().lines, faults].concat(), stopped: true };
            return self.save(report);
        }
        run.protocol.closed.get_or_insert(if run.any_stop().is_some() {
            Status::Incomplete
        } else {
            Status::Complete
        });
        let report = self.standing();
        let run = &mut self.ledger.run;
        if std::mem::take(&mut run.protocol.lent_cap) {
            cap::set(run, crate::amount::Cap::NONE, Authority::Protocol)?;
        }
        if let Some(session) = run.protocol.session.clone().filter(|_| run.protocol.hooked_dispatch.is_none())
        {
            self.ledger.close_session(&session);
        }
        self.save(report)
    }

    pub(super) fn save(self, mut report: Report) -> Result<Report> {
        report.lines.extend(mirror::commit(self.ledger)?.1);
        Ok(report)
    }
}

/// The run that issued a reservation or a dispatch's token, whose ids begin with its own.
pub fn issuer(id: &str) -> Option<RunId> {
    id.trim().rsplit_once('-').filter(|(_, own)| own.starts_with(['r', 't']))?.0.parse().ok()
}

fn refused(refusal: &Failure) -> Report {
    Report { lines: vec![refusal.to_string()], stopped: true }
}
