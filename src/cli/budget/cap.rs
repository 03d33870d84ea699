use std::process::ExitCode;

use anyhow::Result;

use super::target::{self, Target};
use crate::budget::{Standing, owner, protocol};
use crate::cli::{say, say_json};
use crate::failure::Code;
use crate::ids::RunId;
use crate::settings;
use crate::store::Home;

#[derive(clap::Args)]
pub struct Args {
    /// 25M, 1.5m, 250K, 2B, 25,000,000 or none
    #[arg(allow_hyphen_values = true)]
    amount: String,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    claim: owner::Claim,
    /// Print the run's figures as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let cap = settings::parse(&args.amount, "the cap")?;
    let home = Home::locate()?;
    let id = args.target.resolve(&home)?.map_or_else(|| only_live_run(&home), Ok)?;
    let mut ledger = target::open(&home, &id)?;
    protocol::mirror::require_current(&ledger)?;
    let authority = args.claim.authority(&home, &ledger.run);
    let outcome = owner::set_cap(&mut ledger.run, cap, authority)?;
    let (run, warning) = protocol::mirror::commit(ledger)?;
    warning.inspect(|warning| eprintln!("{warning}"));
    if args.json { say_json(&Standing::of(&run)) } else { say(format_args!("{id}: {outcome}")) }?;
    Ok(ExitCode::SUCCESS)
}

fn only_live_run(home: &Home) -> Result<RunId> {
    let mut live = home.list("runs");
    live.retain(|id| crate::budget::Run::is_live(home, id));
    <[RunId; 1]>::try_from(live).map(|[id]| id).map_err(|live| {
        let repair = "Name one with --run or --session. To cap every new run, set TOKENSTILE_CAP, or `cap` in config.toml.";
        Code::UsageInvalid.because(format!("{} runs are live, so it is not clear which to cap", live.len()), repair).into()
    })
}
