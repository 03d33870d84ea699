//! Keeping the record's block and the checkpoint in step with the ledger.

use anyhow::Result;

use super::checkpoint;
use super::record::{Block, Record};
use crate::budget::{Ledger, Run, Standing};
use crate::failure::{Code, Failure};
use crate::ids::RunId;
use crate::store::Home;

/// The ledger is what counts, so a mirror that cannot be written gives a warning line and not a refusal.
pub fn commit(mut ledger: Ledger) -> Result<(Run, Option<String>)> {
    let (home, protocol) = (ledger.home, &mut ledger.run.protocol);
    protocol.revision += u64::from(protocol.record.is_some());
    let (run, _lock) = ledger.commit_and_hold()?;
    let warning = mirror(home, &run).err().map(|error| format!("WARNING: {error:#}"));
    Ok((run, warning))
}

/// For a change from outside the protocol, which must not overwrite a later checkpoint.
pub fn require_current(ledger: &Ledger) -> Result<(), Failure> {
    if checkpoint::is_ahead_of(&ledger.run) { Err(lost(ledger.home, &ledger.run.id)) } else { Ok(()) }
}

pub(super) fn lost(home: &Home, id: &RunId) -> Failure {
    let problem =
        format!("the ledger of {id} in {} is missing, damaged or out of date", home.path().display());
    let repair = format!(
        "Restore its checkpoint with `tokenstile resume --run {id}`, or else run \
         `tokenstile resume --record PATH --rebuild-from-record`."
    );
    Code::BudgetLedgerInvalid.because(problem, repair)
}

fn mirror(home: &Home, run: &Run) -> Result<()> {
    let Some(path) = &run.protocol.record else { return Ok(()) };
    let mut record = Record::read(path)?.ok_or_else(|| {
        anyhow::anyhow!("the record {} is gone; `resume --record PATH` names its new place", path.display())
    })?;
    // From its verification until it is reconciled, a child is the record's only writer.
    let child_writes = |child: &RunId| {
        Run::peek(home, child)
            .is_some_and(|child| child.protocol.parent.is_some_and(|parent| parent.verified))
    };
    let writes = match &run.protocol.parent {
        Some(parent) => parent.verified && run.protocol.closed.is_none(),
        None => !run.protocol.open_handoff().is_some_and(|open| child_writes(&open.child)),
    };
    if writes {
        let parent = run.protocol.parent.as_ref().and_then(|parent| Run::peek(home, &parent.run));
        let of_parent = parent
            .iter()
            .flat_map(block_fields)
            .map(|(name, value)| (format!("{}{name}", Block::PARENT), value));
        let own = block_fields(run).into_iter().map(|(name, value)| (name.to_owned(), value));
        record.save_block(&own.chain(of_parent).collect::<Vec<_>>())?;
    }
    checkpoint::save(run, &record.text)
}

/// All that `resume --rebuild-from-record` has to go on.
fn block_fields(run: &Run) -> Vec<(&'static str, String)> {
    let (protocol, standing) = (&run.protocol, Standing::of(run));
    let mut fields = vec![
        ("v", "1".to_owned()),
        ("run", run.id.to_string()),
        ("role", if protocol.parent.is_some() { "child" } else { "parent" }.to_owned()),
        ("plan", protocol.plan().name.to_string()),
        ("cap", standing.admission_cap.to_string()),
        ("tail", standing.tail.to_string()),
        ("meter", protocol.meter.to_string()),
        ("epoch", standing.epoch.to_string()),
        ("used", standing.used.to_string()),
        ("reserved", standing.reserved.to_string()),
        ("unknown", standing.unknown.to_string()),
        ("issued", protocol.issued.to_string()),
        ("revision", protocol.revision.to_string()),
        ("delegate", protocol.delegation.to_string()),
        ("call_floor", protocol.call_floor.to_string()),
    ];
    fields.extend(protocol.reading.map(|reading| ("reading", reading.to_string())));
    if let Some(session) = &protocol.session {
        let read = run.metered - protocol.before_session;
        fields.extend([("session", session.to_string()), ("session_read", read.to_string())]);
    }
    fields.extend(run.any_stop().map(|stop| ("stop", stop.reason.clone())));
    fields
}
