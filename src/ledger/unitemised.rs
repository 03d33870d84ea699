//! What Claude Code's closing totals show beyond the calls on record: titles, suggestions, side
//! questions and the like, which it pays for and writes nowhere else.

use super::book::{Book, Session, Track, Unitemised};
use crate::amount::Tokens;
use crate::clock::Time;
use crate::ids::Key;
use crate::meter::history::Closing;

pub fn find(book: &mut Book) {
    let mut agents = vec![Vec::new(); book.sessions.len()];
    for (index, track) in book.tracks.iter().enumerate().skip(book.sessions.len()) {
        agents[track.session].push(index);
    }
    for session in &mut book.sessions {
        session.closings.sort_unstable();
        // The client often writes a total twice, and a backup repeats it.
        session.closings.dedup_by_key(|closing| (closing.count, closing.total));
    }
    for (index, agents) in agents.iter().enumerate() {
        if !book.sessions[index].closings.is_empty() {
            let tracks: Vec<_> =
                [&index].into_iter().chain(agents).map(|track| &book.tracks[*track]).collect();
            book.tracks[index].unitemised = of_session(book, &book.sessions[index], &tracks);
        }
    }
}

/// Each total is set against the calls made before the session next woke. A client that was killed
/// leaves calls that no total counts, so the widest gap so far is the most that can be proved.
fn of_session(book: &Book, session: &Session, tracks: &[&Track]) -> Vec<Unitemised> {
    let mut found = Vec::new();
    let (mut counted_up_to, mut previous) = (vec![0; tracks.len()], None::<&Closing>);
    let mut explained = Tokens::ZERO;
    for closing in &session.closings {
        let woke = next_activity(tracks[0], closing.at);
        let mut recorded = Tokens::ZERO;
        for (track, start) in tracks.iter().zip(&mut counted_up_to) {
            let end = track.calls.partition_point(|call| call.at < woke).max(*start);
            recorded += track.calls[*start..end].iter().map(|call| call.usage.charge()).sum();
            *start = end;
        }
        explained = recorded
            + match previous.replace(closing) {
                None => inherited(book, session, closing, recorded),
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
fn inherited(book: &Book, session: &Session, first: &Closing, recorded: Tokens) -> Tokens {
    let Some((_, parent)) = session.parent.filter(|_| !session.branched) else { return Tokens::ZERO };
    let gap = first.total - recorded;
    let same_count = book.sessions[parent].closings.iter().filter(|closing| closing.count == first.count);
    let totals: Vec<_> = same_count.map(|closing| closing.total).collect();
    // With no total that fits, the two are forks of a parent that is gone, and the other accounts for it.
    let unknown = if totals.is_empty() { Tokens::ZERO } else { gap };
    totals.into_iter().filter(|total| *total <= gap).max().unwrap_or(unknown)
}
