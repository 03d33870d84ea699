//! Spending a reservation once, settling it, and noting the dispatches that had none.

use crate::amount::Tokens;
use crate::budget::Run;
use crate::budget::protocol::state::{MeterKind, ReservationId, Settled, Unreserved};
use crate::budget::rules::lifecycle::push_bounded;
use crate::clock::Time;
use crate::failure::{Code, Failure};
use crate::ids::Key;
use crate::text;

/// How finished work is paid for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Charge {
    /// By the meter; under the estimate meter, at its reservation.
    Metered,
    /// The same, and the meter was read just as the work ended, so it says what the work cost.
    Measured,
    /// Under the estimate meter, at this figure.
    Actual(Tokens),
    /// At its reservation, because the meter could not see it.
    Unknown,
    /// It never ran.
    Nothing,
}

/// Fails for an id that this run never issued. One that is no longer open is not a fault.
pub fn require_issued(run: &Run, id: &ReservationId) -> Result<(), Failure> {
    let number =
        id.as_str().strip_prefix(run.id.as_str()).and_then(|rest| rest.strip_prefix("-r")?.parse().ok());
    if number.is_some_and(|number| (1..=run.protocol.issued).contains(&number)) {
        return Ok(());
    }
    Err(skipped(format!("{id} is not a reservation of {}", run.id)))
}

fn skipped(problem: String) -> Failure {
    Code::BudgetCheckSkipped.because(
        problem,
        "Run `tokenstile check --next dispatch:ROLE` and pass the RESERVATION that it prints.",
    )
}

/// Does nothing for a reservation that is no longer open.
pub fn settle(run: &mut Run, id: &ReservationId, charge: Charge) {
    let Some(position) = run.protocol.reservations.iter().position(|open| open.id == *id) else { return };
    let (open, used) = (run.protocol.reservations.remove(position), run.used());
    let (used_more, unknown_more) = match charge {
        Charge::Nothing => (Tokens::ZERO, Tokens::ZERO),
        Charge::Unknown => (Tokens::ZERO, open.tokens),
        Charge::Actual(tokens) => (tokens, Tokens::ZERO),
        _ if run.protocol.meter == MeterKind::Estimate => (open.tokens, Tokens::ZERO),
        _ => (Tokens::ZERO, open.external),
    };
    run.carried += used_more;
    run.unmetered += unknown_more;
    let cost = match charge {
        Charge::Actual(tokens) => Some(tokens),
        Charge::Measured if open.external.is_zero() => open.alone_since.map(|before| used - before),
        _ => None,
    };
    // A batch that was only partly started would make each member look cheaper than it was.
    let ran = Some(open.roles.len() - open.unstarted.len())
        .filter(|started| *started > 0)
        .unwrap_or(open.roles.len());
    if let Some(cost) = cost.filter(|_| ran > 0) {
        run.protocol.prices.dispatches.add(cost / ran as u64);
    }
    if !open.roles.is_empty() || !(used_more + unknown_more).is_zero() {
        let settled =
            Settled { id: id.clone(), reserved: open.tokens, used: used_more, unknown: unknown_more };
        push_bounded(&mut run.protocol.settled, settled);
    }
    let kind = if charge == Charge::Nothing { "budget.released" } else { "budget.settled" };
    run.log(
        kind,
        format!("{id}, which held {}: {used_more} added to used and {unknown_more} to unknown", open.tokens),
    );
}

/// A receipt or the next step may have settled a reservation before its cost was known. A figure given
/// afterwards replaces that charge.
pub fn settle_or_correct(run: &mut Run, id: &ReservationId, charge: Charge) -> Result<(), Failure> {
    let is_open = run.protocol.reservations.iter().any(|open| open.id == *id);
    if is_open || !matches!(charge, Charge::Actual(_) | Charge::Unknown) {
        settle(run, id, charge);
        return Ok(());
    }
    let earlier = run.protocol.settled.iter_mut().find(|settled| settled.id == *id).ok_or_else(|| {
        Code::UsageInvalid.because(
            format!("{id} is over, and its charge can no longer be changed"),
            "Check for the work again, and settle that reservation.",
        )
    })?;
    let (used, unknown) = match charge {
        Charge::Actual(tokens) => (tokens, Tokens::ZERO),
        _ => (Tokens::ZERO, earlier.reserved),
    };
    run.carried = run.carried + used - std::mem::replace(&mut earlier.used, used);
    run.unmetered = run.unmetered + unknown - std::mem::replace(&mut earlier.unknown, unknown);
    run.log("budget.settled", format!("{id} was corrected to {used} used and {unknown} unknown"));
    Ok(())
}

/// Work that has started cannot be taken back.
pub fn release(run: &mut Run, id: &ReservationId) -> Result<(), Failure> {
    require_issued(run, id)?;
    if run.protocol.reservations.iter().any(|open| open.id == *id && open.unstarted.len() < open.roles.len())
    {
        return Err(Code::UsageInvalid
            .because(format!("a dispatch has started on {id}"), "Use `settle` for work that ran."));
    }
    settle(run, id, Charge::Nothing);
    Ok(())
}

/// A role spends its own place in the reservation. Any other name, such as `review`, spends all that is left.
pub fn start(
    run: &mut Run,
    name: &str,
    id: Option<&ReservationId>,
    token: Key,
    now: Time,
) -> Result<(), Failure> {
    let name = text::clip(name, 80).into_owned();
    if run.is_capped() {
        if run.any_stop().is_some() {
            return Err(Code::BudgetCapReached
                .because(format!("{} has stopped", run.id), "The owner resumes it with its RECOVER line."));
        }
        let Some(id) = id else {
            run.log("budget.refused", format!("{name} had no reservation"));
            push_bounded(
                &mut run.protocol.unreserved,
                Unreserved { at: now, role: name.clone(), refused: true },
            );
            return Err(skipped(format!("{name} has no reservation, and this run has a cap")));
        };
        spend(run, &name, id)?;
        // A name that is no role, such as `review`, stands for any of them.
        let is_role = |name: &str| run.protocol.plan().role(name).is_ok();
        let redone = |earlier: &Unreserved| {
            earlier.refused && (earlier.role == name || !is_role(&earlier.role) || !is_role(&name))
        };
        let left = run.protocol.unreserved.iter().filter(|earlier| !redone(earlier)).cloned().collect();
        run.protocol.unreserved = left;
    }
    run.protocol.started.push((token, id.filter(|_| run.is_capped()).cloned()));
    run.log("budget.dispatched", format!("{name} started"));
    Ok(())
}

fn spend(run: &mut Run, name: &str, id: &ReservationId) -> Result<(), Failure> {
    require_issued(run, id)?;
    let role = run.protocol.plan().role(name).ok();
    let spent = || skipped(format!("{id} has no unspent place for {name}"));
    let open = run
        .protocol
        .reservations
        .iter_mut()
        .find(|open| open.id == *id && !open.unstarted.is_empty())
        .ok_or_else(spent)?;
    match role {
        Some(role) => drop(
            open.unstarted.remove(open.unstarted.iter().position(|left| *left == role).ok_or_else(spent)?),
        ),
        None => open.unstarted.clear(),
    }
    Ok(())
}

/// The last receipt of a batch settles its reservation.
pub fn finish(run: &mut Run, token: Key, charge: Charge, now: Time) -> Result<(), Failure> {
    let (capped, protocol) = (run.is_capped(), &mut run.protocol);
    if protocol.finished.contains(&token) {
        return Ok(());
    }
    push_bounded(&mut protocol.finished, token);
    let Some(position) = protocol.started.iter().position(|(started, _)| *started == token) else {
        if !capped {
            return Ok(());
        }
        push_bounded(
            &mut protocol.unreserved,
            Unreserved { at: now, role: "a dispatch".to_owned(), refused: false },
        );
        let problem =
            "that token is not from `dispatch --start` in this run, so the dispatch had no reservation";
        return Err(Code::BudgetCheckSkipped
            .because(problem, "It is noted for `close`, where the owner can accept it."));
    };
    let (_, Some(id)) = protocol.started.remove(position) else { return Ok(()) };
    let more = protocol.started.iter().any(|(_, other)| other.as_ref() == Some(&id))
        || protocol.reservations.iter().any(|open| open.id == id && !open.unstarted.is_empty());
    if !more {
        settle(run, &id, charge);
    }
    Ok(())
}
