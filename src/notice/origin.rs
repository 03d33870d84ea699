//! Who sent a prompt. The client hands notices, timers' prompts and people's words to one hook.

use std::borrow::Cow;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::envelope::Envelope;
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
    /// A prompt that we submitted, or a seat's wake-up from our waiter.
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
    match Envelope::open(text) {
        Some(Envelope::Notices { source, .. }) => source,
        Some(Envelope::Bell | Envelope::Ours) => WakeSource::Timer,
        None => WakeSource::Owner,
    }
}

/// Anything but a prompt or a typed command is a `Notice`, and so is the call for a round.
pub fn origin(home: &Home, event: &Event) -> Origin {
    let text = match &event.kind {
        Kind::Prompt { text } => text,
        Kind::Command { .. } => return Origin::Owner,
        _ => return Origin::Notice,
    };
    let person = sent_by_person(event);
    match Envelope::open(text) {
        // A restart types our prompt into the pane, where it passes for a person's.
        Some(Envelope::Ours) => Origin::Ours,
        _ if person == Some(true) => Origin::Owner,
        Some(_) => Origin::Notice,
        None if is_scheduled(home, &event.session, text) => Origin::Timer,
        None => match source(event).as_deref() {
            Some("scheduled-trigger" | "loop_wakeup" | "schedule_wakeup") => Origin::Timer,
            _ if person == Some(false) => Origin::Notice,
            _ => Origin::Owner,
        },
    }
}

/// The mod's word for the sender, or else the client's own, which it usually leaves out.
fn source<'a>(event: &Event<'a>) -> Option<Cow<'a, str>> {
    event.payload.text("tokenstile_origin").or_else(|| event.payload.text("source"))
}

pub(super) fn sent_by_person(event: &Event) -> Option<bool> {
    match &*source(event)? {
        "composer" | "bridge" | "slack-ping" | "user" | "sdk" => Some(true),
        "task-notification" | "peer" | "peer-send-message" | "coordinator" | "channel" | "system" => {
            Some(false)
        }
        _ => None,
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
