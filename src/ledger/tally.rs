//! The book's figures for a period, in cells small enough that every grouping is a sum of them.

use std::ops::Range;

use jiff::civil::Date;

use super::book::{Book, Track};
use super::period::Period;
use crate::amount::Tokens;
use crate::clock::Time;
use crate::meter::Usage;
use crate::meter::history::{Entry, Mark, Moment, Purpose};
use crate::notice::WakeSource;

/// The size above which the spec's fleet spent most of its workers' tokens.
pub const LARGE_CONTEXT: Tokens = Tokens(400_000);

#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub calls: u64,
    pub usage: Usage,
    pub unitemised: Tokens,
    /// The whole context of each call that was above the budget, not the excess.
    pub above_budget: Tokens,
    pub above_400k: Tokens,
    pub compactions: u64,
    pub restarts: u64,
    pub cold_rewrites: u64,
    /// What those calls paid to have read again.
    pub cold_tokens: Tokens,
    pub sleeps: u64,
    /// Prompts and notices that led to a call.
    pub wakes: u64,
}

impl Tally {
    pub fn total(&self) -> Tokens {
        self.usage.charge() + self.unitemised
    }

    pub fn add(&mut self, other: &Self) {
        self.calls += other.calls;
        self.usage = self.usage.zip(other.usage, |a, b| a + b);
        self.unitemised += other.unitemised;
        self.above_budget += other.above_budget;
        self.above_400k += other.above_400k;
        self.compactions += other.compactions;
        self.restarts += other.restarts;
        self.cold_rewrites += other.cold_rewrites;
        self.cold_tokens += other.cold_tokens;
        self.sleeps += other.sleeps;
        self.wakes += other.wakes;
    }

    fn count(&mut self, step: &Step, budget: Tokens) {
        let Step { call, woke, rewritten, .. } = *step;
        let above = |limit| if call.context > limit { call.usage.context() } else { Tokens::ZERO };
        self.calls += 1;
        self.usage = self.usage.zip(call.usage, |a, b| a + b);
        self.above_budget += above(budget);
        self.above_400k += above(LARGE_CONTEXT);
        self.cold_rewrites += u64::from(!rewritten.is_zero());
        self.cold_tokens += rewritten;
        self.wakes += u64::from(woke);
    }
}

/// A call among its neighbours.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub call: &'a Entry,
    /// What began its turn. A subagent's calls follow the wake during which it started.
    pub wake: Option<WakeSource>,
    /// Whether it is the first call since that wake.
    pub woke: bool,
    /// The context that it paid for again, if the cache had gone cold.
    pub rewritten: Tokens,
}

/// A track's calls within `times`.
pub fn steps<'a>(
    book: &'a Book,
    track: &'a Track,
    times: &Range<Time>,
) -> impl Iterator<Item = Step<'a>> + use<'a> {
    let range = within(&track.calls, times, |call| call.at);
    let is_turn = |call: &&Entry| call.purpose == Purpose::Turn;
    let mut previous = track.calls[..range.start].iter().rfind(is_turn);
    let source = |mark: &Mark| if let Moment::Wake(source) = mark.moment { Some(source) } else { None };
    let marks = &book.tracks[track.session].marks;
    let settled = if track.agent.is_some() { track.calls.first() } else { previous };
    let (past, coming) =
        marks.split_at(settled.map_or(0, |call| marks.partition_point(|mark| mark.at <= call.at)));
    let (mut wake, mut woke) = (past.iter().rev().find_map(source), false);
    let mut coming = if track.agent.is_some() { &[] } else { coming };
    track.calls[range].iter().map(move |call| {
        while let Some((mark, rest)) = coming.split_first().filter(|(mark, _)| mark.at <= call.at) {
            (wake, woke, coming) = (source(mark).or(wake), woke || source(mark).is_some(), rest);
        }
        if !is_turn(&call) {
            return Step { call, wake, woke: false, rewritten: Tokens::ZERO };
        }
        let rewritten = previous.replace(call).map_or(Tokens::ZERO, |before| rewritten(before, call));
        Step { call, wake, woke: std::mem::take(&mut woke), rewritten }
    })
}

/// A context that did not shrink, of which less than half came from a cache that is in use.
fn rewritten(before: &Entry, call: &Entry) -> Tokens {
    let cached = !(call.usage.cache_write + before.usage.cache_read).is_zero();
    let cold = cached && call.context >= before.context && call.usage.cache_read < before.context / 2;
    if cold { before.context - call.usage.cache_read } else { Tokens::ZERO }
}

pub fn within<T>(items: &[T], times: &Range<Time>, at: impl Fn(&T) -> Time) -> Range<usize> {
    let start = items.partition_point(|item| at(item) < times.start);
    start..items.partition_point(|item| at(item) < times.end).max(start)
}

#[derive(Clone, Copy, PartialEq)]
pub struct CellKey {
    pub day: Date,
    /// `None` for what no call accounts for.
    pub model: Option<u32>,
    pub wake: Option<WakeSource>,
}

pub struct Cell<'a> {
    pub track: &'a Track,
    pub key: CellKey,
    pub tally: Tally,
    /// Each call's context, for medians.
    pub contexts: Vec<u32>,
}

pub fn cells<'a>(book: &'a Book, period: &Period) -> Vec<Cell<'a>> {
    let mut filler = Filler { period, day: (Date::MIN, Time(0)..Time(0)), cells: Vec::new() };
    let times = period.times();
    for track in &book.tracks {
        let (first_cell, budget) = (filler.cells.len(), book.budget(track));
        let mut marks = track.marks[within(&track.marks, &times, |mark| mark.at)].iter().peekable();
        let mut latest = (track.calls.first().map(|call| call.model), None);
        let mut mark_up_to = |filler: &mut Filler<'a, '_>, end: Time, (model, wake)| {
            while let Some(mark) = marks.next_if(|mark| mark.at < end) {
                if !matches!(mark.moment, Moment::Wake(_)) {
                    let tally = &mut filler.cell(track, first_cell, mark.at, model, wake).tally;
                    *(if mark.moment == Moment::Sleep {
                        &mut tally.sleeps
                    } else {
                        &mut tally.compactions
                    }) += 1;
                }
            }
        };
        let restart =
            track.calls.first().filter(|_| track.agent.is_none() && book.session(track).restarted());
        for step in steps(book, track, &times) {
            mark_up_to(&mut filler, step.call.at, latest);
            latest = (Some(step.call.model), step.wake);
            let cell = filler.cell(track, first_cell, step.call.at, latest.0, latest.1);
            cell.tally.count(&step, budget);
            cell.tally.restarts += u64::from(restart.is_some_and(|first| first.key == step.call.key));
            cell.contexts.push(step.call.context.0.try_into().unwrap_or(u32::MAX));
        }
        mark_up_to(&mut filler, times.end, latest);
        for extra in track.unitemised.iter().filter(|extra| times.contains(&extra.at)) {
            filler.cell(track, first_cell, extra.at, None, None).tally.unitemised += extra.tokens;
        }
    }
    filler.cells
}

struct Filler<'a, 'p> {
    period: &'p Period,
    /// The last day asked for, since the next is nearly always the same.
    day: (Date, Range<Time>),
    cells: Vec<Cell<'a>>,
}

impl<'a> Filler<'a, '_> {
    #[inline]
    fn cell(
        &mut self,
        track: &'a Track,
        first: usize,
        at: Time,
        model: Option<u32>,
        wake: Option<WakeSource>,
    ) -> &mut Cell<'a> {
        if !self.day.1.contains(&at) {
            let day = self.period.date(at);
            self.day = (day, self.period.start_of(day)..self.period.end_of(day));
        }
        let key = CellKey { day: self.day.0, model, wake };
        let same_day =
            (first..self.cells.len()).rev().take_while(|index| self.cells[*index].key.day == key.day);
        let index = { same_day }.find(|index| self.cells[*index].key == key).unwrap_or_else(|| {
            self.cells.push(Cell { track, key, tally: Tally::default(), contexts: Vec::new() });
            self.cells.len() - 1
        });
        &mut self.cells[index]
    }
}
