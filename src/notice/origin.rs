//! Who sent a prompt. The client hands notices, timers' prompts and people's words to one hook.

use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::host::{Event, Kind, Timer};
use crate::ids::{Key, SessionId};
use crate::store::{Home, Journal, Stored};

/// Opens every prompt and wake-up that we submit.
pub const TAG: &str = "[tokenstile]";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Owner,
    /// A cron or wake-up prompt that the model scheduled.
    Timer,
    /// A prompt that we submitted, or a wake-up from our waiter.
    Ours,
    Notice,
}

crate::word_enum!(
    /// What woke a seat.
    WakeSource {
        Owner = "owner",
        WorkerReport = "worker_report",
        Watch = "watch",
        BackgroundTask = "background_task",
        Timer = "timer",
    }
);

/// From the text alone, so a cron prompt, which has no wrapper, counts as the owner's. Our own
/// rounds and wake-ups count as timers.
pub fn wake_source(text: &str) -> WakeSource {
    let text = text.trim();
    let wrapped = |tag: &str| {
        text.strip_prefix('<')
            .and_then(|rest| rest.strip_prefix(tag))
            .is_some_and(|rest| rest.starts_with(['>', ' ']))
            && text.ends_with('>')
    };
    if text.starts_with(TAG) || wrapped("task-notification") && !text.contains("<task-id>") {
        WakeSource::Timer
    } else if wrapped("task-notification") {
        if text.contains("<summary>Monitor ") { WakeSource::Watch } else { WakeSource::BackgroundTask }
    } else if ["agent-message", "cross-session-message", "teammate-message", "channel"]
        .into_iter()
        .any(wrapped)
    {
        if text.contains("Herdr watcher notification") { WakeSource::Watch } else { WakeSource::WorkerReport }
    } else {
        WakeSource::Owner
    }
}

/// Anything but a prompt or a typed command is a `Notice`.
pub fn origin(home: &Home, event: &Event) -> Origin {
    let text = match &event.kind {
        Kind::Prompt { text } => text,
        Kind::Command { .. } => return Origin::Owner,
        _ => return Origin::Notice,
    };
    match wake_source(text) {
        WakeSource::Timer if text.contains(TAG) => Origin::Ours,
        WakeSource::Owner if is_scheduled(home, &event.session, text) => Origin::Timer,
        WakeSource::Owner => Origin::Owner,
        _ => Origin::Notice,
    }
}

/// The prompts that were scheduled when the session's last turn ended.
#[derive(Default, Serialize, Deserialize)]
struct Scheduled(Vec<Key>);

impl Stored for Scheduled {
    const VERSION: u32 = 1;
}

fn scheduled_path(home: &Home, session: &SessionId) -> PathBuf {
    home.join(format!("sessions/{session}/timers.jsonl"))
}

fn is_scheduled(home: &Home, session: &SessionId, prompt: &str) -> bool {
    let scheduled = Journal::<Scheduled>::peek(&scheduled_path(home, session));
    scheduled.ok().flatten().is_some_and(|scheduled| scheduled.0.contains(&Key::of(prompt.trim())))
}

pub(super) fn remember_timers(home: &Home, session: &SessionId, timers: &[Timer]) -> Result<()> {
    let path = scheduled_path(home, session);
    if !timers.is_empty() || path.exists() {
        let prompts = timers.iter().map(|timer| Key::of(timer.prompt.trim())).collect();
        Journal::lock(&path)?.save(&Scheduled(prompts))?;
    }
    Ok(())
}
