//! Which days and which folders a report covers.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::clock::Time;
use crate::failure::{Code, Failure};
use crate::ledger::book::Book;
use crate::ledger::period::Period;
use crate::ledger::scan::{Progress, Scan};
use crate::settings::Settings;
use crate::store::Home;
use crate::{env, text};

const DEFAULT_DAYS: i32 = 7;
/// Less than this is read before a bar could be seen.
const LONG_SCAN: u64 = 200 * 1000 * 1000;
const WARNINGS_SHOWN: usize = 20;

#[derive(clap::Args)]
pub struct Selection {
    /// Cover the whole history, not the last 7 days
    #[arg(long, conflicts_with_all = ["since", "until"])]
    all: bool,
    /// The first day: 2027-01-31, today, yesterday, or 30d for the last 30 days
    #[arg(long, value_name = "DAY")]
    since: Option<String>,
    /// The last day, which is included
    #[arg(long, value_name = "DAY")]
    until: Option<String>,
    /// Where days are cut, such as Europe/Paris or UTC [default: the system's zone]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Read only this config folder or Codex home, and leave the history alone; may be repeated
    #[arg(long, value_name = "FOLDER")]
    from: Vec<PathBuf>,
}

impl Selection {
    pub fn period(&self, now: Time) -> Result<Period, Failure> {
        let mut period = Period { zone: self.zone()?, since: None, until: None };
        let today = period.date(now);
        let day =
            |text: &Option<String>, flag| text.as_ref().map(|text| parse_day(text, flag, today)).transpose();
        (period.since, period.until) = match (day(&self.since, "--since")?, day(&self.until, "--until")?) {
            (None, None) if !self.all => (Some(today.saturating_sub((DEFAULT_DAYS - 1).days())), Some(today)),
            (Some(since), Some(until)) if since > until => {
                return Err(Code::UsageInvalid
                    .because(format!("--since {since} is after --until {until}"), "Swap them."));
            }
            ends => ends,
        };
        Ok(period)
    }

    fn zone(&self) -> Result<TimeZone, Failure> {
        let unknown = |origin: &str, name: &str| {
            let problem = format!("{origin} is {:?}, which is not a time zone", text::clip(name, 80));
            Code::UsageInvalid.because(problem, "Give --timezone a name such as America/Los_Angeles or UTC.")
        };
        match (&self.timezone, env::text("TZ")) {
            (Some(name), _) => {
                let parsed = jiff::fmt::temporal::DateTimeParser::new().parse_time_zone(name.trim());
                parsed.map_err(|_| unknown("--timezone", name))
            }
            (None, Some(name)) => TimeZone::try_system().map_err(|_| unknown("TZ", &name)),
            (None, None) => Ok(TimeZone::try_system().unwrap_or(TimeZone::UTC)),
        }
    }

    pub fn is_own_history(&self) -> bool {
        self.from.is_empty()
    }

    /// Names on stderr each file that could not be read.
    pub fn book(&self, home: &Home, settings: &Settings, texts: Option<Range<Time>>) -> Result<Book> {
        let book = Scan { home, settings, only: &self.from, texts, progress: &Bar::default() }.run()?;
        if let Some(failure) = settings.take_passed_over().pop() {
            return Err(failure.into());
        }
        for warning in book.warnings.iter().take(WARNINGS_SHOWN) {
            eprintln!("tokenstile: {}", text::printable(warning));
        }
        if book.warnings.len() > WARNINGS_SHOWN {
            eprintln!(
                "tokenstile: and {} more; `usage --json` lists them all",
                book.warnings.len() - WARNINGS_SHOWN
            );
        }
        Ok(book)
    }
}

pub fn parse_day(typed: &str, flag: &str, today: Date) -> Result<Date, Failure> {
    let word = typed.trim().to_ascii_lowercase();
    let days_back = match &*word {
        "today" => Some(0),
        "yesterday" => Some(1),
        _ => word.strip_suffix('d').and_then(|days| days.parse::<u16>().ok()?.checked_sub(1)),
    };
    // A time of day would be dropped in silence.
    let date = || word.parse().ok().filter(|_| word.len() <= "2027-01-31".len());
    days_back.map(|days| today.saturating_sub(i32::from(days).days())).or_else(date).ok_or_else(|| {
        let problem = format!("{flag} is {:?}, which is not a day", text::clip(typed, 80));
        Code::UsageInvalid.because(problem, "Write one such as 2027-01-31, today, yesterday or 30d.")
    })
}

/// Drawn only on a terminal, and cleared when dropped.
#[derive(Default)]
struct Bar(OnceLock<ProgressBar>);

impl Progress for Bar {
    fn begin(&self, bytes: u64) {
        let style = || {
            ProgressStyle::with_template(
                "Reading transcripts {wide_bar} {decimal_bytes} of {decimal_total_bytes}",
            )
        };
        if let Some(Ok(style)) = (bytes >= LONG_SCAN).then(style) {
            self.0.get_or_init(|| {
                ProgressBar::new(bytes).with_style(style).with_finish(ProgressFinish::AndClear)
            });
        }
    }

    fn advance(&self, bytes: u64) {
        self.0.get().inspect(|bar| bar.inc(bytes));
    }
}
