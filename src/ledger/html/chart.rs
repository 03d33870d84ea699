//! Charts as inline SVG. Their size depends on their pixels, not on the number of calls.

use std::collections::{BTreeMap, BTreeSet};

use crate::amount::Tokens;
use crate::clock::Time;
use crate::ledger::book::Track;
use crate::ledger::group::{Label, Row, share};
use crate::ledger::report::Report;
use crate::ledger::tally::within;
use crate::meter::history::{Moment, Purpose};

const LEFT: i32 = 42;
const TOP: i32 = 16;
const BOTTOM: i32 = 126;

/// The height at which `value` is drawn on a scale up to `top`.
fn level(value: Tokens, top: Tokens) -> i32 {
    BOTTOM - (share(value, top) * f64::from(BOTTOM - TOP)).round() as i32
}

fn frame(width: i32, name: &str, top: Tokens, [first, last]: [String; 2], marks: &str) -> String {
    let (edge, below) = (LEFT - 5, BOTTOM + 15);
    format!(
        "<svg viewBox=\"0 0 {width} 146\" role=\"img\" aria-label=\"{name}\">\
        <path class=\"axis\" d=\"M{LEFT} {TOP}H{width}M{LEFT} {BOTTOM}H{width}\"/>\
        <text class=\"end\" x=\"{edge}\" y=\"{}\">{}</text><text class=\"end\" x=\"{edge}\" y=\"{BOTTOM}\">0</text>\
        <text x=\"{LEFT}\" y=\"{below}\">{first}</text><text class=\"end\" x=\"{width}\" y=\"{below}\">{last}</text>{marks}</svg>",
        TOP + 4,
        top.short()
    )
}

/// A column for each row, which is `step` days wide. Days without calls leave a gap.
pub fn columns(rows: &[Row], step: i32) -> String {
    const WIDTH: i32 = 1100;
    let day = |row: &Row| if let Label::Day(day) = row.labels[0] { day } else { jiff::civil::Date::ZERO };
    let (first, last) = (day(&rows[0]), day(&rows[rows.len() - 1]));
    let slot = f64::from(WIDTH - LEFT) / f64::from((last - first).get_days() / step + 1);
    let top = rows.iter().map(|row| row.tally.total()).max().unwrap_or_default();
    let columns = rows.iter().map(|row| {
        let width = (slot * 0.8).clamp(1.0, 90.0);
        let x =
            f64::from(LEFT) + slot * (f64::from((day(row) - first).get_days() / step) + 0.5) - width / 2.0;
        let (total, above) = (row.tally.total(), row.tally.above_budget);
        let (peak, join) = (level(total, top), level(total - above, top));
        let part = |class, from: i32, to: i32| {
            format!(
                "<rect class=\"{class}\" x=\"{x:.1}\" width=\"{width:.1}\" y=\"{from}\" height=\"{}\"/>",
                to - from
            )
        };
        let parts = part("within", join, BOTTOM) + &part("above", peak, join);
        format!(
            "<g><title>{}: {}, {} above budget</title>{parts}</g>",
            day(row),
            total.short(),
            above.short()
        )
    });
    frame(WIDTH, "Tokens over time", top, [first.to_string(), last.to_string()], &columns.collect::<String>())
}

/// The context of a seat's own calls against its budget. Each session has a line of its own.
pub fn context(report: &Report, sessions: &[&Track]) -> String {
    const WIDTH: i32 = 350;
    let (book, times) = (report.book, report.period.times());
    let calls = |track: &Track| within(&track.calls, &times, |call| call.at);
    let all = || sessions.iter().flat_map(|track| &track.calls[calls(track)]);
    let (first, last) =
        all().fold((Time(u64::MAX), Time(0)), |(first, last), call| (first.min(call.at), last.max(call.at)));
    let budget = sessions
        .iter()
        .max_by_key(|track| track.calls.last().map(|call| call.at))
        .map_or(Tokens::ZERO, |track| book.budget(track));
    let top = all().map(|call| call.context).fold(budget, Tokens::max);
    let across = |at: Time| {
        let fraction = ((at - first).0 as f64 / (last - first).0.max(1) as f64).min(1.0);
        LEFT + 4 + (fraction * f64::from(WIDTH - LEFT - 8)) as i32
    };
    let (mut line, mut restarts, mut compactions) = (String::new(), BTreeSet::new(), BTreeSet::new());
    for track in sessions {
        // The first, highest, lowest and last level in each column of pixels.
        let mut columns = BTreeMap::new();
        for call in track.calls[calls(track)].iter().filter(|call| call.purpose != Purpose::Advisor) {
            let y = level(call.context, top);
            let [_, high, low, end] = columns.entry(across(call.at)).or_insert([y; 4]);
            (*high, *low, *end) = (y.min(*high), y.max(*low), y);
        }
        for (index, (x, levels)) in columns.into_iter().enumerate() {
            // The first step has no length, so that a lone call still leaves a dot.
            line += &if index == 0 { format!("M{x} {}h0", levels[0]) } else { format!("H{x}") };
            levels.chunk_by(PartialEq::eq).for_each(|same| line += &format!("V{}", same[0]));
        }
        let began =
            track.calls.first().filter(|call| book.session(track).restarted() && times.contains(&call.at));
        restarts.extend(began.map(|call| across(call.at)));
        let compacted =
            track.marks.iter().filter(|mark| mark.moment == Moment::Compaction && times.contains(&mark.at));
        compactions.extend(compacted.map(|mark| across(mark.at)));
    }
    let marks = |class, shape: &str, places: &BTreeSet<i32>| {
        let shapes: String = places.iter().map(|x| format!("M{x} 3{shape}")).collect();
        if places.is_empty() { shapes } else { format!("<path class=\"{class}\" d=\"{shapes}\"/>") }
    };
    let y = level(budget, top);
    let mut drawing =
        format!("<path class=\"budget\" d=\"M{LEFT} {y}H{WIDTH}\"/><path class=\"line\" d=\"{line}\"/>");
    if (TOP + 12..BOTTOM - 12).contains(&y) {
        drawing +=
            &format!("<text class=\"end\" x=\"{}\" y=\"{}\">{}</text>", LEFT - 5, y + 4, budget.short());
    }
    drawing +=
        &(marks("restart", "l5 9h-10z", &restarts) + &marks("compaction", "l4 5l-4 5l-4-5z", &compactions));
    let clock =
        |at: Time| report.period.zone.to_datetime(at.timestamp()).strftime("%b %-d %H:%M").to_string();
    frame(WIDTH, "Context over time", top, [clock(first), clock(last)], &drawing)
}
