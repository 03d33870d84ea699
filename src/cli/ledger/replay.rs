//! `tokenstile replay`.

use std::io::{self, Write};

use anyhow::Result;
use serde_json::json;

use super::export;
use super::select::Selection;
use super::table::{self, Column, paragraph};
use crate::amount::{Cap, Tokens};
use crate::clock::{Span, Time};
use crate::ledger::book::Budgets;
use crate::ledger::replay::{self, Outcome, Replay, Scenario, sample};
use crate::ledger::{group, words};
use crate::seat::{Limits, Role};
use crate::settings::{Settings, Switch};
use crate::store::Home;
use crate::{budget, notice};

/// The sample is there to show every rule at work.
const SAMPLE_CAP: Cap = Cap(Some(Tokens(75_000_000)));

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Use an invented day of a small fleet, not this machine's history
    #[arg(long, conflicts_with_all = ["all", "since", "until", "from"])]
    sample: bool,
    /// The cap of each run, or none [default: the cap setting]
    #[arg(long, value_name = "TOKENS")]
    cap: Option<Cap>,
    /// The context at which every seat restarts, or none [default: each role's setting]
    #[arg(long, value_name = "TOKENS", alias = "restart-at")]
    threshold: Option<Cap>,
    /// The context that a fresh session starts with
    #[arg(long, value_name = "TOKENS", default_value = "50K")]
    fresh_start: Tokens,
    /// How long the owner must have been quiet before a restart [default: the owner_quiet setting]
    #[arg(long, value_name = "TIME")]
    owner_quiet: Option<Span>,
    /// The notice filter
    #[arg(long, value_name = "on|off", default_value = "on")]
    notices: Switch,
    /// The wait guard
    #[arg(long, value_name = "on|off", default_value = "on")]
    waits: Switch,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let settings = Settings::here();
        let (scenario, period) = (self.scenario(&settings)?, self.selection.period(Time::now())?);
        let (book, times, subject) = match self.sample {
            true => (
                sample::book(Budgets::from(&settings)),
                Time(0)..Time(u64::MAX),
                "an invented day of a lead and two workers".into(),
            ),
            false => (
                self.selection.book(&Home::locate()?, &settings, Some(period.times()))?,
                period.times(),
                period.to_string(),
            ),
        };
        let (replay, out) = (replay::run(&book, &times, &scenario), &mut io::stdout().lock());
        if !self.json {
            return Ok(print(out, &replay, &scenario, &subject)?);
        }
        let mut report = serde_json::to_value(&replay)?;
        (report["is_model"], report["sample"]) = (json!(true), json!(self.sample));
        report["period"] = json!((!self.sample).then(|| export::period_json(&period)));
        report["assumptions"] = json!(scenario.assumptions());
        report["scenario"] = json!({"cap": scenario.cap, "lead_restart": scenario.lead.restart, "worker_restart": scenario.worker.restart});
        Ok(export::pretty(out, &report)?)
    }

    fn scenario(&self, settings: &Settings) -> Result<Scenario> {
        let [lead, worker] = [Role::Lead, Role::Worker].map(|role| {
            let limits = Limits::of(role, settings);
            Limits {
                restarts: self.threshold.map_or(limits.restarts, |threshold| threshold != Cap::NONE),
                restart: self.threshold.and_then(|threshold| threshold.0).unwrap_or(limits.restart),
                owner_quiet: self.owner_quiet.unwrap_or(limits.owner_quiet),
                ..limits
            }
        });
        Ok(Scenario {
            notices: (self.notices == Switch::On).then(|| notice::Rules::load(settings)).transpose()?,
            waits: self.waits == Switch::On,
            lead,
            worker,
            fresh_start: self.fresh_start,
            cap: self
                .cap
                .or(self.sample.then_some(SAMPLE_CAP))
                .map_or_else(|| budget::configured_cap(settings), Ok)?,
            reserve: settings.get(&budget::RESERVE)?,
        })
    }
}

fn print(out: &mut impl Write, replay: &Replay, scenario: &Scenario, subject: &str) -> io::Result<()> {
    if replay.calls == 0 {
        return writeln!(
            out,
            "{}",
            paragraph(&format!("No calls to replay ({subject}). Try --all, or --sample for an example."))
        );
    }
    let (calls, recorded) = (words::count(replay.calls as u64), replay.recorded.short());
    writeln!(
        out,
        "{}\n",
        paragraph(&format!(
            "A model, not a measurement. Replayed {subject}: {recorded} tokens in {calls} calls."
        ))
    )?;
    let name = |outcome: &Outcome| match outcome.rule {
        "notices" => "Notice filter".into(),
        "waits" => "Wait guard".into(),
        "restarts" => {
            format!("Restarts at {}/{}", scenario.lead.restart.short(), scenario.worker.restart.short())
        }
        _ => format!("Cap of {}", scenario.cap.short()),
    };
    let signed = |saved: i64, text: &dyn Fn(Tokens) -> String| {
        if saved < 0 { "-" } else { "" }.to_owned() + &text(Tokens(saved.unsigned_abs()))
    };
    let share = |tokens| words::percent(group::share(tokens, replay.recorded));
    let savings = || replay.rules.iter().map(|outcome| outcome.saved).chain([replay.saved_together]);
    let table = table::render(&[
        Column::names("Rule", 0, replay.rules.iter().map(name).chain(["Together".into()])),
        Column::figures("Saved", 0, savings().map(|saved| signed(saved, &Tokens::short))),
        Column::figures("Share", 1, savings().map(|saved| signed(saved, &share))),
    ]);
    writeln!(out, "{table}\n")?;
    for outcome in replay.rules.iter().chain(&replay.cap) {
        let counts = outcome.counts.iter().filter(|(.., count)| *count > 0);
        let counts: Vec<_> =
            counts.map(|(_, what, count)| format!("{what} {}", words::count(*count))).collect();
        let done = if counts.is_empty() { "nothing to do".into() } else { counts.join("; ") };
        writeln!(out, "{}", paragraph(&format!("{}: {done}.", name(outcome))))?;
    }
    let cap = match &replay.cap {
        Some(cap) => format!(
            "The cap would then have left {} unspent, by stopping work.",
            signed(cap.saved, &Tokens::short)
        ),
        None => "No cap is set; --cap 25M tries one.".into(),
    };
    writeln!(
        out,
        "{}\n\nAssumptions",
        paragraph(&format!("{cap} Modelled total: {}.", replay.modelled.short()))
    )?;
    scenario
        .assumptions()
        .iter()
        .try_for_each(|assumption| writeln!(out, "{}", paragraph(&format!("- {assumption}"))))
}
