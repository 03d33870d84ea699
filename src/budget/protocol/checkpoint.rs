//! A copy of the ledger and the record, in a folder that outlives the machine.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::budget::Run;
use crate::env;
use crate::failure::{Code, Failure};
use crate::handoff::sha256;
use crate::ids::RunId;
use crate::store::write_private;

const VERSION: u32 = 1;

/// One file, so that the ledger and the record can never be from different moments.
#[derive(Serialize, Deserialize)]
struct Checkpoint {
    v: u32,
    run: RunId,
    revision: u64,
    ledger_sha256: String,
    record_sha256: String,
    ledger: Box<RawValue>,
    record: String,
}

fn path(run: &RunId) -> Option<PathBuf> {
    Some(
        env::path("GSTACK_SHIP_BUDGET_CHECKPOINT_DIR")
            .or_else(capy_drive)?
            .join(format!("{run}/checkpoint.json")),
    )
}

/// Capy's private folder for this project and user. With several, only the repository's name tells which.
fn capy_drive() -> Option<PathBuf> {
    let entries = std::fs::read_dir(std::env::home_dir()?.join(".capy/drive")).ok()?.flatten();
    let mut names: Vec<_> =
        entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path()))).collect();
    names.retain(|(name, _)| name.starts_with("project-user-"));
    if names.len() > 1 {
        let here = std::env::current_dir().ok()?;
        let repository = here.ancestors().find(|dir| dir.join(".git").exists())?.file_name()?.to_str()?;
        names.retain(|(name, _)| name.starts_with(&format!("project-user-{repository}-")));
    }
    <[_; 1]>::try_from(names).ok().map(|[(_, dir)]| dir.join("ship-budget"))
}

pub fn save(run: &Run, record: &str) -> Result<()> {
    let Some(path) = path(&run.id) else { return Ok(()) };
    let ledger = serde_json::value::to_raw_value(run)?;
    let (ledger_sha256, record_sha256) = (sha256(ledger.get()), sha256(record));
    let checkpoint = Checkpoint {
        v: VERSION,
        run: run.id.clone(),
        revision: run.protocol.revision,
        ledger_sha256,
        record_sha256,
        ledger,
        record: record.to_owned(),
    };
    write_private(&std::path::absolute(&path)?, &serde_json::to_vec(&checkpoint)?)
        .with_context(|| format!("cannot write the checkpoint {}", path.display()))
}

/// Whether the run has gone on elsewhere since this copy of it was saved.
pub fn is_ahead_of(run: &Run) -> bool {
    #[derive(Deserialize)]
    struct Heading {
        revision: u64,
    }
    let saved = || serde_json::from_slice::<Heading>(&std::fs::read(path(&run.id)?).ok()?).ok();
    saved().is_some_and(|saved| saved.revision > run.protocol.revision)
}

/// The run and the text of its record, or `None` if there is no checkpoint.
pub fn load(id: &RunId) -> Result<Option<(Run, String)>, Failure> {
    let Some(path) = path(id).filter(|path| path.exists()) else { return Ok(None) };
    let read = || {
        let checkpoint: Checkpoint = serde_json::from_slice(&std::fs::read(&path)?)?;
        anyhow::ensure!(checkpoint.v == VERSION, "it has format {}", checkpoint.v);
        anyhow::ensure!(
            sha256(checkpoint.ledger.get()) == checkpoint.ledger_sha256,
            "the ledger's hash does not match"
        );
        anyhow::ensure!(
            sha256(&checkpoint.record) == checkpoint.record_sha256,
            "the record's hash does not match"
        );
        let run: Run = serde_json::from_str(checkpoint.ledger.get())?;
        anyhow::ensure!(run.id == *id && checkpoint.run == *id, "it belongs to another run");
        Ok(Some((run, checkpoint.record)))
    };
    read().map_err(|error: anyhow::Error| {
        let repair = "Rebuild the ledger with `tokenstile resume --record PATH --rebuild-from-record`.";
        Code::BudgetLedgerInvalid
            .because(format!("the checkpoint {} cannot be used: {error}", path.display()), repair)
    })
}
