//! The ledger for a terminal.

use std::io::{self, Write};

use super::table::{self, Column, paragraph};
use crate::amount::Tokens;
use crate::ledger::account;
use crate::ledger::group::{self, By, Row};
use crate::ledger::period::Period;
use crate::ledger::report::Report;
use crate::ledger::success::{Measure, Unit};
use crate::ledger::words::{self, count, percent};

const SEATS_SHOWN: usize = 10;

pub fn usage(out: &mut dyn Write, report: &Report, groups: Option<Vec<Row>>) -> io::Result<()> {
    let Report { book, period, whole, .. } = report;
    writeln!(out, "{}\n", paragraph(&format!("Tokens, {period} ({})", period.zone_name())))?;
    if whole.tally.total().is_zero() {
        let hint = match book.tracks.iter().filter_map(|track| track.calls.last()).map(|call| call.at).max() {
            Some(last) => format!("The last was on {}; --all covers the whole history.", period.date(last)),
            None => "Looked in ~/.claude*, ~/.codex*, CLAUDE_CONFIG_DIR and CODEX_HOME; --from names another folder.".into(),
        };
        writeln!(out, "{}", paragraph(&format!("No calls. {hint}")))?;
    } else if let Some(rows) = groups {
        writeln!(out, "{}", rows_table(&rows, Some(whole)))?;
    } else {
        writeln!(out, "{}\n", rows_table(&report.rows(&[By::Day]), Some(whole)))?;
        let seats = report.rows(group::SEATS);
        writeln!(out, "{}", rows_table(&seats[..seats.len().min(SEATS_SHOWN)], None))?;
        if seats.len() > SEATS_SHOWN {
            writeln!(out, "and {} more: --by seat", count((seats.len() - SEATS_SHOWN) as u64))?;
        }
        if !whole.woken_by.is_empty() {
            writeln!(out, "\n{}", wakes_table(whole))?;
        }
    }
    if !whole.tally.unitemised.is_zero() {
        writeln!(out, "\n{}", paragraph(&words::unitemised(whole.tally.unitemised)))?;
    }
    let accounts = account::lines(&book.accounts, report.now);
    if !accounts.is_empty() {
        writeln!(out, "\n{}", paragraph(account::CAVEAT))?;
    }
    accounts.iter().try_for_each(|line| writeln!(out, "{}", paragraph(&crate::text::printable(line))))
}

fn rows_table(rows: &[Row], total: Option<&Row>) -> String {
    let mut columns = Vec::new();
    for (index, by) in rows[0].by.iter().enumerate() {
        let labels = rows.iter().map(|row| words::label(*by, row.labels[index]));
        let last = total.map(|_| if index == 0 { "Total" } else { "" }.to_owned());
        let implied = *by == By::Project && rows[0].by.contains(&By::Seat);
        columns.push(Column::names(words::heading(*by), if implied { 3 } else { 0 }, labels.chain(last)));
    }
    for (heading, rank, figure) in words::FIGURES {
        columns.push(Column::figures(heading, *rank, rows.iter().chain(total).map(figure)));
    }
    table::render(&columns)
}

fn wakes_table(whole: &Row) -> String {
    let mut wakes: Vec<_> = whole.woken_by.iter().collect();
    wakes.sort_by_key(|(_, woken)| std::cmp::Reverse(woken.tokens));
    let column = |heading, rank, figure: &dyn Fn(&group::Woken) -> String| {
        Column::figures(heading, rank, wakes.iter().map(|(_, woken)| figure(woken)))
    };
    table::render(&[
        Column::names(
            "Woken by",
            0,
            wakes.iter().map(|(source, _)| words::label(By::Wake, group::Label::Wake(**source))),
        ),
        column("Wakes", 0, &|woken| count(woken.wakes)),
        column("Tokens after", 0, &|woken| woken.tokens.short()),
        column("Share", 1, &|woken| percent(group::share(woken.tokens, whole.tally.total()))),
    ])
}

pub fn success(out: &mut dyn Write, measures: &[Measure], now: &Period, before: &Period) -> io::Result<()> {
    let show = |measure: &Measure, value: Option<f64>| match (value, measure.unit) {
        (None, _) => "-".to_owned(),
        (Some(value), Unit::Tokens) => Tokens(value.round() as u64).short(),
        (Some(value), Unit::Count) => ((value * 10.0).round() / 10.0).to_string(),
        (Some(value), Unit::Share) => percent(value),
    };
    let change =
        |measure: &Measure| measure.change().map_or("-".into(), |change| format!("{:+.0}%", change * 100.0));
    let verdict = |measure: &Measure| measure.met.map_or("-", |met| if met { "yes" } else { "no" });
    let table = table::render(&[
        Column::figures("", 0, measures.iter().map(|measure| format!("{:<28}", measure.label))),
        Column::figures("Before", 1, measures.iter().map(|measure| show(measure, measure.before))),
        Column::figures("Now", 0, measures.iter().map(|measure| show(measure, measure.now))),
        Column::figures("Change", 3, measures.iter().map(change)),
        Column::names("Goal", 2, measures.iter().map(|measure| &measure.goal)),
        Column::names("Met", 0, measures.iter().map(verdict)),
    ]);
    let title = paragraph(&format!("{now}, against {before} ({})", now.zone_name()));
    let note = "Workers include subagents. The goals assume that as much work was done, which tokens cannot show: \
        compare issues closed and commits landed yourself.";
    writeln!(out, "{title}\n\n{table}\n\n{}", paragraph(note))
}
