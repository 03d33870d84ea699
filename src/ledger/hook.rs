//! Recording a session as it ends, so that it is in the ledger even if no report runs before the
//! client deletes it.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use serde::{Deserialize, Serialize};

use super::archive::{self, Contents, Seating, Source};
use super::folders::Folder;
use crate::clock::{Span, Time};
use crate::env;
use crate::hook::{Context, session};
use crate::host::{Answer, Event, Host, Kind};
use crate::ids::SessionId;
use crate::meter::history::{Buffer, Stamp};
use crate::meter::layout;
use crate::store::{Home, Journal, Stored};

/// The client gives all its SessionEnd hooks 1.5 s. What is left unread waits for the next report.
const TIME_ALLOWED: Duration = Duration::from_secs(1);
/// Makes the client drop a transcript's earlier lines when it compacts.
const LOCAL_GC: &str = "CLAUDE_CODE_TRANSCRIPT_LOCAL_GC";
/// By then a session's closing total has been written, if it ever will be.
const SETTLED_AFTER: Span = Span::minutes(1);
const MOST_UNSETTLED: usize = 16;

/// Transcripts to look at again, and when their sessions ended. Claude Code writes its closing total
/// after the SessionEnd hooks, so that is left for the next session's end to pick up.
#[derive(Default, Serialize, Deserialize)]
struct Unsettled(Vec<(PathBuf, Time)>);

impl Stored for Unsettled {
    const VERSION: u32 = 1;
}

pub fn handle(context: &Context, event: &Event, _earlier: &Answer) -> Result<Answer> {
    let due = match event.kind {
        Kind::SessionEnded { .. } => true,
        Kind::Compacting { .. } => env::path(LOCAL_GC).is_some(),
        _ => false,
    };
    if let (true, Some(transcript)) = (due, &event.transcript) {
        let (home, deadline) = (context.home, Instant::now() + TIME_ALLOWED);
        record(home, event.host, transcript, Some(&event.session), deadline)?;
        if event.host == Host::Claude {
            for earlier in swap_unsettled(home, transcript, context.now)? {
                record(home, Host::Claude, &earlier, None, deadline)?;
            }
        }
    }
    Ok(Answer::default())
}

/// Hands the ledger a session's run and seat before its files are pruned. One that was killed had no end to do it.
pub fn keep_seating(home: &Home, session: &SessionId) -> Result<()> {
    let binding = session::find(home, session).ok().flatten();
    let found = binding.and_then(|binding| Folder::holding(binding.host, &binding.transcript?));
    let Some((_, transcript)) = found else { return Ok(()) };
    let pending = archive::pending_path(home, &transcript);
    let mut contents = Contents::read(&pending)?;
    contents.seatings.insert(session.to_string(), Seating::look_up(home, session, None));
    Ok(contents.write(&pending)?)
}

fn swap_unsettled(home: &Home, transcript: &Path, now: Time) -> Result<Vec<PathBuf>> {
    let mut journal = Journal::lock(&home.join("ledger/unsettled.jsonl"))?;
    let Unsettled(mut earlier) = journal.load().ok().flatten().unwrap_or_default();
    earlier.retain(|(path, _)| path != transcript);
    let recent = earlier.iter().filter(|(_, ended)| now - *ended < SETTLED_AFTER).cloned();
    journal.save(&Unsettled(
        [(transcript.to_owned(), now)].into_iter().chain(recent).take(MOST_UNSETTLED).collect(),
    ))?;
    Ok(earlier.into_iter().map(|(path, _)| path).collect())
}

/// With no `session`, only adds to a record that no report has taken in yet.
fn record(
    home: &Home,
    host: Host,
    transcript: &Path,
    session: Option<&SessionId>,
    deadline: Instant,
) -> Result<()> {
    let Some((folder, transcript)) = Folder::holding(host, transcript) else { return Ok(()) };
    let pending = archive::pending_path(home, &transcript);
    if session.is_none() && !pending.exists() {
        return Ok(());
    }
    let (mut contents, mut buffer, mut changed) = (Contents::read(&pending)?, Buffer::default(), false);
    let in_time =
        |_| if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    let files = layout::session_files(&transcript).take(if host == Host::Claude { usize::MAX } else { 1 });
    for path in files.take_while(|_| in_time(0).is_continue()) {
        let Some(file) = path.metadata().ok().filter(|file| file.is_file()) else { continue };
        let source = contents.sources.entry(path.clone().into()).or_insert_with(|| Source::new(&folder));
        if !source.history.is_current(Stamp::from(&file)) {
            // The next report tries again, and names a file that it cannot read.
            source.history.update(&path, &mut buffer, in_time).ok();
            changed = true;
        }
    }
    if changed {
        contents.seatings.extend(session.map(|id| (id.to_string(), Seating::look_up(home, id, None))));
        contents.write(&pending).with_context(|| format!("cannot write {}", pending.display()))?;
    }
    Ok(())
}
