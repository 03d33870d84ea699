//! `resume`: going on after a stop, and finding a ledger again.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::desk::{Desk, Locator, Report};
use super::plan::Plan;
use super::prices::Prices;
use super::record::{Block, Record};
use super::rules::{admit, meter};
use super::start::{MeterChoice, hooked_run, require_meter};
use super::{MeterKind, Protocol, checkpoint};
use crate::amount::{Cap, Tokens};
use crate::budget::owner::{self, Claim};
use crate::budget::rules::cap::{self, Authority};
use crate::budget::{Ledger, Run};
use crate::clock::Time;
use crate::failure::Code;
use crate::hook::session;
use crate::ids::{RunId, SessionId};
use crate::settings::Mode;
use crate::store::Home;

#[derive(Debug, clap::Args)]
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

/// Where a lost ledger was found again.
struct Recovered {
    from: &'static str,
    /// How much of its session's transcripts had been counted by then.
    session_read: Tokens,
}

impl Desk<'_> {
    /// Meters by `session` from now on. What it spent before is not this run's, unless the run had been
    /// following it and had `read` only so much.
    fn move_to_session(
        &mut self,
        session: Option<SessionId>,
        read: Option<Tokens>,
        authority: Authority,
    ) -> Result<()> {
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
        let found = run.metered - before;
        run.terms.baseline += found.min(read.unwrap_or(found));
        run.protocol.before_session = run.metered - found.max(read.unwrap_or_default());
        Ok(())
    }
}

pub fn resume(home: &Home, request: &ResumeRequest) -> Result<Report> {
    let record = request.locator.record.as_deref().map(Record::read).transpose()?.flatten();
    // A child's ledger is not rebuilt: its parent's is, and hands off again.
    let root = record
        .as_ref()
        .and_then(Record::block)
        .filter(|_| request.rebuild_from_record && request.locator.run.is_none());
    let id = root.map_or_else(|| request.locator.resolve(), |block| block.of_root().get("run"))?;
    let (mut desk, source) = match (Desk::find(home, &id)?, &record) {
        (Some(desk), _) => (desk, None),
        (None, Some(record)) if request.rebuild_from_record => {
            rebuild(home, &id, record, request.plan.as_deref()).map(|(desk, source)| (desk, Some(source)))?
        }
        (None, _) => restore(home, &id, request.locator.record.as_deref())
            .map(|(desk, source)| (desk, Some(source)))?,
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
    let read = source.as_ref().filter(|_| session == protocol.session).map(|source| source.session_read);
    let run = &mut desk.ledger.run;
    let new_epoch = meter != run.protocol.meter || new_counter;
    if new_epoch {
        admit::move_to(run, None, true);
        meter::new_epoch(run, meter);
        run.protocol.prices = Prices::for_meter(home, meter);
    }
    // A repair admits nothing, so it can do without a reading.
    meter::read(run, request.meter.readings, new_epoch || source.is_none())?;
    cap::set(run, cap, authority)?;
    if let Some(stop) = run.terms.gate.take().filter(|stop| stop.reason == admit::CONTEXT_THRESHOLD) {
        run.protocol.kept_segment = stop.next.parse().ok();
    }
    run.protocol.record = record.map(|record| record.path).or(run.protocol.record.take());
    run.log(
        "budget.resumed",
        format!(
            "resumed by {authority}{}",
            source.map(|source| format!(", from {}", source.from)).unwrap_or_default()
        ),
    );
    if changes_session {
        desk.move_to_session(session, read, authority)?;
    }
    desk.catch_up()?;
    let report = desk.where_it_stands();
    desk.save(report)
}

fn restore<'a>(home: &'a Home, id: &RunId, record: Option<&Path>) -> Result<(Desk<'a>, Recovered)> {
    let Some((mut run, text)) = checkpoint::load(id)? else {
        let repair = "Set GSTACK_SHIP_BUDGET_CHECKPOINT_DIR, or run `tokenstile resume --record PATH --rebuild-from-record`.";
        return Err(Code::BudgetLedgerInvalid
            .because(format!("{id} has no readable ledger here and no checkpoint"), repair)
            .into());
    };
    let path = record.map(Path::to_owned).or(run.protocol.record.take()).unwrap_or_default();
    run.protocol.record = Some(restore_record(&run, &path, &text)?.path);
    let source =
        Recovered { from: "the checkpoint", session_read: run.metered - run.protocol.before_session };
    let mut ledger = Ledger::open(home, id, Mode::Enforce, Time::now())?;
    let (used, unknown) = (run.used(), run.unknown());
    (ledger.run.terms, ledger.run.protocol) =
        (crate::budget::Terms { baseline: ledger.run.terms.baseline, ..run.terms }, run.protocol);
    take_figures(&mut ledger.run, used, unknown);
    Ok((Desk { ledger }, source))
}

/// A record that is here already may have later notes than the copy, so it stays unless its block shows
/// that the run went on elsewhere. Then it is kept beside the copy.
fn restore_record(run: &Run, path: &Path, text: &str) -> Result<Record> {
    let Some(here) = Record::read(path)? else { return Record::create(path, Some(text)) };
    let is_behind = |block: Block| {
        block.get::<RunId>("run").is_ok_and(|id| id == run.id)
            && block.get::<u64>("revision").is_ok_and(|revision| revision < run.protocol.revision)
    };
    if !here.block().is_some_and(is_behind) {
        return Ok(here);
    }
    let mut aside = here.path.clone().into_os_string();
    aside.push(format!(".before-{}", run.protocol.revision));
    std::fs::copy(&here.path, &aside)
        .with_context(|| format!("cannot keep the older record as {}", aside.display()))?;
    Record::create(&here.path, Some(text))
}

fn rebuild<'a>(
    home: &'a Home,
    id: &RunId,
    record: &Record,
    plan: Option<&Path>,
) -> Result<(Desk<'a>, Recovered)> {
    let invalid = |problem: String, repair| Code::BudgetLedgerInvalid.because(problem, repair);
    let block = record.block().map(Block::of_root).ok_or_else(|| {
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
        revision: block.get("revision")?,
        ..Protocol::default()
    };
    let (used, unknown) = (block.get("used")?, block.get::<Tokens>("unknown")? + block.get("reserved")?);
    let mut ledger = Ledger::open(home, id, Mode::Enforce, Time::now())?;
    (ledger.run.protocol, ledger.run.terms.cap, ledger.run.terms.doubt) = (protocol, cap, None);
    take_figures(&mut ledger.run, used, unknown);
    let session_read = block.optional("session_read")?.unwrap_or_default();
    Ok((Desk { ledger }, Recovered { from: "the record", session_read }))
}

/// The run may have been counted again from transcripts that are still here, so the larger figure stands.
fn take_figures(run: &mut Run, used: Tokens, unknown: Tokens) {
    run.carried += used - run.used();
    run.unmetered = run.unmetered.max(unknown);
}
