//! Recording a session as it ends, so that it is in the ledger even if no report runs before the
//! client deletes it.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};

use super::archive::{self, Contents, Seating, Source};
use super::folders::Folder;
use crate::env;
use crate::hook::Context;
use crate::host::{Answer, Event, Host, Kind};
use crate::meter::history::{Buffer, Stamp};
use crate::meter::layout;

/// The client gives all its SessionEnd hooks 1.5 s. What is left unread waits for the next report.
const TIME_ALLOWED: Duration = Duration::from_secs(1);
/// Makes the client drop a transcript's earlier lines when it compacts.
const LOCAL_GC: &str = "CLAUDE_CODE_TRANSCRIPT_LOCAL_GC";

pub fn handle(context: &Context, event: &Event, _earlier: &Answer) -> Result<Answer> {
    let due = match event.kind {
        Kind::SessionEnded { .. } => true,
        Kind::Compacting { .. } => env::path(LOCAL_GC).is_some(),
        _ => false,
    };
    if let (true, Some(transcript)) = (due, &event.transcript) {
        record(context, event, transcript)?;
    }
    Ok(Answer::default())
}

fn record(context: &Context, event: &Event, transcript: &Path) -> Result<()> {
    let deadline = Instant::now() + TIME_ALLOWED;
    let Some((folder, transcript)) = Folder::holding(event.host, transcript) else { return Ok(()) };
    let pending = archive::pending_path(context.home, &transcript);
    let (mut contents, mut buffer, mut changed) = (Contents::read(&pending)?, Buffer::default(), false);
    let files =
        layout::session_files(&transcript).take(if event.host == Host::Claude { usize::MAX } else { 1 });
    for path in files.take_while(|_| Instant::now() < deadline) {
        let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else { continue };
        let history =
            &mut contents.sources.entry(path.clone().into()).or_insert_with(|| Source::new(&folder)).history;
        if !history.is_current(Stamp::from(&file)) {
            let in_time = |_| {
                if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            // The next report tries again, and names a file that it cannot read.
            history.update(&path, &mut buffer, in_time).ok();
            changed = true;
        }
    }
    if changed {
        contents
            .seatings
            .insert(event.session.to_string(), Seating::look_up(context.home, &event.session, None));
        contents.write(&pending).with_context(|| format!("cannot write {}", pending.display()))?;
    }
    Ok(())
}
