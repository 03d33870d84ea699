//! What the owner sees of a run, and the caps that they type.

use super::rules::cap::{self, Approval, Authority};
use super::{Run, Standing, words};
use crate::amount::Cap;
use crate::failure::{Code, Failure};
use crate::store::Home;
use crate::{env, settings};

/// The run in a sentence, its BUDGET line, and how to go on if it has stopped.
pub fn report(run: &Run, attended: bool) -> String {
    let standing = Standing::of(run);
    let mut lines = vec![format!("{}: {}", run.id, standing.summary()), standing.to_string()];
    lines.extend(stop_lines(run, attended));
    lines.extend(run.terms.doubt.as_ref().map(words::doubt));
    lines.join("\n")
}

/// `None` unless the run has really stopped.
pub fn stop_lines(run: &Run, attended: bool) -> Option<String> {
    words::stop_lines(run, attended).filter(|_| run.terms.mode == settings::Mode::Enforce)
}

/// Sets the cap and says what that means.
pub fn set_cap(run: &mut Run, new: Cap, authority: Authority) -> Result<String, Failure> {
    let (was_capped, was_stopped) = (run.is_capped(), run.any_stop().is_some());
    cap::set(run, new, authority)?;
    let change = match new.0 {
        None => return Ok(format!("This run has no cap. It has used {}.", run.used().short())),
        Some(cap) if was_capped => format!("The cap is now {}", cap.short()),
        Some(cap) => format!("The cap is {}, counted from now", cap.short()),
    };
    let outlook = if run.any_stop().is_some() || run.free() <= run.root_call && run.is_capped() {
        " That leaves no room for more work."
    } else if was_stopped {
        " The next prompt goes on where the run stopped."
    } else {
        ""
    };
    Ok(format!("{change}: {}.{outlook}", Standing::of(run).summary()))
}

/// The value of `--token-cap` among a slash command's arguments.
pub fn token_cap_flag(arguments: &str) -> Option<Result<Cap, Failure>> {
    let mut words = arguments.split_whitespace();
    let value = words.by_ref().find_map(|word| {
        word.strip_prefix("--token-cap").filter(|rest| rest.is_empty() || rest.starts_with('='))
    })?;
    let value = value.strip_prefix('=').or_else(|| words.next()).unwrap_or_default();
    Some(settings::parse(value.trim_matches(['"', '\'']), "--token-cap"))
}

/// An approval that a command says the owner gave.
#[derive(Debug, clap::Args)]
pub struct Claim {
    /// Who approved it
    #[arg(long, value_name = "NAME", requires = "words", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    approved_by: Option<String>,
    /// Their words; in an agent's shell, they must be words that the owner typed
    #[arg(long, requires = "approved_by", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    words: Option<String>,
}

impl Claim {
    pub fn authority(&self, home: &Home, run: &Run) -> Authority<'_> {
        let heard = |words| {
            env::shell_session()
                .is_some_and(|session| super::said::since(home, &session, run.decided_at, words))
        };
        let claimed = self.approved_by.as_deref().zip(self.words.as_deref());
        let approval = claimed.map(|(by, words)| Approval { by, words, heard: heard(words) });
        if env::in_agent_shell() { Authority::Agent(approval) } else { Authority::Terminal(approval) }
    }
}

pub fn approval_needed(from: Cap, to: Cap) -> Failure {
    let repair = "Ask the owner, then pass --approved-by with their name and --words with what they said.";
    Code::BudgetOwnerRequired
        .because(format!("raising the cap from {from} to {to} is the owner's call"), repair)
}
