//! The ledger as one page, with no script and nothing fetched.

mod chart;

use std::collections::HashMap;

use super::group::{self, By, Label, Row};
use super::report::Report;
use super::{account, words};
use crate::amount::Tokens;

const CHARTS_OPEN: usize = 12;
const MOST_CHARTS: usize = 1_000;
const BARS: usize = 8;
/// Beyond this many days the bars are weeks.
const MOST_DAYS: usize = 120;

pub fn page(report: &Report) -> String {
    let title = escape(&format!("Tokens, {} ({})", report.period, report.period.zone_name()));
    let body = match report.whole.tally.total().is_zero() {
        true => "<p>No calls in this period.</p>".to_owned(),
        false => [headline(report), over_time(report), breakdowns(report), seats(report)].concat(),
    };
    let accounts = account::lines(&report.book.accounts, report.now);
    let warnings = &report.book.warnings;
    format!(
        "<!doctype html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\
        <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\
        <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\
        <title>{title}</title><style>{}</style></head>\n<body><h1>{title}</h1>\n{body}{}{}</body></html>\n",
        include_str!("page.css"),
        list("Accounts", account::CAVEAT, &accounts),
        list("Not read", "The figures leave these out.", warnings),
    )
}

fn escape(text: &str) -> String {
    crate::text::printable(text)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
        .replace('"', "&quot;")
}

fn list(heading: &str, note: &str, lines: &[String]) -> String {
    let items: String = lines.iter().map(|line| format!("<li>{}</li>", escape(line))).collect();
    if lines.is_empty() {
        String::new()
    } else {
        format!("<h2>{heading}</h2><p>{note}</p><ul>{items}</ul>\n")
    }
}

fn headline(report: &Report) -> String {
    let (whole, tally) = (&report.whole, &report.whole.tally);
    let figures = [
        (tally.total().short(), "tokens"),
        (words::count(tally.calls), "calls"),
        (whole.median_context.short(), "median context"),
        (words::percent(whole.share_above_budget()), "of context above budget"),
        (words::count(tally.restarts), "fresh restarts"),
        (words::count(tally.compactions), "compactions"),
        (words::count(tally.cold_rewrites), "cold-cache rewrites"),
        (words::count(tally.sleeps), "foreground sleeps"),
    ];
    let tiles: String =
        figures.iter().map(|(figure, name)| format!("<div><b>{}</b>{name}</div>", escape(figure))).collect();
    let note =
        (!tally.unitemised.is_zero()).then(|| format!("<p>{}</p>", words::unitemised(tally.unitemised)));
    format!("<div class=\"tiles\">{tiles}</div>{}\n", note.unwrap_or_default())
}

fn over_time(report: &Report) -> String {
    let days = report.rows(&[By::Day]);
    let (unit, step, rows) =
        if days.len() > MOST_DAYS { ("week", 7, report.rows(&[By::Week])) } else { ("day", 1, days) };
    format!(
        "<h2>Tokens by {unit}</h2><p><i class=\"key within\"></i>within budget <i class=\"key above\"></i>context of calls above budget</p>\
        {}<details><summary>The figures</summary>{}</details>\n",
        chart::columns(&rows, step),
        table(&rows)
    )
}

fn table(rows: &[Row]) -> String {
    let by = rows[0].by;
    let names = by.iter().map(|by| format!("<th class=\"name\">{}</th>", words::heading(*by)));
    let head: String = names
        .chain(words::FIGURES.iter().map(|(heading, ..)| format!("<th>{}</th>", escape(heading))))
        .collect();
    let body = rows.iter().map(|row| {
        let names = by
            .iter()
            .zip(&row.labels)
            .map(|(by, label)| format!("<td class=\"name\">{}", escape(&words::label(*by, *label))));
        let figures = words::FIGURES.iter().map(|(.., figure)| format!("<td>{}", escape(&figure(row))));
        format!("<tr>{}</tr>\n", names.chain(figures).collect::<String>())
    });
    format!("<div class=\"wide\"><table><tr>{head}</tr>{}</table></div>", body.collect::<String>())
}

fn breakdowns(report: &Report) -> String {
    let (tally, usage) = (&report.whole.tally, report.whole.tally.usage);
    let kinds = [
        ("cache read", usage.cache_read),
        ("cache write", usage.cache_write),
        ("input", usage.input),
        ("output", usage.output),
        ("unitemised", tally.unitemised),
    ];
    let kinds = kinds
        .into_iter()
        .filter(|(_, tokens)| !tokens.is_zero())
        .map(|(name, tokens)| (name.to_owned(), tokens));
    let mut cards = vec![bars("Kind", kinds.collect(), tally.total())];
    for by in [By::Project, By::Model, By::Role, By::Agent, By::Wake] {
        let grouping = [by];
        let parts = report
            .rows(&grouping)
            .into_iter()
            .map(|row| (words::label(by, row.labels[0]), row.tally.total()));
        cards.push(bars(words::heading(by), parts.collect(), tally.total()));
    }
    format!("<h2>Where the tokens went</h2><div class=\"cards\">{}</div>\n", cards.concat())
}

fn bars(heading: &str, mut parts: Vec<(String, Tokens)>, whole: Tokens) -> String {
    if parts.len() > BARS {
        let rest = parts.split_off(BARS - 1);
        parts.push((format!("{} more", rest.len()), rest.iter().map(|(_, tokens)| *tokens).sum()));
    }
    let bars = parts.iter().map(|(name, tokens)| {
        let (name, share) = (escape(name), group::share(*tokens, whole));
        format!(
            "<div class=\"bar\" style=\"--fill:{:.1}%\"><span title=\"{name}\">{name}</span><b>{}</b><em>{}</em></div>",
            share * 100.0,
            tokens.short(),
            escape(&words::percent(share))
        )
    });
    format!("<section><h3>{heading}</h3>{}</section>", bars.collect::<String>())
}

fn seats(report: &Report) -> String {
    let (book, rows) = (report.book, report.rows(group::SEATS));
    let mut tracks = HashMap::<_, Vec<_>>::new();
    for track in &book.tracks[..book.sessions.len()] {
        let session = book.session(track);
        tracks.entry([session.seat(), book.role(track), &session.project]).or_default().push(track);
    }
    let charts = rows.iter().filter(|row| row.tally.calls > 0).filter_map(|row| {
        let [Label::Text(seat), Label::Text(role), Label::Text(project)] = row.labels[..] else {
            return None;
        };
        Some((row, tracks.get(&[seat, role, project])?))
    });
    let (charts, drawn) = (charts.clone().count(), charts.take(MOST_CHARTS));
    let mut cards: Vec<_> = drawn
        .map(|(row, tracks)| {
            let [seat, role, project] = [0, 1, 2].map(|index| escape(&words::label(row.by[index], row.labels[index])));
            let (total, median) = (row.tally.total().short(), row.median_context.short());
            let chart = chart::context(report, tracks);
            format!("<section><h3>{seat}</h3><p>{role} · {total} · median {median} · {project}</p>{chart}</section>\n")
        })
        .collect();
    let rest = cards.split_off(cards.len().min(CHARTS_OPEN));
    let cut = if charts > MOST_CHARTS {
        format!(" (of {charts}, the largest {MOST_CHARTS} are drawn)")
    } else {
        String::new()
    };
    let more = (!rest.is_empty()).then(|| {
        format!(
            "<details><summary>{} smaller seats{cut}</summary><div class=\"cards\">{}</div></details>",
            rest.len(),
            rest.concat()
        )
    });
    format!(
        "<h2>Context of each seat</h2><p><i class=\"key budget\"></i>budget <span class=\"restart\">▲</span> fresh restart \
        <span class=\"compaction\">◆</span> compaction</p><div class=\"cards\">{}</div>{}\
        <details><summary>The figures, with subagents</summary>{}</details>\n",
        cards.concat(),
        more.unwrap_or_default(),
        table(&rows[..rows.len().min(MOST_CHARTS)])
    )
}
