//! What a lead or an owner can tell a seat from a shell. Each order returns a line to print.

use anyhow::{Context, Result, bail, ensure};

use super::state::{Order, Seat, Stage};
use super::{SeatName, briefing, codex, flags, report, store};
use crate::clock::Time;
use crate::host::Host;
use crate::settings::Mode;
use crate::store::{Home, Journal, log};
use crate::{env, hook, text};

const WHEN: &str = "once its guards pass; `tokenstile status` shows a refusal";

/// With no name: the seat whose shell this is, or else the one that was last at work in this folder.
pub fn resolve(home: &Home, name: Option<SeatName>) -> Result<SeatName> {
    if let Some(name) = name {
        ensure!(
            store::seat_path(home, &name).exists(),
            "there is no seat named {name}; `tokenstile seat list --all` lists them"
        );
        return Ok(name);
    }
    let here = std::env::current_dir()?;
    let latest_here = || {
        let seats = store::all(home).filter(|seat| here.starts_with(&seat.project));
        let written =
            |seat: &Seat| briefing::path(home, &seat.name).metadata().and_then(|file| file.modified()).ok();
        seats.max_by_key(written).map(|seat| seat.name)
    };
    let own = env::shell_session().and_then(|session| store::name_of(home, &session));
    own.or_else(latest_here)
        .context("no seat has worked in this folder; `tokenstile seat list --all` lists them")
}

pub fn brief(home: &Home, name: &SeatName) -> Result<(std::path::PathBuf, String)> {
    let path = briefing::path(home, name);
    ensure!(
        path.exists(),
        "seat {name} has no brief yet; one is written at a restart, a stop, a compaction or its end"
    );
    Ok((path, briefing::read(home, name)?))
}

pub fn restart(home: &Home, name: &SeatName) -> Result<String> {
    change(home, name, "seat.ordered", |seat| {
        ensure!(
            seat.is_live(),
            "seat {name} is not running; `tokenstile seat launch --name {name}` starts it"
        );
        order(home, seat, false)?;
        Ok(format!("Seat {name} will write its notes and restart {WHEN}."))
    })
}

pub fn retire(home: &Home, name: &SeatName) -> Result<String> {
    change(home, name, "seat.ordered", |seat| {
        if seat.is_live() {
            order(home, seat, true)?;
            return Ok(format!("Seat {name} will write its notes and end {WHEN}."));
        }
        seat.retired = true;
        Ok(format!("Seat {name} is retired."))
    })
}

pub fn keep(home: &Home, name: &SeatName, reason: &str) -> Result<String> {
    let reason = text::printable(&text::clip(reason.trim(), 300));
    ensure!(!reason.is_empty(), "--reason is empty; say why the seat should go on as it is");
    change(home, name, "seat.kept", |seat| {
        let restart = &mut seat.session.restart;
        if restart.order.is_some() && !matches!(restart.stage, Stage::Clearing { .. }) {
            restart.order = None;
        }
        report::measure(seat);
        seat.work.kept = Some(reason.clone());
        Ok(format!("Seat {name} is kept: {reason}"))
    })
}

fn order(home: &Home, seat: &mut Seat, retire: bool) -> Result<()> {
    ensure!(
        seat.session.attended,
        "seat {} is a headless run, which ends by itself and is never restarted",
        seat.name
    );
    ensure!(
        seat.session.host == Host::Claude || codex::has_own_terminal(seat.session.client),
        "seat {} runs in Codex's shared daemon, which takes no orders. Send it `tokenstile fresh`, or start it with \
         `tokenstile seat launch --host codex`",
        seat.name
    );
    let binding = seat.session.id.as_ref().and_then(|session| hook::session::find(home, session).ok()?);
    if binding.is_some_and(|binding| binding.mode == Mode::Observe) {
        bail!("seat {} is in observe mode, where nothing is restarted or ended", seat.name);
    }
    let restart = &mut seat.session.restart;
    restart.order = Some(Order { retire, by_owner: env::shell_session().is_none() });
    restart.deadline = Some(Time::now());
    Ok(())
}

fn change(
    home: &Home,
    name: &SeatName,
    kind: &str,
    change: impl FnOnce(&mut Seat) -> Result<String>,
) -> Result<String> {
    let mut journal = Journal::<Seat>::lock(&store::seat_path(home, name))?;
    let mut seat = journal.load()?.with_context(|| format!("seat {name} never started"))?;
    let line = change(&mut seat)?;
    journal.save(&seat)?;
    flags::withdraw(home, name);
    if let Some(run) = &seat.session.run {
        let mut entry = log::Entry::new(Time::now(), kind, &line);
        entry.session = seat.session.id;
        log::append(home, run, &[entry])?;
    }
    Ok(line)
}
