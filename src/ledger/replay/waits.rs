//! The wait guard, on the commands that slept in the foreground.

use super::{Count, Scenario, Timeline};
use crate::clock::Span;
use crate::host::Host;
use crate::ledger::book::Book;
use crate::meter::history::Moment;
use crate::wait::DEFAULT_FOREGROUND;
use crate::wait::guard::{self, Caller, Route, Ruling};

/// Claude Code's limit on a foreground command.
const LONGEST_BLOCK: Span = Span::minutes(10);
/// A wait, a look, and the next wait.
const LONGEST_STRIDE: usize = 2;

pub(super) fn apply(book: &Book, _: &Scenario, lines: &mut [Timeline]) -> Vec<Count> {
    let (mut guarded, mut series, mut unread) = (0, 0, 0);
    for line in lines.iter_mut().filter(|line| !line.calls.is_empty()) {
        let route = match (book.session(line.track).host, &line.track.agent) {
            (Host::Codex, _) => Route::Cell,
            (Host::Claude, Some(_)) => Route::Block(LONGEST_BLOCK),
            (Host::Claude, None) => Route::Notice(DEFAULT_FOREGROUND),
        };
        let (mut copies, mut last_wait) = (vec![1; line.calls.len()], None::<usize>);
        for mark in line.marks {
            if mark.moment != Moment::Sleep {
                last_wait = None;
                continue;
            }
            let command = book.texts.get(&mark.key);
            unread += u64::from(command.is_none());
            let caller = Caller { route, in_background: false, timeout: None };
            let ruling = command.map_or(Ruling::Pass, |command| guard::judge(command, &caller));
            if ruling == Ruling::Pass {
                continue;
            }
            guarded += 1;
            let call = line.calls.partition_point(|call| call.at <= mark.at).saturating_sub(1);
            match last_wait.replace(call) {
                Some(before) if call - before <= LONGEST_STRIDE => copies[before + 1..call + 1].fill(0),
                _ => {
                    series += 1;
                    copies[call] += u32::from(matches!(ruling, Ruling::Refuse(_)));
                }
            }
        }
        line.repeat(&copies);
    }
    vec![
        ("guarded", "waits guarded", guarded),
        ("series", "waits left", series),
        ("not_judged", "not judged (transcript gone)", unread),
    ]
}
