use std::path::PathBuf;
use std::process::ExitCode;

use super::say;
use crate::install::bundle;
use crate::text::shell_word;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write the plugin to a folder, ready for `claude --plugin-dir DIR`
    Bundle {
        /// A new or empty folder, or one that holds an earlier bundle
        dir: PathBuf,
    },
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Bundle { dir } => {
                let dir = std::path::absolute(dir)?;
                bundle::write(&dir, &bundle::hook_path()?)?;
                say(format!(
                    "Bundle written. Try it: claude --plugin-dir {}",
                    shell_word(&dir.to_string_lossy())
                ))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
