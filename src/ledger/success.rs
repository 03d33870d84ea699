//! The goals of seat budgets, for one period against an earlier one.

use serde::Serialize;

use super::book::Book;
use super::group::Row;
use super::period::Period;
use super::tally::{self, Cell};
use crate::host::Host;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Tokens,
    Count,
    Share,
}

#[derive(Debug, Serialize)]
pub struct Measure {
    pub name: &'static str,
    pub label: &'static str,
    pub unit: Unit,
    /// `None` where the period has no such calls.
    pub before: Option<f64>,
    pub now: Option<f64>,
    pub goal: String,
    pub met: Option<bool>,
}

impl Measure {
    /// As a share of the earlier figure.
    pub fn change(&self) -> Option<f64> {
        Some(self.now? / self.before.filter(|before| *before > 0.0)? - 1.0)
    }
}

enum Goal {
    AtMost(f64),
    Under(f64),
    AtLeast(f64),
    DownBy(f64),
    None,
}

pub fn compare(book: &Book, now: &Period, before: &Period) -> Vec<Measure> {
    let days = f64::from(now.length_in_days().unwrap_or(1));
    let cells = [before, now].map(|period| tally::cells(book, period));
    let select = |wanted: &dyn Fn(&Cell) -> bool| {
        cells.each_ref().map(|cells| Row::of(cells.iter().filter(|cell| wanted(cell))))
    };
    let leads = select(&|cell| book.role(cell.track) == "lead");
    let workers = select(&|cell| book.role(cell.track) != "lead");
    let claude = select(&|cell| book.session(cell.track).host == Host::Claude);
    let everyone = select(&|_| true);
    let measure =
        |name, label, unit, rows: &[Row; 2], figure: &dyn Fn(&Row) -> f64, (goal, words): (Goal, &str)| {
            let [before, now] = rows.each_ref().map(|row| (row.tally.calls > 0).then(|| figure(row)));
            let met = now.and_then(|now| match goal {
                Goal::AtMost(limit) => Some(now <= limit),
                Goal::Under(limit) => Some(now < limit),
                Goal::AtLeast(limit) => Some(now >= limit),
                Goal::DownBy(share) => Some(now <= before? * (1.0 - share)),
                Goal::None => None,
            });
            Measure { name, label, unit, before, now, goal: words.to_owned(), met }
        };
    let budget =
        (Goal::AtMost(book.budgets.lead.0 as f64), &*format!("at most {}", book.budgets.lead.short()));
    let (tokens, count) = (Unit::Tokens, Unit::Count);
    vec![
        measure(
            "lead_median_context",
            "Leads: median context",
            tokens,
            &leads,
            &|row| row.median_context.0 as f64,
            budget,
        ),
        measure(
            "lead_restarts_per_day",
            "Leads: fresh restarts a day",
            count,
            &leads,
            &|row| row.tally.restarts as f64 / days,
            (Goal::AtLeast(1.0), "at least 1"),
        ),
        measure(
            "lead_tokens_per_day",
            "Leads: tokens a day",
            tokens,
            &leads,
            &|row| row.tally.total().0 as f64 / days,
            (Goal::DownBy(0.6), "down 60%"),
        ),
        measure(
            "worker_share_above_400k",
            "Workers: share above 400K",
            Unit::Share,
            &workers,
            &|row| row.share_above_400k(),
            (Goal::Under(0.1), "under 10%"),
        ),
        measure(
            "worker_sleeps",
            "Workers: foreground sleeps",
            count,
            &workers,
            &|row| row.tally.sleeps as f64,
            (Goal::AtMost(0.0), "none"),
        ),
        measure(
            "claude_context",
            "Fleet: Claude context tokens",
            tokens,
            &claude,
            &|row| row.tally.usage.context().0 as f64,
            (Goal::DownBy(0.5), "down 50%"),
        ),
        measure(
            "output",
            "Fleet: output tokens",
            tokens,
            &everyone,
            &|row| row.tally.usage.output.0 as f64,
            (Goal::None, ""),
        ),
    ]
}
