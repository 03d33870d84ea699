//! Putting the bundle where a host loads it, taking it out again, and checking that it is live.

pub mod bundle;
mod capy;
mod check;
mod child;
mod claude;
mod codex;
mod json_edit;
mod sample;

use anyhow::{Result, ensure};

pub use check::{Check, Status, shared_checks};
pub use sample::SAMPLE_CAP;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Target {
    /// Claude Code
    Claude,
    /// Codex
    Codex,
    /// Capy, through the git repository that you are in
    Capy,
}

impl Target {
    /// `archive` is where a host on another machine gets the program.
    pub fn installer(self, archive: Option<String>) -> Result<Box<dyn Installer>> {
        ensure!(archive.is_none() || matches!(self, Self::Capy), "--from is only for --host capy");
        Ok(match self {
            Self::Claude => Box::new(claude::Claude::locate()?),
            Self::Codex => Box::new(codex::Codex::locate()?),
            Self::Capy => Box::new(capy::Capy::locate(archive)?),
        })
    }
}

/// What one host needs. `install` and `uninstall` can be repeated, and finish an interrupted run.
pub trait Installer {
    fn install(&self) -> Result<Installed>;
    /// One sentence for each thing undone.
    fn uninstall(&self) -> Result<Vec<String>>;
    fn checks(&self) -> Vec<Check>;
    /// What does the refusing, as the subject of a sentence.
    fn gatekeeper(&self) -> &'static str {
        "The hook"
    }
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
