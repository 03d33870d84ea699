//! Putting the bundle where a host loads it, taking it out again, and checking that it is live.

pub mod bundle;
mod check;
mod child;
mod claude;
mod codex;
mod json_edit;
mod sample;

use anyhow::Result;

pub use check::{Check, Status, shared_checks};
pub use sample::SAMPLE_CAP;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Target {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
}

impl Target {
    pub fn installer(self) -> Result<Box<dyn Installer>> {
        Ok(match self {
            Self::Claude => Box::new(claude::Claude::locate()?),
            Self::Codex => Box::new(codex::Codex::locate()?),
        })
    }
}

/// What one host needs. `install` and `uninstall` can be repeated, and finish an interrupted run.
pub trait Installer {
    fn install(&self) -> Result<Installed>;
    /// One sentence for each thing undone.
    fn uninstall(&self) -> Result<Vec<String>>;
    fn checks(&self) -> Vec<Check>;
    /// Passes an over-budget dispatch through what is installed, and returns the refusal.
    fn sample_refusal(&self) -> Result<String>;
}

pub struct Installed {
    /// One sentence for each thing done.
    pub done: Vec<String>,
    /// False where the host is not on this machine yet, or waits for the user's approval.
    pub registered: bool,
    /// What the user does now.
    pub next: String,
}
