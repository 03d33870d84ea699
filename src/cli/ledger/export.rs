//! The ledger for programs: JSON, CSV, and a line for each call.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::json;

use crate::amount::Tokens;
use crate::clock::Time;
use crate::host::Host;
use crate::ids::Key;
use crate::ledger::book::{Book, Track};
use crate::ledger::group::{self, By, Figure, Row};
use crate::ledger::period::Period;
use crate::ledger::report::Report;
use crate::ledger::success::Measure;
use crate::ledger::{account, tally};
use crate::meter::history::{Purpose, Witness};
use crate::notice::WakeSource;

#[derive(Serialize)]
struct Totals {
    calls: u64,
    input: Tokens,
    cache_write: Tokens,
    cache_read: Tokens,
    output: Tokens,
}

#[derive(Serialize)]
struct Usage<'a> {
    totals: Totals,
    unitemised: Tokens,
    total: Tokens,
    period: serde_json::Value,
    overall: &'a Row<'a>,
    days: Vec<Row<'a>>,
    seats: Vec<Row<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<Row<'a>>>,
    accounts: Vec<serde_json::Value>,
    warnings: &'a [String],
}

pub fn json(out: &mut dyn Write, report: &Report, groups: Option<Vec<Row>>) -> io::Result<()> {
    let (tally, usage) = (&report.whole.tally, report.whole.tally.usage);
    let accounts = report.book.accounts.iter().map(|account| {
        let limits: Vec<_> = account.standing(report.now).map(account::limit_json).collect();
        json!({"host": account.host, "account": account.account, "read_at": account.at.to_string(), "limits": limits})
    });
    let (input, cache_write, cache_read, output) =
        (usage.input, usage.cache_write, usage.cache_read, usage.output);
    let usage = Usage {
        totals: Totals { calls: tally.calls, input, cache_write, cache_read, output },
        unitemised: tally.unitemised,
        total: tally.total(),
        period: period_json(report.period),
        overall: &report.whole,
        days: report.rows(&[By::Day]),
        seats: report.rows(group::SEATS),
        groups,
        accounts: accounts.collect(),
        warnings: &report.book.warnings,
    };
    pretty(out, &usage)
}

pub fn success(out: &mut dyn Write, measures: &[Measure], now: &Period, before: &Period) -> io::Result<()> {
    pretty(out, &json!({"period": period_json(now), "against": period_json(before), "measures": measures}))
}

pub fn pretty(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    // Its own buffer, so that the many small writes are not dynamic calls.
    let mut out = io::BufWriter::with_capacity(64 * 1024, out);
    serde_json::to_writer_pretty(&mut out, value)?;
    writeln!(out)?;
    out.flush()
}

pub fn period_json(period: &Period) -> serde_json::Value {
    let [since, until] = [period.since, period.until].map(|day| day.map(|day| day.to_string()));
    json!({"since": since, "until": until, "timezone": period.zone_name()})
}

pub fn csv(out: &mut dyn Write, by: &[By], rows: &[Row]) -> io::Result<()> {
    let mut writer = csv::WriterBuilder::new().has_headers(false).from_writer(out);
    let names = by.iter().map(|by| by.field()).chain(Row::default().figures().map(|(name, _)| name));
    writer.write_record(names).map_err(io_error)?;
    for row in rows {
        let labels: Vec<_> = row.labels.iter().map(|label| spreadsheet_text(&label.text())).collect();
        let figures: [Figure; _] = row.figures().map(|(_, figure)| figure);
        writer.serialize((labels, &figures[..])).map_err(io_error)?;
    }
    writer.flush()
}

/// Keeps the kind, so that a closed pipe stays a quiet exit.
fn io_error(error: csv::Error) -> io::Error {
    match error.kind() {
        csv::ErrorKind::Io(cause) => cause.kind().into(),
        _ => error.into(),
    }
}

/// A spreadsheet runs a cell that opens like a formula, unless an apostrophe comes first.
fn spreadsheet_text(text: &str) -> String {
    let text = crate::text::printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

#[derive(Clone, Serialize)]
struct CallLine<'a> {
    id: String,
    time: String,
    kind: &'static str,
    host: Host,
    account: Cow<'a, str>,
    project: Cow<'a, str>,
    seat: Cow<'a, str>,
    role: &'static str,
    run: Cow<'a, str>,
    session: Cow<'a, str>,
    agent: Option<Cow<'a, str>>,
    agent_type: Option<Cow<'a, str>>,
    model: Option<Cow<'a, str>>,
    wake: Option<WakeSource>,
    input: Tokens,
    cache_write: Tokens,
    cache_read: Tokens,
    output: Tokens,
    total: Tokens,
    context: Tokens,
    /// Known here only from a fork's copy, so another machine may hold the original.
    copied: bool,
}

impl<'a> CallLine<'a> {
    fn blank(book: &'a Book, track: &'a Track, text: fn(&'a str) -> Cow<'a, str>) -> Self {
        let (session, none) = (book.session(track), Tokens::ZERO);
        Self {
            id: String::new(),
            time: String::new(),
            kind: "unitemised",
            host: session.host,
            account: text(&session.account),
            project: text(&session.project),
            seat: text(session.seat()),
            role: book.role(track),
            run: text(session.run()),
            session: text(&session.id),
            agent: track.agent.as_deref().map(text),
            agent_type: track.agent_type.as_deref().map(text),
            model: None,
            wake: None,
            input: none,
            cache_write: none,
            cache_read: none,
            output: none,
            total: none,
            context: none,
            copied: false,
        }
    }

    fn of(&self, key: Key, at: Time, total: Tokens) -> Self {
        Self { id: format!("{:016x}", key.0), time: format!("{:.3}", at.timestamp()), total, ..self.clone() }
    }
}

pub fn calls(out: &mut impl Write, book: &Book, period: &Period, as_csv: bool) -> io::Result<()> {
    if as_csv {
        let mut writer = csv::Writer::from_writer(out);
        let text = |text| Cow::Owned(spreadsheet_text(text));
        call_lines(book, period, text).try_for_each(|line| writer.serialize(line)).map_err(io_error)?;
        return writer.flush();
    }
    call_lines(book, period, Cow::Borrowed).try_for_each(|line| {
        serde_json::to_writer(&mut *out, &line)?;
        out.write_all(b"\n")
    })
}

fn call_lines<'a>(
    book: &'a Book,
    period: &Period,
    text: fn(&'a str) -> Cow<'a, str>,
) -> impl Iterator<Item = CallLine<'a>> {
    let times = period.times();
    book.tracks.iter().flat_map(move |track| {
        let blank = CallLine::blank(book, track, text);
        let extras = track.unitemised.iter().filter(|extra| times.contains(&extra.at));
        let extras: Vec<_> = extras.map(|extra| blank.of(extra.key, extra.at, extra.tokens)).collect();
        let calls = tally::steps(book, track, &times).map(move |tally::Step { call, wake, .. }| CallLine {
            kind: match call.purpose {
                Purpose::Turn => "turn",
                Purpose::Compaction => "compaction",
                Purpose::Advisor => "advisor",
            },
            model: Some(text(&book.models[call.model as usize])),
            wake,
            input: call.usage.input,
            cache_write: call.usage.cache_write,
            cache_read: call.usage.cache_read,
            output: call.usage.output,
            context: call.context,
            copied: call.witness == Witness::Copy,
            ..blank.of(call.key, call.at, call.usage.charge())
        });
        calls.chain(extras)
    })
}
