//! A child's start: its brief and pins are verified, and under Claude Code it is launched.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::children::again;
use super::desk::{Desk, Report};
use super::state::{Handoff, MeterKind};
use crate::amount::Tokens;
use crate::budget::{Ledger, Run, words};
use crate::failure::{Code, Failure};
use crate::handoff::order::{self, Order};
use crate::handoff::returns::{Return, Status};
use crate::handoff::{launch, sha256};
use crate::hook::session;
use crate::ids::{RunId, SessionId};
use crate::settings::Mode;
use crate::store::{Home, write_private};

/// The brief is the one that its parent is waiting on, and every pin holds. `Err` lists what has moved.
fn examine(parent: &Run, order: &Order, text: &str) -> Result<Result<(), Vec<String>>> {
    let handoff = parent.protocol.handoffs.iter().find(|handoff| handoff.child == order.child);
    let (expected, actual) = (
        handoff.filter(|handoff| handoff.outcome.is_none()).map(|handoff| handoff.hash.as_str()),
        sha256(text),
    );
    let mut moved = Vec::new();
    if expected != Some(&actual) {
        moved.push(format!(
            "pin=brief expected={} actual={actual}",
            expected.unwrap_or("none, as that handoff is over")
        ));
    } else if let Some(pins) = &order.pins {
        moved.extend(pins.verify(&pins.root)?.iter().map(ToString::to_string));
    }
    Ok(if moved.is_empty() { Ok(()) } else { Err(moved) })
}

/// The child's first command. A refusal is also written as its return, for the parent to reconcile.
pub fn verify(home: &Home, brief: &Path) -> Result<Report> {
    let (order, text) = Order::read(brief)?;
    let parent = Desk::open(home, &order.parent)?.ledger.commit()?;
    let Some((number, handoff)) =
        parent.protocol.handoffs.iter().enumerate().find(|(_, handoff)| handoff.child == order.child)
    else {
        return Err(order::invalid(brief, "names a child that its run does not have").into());
    };
    // Nothing in a brief that may have been changed is trusted as a place to write.
    let return_file = home.run_dir(&parent.id).join(format!("return-{}.txt", number + 1));
    let is_open = handoff.outcome.is_none();
    if let Err(moved) = examine(&parent, &order, &text)? {
        let mut lines: Vec<_> =
            moved.iter().map(|line| format!("{}: {line}", Code::HandoffPinMoved)).collect();
        let result = words::result_line(&parent, Status::Refused);
        if is_open {
            let refusal = Return {
                hash: handoff.hash.clone(),
                status: Status::Refused,
                steps: format!("{0}-{0}", handoff.from),
                used: None,
            };
            write_private(
                &return_file,
                refusal.lines(None, &lines.join("\n"), vec![result.clone()])?.join("\n").as_bytes(),
            )?;
        }
        lines.extend([
            format!("RECOVER: {}", again(&parent, &handoff.from, &handoff.to, handoff.base.as_deref())),
            result,
        ]);
        return Ok(Report { lines, stopped: true });
    }
    if Return::read(&return_file).is_some_and(|earlier| earlier.status == Status::Refused) {
        std::fs::remove_file(&return_file)?;
    }
    let mut child = Desk::open(home, &order.child)?;
    child.ledger.run.protocol.parent.iter_mut().for_each(|parent| parent.verified = true);
    let lines = [
        vec![
            format!("VERIFIED: handoff={} steps={}", handoff.hash, order.steps),
            format!("RUN: {}", order.child),
        ],
        child.standing().lines,
    ];
    child.save(Report { lines: lines.concat(), stopped: false })
}

/// Under hooks a launched child's pins are checked before its first request, without its asking.
pub fn verify_for_hook(home: &Home, run: &RunId) -> Result<Option<String>> {
    let fresh = Run::peek(home, run).filter(|run| run.metered.is_zero() && run.protocol.closed.is_none());
    let Some(parent) = fresh.and_then(|run| run.protocol.parent) else { return Ok(None) };
    Ok(Some(verify(home, &parent.brief)?)
        .filter(|report| report.stopped)
        .map(|report| report.lines.join("\n")))
}

pub fn launch(home: &Home, brief: &Path, permissions: &launch::Permissions) -> Result<Report> {
    let verified = verify(home, brief)?;
    if verified.stopped {
        return Ok(verified);
    }
    let order = Order::read(brief)?.0;
    let mut parent = Desk::open(home, &order.parent)?;
    let refuse = |problem: &str, repair| -> Failure {
        Code::UsageInvalid.because(format!("{} {problem}", order.child), repair)
    };
    let protocol = &mut parent.ledger.run.protocol;
    if protocol.meter != MeterKind::Claude {
        return Err(refuse(
            "is not metered by Claude Code",
            "Start the child with your host's own subagent tool.",
        )
        .into());
    }
    let hooked_dispatch = protocol.hooked_dispatch;
    let unlaunched = |handoff: &&mut Handoff| handoff.child == order.child && handoff.brought.is_none();
    let handoff = protocol
        .handoffs
        .iter_mut()
        .find(unlaunched)
        .ok_or_else(|| refuse("has been launched already", "Wait for it, then reconcile."))?;
    let session: SessionId = uuid::Uuid::new_v4().to_string().parse()?;
    let log: PathBuf = home.run_dir(&order.parent).join(format!("child-{session}.log"));
    let command = launch::prepare(home, &order, brief, &session, permissions, &log)?;

    // The session is on both ledgers before it can spend, so a kill in between hides nothing.
    let mut child = Ledger::open(home, &order.child, Mode::Enforce, parent.ledger.now)?;
    (child.run.carried, child.run.protocol.reading) = (Tokens::ZERO, None);
    (child.run.protocol.session, child.run.protocol.hooked_dispatch) =
        (Some(session.clone()), hooked_dispatch);
    child.commit()?;
    session::assign(home, &session, &order.child)?;
    handoff.brought = Some(Tokens::ZERO);
    parent.ledger.save()?;
    let pid = launch::spawn(command)?;
    if let Some(handoff) = parent.ledger.run.protocol.handoffs.last_mut() {
        handoff.process = crate::process::Process::find(pid);
    }
    let lines = [
        format!("LAUNCHED: session={session} pid={pid}"),
        format!("LOG: {}", log.display()),
        format!("RETURN_FILE: {}", order.return_file.display()),
        format!("NEXT: tokenstile wait --pid {pid} && tokenstile reconcile --run {}", order.parent),
    ];
    parent.save(Report { lines: lines.into(), stopped: false })
}
