//! What to do about a shell command that waits. The waste is a model call for each look, so the
//! aim is always one wait that ends by itself.

use super::classify::{self, Wait};
use super::shell::Step;
use crate::clock::Span;

/// How the caller can wait at no cost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    /// An attended main thread: it ends its turn, and a notice wakes it. The span is how long a
    /// wait may stay in the foreground first.
    Notice(Span),
    /// A subagent or a `-p` run, which no notice may reach: it blocks, for at most this long.
    Block(Span),
    /// Codex, whose commands yield after seconds: it blocks inside one script cell.
    Cell,
}

/// A request to run a shell command, apart from its text.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub route: Route,
    pub in_background: bool,
    /// The time after which the host moves the command to the background, if the model gave one.
    pub timeout: Option<Span>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Pass,
    Refuse(Wait),
    /// Let the host move it to the background after this long.
    Detach(Span),
    /// Keep it in the foreground for this long.
    Block(Span),
    /// Say how to wait for it in one cell.
    AdviseCell,
    /// Say that a background sleep only buys another look.
    AdviseAgainstTimer(Span),
}

pub fn judge(command: &str, caller: &Caller) -> Ruling {
    let wait = classify::classify(command);
    match (wait, caller.route) {
        (Some(Wait::Blind(length)), _) if caller.in_background && classify::only_looks(command) => {
            Ruling::AdviseAgainstTimer(length)
        }
        _ if caller.in_background => Ruling::Pass,
        (Some(wait @ (Wait::Blind(_) | Wait::Endless)), _) => Ruling::Refuse(wait),
        (_, Route::Notice(patience)) if wait.is_some() && caller.timeout.is_none_or(|it| it > patience) => {
            Ruling::Detach(patience)
        }
        (_, Route::Notice(_)) => Ruling::Pass,
        _ if wait.is_none() && !blocks_on_ours(command) => Ruling::Pass,
        (_, Route::Block(longest)) if caller.timeout.is_none_or(|it| it < longest) => Ruling::Block(longest),
        (_, Route::Block(_)) => Ruling::Pass,
        (_, Route::Cell) => Ruling::AdviseCell,
    }
}

fn runs_ours(command: &str, wanted: impl Fn(&[String]) -> bool) -> bool {
    command.contains("tokenstile")
        && Step::parse(command)
            .is_some_and(|step| step.runs(|name, words| name == "tokenstile" && wanted(words)))
}

fn blocks_on_ours(command: &str) -> bool {
    runs_ours(command, |words| match words {
        [first, ..] if first == "wait" || first == "heavy" => true,
        [first, second, ..] => first == "lease" && second == "acquire",
        _ => false,
    })
}

/// Whether `command` takes or gives back a lease without saying which agent is asking.
pub fn leases_namelessly(command: &str) -> bool {
    runs_ours(command, |words| {
        let excuses = |word: &String| matches!(word.split('=').next(), Some("--as" | "--force" | "--help"));
        matches!(words, [first, second, ..] if first == "lease" && (second == "acquire" || second == "release"))
            && !words.iter().any(excuses)
    })
}
