//! Environment variables that more than one part reads. An empty value counts as unset.

use std::path::PathBuf;

/// The state folder.
pub const HOME: &str = "TOKENSTILE_HOME";
/// Exported to a session's shell, so that the headless children it starts join its run.
pub const RUN: &str = "TOKENSTILE_RUN";
pub const CLOCK: &str = "TOKENSTILE_CLOCK";

pub const CLAUDE_CONFIG_DIR: &str = "CLAUDE_CONFIG_DIR";
pub const CLAUDE_SESSION: &str = "CLAUDE_CODE_SESSION_ID";
pub const CLAUDE_ATTENDED: &str = "CLAUDE_CODE_SESSION_ATTENDED";
pub const CLAUDE_PID: &str = "CLAUDE_PID";
pub const CLAUDE_PROJECT_DIR: &str = "CLAUDE_PROJECT_DIR";
pub const CLAUDE_ENV_FILE: &str = "CLAUDE_ENV_FILE";
pub const CODEX_SESSION: &str = "CODEX_SESSION_ID";

pub fn text(name: &str) -> Option<String> {
    path(name).map(|value| value.to_string_lossy().into_owned())
}

pub fn path(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn claude_config_dir() -> Option<PathBuf> {
    path(CLAUDE_CONFIG_DIR).or_else(|| Some(std::env::home_dir()?.join(".claude")))
}

/// The session whose shell is running this command, if an agent is running it.
pub fn shell_session() -> Option<crate::ids::SessionId> {
    text(CLAUDE_SESSION).or_else(|| text(CODEX_SESSION))?.parse().ok()
}

pub fn in_agent_shell() -> bool {
    shell_session().is_some() || text("CLAUDECODE").is_some()
}
