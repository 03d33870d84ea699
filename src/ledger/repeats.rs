//! Counting each call once. Forks, resumes, replays, echoes, links and backups all repeat calls.
//!
//! The record that stays is chosen by what the records say, so the order of reading cannot matter.

use std::collections::{HashMap, HashSet};

use super::book::{Book, Track};
use crate::clock::Time;
use crate::ids::Key;
use crate::meter::history::{Entry, Purpose, Witness};

/// No key is zero, so this marks a record to be dropped.
const DROPPED: Key = Key(0);

/// Where a record stands. The fields are in order of preference: a copy has its original's time, and
/// of two unmarked copies the original is taken to be in the conversation that ended first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Place {
    subject: Key,
    witness: Witness,
    in_subagent: bool,
    at: Time,
    track_ends: Time,
    track: usize,
    index: usize,
}

impl Place {
    fn new(subject: Key, witness: Witness, at: Time, (track, list): (usize, &Track), index: usize) -> Self {
        let track_ends = list.calls.last().map_or(at, |call| call.at);
        Self { subject, witness, in_subagent: list.agent.is_some(), at, track_ends, track, index }
    }

    fn call<'a>(&self, tracks: &'a [Track]) -> &'a Entry {
        &tracks[self.track].calls[self.index]
    }
}

/// `repeated` has seen the message of every call.
pub fn remove(book: &mut Book, repeated: &Sieve) {
    merge_agent_results(&mut book.tracks);
    remove_marks(&mut book.tracks);
    let tracks = &book.tracks;
    let mut places = Vec::new();
    for track in tracks.iter().enumerate() {
        let suspects = track.1.calls.iter().enumerate().filter(|(_, call)| repeated.may_hold(call.message));
        places.extend(
            suspects.map(|(index, call)| Place::new(call.message, call.witness, call.at, track, index)),
        );
    }
    places.sort_unstable();
    let mut touched = vec![false; tracks.len()];
    for message in places.chunk_by(|a, b| a.subject == b.subject).filter(|places| places.len() > 1) {
        merge_message(book, message);
        message.iter().for_each(|place| touched[place.track] = true);
    }
    for (track, _) in book.tracks.iter_mut().zip(touched).filter(|(_, touched)| *touched) {
        track.calls.retain(|call| call.key != DROPPED);
    }
}

/// Records that share a message id are one call, unless a gateway stamps that id on every response.
fn merge_message(book: &mut Book, places: &[Place]) {
    let reused = is_reused(&book.tracks, places);
    let original = places.iter().find(|place| !place.in_subagent).filter(|_| !reused);
    let mut kept: HashMap<Key, &Place> = HashMap::new();
    for place in places {
        let call = *place.call(&book.tracks);
        let prompt = call.usage.prompt_key(DROPPED);
        let same_prompt = kept.get(&prompt).filter(|first| match (first.in_subagent, place.in_subagent) {
            // Agents that start together often have prompts of one size.
            (true, true) => !(reused && call.has_request_id && first.call(&book.tracks).has_request_id),
            (false, true) => true,
            (_, false) => first.at == place.at,
        });
        // A side question replays the conversation under new request ids.
        let replayed = original.filter(|_| place.in_subagent && call.has_request_id);
        let same = kept.get(&call.key).or(same_prompt).copied();
        let replayed = replayed.and_then(|original| kept.get(&original.call(&book.tracks).key).copied());
        let Some(first) = same.or(replayed) else {
            kept.insert(call.key, place);
            kept.entry(prompt).or_insert(place);
            continue;
        };
        if same.is_some() {
            book.tracks[first.track].calls[first.index].raise(&call);
        }
        book.tracks[place.track].calls[place.index].key = DROPPED;
        if !place.in_subagent && !first.in_subagent && first.track != place.track {
            let parent = &mut book.sessions[place.track].parent;
            *parent = (*parent).max(Some((call.at, first.track)));
        }
    }
}

/// Whether a message id stands for several calls: no replay could have left these records.
fn is_reused(tracks: &[Track], places: &[Place]) -> bool {
    let key = |place: &Place| place.call(tracks).key;
    if places.iter().all(|place| key(place) == key(&places[0])) {
        return false;
    }
    // A message stands once in the main conversations, and once in each replay.
    let mut keys = HashMap::new();
    let twice = |place: &Place| {
        *keys.entry(place.in_subagent.then_some(place.track)).or_insert(key(place)) != key(place)
    };
    if places.iter().any(twice) {
        return true;
    }
    let Some(original) = places.iter().find(|place| !place.in_subagent) else { return false };
    let original = original.call(tracks);
    // A replay keeps the prompt or the output, or at least goes on to an answer with an id of its own.
    places.iter().filter(|place| place.in_subagent).any(|place| {
        let call = place.call(tracks);
        call.usage.context() != original.usage.context()
            && (call.usage.output != original.usage.output || call.usage.output.is_zero())
            && tracks[place.track]
                .calls
                .iter()
                .all(|other| other.purpose != Purpose::Turn || other.message == call.message)
    })
}

/// An agent's result stands in for its last call only where that call has no other record.
fn merge_agent_results(tracks: &mut [Track]) {
    let is_result = |call: &Entry| call.witness == Witness::AgentResult;
    let agents = tracks.iter().filter(|track| track.agent.is_some() && track.calls.iter().any(is_result));
    let returned: HashSet<_> = agents.filter_map(|track| track.agent.clone()).collect();
    let (mut with_own_file, mut echoed) = (HashSet::new(), HashSet::new());
    let agent_of =
        |track: &Track| track.agent.as_ref().filter(|agent| returned.contains(*agent)).map(Key::of);
    for (agent, track) in tracks.iter().filter_map(|track| Some((agent_of(track)?, track))) {
        for call in track.calls.iter().filter(|call| !is_result(call) && call.purpose == Purpose::Turn) {
            match call.witness {
                Witness::Own => with_own_file.insert(agent),
                _ => echoed.insert(call.usage.prompt_key(agent)),
            };
        }
    }
    for track in tracks {
        if let Some(agent) = agent_of(track) {
            track.calls.retain(|call| {
                !is_result(call) || !with_own_file.contains(&agent) && !echoed.contains(&call.key)
            });
        }
    }
}

fn remove_marks(tracks: &mut [Track]) {
    let mut repeated = Sieve::new(tracks.iter().map(|track| track.marks.len()).sum());
    repeated.extend(tracks.iter().flat_map(|track| &track.marks).map(|mark| mark.key));
    let mut places = Vec::new();
    for track in tracks.iter().enumerate() {
        for (index, mark) in track.1.marks.iter().enumerate().filter(|(_, mark)| repeated.may_hold(mark.key))
        {
            let witness = if mark.copied { Witness::Copy } else { Witness::Own };
            places.push(Place::new(mark.key, witness, mark.at, track, index));
        }
    }
    places.sort_unstable();
    for pair in places.windows(2).filter(|pair| pair[0].subject == pair[1].subject) {
        tracks[pair[1].track].marks[pair[1].index].key = DROPPED;
    }
    tracks.iter_mut().for_each(|track| track.marks.retain(|mark| mark.key != DROPPED));
}

/// Holds every key that came twice, and a few that did not. It spares sorting the great majority.
pub struct Sieve {
    /// Three bits for each key: in the first word once it has come, in the second once it has come again.
    words: Vec<[u64; 2]>,
}

impl Sieve {
    pub fn new(keys: usize) -> Self {
        Self { words: vec![[0; 2]; (keys / 8).next_power_of_two()] }
    }

    pub fn extend(&mut self, keys: impl Iterator<Item = Key>) {
        for key in keys {
            let (index, bits) = self.locate(key);
            let [once, twice] = &mut self.words[index];
            *twice |= if *once & bits == bits { bits } else { 0 };
            *once |= bits;
        }
    }

    fn may_hold(&self, key: Key) -> bool {
        let (index, bits) = self.locate(key);
        self.words[index][1] & bits == bits
    }

    fn locate(&self, Key(key): Key) -> (usize, u64) {
        (
            key as usize & (self.words.len() - 1),
            1 << (key >> 58) | 1 << (key >> 52 & 63) | 1 << (key >> 46 & 63),
        )
    }
}
