//! A fleet's day in the real Claude Code, with and without tokenstile. See `docs/fleet.md`.

#[path = "../../tests/support/mod.rs"]
mod support;

mod arm;
mod day;
mod fleet;
mod model;
mod outcome;
mod report;
mod seat;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;

use arm::Arm;
use outcome::Outcome;

/// Runs each arm in turn, and prints Markdown tables
#[derive(Parser)]
struct Options {
    /// 1m, 400k, standard, seats, filters, lean, or a threshold such as try-150k
    #[arg(default_values = arm::DEFAULT)]
    arms: Vec<Arm>,
    /// Take an arm's outcome from its last run, if it has had one
    #[arg(long)]
    reuse: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let outcomes = options.arms.iter().map(|arm| outcome(arm, options.reuse));
    report::print(&outcomes.collect::<Result<Vec<_>>>()?);
    Ok(())
}

fn outcome(arm: &Arm, reuse: bool) -> Result<Outcome> {
    let path = saved(arm);
    if reuse && path.exists() {
        return serde_json::from_slice(&std::fs::read(&path)?)
            .with_context(|| format!("cannot reuse {}; run the arm again", path.display()));
    }
    let outcome = fleet::run(arm, &day::plan());
    std::fs::create_dir_all(env!("CARGO_TARGET_TMPDIR"))?;
    std::fs::write(path, serde_json::to_vec(&outcome)?)?;
    Ok(outcome)
}

fn saved(arm: &Arm) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fleet-{}.json", arm.name))
}
