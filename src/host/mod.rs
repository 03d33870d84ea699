//! Each host's wire format, to and from one [`Event`] and one [`Answer`].

mod answer;
mod claude;
pub mod codex;
mod dispatch;
mod event;
pub mod json;
pub mod shell;
pub mod side_calls;

use anyhow::Context;

pub use answer::{Answer, Reply, Verdict};
pub use dispatch::Dispatch;
pub use event::{BackgroundTask, Event, Host, Kind, Launch, Source, Timer, ToolCall, ToolResult};

/// `None` for an event that no rule acts on.
pub fn decode(payload: &[u8]) -> anyhow::Result<Option<Event<'_>>> {
    let payload = serde_json::from_slice(payload).context("the hook's input is not a JSON object")?;
    if codex::sent(&payload) { codex::decode(payload) } else { claude::decode(payload) }
}

pub fn encode(event: &Event, answer: Answer) -> Reply {
    match event.host {
        Host::Claude => claude::encode(event, answer),
        Host::Codex => codex::encode(event, answer),
    }
}
