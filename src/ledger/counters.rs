//! Codex counters that only repeat what the thread's parent, or its own earlier file, had reached.
//!
//! One rollout cannot always tell: a replay may stall, and a dropped stream re-sends the last count.

use std::collections::{HashMap, HashSet};

use super::book::Book;
use crate::clock::Time;
use crate::ids::Key;
use crate::meter::history::{Entry, Witness, toggle_thread};

pub fn remove_inherited(book: &mut Book) {
    let heirs = book.tracks.iter().filter(|track| track.calls.iter().take(1).any(is_counter));
    let wanted: HashSet<&str> = heirs.flat_map(|track| &track.origins).map(String::as_str).collect();
    let mut ancestors = HashMap::new();
    for track in book.tracks.iter().filter(|track| wanted.contains(book.thread(track))) {
        ancestors.insert(book.thread(track), Ancestor::new(book.thread(track), &track.calls));
    }
    let mut inherited = Vec::new();
    for (index, track) in book.tracks.iter().enumerate() {
        let (thread, calls) = (book.thread(track), &track.calls);
        let origins = || track.origins.iter().filter_map(|origin| ancestors.get(origin.as_str()));
        let repeats = |call: &&Entry| is_counter(call) && origins().any(|origin| origin.had(call, thread));
        let replayed = calls.iter().take_while(repeats).count();
        inherited.extend((0..replayed).map(|at| (index, at)));
        for (at, call) in calls.iter().enumerate().skip(replayed) {
            if call.witness == Witness::OpeningCounter && (at > 0 || !track.origins.is_empty()) {
                // A client that writes records writes one for every call.
                let before_record = calls.get(at + 1).is_some_and(|next| !is_counter(next));
                inherited.extend((before_record || has_record_of(&calls[..at], call)).then_some((index, at)));
            }
        }
    }
    for (track, at) in inherited.into_iter().rev() {
        book.tracks[track].calls.remove(at);
    }
}

struct Ancestor<'a> {
    calls: &'a [Entry],
    /// When its counter gave each reading.
    readings: HashMap<Key, Time>,
}

impl<'a> Ancestor<'a> {
    fn new(thread: &str, calls: &'a [Entry]) -> Self {
        let counters = calls.iter().filter(|call| is_counter(call));
        Self { calls, readings: counters.map(|call| (toggle_thread(call.key, thread), call.at)).collect() }
    }

    fn had(&self, call: &Entry, heir: &str) -> bool {
        self.readings.get(&toggle_thread(call.key, heir)).is_some_and(|at| *at <= call.at)
            || call.witness == Witness::OpeningCounter && has_record_of(self.calls, call)
    }
}

fn is_counter(call: &Entry) -> bool {
    matches!(call.witness, Witness::Counter | Witness::OpeningCounter)
}

fn has_record_of(calls: &[Entry], counter: &Entry) -> bool {
    calls.iter().any(|call| !is_counter(call) && call.at <= counter.at && call.usage == counter.usage)
}
