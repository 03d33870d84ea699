//! Keeping the state folder from growing for ever. `docs/storage.md` states the rule.

use std::fs;
use std::path::Path;
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::clock::{Span, Time};
use crate::hook::{Context, session};
use crate::host::{Answer, Event, Kind};
use crate::ids::SessionId;
use crate::process::Process;
use crate::settings::{Checked, Setting};
use crate::store::sweep::{self, Idle};
use crate::store::{Home, Journal, JournalError, Stored, lock};
use crate::{budget, ledger, seat, wait};

pub const RETENTION: Setting<Retention> = Setting::user_only("retention");
pub const SETTINGS: &[&dyn Checked] = &[&RETENTION];

/// As long as Claude Code keeps a transcript by default.
const DEFAULT_RETENTION: Span = Span::days(30);
const BETWEEN_PASSES: Span = Span::days(1);
/// For one session's end. A longer pass goes on at the next.
const TIME_ALLOWED: Duration = Duration::from_millis(100);

/// How long unused state is kept. `None` is for ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention(pub Option<Span>);

impl FromStr for Retention {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.parse() {
            _ if text.eq_ignore_ascii_case("forever") => Ok(Self(None)),
            // A bare number is seconds, and whoever wrote 30 meant days.
            Ok(span) if span >= Span::days(1) => Ok(Self(Some(span))),
            _ => Err("write a day or more with its unit, such as 30d, or forever"),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Pass {
    began: Time,
    /// When the pass before it began. Age is counted up to then, so one wrong clock removes nothing.
    before: Time,
    /// Until it is finished: the last thing looked at, as a place in [`FOLDERS`] and a name.
    reached: Option<(usize, String)>,
}

impl Stored for Pass {
    const VERSION: u32 = 1;
}

/// Decides on one entry of a folder, given its path and name.
type Rule = fn(&Home, &Path, &str, Time) -> Result<()>;

/// A session stays as long as its run, and a flag as long as its seat, so the order matters.
const FOLDERS: [(&str, Rule); 6] = [
    ("runs", |home, _, name, cutoff| budget::dormant::prune(home, &name.parse()?, cutoff)),
    ("sessions", prune_session),
    ("seats", |home, _, name, cutoff| seat::prune(home, &name.parse()?, cutoff)),
    ("flags", prune_flag),
    ("pipes", |_, path, _, cutoff| Ok(Idle::claim(path, cutoff).map_or(Ok(()), Idle::remove)?)),
    ("clients", prune_client_file),
];

pub fn handle(context: &Context, event: &Event, _earlier: &Answer) -> Result<Answer> {
    if let Kind::SessionEnded { .. } = event.kind {
        // A value that does not parse may have meant a longer time, so it removes nothing.
        let retention = context.settings.get(&RETENTION)?.unwrap_or(Retention(Some(DEFAULT_RETENTION)));
        if let Retention(Some(retention)) = retention {
            // A fault here would land on the stderr of a run that has nothing to do with it.
            if let Err(error) = advance(context.home, retention, context.now, TIME_ALLOWED) {
                context.log("fault", format!("pruning: {error:#}"));
            }
        }
    }
    Ok(Answer::default())
}

/// Begins a pass if one is due, or goes on with the last. It looks at one entry at least, and waits for nobody.
pub fn advance(home: &Home, retention: Span, now: Time, allowed: Duration) -> Result<()> {
    let (path, start) = (home.join("prune.jsonl"), Instant::now());
    let lock_path = lock::path_for(&path);
    if !lock_path.exists() {
        lock::take(&lock_path)?;
    }
    let Some(_held) = lock::try_take(&lock_path) else { return Ok(()) };
    let last = match Journal::<Pass>::peek(&path) {
        Err(JournalError::Damaged { .. }) => None,
        last => last?,
    };
    let mut pass = match last {
        None => return Ok(Journal::write_lasting(&path, &Pass { began: now, before: now, reached: None })?),
        Some(last) if last.reached.is_some() => last,
        Some(last) if now.distance(last.began) < BETWEEN_PASSES => return Ok(()),
        Some(last) => Pass { began: now, before: last.began, reached: None },
    };
    let cutoff = Time(pass.before.min(pass.began).min(now).0.saturating_sub(retention.0));
    let from = pass.reached.take().unwrap_or_default();
    let entries = (from.0..FOLDERS.len())
        .flat_map(|at| home.list::<String>(FOLDERS[at].0).into_iter().map(move |name| (at, name)));
    for entry in entries.filter(|entry| *entry > from) {
        let ((folder, rule), name) = (FOLDERS[entry.0], &entry.1);
        let path = home.join(folder).join(name);
        // What cannot be read or removed stays, and must not hold up the rest.
        if sweep::is_doomed(&path) {
            fs::remove_dir_all(&path).ok();
        } else if sweep::is_older(&path, cutoff) {
            rule(home, &path, name, cutoff).ok();
        }
        if start.elapsed() >= allowed {
            pass.reached = Some(entry);
            break;
        }
    }
    let bad_input = home.join("last-bad-input.txt");
    if sweep::is_older(&bad_input, cutoff) {
        fs::remove_file(bad_input).ok();
    }
    Ok(Journal::write_lasting(&path, &pass)?)
}

fn prune_session(home: &Home, path: &Path, name: &str, cutoff: Time) -> Result<()> {
    let id: SessionId = name.parse()?;
    let Some(idle) = Idle::claim(path, cutoff) else { return Ok(()) };
    let binding = match session::find(home, &id) {
        Err(JournalError::Damaged { .. }) => None,
        binding => binding?,
    };
    if wait::lease::is_followed(home, &id)
        || binding.as_ref().is_some_and(|it| home.run_dir(&it.run).exists())
    {
        return Ok(());
    }
    ledger::hook::keep_seating(home, &id)?;
    match binding.filter(|binding| budget::dormant::is_dormant(home, &binding.run)) {
        Some(binding) => Journal::write_lasting(&session::dormant_path(home, &id), &binding)?,
        None => drop(fs::remove_file(session::dormant_path(home, &id))),
    }
    Ok(idle.remove()?)
}

fn prune_flag(home: &Home, path: &Path, name: &str, _cutoff: Time) -> Result<()> {
    if path.metadata()?.len() == 0 && !home.join("seats").join(name).exists() {
        fs::remove_file(path)?;
    }
    Ok(())
}

/// These are named for a client's pid, but for the temporary file of a writer that was killed.
fn prune_client_file(_home: &Home, path: &Path, name: &str, cutoff: Time) -> Result<()> {
    let (pid, kind) = name.split_once('.').unwrap_or_default();
    let gone = pid.parse().is_ok_and(|pid| Process::find(pid).is_none());
    if name.starts_with(".tmp") || gone && kind == "waiter" {
        fs::remove_file(path)?;
    } else if gone && kind.ends_with("jsonl.lock") {
        sweep::remove_journal(&path.with_extension(""), cutoff);
    }
    Ok(())
}
