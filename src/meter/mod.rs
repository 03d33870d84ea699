//! Transcripts and counters to calls. No other part parses a transcript.

mod call;
pub mod claude;
pub mod follow;
pub mod history;
pub mod latest;
pub mod layout;
pub mod queue;

pub use call::{Call, Usage};
