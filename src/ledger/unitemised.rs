//! What Claude Code's closing totals show beyond the calls on record: titles, suggestions, side
//! questions and the like, which it pays for and writes nowhere else.

use std::collections::{BTreeSet, HashMap};

use super::book::{Book, Track, Unitemised};
use crate::amount::Tokens;
use crate::clock::Time;
use crate::ids::Key;
use crate::meter::history::{Closing, Witness};

pub fn find(book: &mut Book) {
    for session in &mut book.sessions {
        // The client often writes a total twice, and a backup or a replay repeats it. The first stands.
        session
            .closings
            .sort_unstable_by_key(|closing| (closing.count, closing.total, closing.at.0 == 0, closing.at));
        session.closings.dedup_by_key(|closing| (closing.count, closing.total));
        session.closings.sort_unstable();
    }
    let sessions = Sessions::new(book);
    let closed = (0..book.sessions.len()).filter(|index| !book.sessions[*index].closings.is_empty());
    let found: Vec<_> = closed.map(|index| (index, of_session(&sessions, index))).collect();
    found.into_iter().for_each(|(index, found)| book.tracks[index].unitemised = found);
}

struct Sessions<'a> {
    book: &'a Book,
    agents: Vec<Vec<&'a Track>>,
    /// The sessions that a fork names as having paid for its history, if anything is left of them.
    origins: HashMap<&'a str, Option<usize>>,
}

impl<'a> Sessions<'a> {
    fn new(book: &'a Book) -> Self {
        let (mains, subagents) = book.tracks.split_at(book.sessions.len());
        let mut agents = vec![Vec::new(); mains.len()];
        subagents.iter().for_each(|track| agents[track.session].push(track));
        let named = mains.iter().flat_map(|main| &main.origins);
        let mut origins: HashMap<_, _> = named.map(|id| (id.as_str(), None)).collect();
        for (index, session) in book.sessions.iter().enumerate() {
            if let Some(found) = origins.get_mut(session.id.as_str()) {
                *found = Some(index);
            }
        }
        Self { book, agents, origins }
    }

    /// The main conversation first.
    fn tracks(&self, session: usize) -> impl Iterator<Item = &'a Track> {
        [&self.book.tracks[session]].into_iter().chain(self.agents[session].iter().copied())
    }

    fn ancestors(&self, session: usize) -> BTreeSet<usize> {
        let named = self.book.tracks[session].origins.iter().filter_map(|id| self.origins[id.as_str()]);
        named.chain(self.book.sessions[session].parent.map(|(_, parent)| parent)).collect()
    }
}

/// Each total is set against the calls made before the session next woke. A client that was killed
/// leaves calls that no total counts, so the widest gap so far is the most that can be proved.
fn of_session(sessions: &Sessions, index: usize) -> Vec<Unitemised> {
    let (book, tracks) = (sessions.book, sessions.tracks(index).collect::<Vec<_>>());
    let session = &book.sessions[index];
    // Totals that came with the copied history are the parent's to account for.
    let parents = session.parent.map_or(&[][..], |(_, parent)| &book.sessions[parent].closings);
    let is_own =
        |own: &&Closing| !parents.iter().any(|other| (other.count, other.total) == (own.count, own.total));
    let mut found = Vec::new();
    let (mut counted_up_to, mut previous) = (vec![0; tracks.len()], None::<&Closing>);
    let mut explained = Tokens::ZERO;
    for closing in session.closings.iter().filter(is_own) {
        let woke = next_activity(tracks[0], closing.at);
        let mut recorded = Tokens::ZERO;
        for (track, start) in tracks.iter().zip(&mut counted_up_to) {
            let end = track.calls.partition_point(|call| call.at < woke).max(*start);
            recorded += track.calls[*start..end].iter().map(|call| call.usage.charge()).sum();
            *start = end;
        }
        explained = recorded
            + match previous.replace(closing) {
                None => inherited(sessions, index, closing, recorded),
                // The client could not carry its count on, and began again.
                Some(before) if before.total > closing.total => Tokens::ZERO,
                Some(before) if before.count != closing.count && closing.total - before.total < recorded => {
                    Tokens::ZERO
                }
                Some(_) => explained,
            };
        if closing.total > explained {
            let key =
                Key::of(&session.id).and(closing.count.to_le_bytes()).and(closing.total.0.to_le_bytes());
            found.push(Unitemised {
                key,
                at: if closing.at.0 == 0 { Time(closing.count) } else { closing.at },
                tokens: closing.total - explained,
            });
            explained = closing.total;
        }
    }
    found
}

fn next_activity(main: &Track, after: Time) -> Time {
    let call = main.calls.get(main.calls.partition_point(|call| call.at <= after)).map(|call| call.at);
    let mark = main.marks.get(main.marks.partition_point(|mark| mark.at <= after)).map(|mark| mark.at);
    call.into_iter().chain(mark).min().unwrap_or(Time(u64::MAX))
}

/// A fork's count starts from its parent's last total, where `/branch` starts from zero.
fn inherited(sessions: &Sessions, fork: usize, first: &Closing, recorded: Tokens) -> Tokens {
    let (book, gap) = (sessions.book, first.total - recorded);
    let (session, main) = (&book.sessions[fork], &book.tracks[fork]);
    if session.branched || session.parent.is_none() && main.origins.is_empty() {
        return Tokens::ZERO;
    }
    let same_count =
        |of: usize| book.sessions[of].closings.iter().filter(|closing| closing.count == first.count);
    let totals = || session.parent.into_iter().flat_map(|(_, parent)| same_count(parent));
    let last = totals().filter(|closing| closing.total <= gap).max_by_key(|closing| closing.total);
    if last.is_none() && totals().next().is_some() {
        // With no total that fits, the two are forks of a parent that is gone, and the other accounts for it.
        return gap;
    }
    // An ancestor's total goes missing with its main transcript, or the end of it. Its other calls remain.
    let own = main
        .calls
        .iter()
        .find(|call| call.witness != Witness::Copy && Some(call.at) > session.parent.map(|(at, _)| at));
    let forked = own.map_or_else(|| next_activity(main, first.at), |call| call.at);
    let counted_since = last.map_or(Time(first.count), |closing| closing.at);
    let mut unclosed = Tokens::ZERO;
    for ancestor in sessions.ancestors(fork) {
        let reopened =
            same_count(ancestor).next_back().map(|closing| next_activity(&book.tracks[ancestor], closing.at));
        let times = counted_since.max(reopened.unwrap_or_default())..forked;
        let calls = sessions.tracks(ancestor).flat_map(|track| &track.calls);
        unclosed += calls.filter(|call| times.contains(&call.at)).map(|call| call.usage.charge()).sum();
    }
    match last {
        // The parent was killed before it could count them.
        Some(last) if last.total + unclosed > gap => last.total,
        Some(last) => last.total + unclosed,
        None => unclosed.min(gap),
    }
}
