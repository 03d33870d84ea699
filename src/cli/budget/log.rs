use std::io::{BufWriter, Write};
use std::process::ExitCode;

use anyhow::Result;

use super::target::{self, Target};
use crate::store::{Home, log};
use crate::text::printable;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Print one JSON object a line, with the ledger's own bookkeeping
    #[arg(long)]
    json: bool,
}

/// With no run named, shows the one that changed last.
pub fn run(args: &Args) -> Result<ExitCode> {
    let home = Home::locate()?;
    let mut out = BufWriter::new(std::io::stdout().lock());
    let run = args.target.resolve(&home)?.or_else(|| Some(target::by_age(&home).pop()?.1));
    if !args.json {
        writeln!(out, "{}", run.as_ref().map_or("No runs yet.", |run| run.as_str()))?;
    }
    for entry in run.iter().flat_map(|run| log::read(&home, run)).flatten() {
        if args.json {
            writeln!(out, "{}", serde_json::to_string(&entry)?)?;
        } else if !entry.kind.starts_with("ledger.") {
            let observed = if entry.observed { "(observed only) " } else { "" };
            writeln!(
                out,
                "{}  {:<19} {observed}{}",
                entry.at,
                printable(&entry.kind),
                printable(&entry.text)
            )?;
        }
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}
