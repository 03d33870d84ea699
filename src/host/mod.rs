//! Each host's wire format, to and from one [`Event`] and one [`Answer`].

mod answer;
mod claude;
mod dispatch;
mod event;
pub mod json;
pub mod shell;
pub mod side_calls;

pub use answer::{Answer, Reply, Verdict};
pub use dispatch::Dispatch;
pub use event::{BackgroundTask, Event, Host, Kind, Launch, Source, Timer, ToolCall, ToolResult};

/// `None` for an event that no rule acts on.
pub fn decode(payload: &[u8]) -> anyhow::Result<Option<Event<'_>>> {
    claude::decode(payload)
}

pub fn encode(event: &Event, answer: Answer) -> Reply {
    claude::encode(event, answer)
}
