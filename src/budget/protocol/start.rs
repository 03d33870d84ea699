//! `start` and `resume`: choosing a meter, and finding a ledger again.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::desk::{Desk, Locator, Readings, Report};
use super::plan::Plan;
use super::prices::Prices;
use super::record::Record;
use super::rules::admit::{self, Outcome};
use super::rules::meter;
use super::{Delegation, MeterKind, Protocol, checkpoint};
use crate::amount::{Cap, Tokens};
use crate::budget::owner::{self, Claim};
use crate::budget::rules::cap::{self, Authority};
use crate::budget::settings::SHIP_CAP;
use crate::budget::{Ledger, RESERVE, Run, configured_cap};
use crate::clock::Time;
use crate::env;
use crate::failure::{Code, Failure};
use crate::hook::session;
use crate::ids::{RunId, SessionId};
use crate::meter::{layout, nonce};
use crate::settings::{self, Mode, Settings};
use crate::store::Home;

#[derive(Debug, clap::Args)]
pub struct MeterChoice {
    /// capy, claude or estimate [default: capy with --reading, claude in a Claude Code session]
    #[arg(long)]
    meter: Option<MeterKind>,
    /// The Claude Code session to meter
    #[arg(long, value_name = "ID", conflicts_with = "nonce")]
    session: Option<SessionId>,
    /// Find that session by the nonce that it echoed
    #[arg(long)]
    nonce: Option<String>,
    #[command(flatten)]
    readings: Readings,
}

#[derive(Debug, clap::Args)]
pub struct StartRequest {
    /// The run's record, which is created if it does not exist
    #[arg(long, value_name = "PATH")]
    record: PathBuf,
    /// The cap [default: GSTACK_SHIP_TOKEN_CAP, then the `cap` setting]
    #[arg(long, value_name = "AMOUNT")]
    token_cap: Option<Cap>,
    /// The tail reserve [default: 2M, or a fifth of the cap]
    #[arg(long, value_name = "AMOUNT")]
    reserve: Option<Tokens>,
    #[command(flatten)]
    meter: MeterChoice,
    /// `ship`, or a plan file of your own
    #[arg(long, default_value = "ship")]
    plan: PathBuf,
    /// `never` turns delegate into stop, for hosts without children
    #[arg(long, default_value = "auto", value_name = "auto|never")]
    delegate: Delegation,
    /// The host's fixed cost of a call, left out when a call is compared with a threshold
    #[arg(long, default_value = "0", value_name = "AMOUNT")]
    call_floor: Tokens,
}

#[derive(Debug, clap::Args)]
#[command(mut_group("Locator", |group| group.multiple(true)))]
pub struct ResumeRequest {
    #[command(flatten)]
    locator: Locator,
    /// A new cap; raising it needs --approved-by and --words
    #[arg(long, value_name = "AMOUNT")]
    token_cap: Option<Cap>,
    #[command(flatten)]
    claim: Claim,
    #[command(flatten)]
    meter: MeterChoice,
    /// Rebuild a damaged ledger from the record's block; open reservations become unknown charges
    #[arg(long, requires = "record")]
    rebuild_from_record: bool,
    /// With --rebuild-from-record: the plan file, if the run had its own
    #[arg(long, requires = "rebuild_from_record")]
    plan: Option<PathBuf>,
}

impl MeterChoice {
    /// The meter that was asked for, or else `current`, or else what this shell offers.
    fn resolve(
        &self,
        home: &Home,
        current: Option<(MeterKind, Option<&SessionId>)>,
    ) -> Result<(MeterKind, Option<SessionId>), Failure> {
        let shell = env::text(env::CLAUDE_SESSION).and_then(|session| session.parse::<SessionId>().ok());
        let named = (self.session.is_some() || self.nonce.is_some()).then_some(MeterKind::Claude);
        let implied =
            named.or(self.readings.reading.map(|_| MeterKind::Capy)).or(current.map(|(meter, _)| meter));
        let meter = self.meter.or(implied).unwrap_or(if shell.is_some() {
            MeterKind::Claude
        } else {
            MeterKind::None
        });
        if meter != MeterKind::Claude {
            return Ok((meter, None));
        }
        let session = match (&self.session, &self.nonce) {
            (Some(session), _) => session.clone(),
            (_, Some(nonce)) => nonce::find(nonce)?,
            _ => shell.or(current.and_then(|(_, session)| session.cloned())).ok_or_else(nonce::ask)?,
        };
        if !matches!(session::find(home, &session), Ok(Some(_))) && layout::find_session(&session).is_none() {
            let repair = "Pass the right --session, or set CLAUDE_CONFIG_DIR, or use --meter estimate if the owner agrees.";
            return Err(
                Code::BudgetMeterUnavailable.because(format!("session {session} has no transcript"), repair)
            );
        }
        Ok((meter, Some(session)))
    }
}

fn require_meter(meter: MeterKind, cap: Cap) -> Result<(), Failure> {
    let Some(cap) = cap.0.filter(|_| meter == MeterKind::None) else { return Ok(()) };
    let repair =
        "Pass --reading on Capy or --session in Claude Code, or --meter estimate if the owner agrees.";
    Err(Code::BudgetMeterUnavailable
        .because(format!("the cap is {cap} and there is nothing to meter by"), repair))
}

fn own_plan(path: &Path) -> Result<Option<Plan>, Failure> {
    (path != Path::new("ship")).then(|| Plan::read(path)).transpose()
}

fn hooked_run(home: &Home, session: Option<&SessionId>) -> Option<RunId> {
    Some(session::find(home, session?).ok()??.run)
}

pub fn start(home: &Home, request: &StartRequest) -> Result<Report> {
    let (settings, now, own_plan) = (Settings::here(), Time::now(), own_plan(&request.plan)?);
    let ship_cap =
        env::text(SHIP_CAP).filter(|_| own_plan.is_none()).map(|value| settings::parse(&value, SHIP_CAP));
    let cap = request.token_cap.map(Ok).or(ship_cap).unwrap_or_else(|| configured_cap(&settings))?;
    let record = Record::read(&request.record)?;
    if let Some(report) = record
        .as_ref()
        .map(|record| reattach(home, record, cap, request.meter.readings))
        .transpose()?
        .flatten()
    {
        return Ok(report);
    }
    let (meter, session) = request.meter.resolve(home, None)?;
    require_meter(meter, cap)?;
    if meter == MeterKind::Capy && request.meter.readings.reading.is_none() {
        return Err(meter::missing().into());
    }
    let hooked = hooked_run(home, session.as_ref());
    let name = own_plan.as_ref().map_or("ship", |plan| plan.name.as_str());
    let id = hooked.clone().map_or_else(|| RunId::generate(name, now), Ok)?;
    let mut desk = Desk { ledger: Ledger::open(home, &id, Mode::Enforce, now)? };
    let run = &mut desk.ledger.run;
    if run.protocol.parent.is_some() || run.protocol.open_handoff().is_some() {
        return Err(Code::UsageInvalid
            .because(format!("this session is in the middle of a handoff of {id}"), "Go on with that run.")
            .into());
    }
    let (was_capped, earlier_loan) = (run.is_capped(), run.protocol.lent_cap);
    run.protocol = Protocol {
        began: now,
        own_plan,
        delegation: request.delegate,
        call_floor: request.call_floor,
        meter,
        session,
        hooked_dispatch: hooked.as_ref().map(|_| Tokens::ZERO),
        prices: Prices::for_meter(home, meter),
        lent_cap: hooked.is_some() && (earlier_loan || !was_capped && cap.0.is_some()),
        // Set below, once the session has been read.
        tail: Some(Tokens::ZERO),
        ..Protocol::default()
    };
    run.terms.reserve = request.reserve.or(run.terms.reserve).or(settings.get(&RESERVE)?);
    meter::read(run, request.meter.readings, true)?;
    desk.catch_up()?;
    let run = &mut desk.ledger.run;
    if !was_capped {
        cap::count_from_now(run);
    }
    let mut report = tighten(run, cap)?;
    (run.protocol.tail, run.terms.gate) = (None, None);
    run.protocol.record = Some(record.map_or_else(|| Record::create(&request.record, None), Ok)?.path);
    let upcoming = run.protocol.plan().later_segments().next().cloned();
    run.protocol.upcoming = upcoming;
    desk.fix_tail();

    let run = &mut desk.ledger.run;
    let first = run.protocol.plan().steps[0].to_string();
    let outcome = if admit::fits(run, Tokens::ZERO) {
        let segment = run.protocol.plan().opening_segment().cloned();
        segment
            .and_then(|segment| admit::delegate(run, segment, Tokens::ZERO, now))
            .unwrap_or(Outcome::Continue(None))
    } else {
        admit::stop_for_budget(run, first.clone(), Tokens::ZERO, now);
        Outcome::Stop
    };
    let verdict = desk.verdict(&first, Tokens::ZERO, &outcome);
    report.lines.extend([format!("RUN: {id}")].into_iter().chain(verdict.lines));
    desk.save(Report { stopped: verdict.stopped, ..report })
}

/// A second `start` on an open run is the same run, so repeating it buys no new allowance.
fn reattach(home: &Home, record: &Record, cap: Cap, readings: Readings) -> Result<Option<Report>> {
    let Some(block) = record.block() else { return Ok(None) };
    let desk = Desk::open(home, &block.get("run")?)?;
    let protocol = &desk.run().protocol;
    if protocol.closed.is_some() || protocol.record.as_ref() != Some(&record.path) {
        return Ok(None);
    }
    require_meter(protocol.meter, cap)?;
    let mut desk = desk.read(readings, true)?;
    let note = tighten(&mut desk.ledger.run, cap)?;
    desk.fix_tail();
    let report = desk.where_it_stands();
    desk.save(Report { lines: [note.lines, report.lines].concat(), ..report }).map(Some)
}

fn tighten(run: &mut Run, cap: Cap) -> Result<Report, Failure> {
    if !cap.is_looser_than(run.terms.cap) {
        return cap::set(run, cap, Authority::Protocol).map(|()| Report::default());
    }
    let note = cap
        .0
        .map(|_| format!("NOTE: the cap stays {}; only the owner raises it, with `resume`", run.terms.cap));
    Ok(Report { lines: Vec::from_iter(note), stopped: false })
}

impl Desk<'_> {
    fn where_it_stands(&self) -> Report {
        let report = match self.run().any_stop() {
            Some(stop) => self.verdict(&stop.next, stop.projected, &Outcome::Stop),
            None => self.standing(),
        };
        Report { lines: [vec![format!("RUN: {}", self.run().id)], report.lines].concat(), ..report }
    }

    /// Meters by `session` from now on. What it spent before is not this run's.
    fn move_to_session(&mut self, session: Option<SessionId>, authority: Authority) -> Result<()> {
        let (home, id) = (self.ledger.home, self.run().id.clone());
        let hooked = hooked_run(home, session.as_ref());
        if let Some(before) = std::mem::replace(&mut self.ledger.run.protocol.session, session.clone()) {
            self.ledger.close_session(&before);
        }
        self.ledger.run.protocol.hooked_dispatch = hooked.as_ref().map(|_| Tokens::ZERO);
        let Some(session) = session.filter(|_| hooked.as_ref() != Some(&id)) else { return Ok(()) };
        if let Some(own) = hooked {
            if Run::peek(home, &own).is_some_and(|own| self.run().terms.cap.is_looser_than(own.terms.cap)) {
                cap::require_owner(authority, "move this session to a run with a higher cap")?;
            }
            session::assign(home, &session, &id)?;
        }
        let before = self.run().metered;
        self.ledger.follow(&session)?;
        let run = &mut self.ledger.run;
        run.terms.baseline += run.metered - before;
        Ok(())
    }
}

pub fn resume(home: &Home, request: &ResumeRequest) -> Result<Report> {
    let id = request.locator.resolve()?;
    let record = request.locator.record.as_deref().map(Record::read).transpose()?.flatten();
    let (mut desk, source) = match (Desk::find(home, &id)?, &record) {
        (Some(desk), _) => (desk, None),
        (None, Some(record)) if request.rebuild_from_record => {
            (rebuild(home, &id, record, request.plan.as_deref())?, Some("the record"))
        }
        (None, _) => (restore(home, &id, request.locator.record.as_deref())?, Some("the checkpoint")),
    };
    desk.require_open()?;
    let protocol = &desk.run().protocol;
    let (meter, session) = request.meter.resolve(home, Some((protocol.meter, protocol.session.as_ref())))?;
    let cap = request.token_cap.unwrap_or(desk.run().terms.cap);
    require_meter(meter, cap)?;
    let authority = request.claim.authority(home, desk.run());
    if cap.is_looser_than(desk.run().terms.cap) && !authority.has_approval() {
        return Err(owner::approval_needed(desk.run().terms.cap, cap).into());
    }
    // Naming the capy meter again is how a new thread's counter, which starts lower, takes over.
    let new_counter =
        request.meter.meter == Some(MeterKind::Capy) && request.meter.readings.reading < protocol.reading;
    let changes_session = session != protocol.session || source.is_some();
    let run = &mut desk.ledger.run;
    if meter != run.protocol.meter || new_counter {
        admit::move_to(run, None, true);
        meter::new_epoch(run, meter);
        run.protocol.prices = Prices::for_meter(home, meter);
    }
    meter::read(run, request.meter.readings, true)?;
    cap::set(run, cap, authority)?;
    run.terms.gate = None;
    run.protocol.record = record.map(|record| record.path).or(run.protocol.record.take());
    run.log(
        "budget.resumed",
        format!(
            "resumed by {authority}{}",
            source.map(|source| format!(", from {source}")).unwrap_or_default()
        ),
    );
    if changes_session {
        desk.move_to_session(session, authority)?;
    }
    desk.catch_up()?;
    let report = desk.where_it_stands();
    desk.save(report)
}

fn restore<'a>(home: &'a Home, id: &RunId, record: Option<&Path>) -> Result<Desk<'a>> {
    let Some((mut run, text)) = checkpoint::load(id)? else {
        let repair = "Set GSTACK_SHIP_BUDGET_CHECKPOINT_DIR, or run `tokenstile resume --record PATH --rebuild-from-record`.";
        return Err(Code::BudgetLedgerInvalid
            .because(format!("{id} has no readable ledger here and no checkpoint"), repair)
            .into());
    };
    let path = record.map(Path::to_owned).or(run.protocol.record.take()).unwrap_or_default();
    // A record that is here already may be newer than the copy.
    run.protocol.record =
        Some(Record::read(&path)?.map_or_else(|| Record::create(&path, Some(&text)), Ok)?.path);
    let mut ledger = Ledger::open(home, id, Mode::Enforce, Time::now())?;
    let (used, unknown) = (run.used(), run.unknown());
    (ledger.run.terms, ledger.run.protocol) =
        (crate::budget::Terms { baseline: ledger.run.terms.baseline, ..run.terms }, run.protocol);
    take_figures(&mut ledger.run, used, unknown);
    Ok(Desk { ledger })
}

fn rebuild<'a>(home: &'a Home, id: &RunId, record: &Record, plan: Option<&Path>) -> Result<Desk<'a>> {
    let invalid = |problem: String, repair| Code::BudgetLedgerInvalid.because(problem, repair);
    let block = record.block().ok_or_else(|| {
        invalid(format!("{} has no gstack-budget block", record.path.display()), "Begin again with `start`.")
    })?;
    let (own_plan, plan_name) = (plan.map(Plan::read).transpose()?, block.get::<String>("plan")?);
    if own_plan.is_none() && plan_name != "ship" {
        return Err(
            invalid(format!("the run followed the plan {plan_name:?}"), "Pass its file as --plan.").into()
        );
    }
    if block.get::<RunId>("run")? != *id {
        return Err(invalid(
            format!("{} is the record of another run", record.path.display()),
            "Pass this run's record.",
        )
        .into());
    }
    let (meter, cap) = (block.get("meter")?, block.get::<Cap>("cap")?);
    let protocol = Protocol {
        record: Some(record.path.clone()),
        own_plan,
        delegation: block.get("delegate")?,
        call_floor: block.get("call_floor")?,
        meter,
        meter_changes: block.get("epoch")?,
        reading: block.optional("reading")?,
        session: block.optional("session")?,
        prices: Prices::for_meter(home, meter),
        tail: Some(block.get("tail")?).filter(|_| cap.0.is_some()),
        issued: block.get("issued")?,
        ..Protocol::default()
    };
    let (used, unknown) = (block.get("used")?, block.get::<Tokens>("unknown")? + block.get("reserved")?);
    let mut ledger = Ledger::open(home, id, Mode::Enforce, Time::now())?;
    (ledger.run.protocol, ledger.run.terms.cap, ledger.run.terms.doubt) = (protocol, cap, None);
    take_figures(&mut ledger.run, used, unknown);
    Ok(Desk { ledger })
}

/// The run may have been counted again from transcripts that are still here, so the larger figure stands.
fn take_figures(run: &mut Run, used: Tokens, unknown: Tokens) {
    run.carried += used - run.used();
    run.unmetered = run.unmetered.max(unknown);
}
