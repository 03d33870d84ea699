//! Which run a session belongs to. Decided at its first event.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::host::{Event, Host, Kind, Source};
use crate::ids::{Key, RunId, SessionId};
use crate::settings::{MODE, Mode, Settings};
use crate::store::{Home, Journal, JournalError, Stored};
use crate::{budget, env, seat};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Binding {
    pub session: SessionId,
    pub host: Host,
    pub run: RunId,
    pub mode: Mode,
    /// Started headless from the run's shell, so nothing that it is told comes from the owner.
    pub child: bool,
    /// The run whose cap a new run takes over: the one that was cleared, forked or launched from.
    pub cap_from: Option<RunId>,
    pub transcript: Option<PathBuf>,
    pub started: Time,
}

impl Stored for Binding {
    const VERSION: u32 = 1;
}

/// The session that a client process is showing, which is how `/clear` finds the one before.
#[derive(Serialize, Deserialize)]
struct Showing(SessionId);

impl Stored for Showing {
    const VERSION: u32 = 1;
}

pub fn path(home: &Home, session: &SessionId) -> PathBuf {
    home.join("sessions").join(session.as_str()).join("binding.jsonl")
}

/// Where pruning leaves the binding of a session whose run has a cap.
pub fn dormant_path(home: &Home, session: &SessionId) -> PathBuf {
    home.join(format!("dormant/sessions/{session}.jsonl"))
}

pub fn find(home: &Home, session: &SessionId) -> Result<Option<Binding>, JournalError> {
    match Journal::peek(&path(home, session))? {
        None => Journal::peek(&dormant_path(home, session)),
        binding => Ok(binding),
    }
}

/// Puts a session in a run: a child that is about to be launched, or one that resumes another's run.
pub fn assign(home: &Home, session: &SessionId, run: &RunId) -> Result<(), JournalError> {
    let mut journal = Journal::<Binding>::lock(&path(home, session))?;
    let (transcript, started) =
        journal.load()?.map_or((None, Time::now()), |before| (before.transcript, before.started));
    let (session, run) = (session.clone(), run.clone());
    journal.save(&Binding {
        session,
        host: Host::Claude,
        run,
        mode: Mode::Enforce,
        child: false,
        cap_from: None,
        transcript,
        started,
    })
}

pub fn bind(home: &Home, settings: &Settings, event: &Event, now: Time) -> Result<Binding> {
    let binding = match find(home, &event.session) {
        Ok(Some(binding)) => binding,
        _ => {
            let mut journal = Journal::lock(&path(home, &event.session))?;
            let binding = match journal.load() {
                Ok(Some(binding)) => binding,
                Ok(None) | Err(JournalError::Damaged { .. }) => first_binding(home, settings, event, now)?,
                Err(error) => return Err(error.into()),
            };
            journal.save(&binding)?;
            binding
        }
    };
    if let (Kind::SessionStarted { .. }, Some(path)) = (&event.kind, showing_path(home, event)) {
        Journal::lock(&path)?.save(&Showing(event.session.clone()))?;
    }
    Ok(binding)
}

fn first_binding(home: &Home, settings: &Settings, event: &Event, now: Time) -> Result<Binding> {
    // Any other first event may mean that the binding was lost, which must not free the session from its cap.
    let is_beginning = matches!(
        event.kind,
        Kind::SessionStarted { source: Source::Startup | Source::Clear | Source::Fork }
            | Kind::Relayed { .. }
    );
    let known = if is_beginning { None } else { budget::run_holding(home, &event.session) };
    // Codex has no way to export our variable, but its shell names its session.
    let codex_run = || Some(find(home, &env::text(env::CODEX_SESSION)?.parse().ok()?).ok()??.run);
    let shell_run = env::text(env::RUN).and_then(|run| run.parse().ok()).or_else(codex_run);
    let shell_run = shell_run.filter(|run| budget::dormant::run_exists(home, run));
    let parent_run = shell_run.clone().filter(|_| event.attended != Some(true));
    let joined = known.or_else(|| seat::hook::continued_run(home, event)).or_else(|| parent_run.clone());
    let cap_from = if joined.is_some() { None } else { replaced_run(home, event).or(shell_run) };
    let inherited_mode = joined.as_ref().or(cap_from.as_ref()).and_then(|run| budget::mode_of(home, run));
    Ok(Binding {
        session: event.session.clone(),
        host: event.host,
        child: parent_run.is_some() && joined == parent_run,
        run: joined.map_or_else(|| RunId::generate("run", now), Ok)?,
        mode: inherited_mode.unwrap_or_else(|| settings.get_or(&MODE, Mode::Enforce)),
        cap_from,
        transcript: event.transcript.clone(),
        started: now,
    })
}

/// The run that this client was in before a `/clear` or `/branch`.
fn replaced_run(home: &Home, event: &Event) -> Option<RunId> {
    // An agent that runs on across `/clear` can report before the new session has started.
    let replaces = matches!(event.kind, Kind::SessionStarted { source: Source::Clear | Source::Fork })
        || !matches!(event.kind, Kind::SessionStarted { .. }) && event.agent.is_some();
    let Showing(before) = Journal::peek(&showing_path(home, event).filter(|_| replaces)?).ok()??;
    Some(find(home, &before).ok()??.run)
}

fn showing_path(home: &Home, event: &Event) -> Option<PathBuf> {
    let pid = event.client_pid?;
    Some(home.join(match event.host {
        Host::Claude => format!("clients/{pid}.jsonl"),
        // One daemon serves every Codex window, and only the project tells them apart.
        Host::Codex => {
            format!("clients/{pid}.{:x}.jsonl", Key::of(event.project_dir.as_os_str().as_encoded_bytes()).0)
        }
    }))
}
