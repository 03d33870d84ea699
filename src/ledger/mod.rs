//! The ledger: what was spent, by whom and when, read from the hosts' own files and kept after they go.
//!
//! `folders` finds the files, `scan` reads what changed into the `archive`, and `book` makes one
//! account of it in which each call stands once. Every report is a function of that book.

pub mod account;
mod archive;
pub mod book;
mod counters;
mod folders;
pub mod group;
pub mod hook;
pub mod html;
pub mod period;
mod repeats;
pub mod replay;
pub mod report;
pub mod scan;
pub mod statusline;
pub mod success;
pub mod tally;
mod unitemised;
pub mod words;

pub const SETTINGS: &[&dyn crate::settings::Checked] = &[&folders::CLAUDE_DIRS, &folders::CODEX_HOMES];
