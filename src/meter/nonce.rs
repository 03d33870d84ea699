//! Finding a session by a word that it has echoed, for a shell that does not know its session's id.

use std::ops::ControlFlow;

use super::follow::Cursor;
use crate::clock::{Span, Time};
use crate::env;
use crate::failure::{Code, Failure};
use crate::ids::SessionId;

/// The nonce was echoed moments ago, so older transcripts need not be read.
const RECENT: Span = Span::hours(1);

pub fn ask() -> Failure {
    let nonce = &uuid::Uuid::new_v4().simple().to_string()[16..];
    let repair =
        format!("Run `echo {nonce}`, then run this command again with --nonce {nonce}.\nNONCE: {nonce}");
    Code::BudgetMeterUnavailable.because("the claude meter was given no --session", repair)
}

pub fn find(nonce: &str) -> Result<SessionId, Failure> {
    let projects = env::claude_config_dir().unwrap_or_default().join("projects");
    let (finder, now) = (memchr::memmem::Finder::new(nonce), Time::now());
    let holds_nonce = |path: &std::path::Path| {
        let mut found = false;
        let read = Cursor::default().advance(path, |line| {
            found = finder.find(line).is_some();
            if found { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        read.is_ok() && found
    };
    let sessions: Vec<SessionId> = (walkdir::WalkDir::new(projects)
        .follow_links(true)
        .min_depth(2)
        .max_depth(2)
        .into_iter()
        .flatten())
    .filter(|entry| {
        entry
            .path()
            .metadata()
            .and_then(|file| file.modified())
            .is_ok_and(|changed| now - Time::from(changed) < RECENT)
    })
    .filter_map(|entry| {
        entry.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok().filter(|_| holds_nonce(entry.path()))
    })
    .collect();
    <[SessionId; 1]>::try_from(sessions).map(|[session]| session).map_err(|sessions| {
        let problem = format!(
            "the nonce {:?} is in {} sessions of the last hour",
            crate::text::clip(nonce, 80),
            sessions.len()
        );
        Code::BudgetMeterUnavailable
            .because(problem, "Echo it in this session only and try again, or pass --session.")
    })
}
