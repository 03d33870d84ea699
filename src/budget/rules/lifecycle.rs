//! Agents starting and ending. No one signal is reliable, so each of them settles what it can. An
//! agent that is wrongly taken for ended comes back at its next request.

use crate::budget::lane::{Ending, Lane, LaneId, Role, Stage};
use crate::budget::run::{CutShort, Run, Ticket};
use crate::clock::{Span, Time};
use crate::host::{BackgroundTask, Dispatch, Launch};
use crate::ids::SessionId;

/// Records reach the disk within about 200 ms, so one that is this late is not coming.
const RECORD_GRACE: Span = Span::seconds(5);
/// An agent starts within milliseconds of its launch.
const LAUNCH_GRACE: Span = Span::seconds(10);
/// The bound on each list of things that wait for a signal which may never come.
const MOST_WAITING: usize = 32;

pub fn answers_to(lane: &Lane, address: &str) -> bool {
    matches!(&lane.id, LaneId::Agent(agent) if agent.as_str() == address)
        || lane.origin.name.as_deref() == Some(address)
}

/// Gives a starting agent or child its ticket, and says whether there was one. The host does not
/// say which call started it, so this takes the best match; tickets of one type are all alike.
pub fn start(run: &mut Run, id: &LaneId, agent_type: &str) -> bool {
    let Some(lane) = run.lane(id) else { return false };
    if lane.is_running_dispatch() && !lane.reservation.is_zero() {
        return true;
    }
    let likeness = |ticket: &Ticket| match (&ticket.agent, &ticket.dispatch) {
        (Some(agent), _) => answers_to(lane, agent.as_str()).then_some(3),
        (None, Dispatch::Message(to)) => {
            answers_to(lane, to).then_some(3).or((!lane.size.is_zero()).then_some(1))
        }
        (None, dispatch) if dispatch.agent_type() == agent_type => Some(2),
        // A teammate starts under its name, not its type.
        (None, Dispatch::Agent(_)) if lane.role != Role::Child && agent_type != Dispatch::WORKFLOW_AGENT => {
            Some(0)
        }
        _ => None,
    };
    let best = run.tickets.iter().enumerate().rev().filter_map(|(at, ticket)| Some((likeness(ticket)?, at)));
    let ticket =
        best.max_by_key(|(likeness, _)| *likeness).map(|(_, at)| at).map(|at| run.tickets.remove(at));
    let Some(lane) = run.lane_mut(id) else { return false };
    (lane.rest, lane.stage, lane.origin.fresh) =
        (None, Stage::Working, lane.size.is_zero() && agent_type != "fork");
    lane.origin.agent_type = crate::text::clip(agent_type, 80).into_owned();
    let Some(ticket) = ticket else { return false };
    if lane.role != Role::Child {
        lane.role = if ticket.launched.is_some() { Role::Background } else { Role::Foreground };
    }
    (lane.reservation, lane.size) = (lane.spent + ticket.tokens, lane.size.max(ticket.inherits));
    lane.origin.parent = Some(ticket.parent);
    true
}

/// A tool call of `parent` has returned with an agent that runs on, or that has ended.
pub fn returned(run: &mut Run, parent: &LaneId, launch: &Launch, name: Option<String>, now: Time) {
    let id = LaneId::Agent(launch.agent.clone());
    if !launch.running {
        end(run, &id, Ending::Cut, now);
        run.cut_short
            .iter_mut()
            .filter(|note| note.agent == launch.agent)
            .for_each(|note| note.parent = parent.clone());
        return run.reports_due.retain(|agent| *agent != launch.agent);
    }
    if let Some(lane) = run.lane_mut(&id).filter(|lane| lane.rest.is_none()) {
        (lane.role, lane.origin.parent) = (Role::Background, Some(parent.clone()));
        lane.origin.name = name.or(lane.origin.name.take());
    } else if !run.tickets.iter().any(|ticket| ticket.agent.as_ref() == Some(&launch.agent))
        && let Some(ticket) =
            run.tickets.iter_mut().find(|ticket| ticket.parent == *parent && ticket.launched.is_none())
    {
        (ticket.launched, ticket.agent) = (Some(now), Some(launch.agent.clone()));
    }
}

/// The lane's tool calls are over, so whatever they did not leave running in the background is too.
pub fn tools_over(run: &mut Run, id: &LaneId, ending: Ending, now: Time) {
    let unused: Vec<_> =
        run.tickets.extract_if(.., |ticket| ticket.parent == *id && ticket.launched.is_none()).collect();
    release(run, &unused);
    end_where(run, ending, now, |lane| {
        lane.role == Role::Foreground && lane.origin.parent.as_ref() == Some(id)
    });
}

pub fn end(run: &mut Run, id: &LaneId, ending: Ending, now: Time) {
    let capped = run.is_capped();
    let Some(lane) = run.lane_mut(id).filter(|lane| lane.rest.is_none()) else { return };
    lane.end(ending, now);
    if let (LaneId::Agent(agent), true) = (id, capped) {
        let parent = lane.origin.parent.clone().unwrap_or_else(|| LaneId::Main(lane.session.clone()));
        let (stage, notifies) =
            (lane.stage, lane.role == Role::Background && lane.origin.agent_type != Dispatch::WORKFLOW_AGENT);
        if notifies && matches!(parent, LaneId::Main(_)) {
            push_bounded(&mut run.reports_due, agent.clone());
        }
        if stage != Stage::Working {
            let reported = stage == Stage::Reporting && ending == Ending::Finished;
            push_bounded(&mut run.cut_short, CutShort { agent: agent.clone(), parent, reported });
        }
    }
    tools_over(run, id, if ending == Ending::Cut { Ending::Cut } else { Ending::Failed }, now);
}

/// The lane's last request met an API error, so it was not billed.
pub fn failed(run: &mut Run, id: &LaneId, now: Time) {
    end(run, id, Ending::Failed, now);
    run.change_lane(id, Lane::fail);
}

/// A notice names agents that have ended. One that has since resumed is at work again.
pub fn notified(run: &mut Run, notice: &str, now: Time) {
    let names = |agent: &crate::ids::AgentId| notice.contains(&format!("<task-id>{agent}</task-id>"));
    let named = |lane: &Lane| matches!(&lane.id, LaneId::Agent(agent) if names(agent));
    if notice.contains("<status>killed</status>") {
        end_where(run, Ending::Cut, now, named);
    } else if notice.contains("<status>failed</status>") {
        end_where(run, Ending::Failed, now, named);
        run.lanes.iter_mut().filter(|lane| named(lane)).for_each(Lane::fail);
    }
    run.reports_due.retain(|agent| !names(agent));
}

/// At the end of a turn the host lists the session's tasks, so an agent that it leaves out has ended.
pub fn reconcile(run: &mut Run, session: &SessionId, tasks: &[BackgroundTask], now: Time) {
    let listed = |lane: &Lane| {
        tasks.iter().any(|task| match &*task.kind {
            "workflow" => lane.origin.agent_type == Dispatch::WORKFLOW_AGENT,
            "shell" | "monitor" => false,
            _ => answers_to(lane, &task.id) || task.kind != "subagent",
        })
    };
    let main = LaneId::Main(session.clone());
    let top_level = |lane: &Lane| lane.origin.parent.as_ref().is_none_or(|parent| *parent == main);
    let nothing_runs = tasks.iter().all(|task| matches!(&*task.kind, "shell" | "monitor"));
    end_where(run, Ending::Cut, now, |lane| {
        lane.session == *session && lane.id != main && (nothing_runs || top_level(lane) && !listed(lane))
    });
    if nothing_runs {
        let unused: Vec<_> = run.tickets.extract_if(.., |ticket| ticket.parent == main).collect();
        release(run, &unused);
    }
}

/// The client has exited in good order, with every finished call written down.
pub fn session_closed(run: &mut Run, session: &SessionId, now: Time) {
    let finished = |lane: &&mut Lane| {
        lane.session == *session && lane.rest.is_some_and(|rest| rest.ending == Ending::Finished)
    };
    run.unmetered += run.lanes.iter_mut().filter(finished).map(Lane::write_off).sum();
    session_gone(run, session, now);
}

/// The session's client has gone, and all its agents with it. What is not written by now may never be.
pub fn session_gone(run: &mut Run, session: &SessionId, now: Time) {
    let of_session = |id: &LaneId| run.lanes.iter().any(|lane| lane.id == *id && lane.session == *session);
    let (unused, kept) = std::mem::take(&mut run.tickets)
        .into_iter()
        .partition::<Vec<_>, _>(|ticket| of_session(&ticket.parent));
    run.tickets = kept;
    release(run, &unused);
    end_where(run, Ending::Cut, now, |lane| lane.session == *session);
    for rest in run
        .lanes
        .iter_mut()
        .filter(|lane| lane.session == *session && !lane.unrecorded().is_zero())
        .flat_map(|lane| &mut lane.rest)
    {
        rest.ending = Ending::Cut;
    }
}

/// Writes off records that are not coming, and hands back the lanes that need no more watching.
pub fn retire(run: &mut Run, session_is_open: impl Fn(&SessionId) -> bool, now: Time) -> Vec<Lane> {
    let stale = |ticket: &mut Ticket| ticket.launched.is_some_and(|at| now - at > LAUNCH_GRACE);
    let unused: Vec<_> = run.tickets.extract_if(.., stale).collect();
    release(run, &unused);
    let mut resting = 0;
    for lane in run.lanes.iter_mut().rev() {
        let Some(rest) = lane.rest else { continue };
        resting += 1;
        if now - rest.since > RECORD_GRACE || resting > MOST_WAITING {
            run.unmetered += lane.write_off();
        }
    }
    let done = |lane: &mut Lane| {
        let may_go_on = matches!(lane.id, LaneId::Main(_)) && session_is_open(&lane.session);
        lane.rest.is_some() && lane.unrecorded().is_zero() && !may_go_on
    };
    let retired: Vec<_> = run.lanes.extract_if(.., done).collect();
    for lane in retired.iter().filter(|lane| !lane.reservation.is_zero()) {
        let text =
            format!("{} spent {} of {} reserved", lane.id, lane.spent.short(), lane.reservation.short());
        run.log("budget.settled", text);
    }
    retired
}

fn end_where(run: &mut Run, ending: Ending, now: Time, ended: impl Fn(&Lane) -> bool) {
    let ids: Vec<_> = run
        .lanes
        .iter()
        .filter(|lane| lane.rest.is_none() && ended(lane))
        .map(|lane| lane.id.clone())
        .collect();
    ids.iter().for_each(|id| end(run, id, ending, now));
}

fn release(run: &mut Run, unused: &[Ticket]) {
    for ticket in unused {
        let text = format!(
            "{} never started, so {} is free again",
            ticket.dispatch.agent_type(),
            ticket.tokens.short()
        );
        run.log("budget.released", text);
    }
}

pub fn push_bounded<T>(list: &mut Vec<T>, item: T) {
    list.push(item);
    list.drain(..list.len().saturating_sub(MOST_WAITING));
}
