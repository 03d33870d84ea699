//! Setting a cap. Anyone may tighten one; only the owner loosens it.

use std::fmt;

use crate::amount::{Cap, Tokens};
use crate::budget::protocol::rules::admit::BUDGET_EXHAUSTED;
use crate::budget::run::{Phase, Run};
use crate::failure::{Code, Failure};
use crate::text;

/// Who is asking.
#[derive(Clone, Copy, Debug)]
pub enum Authority<'a> {
    /// A slash command that only a person can type.
    Owner,
    /// A command run outside any agent's shell, with the approval that it claims, if any.
    Terminal(Option<Approval<'a>>),
    /// An agent, a timer or a child, with the approval that it claims, if any.
    Agent(Option<Approval<'a>>),
    Settings,
    /// `start`, which only tightens, and `close`, which takes off a cap that `start` put on.
    Protocol,
}

#[derive(Clone, Copy, Debug)]
pub struct Approval<'a> {
    pub by: &'a str,
    pub words: &'a str,
    /// The owner did type these words, since the run last stopped.
    pub heard: bool,
}

impl Authority<'_> {
    pub fn has_approval(self) -> bool {
        matches!(self, Self::Terminal(Some(_)) | Self::Agent(Some(_)))
    }
}

impl fmt::Display for Authority<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner => f.write_str("the owner"),
            Self::Terminal(None) => f.write_str("a terminal (unverified)"),
            Self::Terminal(Some(Approval { by, words, .. })) => {
                write!(f, "{by}, in the words {words:?} (unverified)")
            }
            Self::Agent(None) => f.write_str("an agent"),
            Self::Agent(Some(Approval { by, words, .. })) => write!(f, "{by}, in the words {words:?}"),
            Self::Settings => f.write_str("the settings"),
            Self::Protocol => f.write_str("the run protocol"),
        }
    }
}

/// Fails unless `authority` speaks for the owner.
pub fn require_owner(authority: Authority, action: &str) -> Result<(), Failure> {
    let problem = match authority {
        Authority::Owner
        | Authority::Terminal(_)
        | Authority::Protocol
        | Authority::Agent(Some(Approval { heard: true, .. })) => return Ok(()),
        Authority::Agent(Some(Approval { words, .. })) => {
            format!("the owner has not typed {:?} since the run last stopped", text::clip(words, 80))
        }
        Authority::Agent(None) | Authority::Settings => format!("only the owner can {action}"),
    };
    Err(Code::BudgetOwnerRequired
        .because(problem, "Stop here and ask the owner, who can type /cap with an amount."))
}

/// A first cap counts from now; any later one keeps that baseline.
pub fn set(run: &mut Run, cap: Cap, authority: Authority) -> Result<(), Failure> {
    let before = run.terms.cap;
    if cap.is_looser_than(before) {
        require_owner(authority, &format!("raise the cap from {} to {}", before.short(), cap.short()))?;
        run.terms.phase = Phase::Running;
        run.terms.gate.take_if(|stop| stop.reason == BUDGET_EXHAUSTED);
    } else if before.0.is_none() && cap.0.is_some() {
        count_from_now(run);
    } else if cap != before {
        // Room that was given under the higher cap may not exist under this one.
        run.lanes.iter_mut().for_each(|lane| lane.reservation = lane.reservation.min(lane.spent + Tokens(1)));
    }
    run.terms.cap = cap;
    if require_owner(authority, "").is_ok() && !matches!(authority, Authority::Protocol) {
        run.terms.doubt = None;
        // A cap that the owner has chosen is theirs, and outlasts `close`.
        run.protocol.lent_cap &= cap == before;
    }
    if cap != before {
        run.log("budget.cap", format!("cap changed from {before} to {cap} by {authority}"));
    }
    Ok(())
}

/// A new allowance for the work that follows, whatever was spent before.
pub fn start_afresh(run: &mut Run, cap: Cap, authority: Authority) -> Result<(), Failure> {
    if require_owner(authority, "").is_ok() && run.is_capped() && !run.used().is_zero() {
        count_from_now(run);
        run.log("budget.cap", format!("the count was started again by {authority}"));
    }
    set(run, cap, authority)
}

pub fn count_from_now(run: &mut Run) {
    run.carried = Tokens::ZERO;
    (run.terms.baseline, run.unmetered, run.terms.phase) = (run.metered, Tokens::ZERO, Phase::Running);
}
