//! Admitting a step or a batch, deciding on delegation, and stopping.

use std::fmt;

use super::gate;
use crate::amount::Tokens;
use crate::budget::Run;
use crate::budget::protocol::plan::{Plan, RoleId, Segment, StepId};
use crate::budget::protocol::state::{Delegation, MeterKind, Reservation, ReservationId};
use crate::budget::run::Stop;
use crate::clock::Time;
use crate::failure::{Code, Failure};

pub const BUDGET_EXHAUSTED: &str = "budget_exhausted";
pub const CONTEXT_THRESHOLD: &str = "context_threshold";
const MOST_IN_BATCH: usize = 100;
const MOST_OPEN: usize = 200;

/// The work that a check is for.
#[derive(Clone, Debug)]
pub enum Next {
    Step(StepId),
    Dispatch(Vec<RoleId>),
}

impl Next {
    pub fn parse(plan: &Plan, text: &str) -> Result<Self, Failure> {
        let Some(roles) = text.strip_prefix("dispatch:") else {
            return Ok(Self::Step(parse_step(plan, text)?));
        };
        if roles.split(',').count() > MOST_IN_BATCH {
            return Err(Code::UsageInvalid
                .because(format!("a batch holds at most {MOST_IN_BATCH} dispatches"), "Split it."));
        }
        roles.split(',').map(|role| plan.role(role)).collect::<Result<_, _>>().map(Self::Dispatch)
    }
}

pub fn parse_step(plan: &Plan, text: &str) -> Result<StepId, Failure> {
    let step = crate::settings::parse(text, "the step")
        .map_err(|failure| Failure { code: Code::UsageInvalid, ..failure })?;
    plan.position(&step).map(|_| step)
}

impl fmt::Display for Next {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Step(step) => step.fmt(f),
            Self::Dispatch(roles) => {
                write!(f, "dispatch:{}", roles.iter().map(RoleId::as_str).collect::<Vec<_>>().join(","))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// With a reservation under a cap.
    Continue(Option<ReservationId>),
    Delegate(Segment),
    Stop,
}

/// The spec's sum. Exactly at the cap fits.
pub fn fits(run: &Run, projected: Tokens) -> bool {
    run.terms.cap.0.is_none_or(|cap| taken(run) + projected <= cap)
}

pub fn taken(run: &Run) -> Tokens {
    run.used() + run.reserved() + run.unknown() + run.protocol.tail.unwrap_or_default()
}

/// Returns the projection too. `projected` replaces the calibrated one.
pub fn check(
    run: &mut Run,
    step: Option<StepId>,
    next: &Next,
    projected: Option<Tokens>,
    now: Time,
) -> Result<(Tokens, Outcome), Failure> {
    let protocol = &run.protocol;
    let (plan, rates) = (protocol.plan(), protocol.rates());
    let (at, calibrated, segment) = match next {
        Next::Step(next) => (
            Some(next.clone()),
            plan.price(next, rates),
            plan.later_segments().find(|segment| segment.from == *next).cloned(),
        ),
        Next::Dispatch(roles) => (step.or(protocol.step.clone()), rates.dispatch * roles.len() as u64, None),
    };
    let projected = projected.unwrap_or(calibrated);
    if let (Some(parent), Some(at)) = (&protocol.parent, &at)
        && plan.position(at)? > plan.position(&parent.to)?
    {
        let problem = format!("step {at} is past this child's segment, {}-{}", parent.from, parent.to);
        return Err(
            Code::UsageInvalid.because(problem, format!("Finish with `tokenstile return --run {}`.", run.id))
        );
    }
    if run.any_stop().is_some() {
        return Ok((projected, Outcome::Stop));
    }
    let repeated = matches!(next, Next::Step(_)) && run.protocol.step == at;
    move_to(run, at.as_ref(), matches!(next, Next::Step(_)));
    if run.protocol.reservations.len() >= MOST_OPEN {
        return Err(Code::UsageInvalid
            .because(format!("{MOST_OPEN} reservations are open"), "Settle or release some."));
    }
    if !fits(run, projected) {
        stop_for_budget(run, next.to_string(), projected, now);
        return Ok((projected, Outcome::Stop));
    }
    if !run.is_capped() {
        // An estimate has nothing else to count.
        if run.protocol.meter == MeterKind::Estimate && !repeated {
            run.carried += projected;
        }
        return Ok((projected, Outcome::Continue(None)));
    }
    let delegated = segment.and_then(|segment| delegate(run, segment, projected, now));
    Ok((projected, delegated.unwrap_or_else(|| Outcome::Continue(reserve(run, next, projected)))))
}

/// Work admitted for another step is over. The same step asked for again only replaces its reservation.
pub fn move_to(run: &mut Run, step: Option<&StepId>, begins_step: bool) {
    if begins_step {
        run.protocol.reservations.retain(|open| !(open.roles.is_empty() && open.step.as_ref() == step));
    }
    let over = run
        .protocol
        .reservations
        .iter()
        .filter(|open| step.is_none() && begins_step || open.step.as_ref() != step);
    for id in over.map(|open| open.id.clone()).collect::<Vec<_>>() {
        gate::settle(run, &id, gate::Charge::Metered);
    }
    let protocol = &mut run.protocol;
    if let Some(step) = step.filter(|step| protocol.step.as_ref() != Some(step)) {
        let plan = protocol.plan();
        let ahead = |segment: &&Segment| plan.position(&segment.from).ok() > plan.position(step).ok();
        (protocol.upcoming, protocol.step) = (plan.later_segments().find(ahead).cloned(), Some(step.clone()));
    }
}

fn reserve(run: &mut Run, next: &Next, tokens: Tokens) -> Option<ReservationId> {
    let (used, protocol) = (run.used(), &mut run.protocol);
    protocol.issued += 1;
    let id: ReservationId = format!("{}-r{}", run.id, protocol.issued).parse().ok()?;
    let roles = if let Next::Dispatch(roles) = next { roles.clone() } else { Vec::new() };
    let unseen =
        |role: &&RoleId| protocol.meter == MeterKind::Claude && protocol.plan().external_roles.contains(role);
    let external = tokens * roles.iter().filter(unseen).count() as u64 / roles.len().max(1) as u64;
    let shared =
        protocol.open_handoff().is_some() || protocol.reservations.iter().any(|open| !open.roles.is_empty());
    if !roles.is_empty() {
        protocol.reservations.iter_mut().for_each(|open| open.alone_since = None);
    }
    let (step, unstarted, alone_since) = (protocol.step.clone(), roles.clone(), (!shared).then_some(used));
    protocol.reservations.push(Reservation {
        id: id.clone(),
        tokens,
        step,
        roles,
        unstarted,
        external,
        alone_since,
    });
    run.log("budget.reserved", format!("{id} holds {tokens} for {next}"));
    Some(id)
}

/// Whether the latest call, less the host's fixed cost, has reached a segment's threshold.
pub fn is_due(run: &Run, segment: &Segment) -> Option<bool> {
    run.call().map(|call| call - run.protocol.call_floor >= segment.at)
}

/// `None` if the segment stays here. Without a cap, nothing changes how a run goes.
pub fn delegate(run: &mut Run, segment: Segment, projected: Tokens, now: Time) -> Option<Outcome> {
    let parent = run.protocol.parent.as_ref();
    // A child began fresh and cannot delegate, so only a measured call stops it.
    let due = is_due(run, &segment).unwrap_or(segment.when_unknown && parent.is_none());
    if !due || !run.is_capped() || run.protocol.kept_segment.as_ref() == Some(&segment.from) {
        return None;
    }
    if parent.is_none() && run.protocol.delegation == Delegation::Auto {
        run.log(
            "budget.delegate",
            format!("steps {}-{} are due to go to a fresh child", segment.from, segment.to),
        );
        return Some(Outcome::Delegate(segment));
    }
    let recover = recover_command(run, run.terms.cap.0.unwrap_or_default());
    stop(
        run,
        Stop {
            at: now,
            reason: CONTEXT_THRESHOLD.into(),
            next: segment.from.to_string(),
            projected,
            recover: Some(recover),
        },
    );
    Some(Outcome::Stop)
}

/// The cap that it names admits the work that was refused and every step after it.
pub fn stop_for_budget(run: &mut Run, next: String, projected: Tokens, now: Time) {
    let plan = run.protocol.plan();
    let position = run.protocol.step.as_ref().and_then(|step| plan.position(step).ok());
    let rest =
        plan.estimate(&plan.steps[position.map_or(0, |position| position + 1)..], run.protocol.rates());
    let recover = recover_command(run, (taken(run) + projected + rest).round_up_to(10_000));
    stop(run, Stop { at: now, reason: BUDGET_EXHAUSTED.into(), next, projected, recover: Some(recover) });
}

fn recover_command(run: &Run, cap: Tokens) -> String {
    match &run.protocol {
        protocol if protocol.parent.is_some() => {
            format!("tokenstile return --run {} --status incomplete", run.id)
        }
        protocol if protocol.own_plan.is_none() => format!("/ship --resume {} --token-cap {cap}", run.id),
        _ if run.terms.cap.0 < Some(cap) => format!("tokenstile cap {cap} --run {}", run.id),
        protocol => {
            let reading = protocol.reading.filter(|_| protocol.meter == MeterKind::Capy);
            format!(
                "tokenstile resume --run {}{}",
                run.id,
                reading.map(|reading| format!(" --reading {reading}")).unwrap_or_default()
            )
        }
    }
}

pub fn stop(run: &mut Run, stop: Stop) {
    run.log(
        "budget.stopped",
        format!("{} before {}, projected at {}", stop.reason, stop.next, stop.projected),
    );
    run.terms.gate = Some(stop);
}

/// Under hooks: the words, given once, that tell a parent that its next segment is due for a child.
pub fn take_due(run: &mut Run) -> Option<String> {
    let protocol = &run.protocol;
    let delegates = run.is_capped()
        && protocol.delegation == Delegation::Auto
        && protocol.parent.is_none()
        && protocol.closed.is_none();
    protocol.upcoming.as_ref().filter(|segment| delegates && is_due(run, segment) == Some(true))?;
    let segment = run.protocol.upcoming.take()?;
    Some(crate::budget::words::delegation_due(run, &segment.from, &segment.to))
}
