//! Token caps, fresh restarts and an exact ledger for coding agents.
//!
//! `docs/architecture.md` shows how the parts fit. This library serves the two binaries and
//! their tests; it is not a stable API.

pub mod amount;
pub mod budget;
pub mod cli;
pub mod clock;
pub mod env;
pub mod failure;
pub mod handoff;
pub mod hook;
pub mod host;
pub mod ids;
pub mod install;
pub mod ledger;
pub mod meter;
pub mod notice;
pub mod process;
pub mod prune;
pub mod seat;
pub mod settings;
pub mod store;
pub mod text;
pub mod wait;
