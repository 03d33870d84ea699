//! The one timer of an attended session.
//!
//! The client runs it in the background, and wakes the model with its stderr when it exits 2. It is
//! armed at the start of a session and by each prompt, its own wake-up included, and the newest
//! replaces the rest. Deadlines are polled, since other processes move them.

use std::io::Read;
use std::time::Duration;

use anyhow::Result;
use rustix::process::getppid;

use super::{Context, fault, read_payload, session};
use crate::clock::Time;
use crate::host::{self, Answer, Event, Host, Reply};
use crate::notice::{self, TAG};
use crate::process::Process;
use crate::seat;
use crate::settings::Settings;
use crate::store::{Home, write_private};

const POLL: Duration = Duration::from_millis(250);
/// Losing our parent shows at once. The full check of the client starts a process on macOS.
const POLLS_PER_CLIENT_CHECK: u64 = 20;
const EXIT_WAKE: u8 = 2;

type NextDeadline = fn(&Context) -> Result<Option<Time>>;
type OnDeadline = fn(&Context, &Event) -> Result<Answer>;

const PARTS: [(NextDeadline, OnDeadline); 2] = [
    (notice::timer::next_deadline, notice::timer::on_deadline),
    (seat::hook::next_deadline, seat::hook::on_deadline),
];

/// The ordinary hook gets the same input, and reports what is wrong with it.
pub fn wait(input: impl Read) -> Reply {
    let Ok(payload) = read_payload(input) else { return Reply::default() };
    // Under `-p` the client would wait for us, and a wake-up would replace the result.
    let event = host::decode(&payload).ok().flatten().filter(|event| event.attended == Some(true));
    let event = event.filter(|event| event.host == Host::Claude || seat::hook::codex_can_restart(event));
    match event.and_then(|event| until_wake(&event)) {
        Some(stderr) => Reply { stderr, exit_code: EXIT_WAKE, ..Reply::default() },
        None => Reply::default(),
    }
}

/// `None` when the client has gone or a newer waiter has come.
fn until_wake(event: &Event) -> Option<String> {
    let (home, parent) = (Home::locate().ok()?, getppid());
    let client = Process::find(event.client_pid.or(parent.map(|pid| pid.as_raw_nonzero().get()))?)?;
    // By client and not by session, since a waiter outlives `/clear`.
    let (claim, ours) = (home.join(format!("clients/{}.waiter", client.pid)), std::process::id().to_string());
    write_private(&claim, ours.as_bytes()).ok()?;
    for polls in 1u64.. {
        std::thread::sleep(POLL);
        let orphaned =
            getppid() != parent || polls.is_multiple_of(POLLS_PER_CLIENT_CHECK) && !client.is_alive();
        if std::fs::read_to_string(&claim).ok()? != ours {
            return None;
        }
        if orphaned {
            std::fs::remove_file(&claim).ok();
            return None;
        }
        if let Some(text) = serve(&home, event) {
            return Some(text);
        }
    }
    None
}

/// One part's wake-up at a time: the prompt that it causes arms the waiter for the next.
fn serve(home: &Home, event: &Event) -> Option<String> {
    let settings = Settings::for_project(&event.project_dir);
    // Binding is left to the ordinary hook, which runs beside us.
    let binding = session::find(home, &event.session).ok()??;
    let context = Context { home, settings: &settings, now: Time::now(), binding };
    PARTS.iter().find_map(|(next_deadline, on_deadline)| {
        let answer = next_deadline(&context).and_then(|deadline| match deadline {
            Some(deadline) if deadline <= context.now => on_deadline(&context, event),
            _ => Ok(Answer::default()),
        });
        let answer =
            answer.unwrap_or_else(|error| fault::report(&context, event, &format!("timer: {error:#}")));
        let text = Some(answer.to_model.join("\n\n")).filter(|text| !text.is_empty())?;
        let text = if text.starts_with(TAG) { text } else { format!("{TAG} {text}") };
        if event.host == Host::Codex {
            seat::hook::wake_codex(&context, &text);
            return None;
        }
        Some(text)
    })
}
