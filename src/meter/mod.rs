//! Transcripts and counters to calls. No other part parses a transcript.

mod call;
pub mod claude;
pub mod codex;
pub mod follow;
pub mod history;
mod joined;
pub mod latest;
pub mod layout;
pub mod nonce;
pub mod queue;
pub mod scan;

pub use call::{Call, Usage};
