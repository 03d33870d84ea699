//! Tests that run the real clients against a scripted API on the loopback interface.

#[path = "../support/mod.rs"]
mod support;

mod budget;
mod codex;
mod harness;
mod install;
mod ledger;
mod notice;
mod protocol;
mod seat;
mod wait;
