//! How the ledger's names and figures read, in the terminal and on the page alike.

use super::group::{By, Label, Row};
use crate::amount::Tokens;

type Figure = fn(&Row) -> String;

/// Each column's heading, its rank (a narrow terminal drops the highest first) and its text.
pub const FIGURES: &[(&str, u8, Figure)] = &[
    ("Calls", 1, |row| count(row.tally.calls)),
    ("Input", 11, |row| row.tally.usage.input.short()),
    ("Cache write", 10, |row| row.tally.usage.cache_write.short()),
    ("Cache read", 9, |row| row.tally.usage.cache_read.short()),
    ("Output", 8, |row| row.tally.usage.output.short()),
    ("Total", 0, |row| row.tally.total().short()),
    ("Median", 2, |row| row.median_context.short()),
    (">Budget", 2, |row| percent(row.share_above_budget())),
    (">400K", 4, |row| percent(row.share_above_400k())),
    ("Compacted", 7, |row| count(row.tally.compactions)),
    ("Cold", 6, |row| count(row.tally.cold_rewrites)),
    ("Sleeps", 5, |row| count(row.tally.sleeps)),
    ("Wakes", 12, |row| count(row.tally.wakes)),
];

pub fn heading(by: By) -> &'static str {
    match by {
        By::Day => "Day",
        By::Week => "Week of",
        By::Month => "Month",
        By::Seat => "Seat",
        By::Session => "Session",
        By::Run => "Run",
        By::Project => "Project",
        By::Model => "Model",
        By::Role => "Role",
        By::Agent => "Subagent",
        By::Wake => "Woken by",
        By::Account => "Account",
        By::Host => "Host",
    }
}

pub fn label(by: By, label: Label) -> String {
    let text = label.text();
    match by {
        By::Project | By::Account => path(&text),
        By::Wake => text.replace('_', " "),
        // Codex's ids open with the time, so the end is needed to tell them apart.
        By::Seat | By::Run if text.parse::<uuid::Uuid>().is_ok() => {
            format!("{}…{}", &text[..8], &text[text.len() - 4..])
        }
        _ => text.into_owned(),
    }
}

pub fn path(path: &str) -> String {
    let below_home = std::env::home_dir().and_then(|home| std::path::Path::new(path).strip_prefix(home).ok());
    below_home.map_or_else(|| path.to_owned(), |rest| format!("~/{}", rest.display()))
}

pub fn count(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

pub fn percent(share: f64) -> String {
    if share > 0.0 && share < 0.005 { "<1%".into() } else { format!("{:.0}%", share * 100.0) }
}

pub fn unitemised(tokens: Tokens) -> String {
    format!(
        "The total includes {} unitemised: calls that only the client's closing totals show, such as titles and side questions.",
        tokens.short()
    )
}
