//! The cap, with every call of a run admitted in time order.

use std::collections::BTreeMap;

use super::{Count, Modelled, Scenario, Timeline};
use crate::budget::rules::cap::{self, Authority};
use crate::budget::rules::dispatch::{self, Evidence};
use crate::budget::rules::lifecycle;
use crate::budget::rules::step::{self, Step};
use crate::budget::{Lane, LaneId, Learned, Recorded, Role, Run};
use crate::host::Dispatch;
use crate::ids::SessionId;
use crate::ledger::book::Book;
use crate::settings::Mode;

#[derive(Default)]
struct Tally {
    stopped: u64,
    refused: u64,
    halted: u64,
    overran: u64,
}

pub(super) fn apply(book: &Book, scenario: &Scenario, lines: &mut [Timeline]) -> Vec<Count> {
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    lines.iter_mut().for_each(|line| runs.entry(book.session(line.track).run()).or_default().push(line));
    let mut tally = Tally::default();
    runs.values_mut().for_each(|lines| admit_run(scenario, lines, &mut tally));
    vec![
        ("runs", "runs", runs.len() as u64),
        ("stopped", "stopped", tally.stopped),
        ("agents_refused", "agents refused", tally.refused),
        ("agents_halted", "agents halted", tally.halted),
        ("overran", "over the cap", tally.overran),
    ]
}

fn admit_run(scenario: &Scenario, lines: &mut [&mut Timeline], tally: &mut Tally) {
    let session: SessionId = id(0);
    let (mut run, root) = (Run::new(id(0), Mode::Enforce), LaneId::Main(session.clone()));
    run.terms.reserve = scenario.reserve;
    cap::set(&mut run, scenario.cap, Authority::Owner).expect("the owner may set any cap");
    run.lanes.push(Lane::new(root.clone(), session.clone(), Role::Root));

    let mut calls: Vec<(usize, usize, Modelled)> = Vec::new();
    for (index, line) in lines.iter_mut().enumerate() {
        let left = (0..line.calls.len()).rev();
        calls.extend(line.calls.drain(..).zip(left).map(|(call, left)| (index, left, call)));
    }
    calls.sort_by_key(|(.., call)| call.at);
    let lanes: Vec<_> = (0..lines.len())
        .map(|index| lines[index].track.agent.as_ref().map_or(root.clone(), |_| LaneId::Agent(id(index))))
        .collect();
    let mut over = vec![false; lines.len()];
    for (index, left, call) in calls {
        let (line, lane) = (&mut lines[index], &lanes[index]);
        if over[index] || run.stop().is_some() {
            continue;
        }
        if run.lane(lane).is_none() && !dispatch_agent(&mut run, &root, (lane, &session), line, &call) {
            (over[index], tally.refused) = (true, tally.refused + 1);
            continue;
        }
        // The hooks see the prompt or tool output that the record shows as growth.
        let added = run
            .lane(lane)
            .filter(|lane| !lane.size.is_zero())
            .map(|lane| call.context - lane.size)
            .unwrap_or_default();
        let admitted =
            step::admit(&mut run, lane, Step { added, attended: true, echoed: false, now: call.at }).passes();
        if admitted {
            run.record(
                Some(lane),
                Recorded { charge: call.charge, is_new: true, size: call.context, tools: Vec::new() },
            );
            line.calls.push(call);
        }
        if *lane != root && (left == 0 || !admitted) {
            (over[index], tally.halted) = (true, tally.halted + u64::from(!admitted));
            run.lanes.retain(|other| other.id != *lane);
        }
        run.decisions.clear();
    }
    tally.stopped += u64::from(run.stop().is_some());
    tally.overran += u64::from(Some(run.used()) > scenario.cap.0);
}

fn dispatch_agent(
    run: &mut Run,
    root: &LaneId,
    (lane, session): (&LaneId, &SessionId),
    line: &Timeline,
    first: &Modelled,
) -> bool {
    let agent_type = line.track.agent_type.as_deref().unwrap_or(Dispatch::DEFAULT_AGENT);
    let request = if agent_type == "fork" { Dispatch::Fork } else { Dispatch::Agent(agent_type.into()) };
    let evidence =
        Evidence { learned: &Learned::default(), resting_context: &|_| None, ungated_workflows: true };
    let admitted = dispatch::reserve(run, root, &[request], &evidence, Some(first.at)).is_ok();
    if admitted {
        run.lanes.push(Lane::new(lane.clone(), session.clone(), Role::Background));
        lifecycle::start(run, lane, agent_type);
    }
    admitted
}

fn id<T: std::str::FromStr<Err: std::fmt::Debug>>(number: usize) -> T {
    number.to_string().parse().expect("digits are a valid id")
}
