use std::process::ExitCode;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::target::{self, Target};
use crate::budget::{Ledger, Run, Standing, State, owner};
use crate::cli::{self, EXIT_STOPPED, StatusSection, say, say_json};
use crate::clock::{Span, Time};
use crate::ids::SessionId;
use crate::meter::layout;
use crate::settings::Mode;
use crate::store::Home;

/// How long a run that has ended stays in the listing, and how many such runs do.
const RECENT: Span = Span::hours(24);
const MOST_ENDED: usize = 5;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// List every run that is kept, not only the live and the latest
    #[arg(long, conflicts_with_all = ["session", "run"])]
    all: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let home = Home::locate()?;
    let session = args.target.session.as_ref();
    let named =
        match (session.map(|id| unhooked(&home, id)).transpose()?.flatten(), session, &args.target.run) {
            (None, None, None) => None,
            (None, ..) => args.target.resolve(&home)?.map(|id| target::refresh(&home, &id)).transpose()?,
            (unhooked, ..) => unhooked,
        };
    let mut report = match &named {
        Some(run) => StatusSection { lines: vec![owner::report(run, false)], fields: fields(run)? },
        None => listing(&home, args.all)?,
    };
    if args.target.run.is_none() {
        for section in [cli::seat::status, cli::notice::status, cli::wait::status] {
            match section(&home, session) {
                Ok(StatusSection { lines, fields }) => {
                    report.lines.extend((!lines.is_empty()).then(|| format!("\n{}", lines.join("\n"))));
                    report.fields.extend(fields);
                }
                Err(error) => eprintln!("tokenstile: {error:#}"),
            }
        }
    }
    if args.json { say_json(&report.fields) } else { say(report.lines.join("\n")) }?;
    let stopped = named.is_some_and(|run| Standing::of(&run).state == State::Stopped);
    Ok(if stopped { ExitCode::from(EXIT_STOPPED) } else { ExitCode::SUCCESS })
}

fn fields(run: &Run) -> Result<Map<String, Value>> {
    let mut fields: Map<_, _> = serde_json::from_value(serde_json::to_value(Standing::of(run))?)?;
    let lines = owner::stop_lines(run, false);
    let recover =
        lines.iter().flat_map(|lines| lines.lines()).find_map(|line| line.strip_prefix("RECOVER: "));
    fields.insert("recover".into(), json!(recover));
    Ok(fields)
}

/// A session that our hooks never saw is metered from its transcripts, and nothing is kept.
fn unhooked(home: &Home, id: &SessionId) -> Result<Option<Run>> {
    if target::run_of(home, id).is_some() || layout::find_session(id).is_none() {
        return Ok(None);
    }
    let scratch = tempfile::tempdir()?;
    let home = Home::at(scratch.path().to_owned());
    let mut ledger = Ledger::open(&home, &id.as_str().parse()?, Mode::Enforce, Time::now())?;
    ledger.adopt(id)?;
    Ok(Some(ledger.run))
}

fn listing(home: &Home, all: bool) -> Result<StatusSection> {
    let (now, mut ended) = (Time::now(), 0);
    let (mut lines, mut runs) = (Vec::new(), Vec::new());
    for (changed, id) in target::by_age(home).into_iter().rev() {
        let live = Run::is_live(home, &id);
        ended += usize::from(!live);
        if !(all || live || now - changed < RECENT && ended <= MOST_ENDED) {
            continue;
        }
        match target::refresh(home, &id) {
            Ok(run) => {
                lines.push(format!(
                    "{id}  {:<5}  {}",
                    if live { "live" } else { "ended" },
                    Standing::of(&run).summary()
                ));
                let stop = owner::stop_lines(&run, false);
                lines.extend(stop.iter().flat_map(|stop| stop.lines()).map(|line| format!("  {line}")));
                runs.push(
                    fields(&run)?.into_iter().chain([("live".into(), live.into())]).collect::<Map<_, _>>(),
                );
            }
            Err(error) => eprintln!("tokenstile: {id}: {error:#}"),
        }
    }
    if lines.is_empty() {
        lines
            .push("No runs. One begins with each session once `tokenstile install` has been run.".to_owned());
    }
    Ok(StatusSection { lines, fields: Map::from_iter([("runs".into(), json!(runs))]) })
}
