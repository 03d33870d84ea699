//! Admitting dispatches: a batch as one sum, or one by one where the batch cannot be seen.

use crate::amount::Tokens;
use crate::budget::lane::{Lane, LaneId, Sight};
use crate::budget::run::{Run, Ticket};
use crate::budget::{Learned, words};
use crate::clock::Time;
use crate::host::Dispatch;
use crate::ids::Key;

/// No reply holds this many dispatches, so with room for them there is no need to see the batch.
const AMPLE: u64 = 100;

/// What admission needs to know beside the run.
pub struct Evidence<'a> {
    pub learned: &'a Learned,
    /// The context of a finished agent of this run, by id or name.
    pub resting_context: &'a dyn Fn(&str) -> Option<Tokens>,
    pub ungated_workflows: bool,
}

/// `None` for a message that starts nothing.
fn price(run: &Run, parent: &Lane, dispatch: &Dispatch, evidence: &Evidence) -> Option<Tokens> {
    let learned = evidence.learned;
    Some(match dispatch {
        Dispatch::Fork => learned.inheriting(Dispatch::DEFAULT_AGENT, parent.project(Tokens::ZERO)),
        Dispatch::Message(to) => {
            let context = match run.lanes.iter().find(|lane| super::lifecycle::answers_to(lane, to)) {
                Some(lane) => lane.rest.map(|_| lane.size),
                None => (evidence.resting_context)(to),
            };
            learned.inheriting(Dispatch::DEFAULT_AGENT, context?)
        }
        _ => learned.fresh(dispatch.agent_type()),
    })
}

/// Whether the verdict on `tool` could change once the rest of its batch is seen.
pub fn should_see_batch(
    run: &Run,
    id: &LaneId,
    tool: Key,
    dispatches: &[Dispatch],
    evidence: &Evidence,
) -> bool {
    let Some(lane) = run.lane(id) else { return false };
    let cost: Tokens = dispatches.iter().filter_map(|dispatch| price(run, lane, dispatch, evidence)).sum();
    let undecided = lane.awaits_reply() && !sees_batch(lane, tool) && !lane.batch.admitted.contains(&tool);
    undecided && cost <= run.free() + spare(lane) && cost * AMPLE > run.free()
}

pub fn sees_batch(lane: &Lane, tool: Key) -> bool {
    lane.sight == Sight::Answered && !lane.batch.members.is_empty() || lane.batch.tools.contains(&tool)
}

/// Decides on one tool call. If its batch is in sight, the first call to ask decides for all of it.
pub fn admit_call(
    run: &mut Run,
    id: &LaneId,
    tool: Key,
    own: &[Dispatch],
    evidence: &Evidence,
) -> Result<(), String> {
    let Some(lane) = run.lane(id).filter(|_| run.is_capped()) else { return Ok(()) };
    if let Some(refusal) = own.iter().find_map(|dispatch| ungated(lane, dispatch, evidence)) {
        run.log("budget.refused", &refusal);
        return Err(refusal);
    }
    if lane.batch.admitted.contains(&tool)
        || own.iter().all(|dispatch| price(run, lane, dispatch, evidence).is_none())
    {
        return Ok(());
    }
    let whole = sees_batch(lane, tool);
    let verdict = match &lane.batch.verdict {
        Some(verdict) if whole => verdict.clone(),
        _ if whole => {
            let rest = lane.batch.members.iter().skip(lane.batch.admitted_members);
            let members: Vec<_> =
                rest.filter(|member| ungated(lane, member, evidence).is_none()).cloned().collect();
            reserve(run, id, &members, evidence, None)
        }
        _ => reserve(run, id, own, evidence, None),
    };
    if let Some(batch) = run.lane_mut(id).map(|lane| &mut lane.batch) {
        if whole {
            batch.verdict = Some(verdict.clone());
        }
        if verdict.is_ok() {
            batch.admitted.push(tool);
            batch.admitted_members += own.len();
        }
    }
    verdict
}

/// An agent that is about to start. It passes if its tool call has been admitted already.
pub fn admit_spawn(
    run: &mut Run,
    id: &LaneId,
    spawn: (Key, &Dispatch),
    evidence: &Evidence,
    now: Time,
) -> Result<(), String> {
    let (tool, dispatch) = spawn;
    if !run.is_capped() || run.lanes.iter().any(|lane| lane.batch.admitted.contains(&tool)) {
        return Ok(());
    }
    reserve(run, id, std::slice::from_ref(dispatch), evidence, Some(now))
}

/// Why a dispatch could not be held to the cap once it had started.
fn ungated(lane: &Lane, dispatch: &Dispatch, evidence: &Evidence) -> Option<String> {
    match dispatch {
        Dispatch::Workflow if lane.sight == Sight::Unseen && !evidence.ungated_workflows => {
            Some(words::workflow_refused())
        }
        Dispatch::Headless { hookless: true, .. } => Some(words::hookless_child_refused()),
        _ => None,
    }
}

/// The part of a lane's reservation that it can pass on to its own agents.
fn spare(lane: &Lane) -> Tokens {
    lane.held() - lane.committed()
}

/// Reserves all of `members` or none. Exactly at the cap is admitted.
pub fn reserve(
    run: &mut Run,
    id: &LaneId,
    members: &[Dispatch],
    evidence: &Evidence,
    launched: Option<Time>,
) -> Result<(), String> {
    let Some(parent) = run.lane(id) else { return Ok(()) };
    let priced = |dispatch: &Dispatch| {
        let inherits = if *dispatch == Dispatch::Fork { parent.project(Tokens::ZERO) } else { Tokens::ZERO };
        let tokens = price(run, parent, dispatch, evidence)?;
        Some(Ticket {
            parent: id.clone(),
            dispatch: dispatch.clone(),
            tokens,
            inherits,
            launched,
            agent: None,
        })
    };
    let tickets: Vec<_> = members.iter().filter_map(priced).collect();
    let (count, sum, spare) =
        (tickets.len(), tickets.iter().map(|ticket| ticket.tokens).sum(), spare(parent));
    let free = if run.stop().is_some() { Tokens::ZERO } else { run.room(run.tail(), spare) };
    if sum > free {
        let mut left = Some(free.0);
        let fitting = tickets.iter().take_while(|ticket| {
            left = left.and_then(|left| left.checked_sub(ticket.tokens.0));
            left.is_some()
        });
        let refusal = words::batch_refused(run, count, sum, free, fitting.count());
        run.log("budget.refused", &refusal);
        return Err(refusal);
    }
    if let Some(parent) = run.lane_mut(id) {
        parent.reservation = parent.reservation - spare.min(sum);
    }
    let mut types: Vec<_> = tickets.iter().map(|ticket| ticket.dispatch.agent_type()).collect();
    types.dedup();
    let text = format!(
        "{} ({}) reserved {} of {} free",
        words::agents(count),
        types.join(", "),
        sum.short(),
        free.short()
    );
    run.log("budget.admitted", text);
    // A workflow needs room for one agent to be worth starting, but each agent reserves its own.
    run.tickets.extend(tickets.into_iter().filter(|ticket| ticket.dispatch != Dispatch::Workflow));
    Ok(())
}
