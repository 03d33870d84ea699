//! Our own faults: logged, shown once, and never in the way of ordinary work.

use std::fs::OpenOptions;

use super::Context;
use crate::clock::Time;
use crate::host::{Answer, Event, Kind, Reply};
use crate::ids::Key;
use crate::store::{Home, open_private, write_private};

/// Shows `problem` the first time that it occurs in a session.
pub fn report(context: &Context, event: &Event, problem: &str) -> Answer {
    let key = Key::of(event.session.as_str()).and(problem);
    let marker = context.home.run_dir(&context.binding.run).join(format!("faults/{:016x}", key.0));
    match open_private(&marker, OpenOptions::new().write(true).create_new(true)) {
        Ok(_) => {
            context.log("fault", problem);
            message(problem)
        }
        Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => Answer::default(),
        Err(_) => at_session_start(event, problem),
    }
}

pub fn without_store(event: &Event, error: &anyhow::Error) -> Answer {
    at_session_start(event, &format!("{error:#}"))
}

/// With nowhere to remember that it was shown, the one event that comes once must do.
fn at_session_start(event: &Event, problem: &str) -> Answer {
    if let Kind::SessionStarted { .. } = event.kind { message(problem) } else { Answer::default() }
}

fn message(problem: &str) -> Answer {
    let problem = crate::text::printable(problem.trim_end_matches('.'));
    Answer::tell_user(format!("tokenstile: {problem}. `tokenstile doctor` checks the set-up."))
}

/// An input that names no session has no run to be logged in. The client keeps stderr in its debug log.
pub fn undecodable(error: &anyhow::Error) -> Reply {
    let stderr = format!("tokenstile-hook: {error:#}\n");
    if let Ok(home) = Home::locate() {
        write_private(&home.join("last-bad-input.txt"), format!("{} {stderr}", Time::now()).as_bytes()).ok();
    }
    Reply { stderr, ..Reply::default() }
}
