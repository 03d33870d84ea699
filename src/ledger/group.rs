//! Cells summed into the rows of a report.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::ToSpan;
use jiff::civil::Date;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::book::Book;
use super::tally::{Cell, Tally};
use crate::amount::Tokens;
use crate::host::Host;
use crate::notice::WakeSource;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum By {
    #[value(alias = "date")]
    Day,
    /// Named by its Monday
    Week,
    Month,
    Seat,
    Session,
    Run,
    Project,
    Model,
    /// Lead, worker or subagent
    Role,
    /// The type of subagent
    #[value(aliases = ["subagent", "subagent-type", "agent-type", "agent_type"])]
    Agent,
    /// What woke the seat
    Wake,
    /// The config folder or Codex home
    Account,
    Host,
}

impl By {
    /// Its name in JSON and CSV.
    pub fn field(self) -> &'static str {
        match self {
            Self::Day => "date",
            Self::Week => "week",
            Self::Month => "month",
            Self::Seat => "seat",
            Self::Session => "session",
            Self::Run => "run",
            Self::Project => "project",
            Self::Model => "model",
            Self::Role => "role",
            Self::Agent => "agent_type",
            Self::Wake => "wake",
            Self::Account => "account",
            Self::Host => "host",
        }
    }

    pub fn is_time(self) -> bool {
        matches!(self, Self::Day | Self::Week | Self::Month)
    }

    fn label<'a>(self, book: &'a Book, cell: &Cell<'a>) -> Label<'a> {
        let (session, day) = (book.session(cell.track), cell.key.day);
        Label::Text(match self {
            Self::Day => return Label::Day(day),
            Self::Week => {
                return Label::Day(day.saturating_sub(day.weekday().to_monday_zero_offset().days()));
            }
            Self::Month => return Label::Month(day.first_of_month()),
            Self::Wake if cell.key.model.is_none() => UNITEMISED,
            Self::Wake => return cell.key.wake.map_or(Label::Text("unknown"), Label::Wake),
            Self::Host => return Label::Host(session.host),
            Self::Seat => session.seat(),
            Self::Session => &session.id,
            Self::Run => session.run(),
            Self::Project => &session.project,
            Self::Model => cell.key.model.map_or(UNITEMISED, |model| &book.models[model as usize]),
            Self::Role => book.role(cell.track),
            Self::Agent if cell.track.agent.is_none() => "(main)",
            Self::Agent => cell.track.agent_type.as_deref().unwrap_or("unknown"),
            Self::Account => &session.account,
        })
    }
}

const UNITEMISED: &str = "(unitemised)";
/// A seat's subagents have a row of their own, as they have a context of their own.
pub const SEATS: &[By] = &[By::Seat, By::Role, By::Project];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Label<'a> {
    Day(Date),
    Month(Date),
    Wake(WakeSource),
    Host(Host),
    Text(&'a str),
}

impl<'a> Label<'a> {
    pub fn text(self) -> Cow<'a, str> {
        match self {
            Self::Day(day) => day.to_string().into(),
            Self::Month(month) => month.strftime("%Y-%m").to_string().into(),
            Self::Wake(source) => source.to_string().into(),
            Self::Host(host) => host.to_string().into(),
            Self::Text(text) => text.into(),
        }
    }
}

#[derive(Default)]
pub struct Row<'a> {
    pub by: &'a [By],
    pub labels: Vec<Label<'a>>,
    pub tally: Tally,
    pub median_context: Tokens,
    /// The wakes of each kind, and the tokens that followed them.
    pub woken_by: BTreeMap<WakeSource, Woken>,
}

#[derive(Clone, Copy, Default, serde::Serialize)]
pub struct Woken {
    pub wakes: u64,
    pub tokens: Tokens,
}

/// A figure as programs read it.
#[derive(Clone, Copy, serde::Serialize)]
#[serde(untagged)]
pub enum Figure {
    Count(u64),
    Share(f64),
}

impl<'a> Row<'a> {
    pub fn of<'c>(cells: impl IntoIterator<Item = &'c Cell<'c>>) -> Self {
        let (mut row, mut contexts) = (Self::default(), Vec::new());
        for cell in cells {
            row.tally.add(&cell.tally);
            contexts.extend_from_slice(&cell.contexts);
            if let Some(source) = cell.key.wake {
                let woken = row.woken_by.entry(source).or_default();
                *woken = Woken {
                    wakes: woken.wakes + cell.tally.wakes,
                    tokens: woken.tokens + cell.tally.total(),
                };
            }
        }
        row.median_context = median(&mut contexts);
        row
    }

    pub fn share_above_budget(&self) -> f64 {
        share(self.tally.above_budget, self.tally.usage.context())
    }

    pub fn share_above_400k(&self) -> f64 {
        share(self.tally.above_400k, self.tally.usage.context())
    }

    /// The columns of JSON and CSV.
    pub fn figures(&self) -> [(&'static str, Figure); 19] {
        let Tally { usage, .. } = &self.tally;
        let (tally, count, tokens) = (&self.tally, Figure::Count, |tokens: Tokens| Figure::Count(tokens.0));
        let rounded = |share: f64| Figure::Share((share * 1e4).round() / 1e4);
        [
            ("calls", count(tally.calls)),
            ("input", tokens(usage.input)),
            ("cache_write", tokens(usage.cache_write)),
            ("cache_read", tokens(usage.cache_read)),
            ("output", tokens(usage.output)),
            ("unitemised", tokens(tally.unitemised)),
            ("total", tokens(tally.total())),
            ("context", tokens(usage.context())),
            ("median_context", tokens(self.median_context)),
            ("above_budget", tokens(tally.above_budget)),
            ("above_budget_share", rounded(self.share_above_budget())),
            ("above_400k", tokens(tally.above_400k)),
            ("above_400k_share", rounded(self.share_above_400k())),
            ("compactions", count(tally.compactions)),
            ("restarts", count(tally.restarts)),
            ("cold_rewrites", count(tally.cold_rewrites)),
            ("cold_rewrite_tokens", tokens(tally.cold_tokens)),
            ("foreground_sleeps", count(tally.sleeps)),
            ("wakes", count(tally.wakes)),
        ]
    }
}

impl Serialize for Row<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        self.by
            .iter()
            .zip(&self.labels)
            .try_for_each(|(by, label)| map.serialize_entry(by.field(), &label.text()))?;
        self.figures().iter().try_for_each(|(name, figure)| map.serialize_entry(name, figure))?;
        map.serialize_entry("woken_by", &self.woken_by)?;
        map.end()
    }
}

/// In time order as far as `by` starts with times, and then the largest first.
pub fn rows<'a>(book: &'a Book, cells: &[Cell<'a>], by: &'a [By]) -> Vec<Row<'a>> {
    let labels: Vec<_> = cells.iter().flat_map(|cell| by.iter().map(|by| by.label(book, cell))).collect();
    let mut labelled: Vec<_> = labels.chunks(by.len()).zip(cells).collect();
    labelled.sort_by_key(|(labels, _)| *labels);
    let groups = labelled.chunk_by(|a, b| a.0 == b.0);
    let mut rows: Vec<_> = groups
        .map(|group| Row { by, labels: group[0].0.to_vec(), ..Row::of(group.iter().map(|(_, cell)| *cell)) })
        .collect();
    if by.last().is_some_and(|last| !last.is_time()) {
        let kept_in_order = by.iter().rposition(|by| by.is_time()).map_or(0, |last| last + 1);
        rows.chunk_by_mut(|a, b| a.labels[..kept_in_order] == b.labels[..kept_in_order])
            .for_each(|rows| rows.sort_by_cached_key(|row| std::cmp::Reverse(row.tally.total())));
    }
    rows
}

pub fn share(part: Tokens, whole: Tokens) -> f64 {
    if whole.is_zero() { 0.0 } else { part.0 as f64 / whole.0 as f64 }
}

/// Of an even number, the mean of the middle two, rounded down.
fn median(values: &mut [u32]) -> Tokens {
    if values.is_empty() {
        return Tokens::ZERO;
    }
    let even = values.len().is_multiple_of(2);
    let (below, middle, _) = values.select_nth_unstable(values.len() / 2);
    let other = below.iter().max().filter(|_| even).unwrap_or(middle);
    Tokens(middle.midpoint(*other).into())
}
