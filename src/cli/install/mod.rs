//! Setting tokenstile up, checking it and taking it out.

mod doctor;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use super::{Cli, say};
use crate::install::{SAMPLE_CAP, Status, Target, bundle};
use crate::store::Home;
use crate::text::{printable, shell_word};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register the plugin with the host, or refresh it after an upgrade
    Install {
        #[command(flatten)]
        host: HostFlag,
        /// For Capy: a Linux x86-64 release archive to download [default: commit a copy of this program]
        #[arg(long, value_name = "URL")]
        from: Option<String>,
    },
    /// Undo `install`, keeping the ledger
    Uninstall(HostFlag),
    /// Check that the plugin is live, and say how to repair it; exits 1 on a problem
    Doctor {
        #[command(flatten)]
        host: HostFlag,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Write the plugin to a folder, ready for `claude --plugin-dir DIR`
    Bundle {
        /// A new or empty folder, or one that holds an earlier bundle
        dir: PathBuf,
    },
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
pub struct HostFlag {
    /// The coding agent
    #[arg(long, value_enum, ignore_case = true, default_value = "claude")]
    host: Target,
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Install { host: flag, from } => return install(flag.host, from),
            Self::Doctor { host: flag, json } => return doctor::run(flag.host, json),
            Self::Uninstall(flag) => uninstall(flag.host)?,
            Self::Bundle { dir } => write_bundle(&std::path::absolute(dir)?)?,
            Self::Completions { shell } => {
                // Through a buffer, because the generator panics on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tokenstile", &mut script);
                say(String::from_utf8(script)?.trim_end())?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn install(target: Target, archive: Option<String>) -> Result<ExitCode> {
    let installer = target.installer(archive)?;
    let installed = installer.install()?;
    installed.done.iter().try_for_each(|line| say(printable(line)))?;

    let mut findings = if installed.registered { doctor::examine(&*installer) } else { Vec::new() };
    findings.retain(|check| check.status != Status::Ok);
    if !findings.is_empty() {
        say("")?;
        doctor::print(&findings)?;
    }
    let refusal = installer.sample_refusal()?;
    say(format!("\n{} refused a sample dispatch under a {SAMPLE_CAP} cap:\n", installer.gatekeeper()))?;
    refusal.lines().try_for_each(|line| say(format!("  {}", printable(line)).trim_end()))?;
    if doctor::problems(&findings) > 0 {
        say("\nRepair the problems above, then run `tokenstile doctor`.")?;
        return Ok(ExitCode::FAILURE);
    }
    say(format!("\n{}", installed.next)).map(|()| ExitCode::SUCCESS)
}

fn uninstall(target: Target) -> Result<()> {
    let done = target.installer(None)?.uninstall()?;
    if done.is_empty() {
        return say("Nothing was installed.");
    }
    done.iter().try_for_each(|line| say(printable(line)))?;
    match Home::locate() {
        Ok(home) if home.path().exists() => say(format!("Kept the ledger in {}.", home.path().display())),
        _ => Ok(()),
    }
}

fn write_bundle(dir: &Path) -> Result<()> {
    bundle::write(dir, &bundle::hook_path()?)?;
    say(format!("Bundle written. Try it: claude --plugin-dir {}", shell_word(&dir.to_string_lossy())))
}
