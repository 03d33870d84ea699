//! `tokenstile watch`.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::mpsc::SyncSender;

use anyhow::{Context, Result, bail, ensure};

use super::filter::{self, Input};
use crate::clock::{Span, Time};
use crate::env;
use crate::notice::Place;
use crate::notice::watch::{Capture, Condition, Look, PaneReader};
use crate::seat::report::{SeatReport, State, Which, seats};
use crate::seat::{self, Role, SeatName};
use crate::settings::Mode;
use crate::store::Home;
use crate::text::printable;

const SHORTEST_INTERVAL: Span = Span(100);
/// A seat is not live for a moment during a `/clear`.
const BETWEEN_SESSIONS: Span = Span::seconds(2);

#[derive(clap::Args)]
pub struct Args {
    /// Seats to watch [default, unless a pane is given: every worker, present and future]
    #[arg(value_name = "SEAT")]
    seats: Vec<SeatName>,
    /// A tmux pane to watch, such as %3 or fleet:1.0
    #[arg(long = "pane", value_name = "TARGET")]
    panes: Vec<String>,
    /// How often to look
    #[arg(long, value_name = "TIME", default_value = "2s")]
    every: Span,
    #[command(flatten)]
    filter: filter::Args,
}

impl Args {
    pub fn run(self) -> Result<()> {
        ensure!(self.every >= SHORTEST_INTERVAL, "--every is too short; use 0.1s or more");
        let home = Home::locate()?;
        let known = if self.seats.is_empty() { Vec::new() } else { seats(&home, Which::All, Time::now()) };
        if let Some(name) = self.seats.iter().find(|name| known.iter().all(|seat| seat.name != **name)) {
            bail!(
                "there is no seat named {name}; `tokenstile status` lists them, and a tmux pane needs --pane"
            );
        }
        let panes = self.panes.iter().map(|target| Ok((find_pane(target)?, Watched::default())));
        let mut watch = Watch {
            every_worker: self.seats.is_empty() && self.panes.is_empty(),
            own_seat: env::shell_session().and_then(|session| seat::name_of(&home, &session)),
            seats: self.seats.into_iter().map(|name| (name, Watched::default())).collect(),
            panes: panes.collect::<Result<_>>()?,
            home,
        };
        filter::run(self.filter, false, move |filter| watch.run(self.every, filter))
    }
}

#[derive(Default)]
struct Watched {
    reported: Option<Look>,
    reader: PaneReader,
    missing_since: Option<Time>,
}

impl Watched {
    /// Adds the notice for a change, and says whether there is anything left to watch.
    fn note(&mut self, subject: &str, look: Option<Look>, lines: &mut Vec<String>) -> bool {
        let Some(look) = look.filter(|look| self.reported.as_ref() != Some(look)) else { return true };
        lines.extend(look.notice(subject));
        self.reported.insert(look).condition != Condition::Gone
    }
}

struct Watch {
    home: Home,
    every_worker: bool,
    own_seat: Option<String>,
    seats: BTreeMap<SeatName, Watched>,
    panes: BTreeMap<String, Watched>,
}

impl Watch {
    /// Until everything that was named is gone.
    fn run(&mut self, every: Span, filter: &SyncSender<Input>) -> Result<()> {
        let parent = rustix::process::getppid();
        // With nothing to print, a closed pipe would never tell us that nobody is listening.
        while rustix::process::getppid() == parent {
            let mut lines = Vec::new();
            self.look_at_seats(&mut lines);
            self.look_at_panes(&mut lines)?;
            if !lines.is_empty() {
                filter.send(Input::Lines(lines)).ok();
            }
            if !self.every_worker && self.seats.is_empty() && self.panes.is_empty() {
                break;
            }
            std::thread::sleep(every.duration());
        }
        Ok(())
    }

    fn look_at_seats(&mut self, lines: &mut Vec<String>) {
        if !self.every_worker && self.seats.is_empty() {
            return;
        }
        let live = seats(&self.home, Which::Live, Time::now());
        for seat in live.iter().filter(|seat| self.every_worker && seat.role == Role::Worker) {
            if self.own_seat.as_deref() != Some(seat.name.as_str()) {
                self.seats.entry(seat.name.clone()).or_default();
            }
        }
        self.seats.retain(|name, watched| {
            let look = match live.iter().find(|seat| seat.name == *name) {
                Some(seat) => {
                    watched.missing_since = None;
                    seat_look(&self.home, seat)
                }
                None => {
                    let missing = Time::now() - *watched.missing_since.get_or_insert_with(Time::now);
                    (missing >= BETWEEN_SESSIONS).then(|| Look::new(Condition::Gone, ""))
                }
            };
            watched.note(&format!("seat {name}"), look, lines)
        });
    }

    fn look_at_panes(&mut self, lines: &mut Vec<String>) -> Result<()> {
        let mut gone = Vec::new();
        for (id, watched) in &mut self.panes {
            let format = "#{pane_dead}\t#{pane_dead_status}\t#{pane_current_command}";
            let answer =
                tmux(&["display-message", "-p", "-t", id, format, ";", "capture-pane", "-p", "-t", id])?;
            let look = match answer.as_deref().and_then(capture) {
                Some(capture) => {
                    // tmux can miss a child's end until another child of its own ends, and has no exit code till then.
                    if capture.ended == Some("")
                        && watched.reported.as_ref().is_none_or(|look| look.condition != Condition::Failed)
                    {
                        tmux(&["run-shell", "true"])?;
                    }
                    watched.reader.read(&capture)
                }
                None => Some(Look::new(Condition::Gone, "")),
            };
            if !watched.note(&format!("pane {id}"), look, lines) {
                gone.push(id.clone());
            }
        }
        self.panes.retain(|id, _| !gone.contains(id));
        Ok(())
    }
}

/// `None` leaves the last report standing.
fn seat_look(home: &Home, seat: &SeatReport) -> Option<Look> {
    let session = seat.session.as_ref()?;
    let mode = crate::hook::session::find(home, session).ok()?.map_or(Mode::Enforce, |binding| binding.mode);
    let ending = Place::of_session(home, session, mode).peek().ok()?.ending().cloned();
    let stopped = seat.run.as_ref().is_some_and(|run| crate::notice::hook::run_is_stopped(home, run));
    match (seat.state, ending) {
        (State::Waiting, _) => Some(Look::new(Condition::Blocked, "a dialog is open")),
        (State::Starting | State::Briefing | State::Restarting | State::Retired, _) => None,
        (State::Idle, _) if seat.last_turn_was_notes => None,
        (State::Idle, _) if stopped => {
            Some(Look::new(Condition::Blocked, "its run has stopped at its token cap"))
        }
        // Its subagents are at work, and will wake it again.
        (State::Busy, Some(Look { condition: Condition::Done | Condition::Settled, .. })) | (_, None) => {
            Some(Look::new(Condition::Working, ""))
        }
        (_, ending) => ending,
    }
}

fn capture(answer: &str) -> Option<Capture<'_>> {
    let (facts, screen) = answer.split_once('\n')?;
    let mut facts = facts.split('\t');
    let (dead, code, command) = (facts.next()?, facts.next()?, facts.next()?);
    Some(Capture { screen, command, ended: (dead == "1").then_some(code) })
}

/// The pane's id, which stays the same when it is moved.
fn find_pane(target: &str) -> Result<String> {
    // Unlike `display-message`, this fails for a target that does not exist.
    let found =
        tmux(&["has-session", "-t", target, ";", "display-message", "-p", "-t", target, "#{pane_id}"])?;
    let id = found.map(|id| id.trim().to_owned()).filter(|id| !id.is_empty());
    id.with_context(|| format!("tmux has no pane {}; `tmux list-panes -a` lists them", printable(target)))
}

/// `None` if tmux says no.
fn tmux(arguments: &[&str]) -> Result<Option<String>> {
    let output = Command::new("tmux")
        .arg("-u")
        .args(arguments)
        .output()
        .context("cannot run tmux, which --pane needs")?;
    Ok(output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned()))
}
