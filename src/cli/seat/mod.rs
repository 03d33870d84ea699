//! `tokenstile seat`, and the seats' section of `status`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::{StatusSection, say, say_json};
use crate::amount::Tokens;
use crate::clock::{Span, Time};
use crate::host::Host;
use crate::ids::SessionId;
use crate::seat::launch::{Plan, launch};
use crate::seat::report::{self, SeatReport, Which};
use crate::seat::{Role, SeatName, orders};
use crate::settings::Settings;
use crate::store::Home;
use crate::text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Launch, list, restart and retire long-lived agents
    #[command(subcommand)]
    Seat(SeatCommand),
}

#[derive(clap::Subcommand)]
pub enum SeatCommand {
    /// Run Claude Code or Codex in a named seat, with its role's compaction window and fresh restarts
    Launch {
        /// claude or codex [default: the host that this name had, or claude]
        #[arg(long)]
        host: Option<Host>,
        /// lead or worker [default: the role that this name had, or worker]
        #[arg(long)]
        role: Option<Role>,
        /// The seat's name; launching it again picks up a restart that was cut short
        #[arg(long)]
        name: Option<SeatName>,
        /// The one piece of work that the seat holds, such as an issue key
        #[arg(long, value_name = "KEY")]
        work_item: Option<String>,
        /// The seat that hears of this one's flags [default: the seat whose shell this is]
        #[arg(long, value_name = "NAME")]
        lead: Option<SeatName>,
        /// Passed to `claude` or `codex`
        #[arg(last = true, value_name = "CLIENT_ARGS")]
        arguments: Vec<OsString>,
    },
    /// Show each live seat's context, age, state, spend, flags and refused restarts
    List {
        /// Include seats that have ended
        #[arg(long)]
        all: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Have a seat write its notes and start a fresh session
    Restart { name: SeatName },
    /// Have a seat write its notes and end
    Retire { name: SeatName },
    /// Let a flagged worker go on as it is
    Keep {
        name: SeatName,
        /// Why; shown in `status`
        #[arg(long)]
        reason: String,
    },
    /// Print a seat's latest brief
    Brief {
        /// [default: the seat whose shell this is, or the latest in this folder]
        name: Option<SeatName>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let (Self::Seat(command), home) = (self, &Home::locate()?);
        let known = |name| orders::resolve(home, Some(name));
        match command {
            SeatCommand::Launch { host, role, name, work_item, lead, arguments } => {
                let plan =
                    Plan { host, role, name, work_item, lead: lead.map(known).transpose()?, arguments };
                return launch(home, &Settings::here(), plan).map(ExitCode::from);
            }
            SeatCommand::List { all, json } => {
                let seats = report::seats(home, if all { Which::All } else { Which::Live }, Time::now());
                match (json, seats.is_empty()) {
                    (true, _) => say_json(&json!({ "seats": seats }))?,
                    (false, true) => say(if all { "No seats." } else { "No live seats." })?,
                    (false, false) => say(lines(&seats).join("\n"))?,
                }
            }
            SeatCommand::Restart { name } => say(orders::restart(home, &known(name)?)?)?,
            SeatCommand::Retire { name } => say(orders::retire(home, &known(name)?)?)?,
            SeatCommand::Keep { name, reason } => say(orders::keep(home, &known(name)?, &reason)?)?,
            SeatCommand::Brief { name, json } => {
                let name = orders::resolve(home, name)?;
                let (path, brief) = orders::brief(home, &name)?;
                if json {
                    say_json(&json!({"seat": name, "path": path, "brief": brief}))?;
                } else {
                    say(text_for_terminal(&brief))?;
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// `session` narrows the report to one session.
pub(super) fn status(home: &Home, session: Option<&SessionId>) -> Result<StatusSection> {
    let seats = report::seats(home, session.map_or(Which::Live, Which::Of), Time::now());
    let fields = [("seats".to_owned(), serde_json::to_value(&seats)?)].into_iter().collect();
    Ok(StatusSection { lines: lines(&seats), fields })
}

/// A brief quotes tool output and pasted text. Its lines and tabs stay; other control characters do not.
fn text_for_terminal(brief: &str) -> String {
    let line = |line: &str| line.split('\t').map(text::printable).collect::<Vec<_>>().join("\t");
    brief.lines().map(line).collect::<Vec<_>>().join("\n")
}

fn lines(seats: &[SeatReport]) -> Vec<String> {
    let width = seats.iter().map(|seat| seat.name.as_str().len()).fold(4, usize::max);
    let row = |[name, role, state, context, age, spend, restarts, item]: [&str; 8]| {
        let row = format!(
            "{name:width$}  {role:6}  {state:10}  {context:>7}  {age:>7}  {spend:>7}  {restarts:>8}  {item}"
        );
        row.trim_end().to_owned()
    };
    let or_unknown = |figure: Option<String>| figure.unwrap_or_else(|| "unknown".to_owned());
    let header = row(["SEAT", "ROLE", "STATE", "CONTEXT", "AGE", "SPEND", "RESTARTS", "WORK ITEM"]);
    let mut lines = if seats.is_empty() { Vec::new() } else { vec![header] };
    for seat in seats {
        lines.push(row([
            seat.name.as_str(),
            &seat.role.to_string(),
            &seat.state.to_string(),
            &or_unknown(seat.context.map(Tokens::short)),
            &or_unknown(seat.age_seconds.map(|age| Span::seconds(age).to_string())),
            &or_unknown(seat.spend.map(Tokens::short)),
            &seat.restarts.to_string(),
            seat.work_item.as_deref().unwrap_or_default(),
        ]));
        lines.extend(seat.flags.iter().map(|flag| format!("  flagged: {flag}")));
        lines.extend(seat.kept.iter().map(|reason| format!("  kept: {reason}")));
        lines.extend(seat.refusals.iter().map(|refusal| {
            let (reason, count, last) = (refusal.reason, refusal.count, &refusal.last);
            format!("  restart refused: {reason} x{count}, last at {last} ({})", refusal.meaning)
        }));
    }
    lines
}
