//! `start`, and choosing a meter.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::desk::{Desk, Readings, Report};
use super::plan::Plan;
use super::prices::Prices;
use super::record::Record;
use super::rules::admit::{self, Outcome};
use super::rules::meter;
use super::{Delegation, MeterKind, Protocol};
use crate::amount::{Cap, Tokens};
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
use crate::store::{Home, lock};

#[derive(Debug, clap::Args)]
pub struct MeterChoice {
    /// capy, claude or estimate [default: capy with --reading, claude in a Claude Code session]
    #[arg(long)]
    pub(super) meter: Option<MeterKind>,
    /// The Claude Code session to meter
    #[arg(long, value_name = "ID", conflicts_with = "nonce")]
    session: Option<SessionId>,
    /// Find that session by the nonce that it echoed
    #[arg(long)]
    nonce: Option<String>,
    #[command(flatten)]
    pub(super) readings: Readings,
}

#[derive(Debug, clap::Args)]
pub struct StartRequest {
    /// The run's record, which is created if it does not exist
    #[arg(long, value_name = "PATH")]
    record: Option<PathBuf>,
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

impl MeterChoice {
    /// The meter that was asked for, or else `current`, or else what this shell offers.
    pub(super) fn resolve(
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

pub(super) fn require_meter(meter: MeterKind, cap: Cap) -> Result<(), Failure> {
    let Some(cap) = cap.0.filter(|_| meter == MeterKind::None) else { return Ok(()) };
    let repair =
        "Pass --reading on Capy or --session in Claude Code, or --meter estimate if the owner agrees.";
    Err(Code::BudgetMeterUnavailable
        .because(format!("the cap is {cap} and there is nothing to meter by"), repair))
}

fn own_plan(path: &Path) -> Result<Option<Plan>, Failure> {
    (path != Path::new("ship")).then(|| Plan::read(path)).transpose()
}

pub(super) fn hooked_run(home: &Home, session: Option<&SessionId>) -> Option<RunId> {
    Some(session::find(home, session?).ok()??.run)
}

pub fn start(home: &Home, request: &StartRequest) -> Result<Report> {
    let (settings, now, own_plan) = (Settings::here(), Time::now(), own_plan(&request.plan)?);
    let ship_cap =
        env::text(SHIP_CAP).filter(|_| own_plan.is_none()).map(|value| settings::parse(&value, SHIP_CAP));
    let cap = request.token_cap.map(Ok).or(ship_cap).unwrap_or_else(|| configured_cap(&settings))?;
    let Some(record_path) = &request.record else {
        // `start --meter claude` alone asks for a nonce.
        request.meter.resolve(home, None)?;
        return Err(Code::UsageInvalid.because("no record was named", "Pass --record PATH.").into());
    };
    // Or two at once would each find no run in the record.
    let _starting = lock::take(&home.join("start.lock"))?;
    let record = Record::read(record_path)?;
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
        revision: run.protocol.revision,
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
    run.protocol.record = Some(record.map_or_else(|| Record::create(record_path, None), Ok)?.path);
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
    let mut desk = Desk::open(home, &block.get("run")?)?;
    let protocol = &mut desk.ledger.run.protocol;
    // A copy of a record begins a run of its own. One that was moved does not.
    let is_copy = protocol.record.as_ref().is_some_and(|own| *own != record.path && own.exists());
    if protocol.closed.is_some() || is_copy {
        return Ok(None);
    }
    protocol.record = Some(record.path.clone());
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
    pub(super) fn where_it_stands(&self) -> Report {
        let report = match self.run().any_stop() {
            Some(stop) => self.verdict(&stop.next, stop.projected, &Outcome::Stop),
            None => self.standing(),
        };
        Report { lines: [vec![format!("RUN: {}", self.run().id)], report.lines].concat(), ..report }
    }
}
