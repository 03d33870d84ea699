//! What the tests and benchmarks share: a scratch home, a scripted API and the real client.
//!
//! Set `TOKENSTILE_TEST_KEEP=1` to keep each scratch directory; its path is printed.

// Each crate that includes this module uses a part of it.
#![allow(dead_code, unused_imports)]

mod client;
mod hook;
pub mod mock;
mod poll;
mod print;
pub mod process;
mod sandbox;
pub mod tools;
mod transcript;
mod tui;
mod usage;

pub use client::{Client, Plugin};
pub use hook::HookOutput;
pub use mock::{Call, Kind, Mock, Reply, Request};
pub use poll::{PATIENCE, eventually, poll};
pub use print::{PrintResult, PrintRun};
pub use sandbox::Sandbox;
pub use transcript::{Message, Transcript};
pub use tui::Tui;
pub use usage::Usage;

/// A number that an environment variable may change, for another seed or a longer run.
pub fn knob(variable: &str, default: u64) -> u64 {
    std::env::var(variable).map_or(default, |value| value.parse().expect(variable))
}
