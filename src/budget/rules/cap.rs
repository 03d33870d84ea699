//! Setting a cap. Anyone may tighten one; only the owner loosens it.

use std::fmt;

use crate::amount::{Cap, Tokens};
use crate::budget::run::{Phase, Run};
use crate::failure::{Code, Failure};
use crate::text;

/// Enough of a prompt to hold an approval.
const LONGEST_WORDS: usize = 500;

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
}

#[derive(Clone, Copy, Debug)]
pub struct Approval<'a> {
    pub by: &'a str,
    pub words: &'a str,
}

impl fmt::Display for Authority<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner => f.write_str("the owner"),
            Self::Terminal(None) => f.write_str("a terminal (unverified)"),
            Self::Terminal(Some(Approval { by, words })) => {
                write!(f, "{by}, in the words {words:?} (unverified)")
            }
            Self::Agent(None) => f.write_str("an agent"),
            Self::Agent(Some(Approval { by, words })) => write!(f, "{by}, in the words {words:?}"),
            Self::Settings => f.write_str("the settings"),
        }
    }
}

/// Fails unless `authority` speaks for the owner.
pub fn require_owner(run: &Run, authority: Authority, action: &str) -> Result<(), Failure> {
    let plain = |text: &str| {
        text.to_lowercase()
            .split(|c: char| !c.is_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let problem = match authority {
        Authority::Owner | Authority::Terminal(_) => return Ok(()),
        Authority::Agent(Some(Approval { words, .. })) => {
            let claimed = plain(words);
            let said = |prompt: &String| format!(" {} ", plain(prompt)).contains(&format!(" {claimed} "));
            if !claimed.is_empty() && run.owner_said.iter().any(said) {
                return Ok(());
            }
            format!("the owner has not typed {:?} since the run ran short", text::clip(words, 80))
        }
        Authority::Agent(None) | Authority::Settings => format!("only the owner can {action}"),
    };
    Err(Code::BudgetOwnerRequired
        .because(problem, "Stop here and ask the owner, who can type /cap with an amount."))
}

pub fn owner_typed(run: &mut Run, prompt: &str) {
    if run.terms.phase != Phase::Running {
        super::lifecycle::push_bounded(&mut run.owner_said, text::clip(prompt, LONGEST_WORDS).into_owned());
    }
}

/// A first cap counts from now; any later one keeps that baseline.
pub fn set(run: &mut Run, cap: Cap, authority: Authority) -> Result<(), Failure> {
    let before = run.terms.cap;
    if cap.is_looser_than(before) {
        require_owner(run, authority, &format!("raise the cap from {} to {}", before.short(), cap.short()))?;
        run.terms.phase = Phase::Running;
        run.owner_said.clear();
    } else if before.0.is_none() && cap.0.is_some() {
        count_from_now(run);
    } else if cap != before {
        // Room that was given under the higher cap may not exist under this one.
        run.lanes.iter_mut().for_each(|lane| lane.reservation = lane.reservation.min(lane.spent + Tokens(1)));
    }
    run.terms.cap = cap;
    if require_owner(run, authority, "").is_ok() {
        run.terms.doubt = None;
    }
    if cap != before {
        run.log("budget.cap", format!("cap changed from {before} to {cap} by {authority}"));
    }
    Ok(())
}

/// A new allowance for the work that follows, whatever was spent before.
pub fn start_afresh(run: &mut Run, cap: Cap, authority: Authority) -> Result<(), Failure> {
    if require_owner(run, authority, "").is_ok() && run.is_capped() && !run.used().is_zero() {
        count_from_now(run);
        run.log("budget.cap", format!("the count was started again by {authority}"));
    }
    set(run, cap, authority)
}

fn count_from_now(run: &mut Run) {
    (run.terms.baseline, run.unmetered, run.terms.phase) = (run.metered, Tokens::ZERO, Phase::Running);
}
