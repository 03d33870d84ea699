//! Which run a command is about, and who is asking.

use anyhow::Result;

use crate::budget::{Ledger, Run};
use crate::clock::Time;
use crate::env;
use crate::failure::Code;
use crate::hook::session;
use crate::ids::{RunId, SessionId};
use crate::settings::Mode;
use crate::store::Home;

#[derive(clap::Args)]
#[group(multiple = false)]
pub struct Target {
    /// The run of this session [default in an agent's shell: its own]
    #[arg(long, value_name = "ID")]
    pub session: Option<SessionId>,
    /// This run
    #[arg(long, value_name = "ID")]
    pub run: Option<RunId>,
}

impl Target {
    /// `None` if no run was named and no agent is asking.
    pub fn resolve(&self, home: &Home) -> Result<Option<RunId>> {
        let unknown = |what: String| {
            Code::UsageInvalid.because(what, "`tokenstile status --all` lists the runs.").into()
        };
        match (&self.run, &self.session) {
            (Some(run), _) if crate::budget::dormant::run_exists(home, run) => Ok(Some(run.clone())),
            (Some(run), _) => Err(unknown(format!("there is no run {run} in {}", home.path().display()))),
            (None, Some(id)) => match run_of(home, id) {
                None => Err(unknown(format!("no run holds session {id}"))),
                run => Ok(run),
            },
            (None, None) => Ok(env::shell_session().and_then(|id| run_of(home, &id))),
        }
    }
}

pub fn run_of(home: &Home, id: &SessionId) -> Option<RunId> {
    session::find(home, id)
        .ok()
        .flatten()
        .map(|binding| binding.run)
        .or_else(|| crate::budget::run_holding(home, id))
}

/// The run, with every transcript read to its end.
pub fn open<'a>(home: &'a Home, id: &RunId) -> Result<Ledger<'a>> {
    let mut ledger = Ledger::open(home, id, Mode::Enforce, Time::now())?;
    ledger.read_everything()?;
    ledger.bring_in_children()?;
    Ok(ledger)
}

pub fn refresh(home: &Home, id: &RunId) -> Result<Run> {
    let ledger = open(home, id)?;
    // Saving a run that its first hook has yet to begin would begin it with no cap.
    if ledger.is_new() { Ok(ledger.run) } else { ledger.commit() }
}

/// Runs, with the one that changed last at the end.
pub fn by_age(home: &Home) -> Vec<(Time, RunId)> {
    let changed = |id: RunId| Some((Run::changed_at(home, &id)?, id));
    let mut runs: Vec<_> = home.list("runs").into_iter().filter_map(changed).collect();
    runs.sort();
    runs
}
