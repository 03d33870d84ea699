//! The notices' section of `status`.

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::amount::Tokens;
use crate::cli::StatusSection;
use crate::hook::session;
use crate::ids::SessionId;
use crate::notice::{Counts, Place};
use crate::settings::Mode;
use crate::store::Home;

#[derive(Serialize)]
struct Figures {
    woken: u64,
    held: u64,
    dropped: u64,
    rounds: u64,
    waiting: usize,
    saved_tokens: Tokens,
}

#[derive(Serialize)]
struct Row {
    kind: &'static str,
    name: String,
    mode: Mode,
    #[serde(flatten)]
    figures: Figures,
    #[serde(skip)]
    counts: Counts,
}

impl Figures {
    fn new(counts: Counts, waiting: usize) -> Self {
        let Counts { woken, held, dropped, rounds, .. } = counts;
        Self { woken, held, dropped, rounds, waiting, saved_tokens: counts.saved_tokens() }
    }

    fn total<'a>(rows: impl Iterator<Item = &'a Row>) -> Self {
        let (mut counts, mut waiting) = (Counts::default(), 0);
        for row in rows {
            counts += row.counts;
            waiting += row.figures.waiting;
        }
        Self::new(counts, waiting)
    }

    fn line(&self, label: &str) -> Option<String> {
        let Self { woken, held, dropped, rounds, waiting, saved_tokens } = self;
        let mut line = format!("{label}: {woken} woken, {held} held, {dropped} dropped");
        if *rounds > 0 {
            line += &format!("; {rounds} timed round{}", if *rounds == 1 { "" } else { "s" });
        }
        if *waiting > 0 {
            line += &format!("; {waiting} waiting");
        }
        if !saved_tokens.is_zero() {
            line += &format!("; about {} tokens of context saved", saved_tokens.short());
        }
        (woken + held + dropped > 0).then_some(line)
    }
}

/// `session` narrows the report to that session's seat.
pub fn status(home: &Home, session: Option<&SessionId>) -> Result<StatusSection> {
    let places = match session {
        Some(session) => {
            let mode =
                session::find(home, session).ok().flatten().map_or(Mode::Enforce, |binding| binding.mode);
            vec![("session", session.to_string(), mode, Place::of_session(home, session, mode))]
        }
        None => Place::all(home),
    };
    let (mut section, mut rows) = (StatusSection::default(), Vec::new());
    for (kind, name, mode, place) in places {
        match place.peek() {
            Ok(state) => {
                let counts = state.inbox.counts;
                rows.push(Row { kind, name, mode, figures: Figures::new(counts, state.waiting()), counts });
            }
            Err(error) => section.lines.push(format!("Notices: {error}")),
        }
    }
    // A pipe in a session's shell is counted there too.
    let of_seats = |mode| Figures::total(rows.iter().filter(|row| row.kind != "pipe" && row.mode == mode));
    let (enforced, observed) = (of_seats(Mode::Enforce), of_seats(Mode::Observe));
    section.lines.extend(enforced.line("Notices"));
    section.lines.extend(observed.line("Notices, had they been filtered"));
    let pipes = rows.iter().filter(|row| row.kind == "pipe");
    section.lines.extend(pipes.filter_map(|row| row.figures.line(&format!("Notices of pipe {}", row.name))));
    rows.retain(|row| row.counts != Counts::default());
    let mut fields = json!(enforced);
    fields["inboxes"] = json!(rows);
    section.fields.insert("notices".into(), fields);
    Ok(section)
}
