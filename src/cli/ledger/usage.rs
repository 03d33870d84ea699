//! `tokenstile usage`.

use std::io::{self, BufWriter, Write};
use std::mem::ManuallyDrop;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::select::{self, Selection};
use super::{export, text};
use crate::clock::Time;
use crate::failure::Code;
use crate::ledger::account::AccountUse;
use crate::ledger::group::{self, By};
use crate::ledger::period::Period;
use crate::ledger::report::Report;
use crate::ledger::{html, success};
use crate::settings::Settings;
use crate::store::Home;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Group by these, as in --by seat,day
    #[arg(long, value_name = "WHAT", value_delimiter = ',', ignore_case = true, conflicts_with_all = ["calls", "html", "success"])]
    by: Vec<By>,
    /// Set the period against the one before it, by the goals of seat budgets
    #[arg(long, conflicts_with_all = ["all", "calls", "csv", "html"])]
    success: bool,
    /// With --success: the first day of the earlier period
    #[arg(long, value_name = "DAY", requires = "success")]
    against: Option<String>,
    /// Print JSON
    #[arg(long, conflicts_with_all = ["csv", "html"])]
    json: bool,
    /// Print CSV, by day unless --by or --calls says otherwise
    #[arg(long, conflicts_with = "html")]
    csv: bool,
    /// Print a JSON line for each call, with an id that is the same on every machine
    #[arg(long, alias = "jsonl", conflicts_with = "html")]
    calls: bool,
    /// Write one self-contained page; - for stdout
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "tokenstile-usage.html")]
    html: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (now, home) = (Time::now(), Home::locate()?);
        let mut period = self.selection.period(now)?;
        let earlier = self.success.then(|| self.earlier(&mut period, now)).transpose()?;
        // Freeing a large book would take a good part of the run.
        let mut book = ManuallyDrop::new(self.selection.book(&home, &Settings::here(), None)?);
        if self.selection.is_own_history() {
            AccountUse::saved(&home).for_each(|account| account.add_to(&mut book.accounts));
        }
        let mut out = BufWriter::with_capacity(64 * 1024, io::stdout().lock());
        if let Some(earlier) = earlier {
            let measures = success::compare(&book, &period, &earlier);
            let print = if self.json { export::success } else { text::success };
            print(&mut out, &measures, &period, &earlier)?;
        } else if self.calls {
            export::calls(&mut out, &book, &period, self.csv)?;
        } else {
            self.print(&mut out, &ManuallyDrop::new(Report::new(&book, &period, now)))?;
        }
        Ok(out.flush()?)
    }

    fn earlier(&self, period: &mut Period, now: Time) -> Result<Period> {
        let today = period.date(now);
        period.until.get_or_insert(today);
        let against =
            self.against.as_ref().map(|day| select::parse_day(day, "--against", today)).transpose()?;
        let earlier = period.earlier(against).filter(|_| period.since <= period.until);
        Ok(earlier.ok_or_else(|| {
            Code::UsageInvalid.because("--success needs a first day that has come", "Add --since.")
        })?)
    }

    fn print(&self, out: &mut dyn Write, report: &Report) -> Result<()> {
        let by = self.grouping();
        let rows = (!by.is_empty()).then(|| report.rows(&by));
        match &self.html {
            Some(path) if path.as_os_str() == "-" => out.write_all(html::page(report).as_bytes())?,
            Some(path) => {
                std::fs::write(path, html::page(report))
                    .with_context(|| format!("cannot write {}", path.display()))?;
                writeln!(out, "Wrote {}", path.display())?;
            }
            None if self.json => export::json(out, report, rows)?,
            None if self.csv => export::csv(out, &by, &rows.unwrap_or_default())?,
            None => text::usage(out, report, rows)?,
        }
        Ok(())
    }

    fn grouping(&self) -> Vec<By> {
        let mut grouping = Vec::new();
        let typed = if self.by.is_empty() && self.csv { &[By::Day] } else { &self.by[..] };
        for by in
            typed.iter().flat_map(|by| if *by == By::Seat { group::SEATS } else { std::slice::from_ref(by) })
        {
            if !grouping.contains(by) {
                grouping.push(*by);
            }
        }
        grouping
    }
}
