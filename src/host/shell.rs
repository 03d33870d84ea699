//! What a session's shell commands inherit from us.

use std::io::Write;

use anyhow::{Context, Result};

use crate::ids::RunId;
use crate::store::{Home, open_private};
use crate::{env, text};

/// Lets a `claude -p` child find its parent's run: nothing else links the two.
pub fn export_run(home: &Home, run: &RunId) -> Result<()> {
    let Some(file) = env::path(env::CLAUDE_ENV_FILE) else { return Ok(()) };
    let mut exports = format!("export {}={run}\n", env::RUN);
    exports += &format!("export {}={}\n", env::HOME, text::shell_word(&home.path().to_string_lossy()));
    // A child loads an installed plugin by itself, but not one that came from `--plugin-dir`.
    if let (Some(data), Some(root)) = (env::text("CLAUDE_PLUGIN_DATA"), env::text("CLAUDE_PLUGIN_ROOT"))
        && data.ends_with("-inline")
        && env::text("CLAUDE_CODE_PLUGIN_DIRS").is_none()
    {
        exports += &format!("export CLAUDE_CODE_PLUGIN_DIRS={}\n", text::shell_word(&root));
    }
    open_private(&file, std::fs::OpenOptions::new().append(true))
        .and_then(|mut opened| opened.write_all(exports.as_bytes()))
        .with_context(|| {
            format!("cannot write {}, so headless children will not join the run", file.display())
        })
}
