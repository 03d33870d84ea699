//! Tests that run the two binaries as a user or a host would, with no model behind them.

#[path = "../support/mod.rs"]
mod support;

mod budget;
mod capy;
mod docs;
mod fuzz;
mod install;
mod ledger;
mod notice;
mod protocol;
mod prune;
mod seat;
mod stress;
mod wait;
