//! Fresh restarts, in the pauses between a seat's turns.

use super::{Count, Modelled, Scenario, Timeline};
use crate::amount::Tokens;
use crate::clock::{Span, Time};
use crate::host::Host;
use crate::ledger::book::Book;
use crate::meter::history::Moment;
use crate::notice::WakeSource;
use crate::seat::Role;

/// A subscription's prompt cache lasts this long.
pub const CACHE_LIFE: Span = Span::hours(1);
const BRIEF: Tokens = Tokens(2_000);

pub(super) fn apply(book: &Book, scenario: &Scenario, lines: &mut [Timeline]) -> Vec<Count> {
    let (mut restarts, mut refused) = (0, 0);
    for line in lines.iter_mut().filter(|line| line.track.agent.is_none()) {
        let session = book.session(line.track);
        let (Host::Claude, Some(mut started)) = (session.host, line.calls.first().map(|call| call.at)) else {
            continue;
        };
        let limits = if session.role() == Role::Lead { &scenario.lead } else { &scenario.worker };
        let mut wakes = line.wakes().peekable();
        // `shed` is how much smaller the modelled context is than the recorded one.
        let (mut shed, mut quiet_from, mut last) = (Tokens::ZERO, Time(0), None::<Modelled>);
        let mut calls = Vec::with_capacity(line.calls.len());
        for call in &line.calls {
            let mut turn_ended = last;
            while let Some(wake) = wakes.next_if(|wake| wake.at <= call.at) {
                if let Some(ended) = turn_ended.take().filter(|ended| ended.context > scenario.fresh_start) {
                    let at = ended.at.max(quiet_from);
                    let due = limits
                        .due(Some(ended.context), at - started, session.role() == Role::Worker)
                        .is_some();
                    if due && at <= wake.at && at < ended.at + CACHE_LIFE {
                        calls.push(Modelled { at, charge: ended.context + BRIEF, ..ended });
                        (shed, started, restarts) =
                            (shed + (ended.context - scenario.fresh_start), at, restarts + 1);
                        last = Some(Modelled { context: scenario.fresh_start, ..ended });
                    } else {
                        refused += u64::from(due);
                    }
                }
                if wake.moment == Moment::Wake(WakeSource::Owner) {
                    quiet_from = wake.at + limits.owner_quiet;
                }
            }
            // Where the record shrinks, as at a compaction, the smaller of the two stands.
            if let Some(last) = last.filter(|_| call.is_turn) {
                shed = shed.min(call.context - last.context);
            }
            let cut = shed.min(call.context);
            let call = Modelled { context: call.context - cut, charge: call.charge - cut, ..*call };
            last = Some(call).filter(|call| call.is_turn).or(last);
            calls.push(call);
        }
        drop(wakes);
        line.calls = calls;
    }
    vec![("restarts", "taken", restarts), ("refused", "put off by an owner at work", refused)]
}
