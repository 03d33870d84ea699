//! The notice filter, on the prompts that woke each seat.

use super::{Count, Scenario, Timeline};
use crate::clock::Time;
use crate::host::Host;
use crate::ledger::book::Book;
use crate::notice::Sieve;

pub(super) fn apply(book: &Book, scenario: &Scenario, lines: &mut [Timeline]) -> Vec<Count> {
    let (mut held, mut dropped, mut rounds, mut unread) = (0, 0, 0, 0);
    for line in lines.iter_mut().filter(|line| book.session(line.track).host == Host::Claude) {
        let mut sieve = Sieve::new(scenario.notices.clone().unwrap_or_default());
        let (mut copies, mut needed) = (vec![1; line.calls.len()], vec![None; line.calls.len()]);
        let mut deliver = |sieve: &mut Sieve, now| {
            if let Some((due, _)) = sieve.timer(now) {
                copies[line.call_from(due).saturating_sub(1)] += 1;
            }
        };
        for wake in line.wakes() {
            deliver(&mut sieve, wake.at);
            let text = book.texts.get(&wake.key);
            unread += u64::from(text.is_none());
            let wakes = sieve.prompt(text.map_or("", String::as_str), wake.at).wakes;
            // Several prompts may share a first call, which is spared only if none of them needs it.
            if let Some(needed) = needed.get_mut(line.call_from(wake.at)) {
                *needed = (*needed).max(Some(wakes));
            }
        }
        deliver(&mut sieve, Time(u64::MAX));
        copies
            .iter_mut()
            .zip(needed)
            .for_each(|(copies, needed)| *copies -= u32::from(needed == Some(false)));
        line.repeat(&copies);
        let counts = &sieve.inbox.counts;
        (held, dropped, rounds) = (held + counts.held, dropped + counts.dropped, rounds + counts.rounds);
    }
    vec![
        ("held", "held", held),
        ("dropped", "dropped", dropped),
        ("rounds", "timed rounds", rounds),
        ("not_judged", "not judged (transcript gone)", unread),
    ]
}
