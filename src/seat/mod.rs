pub mod hook;

pub const SETTINGS: &[&dyn crate::settings::Checked] = &[];

/// The name of the seat that a session sits in. State that must outlive a restart is kept under it.
pub fn name_of(_home: &crate::store::Home, _session: &crate::ids::SessionId) -> Option<String> {
    None
}

/// What `install` adds to the `env` of the user's Claude Code settings, given those settings.
pub fn env_to_install(
    _settings: &crate::settings::Settings,
    _claude_settings: &serde_json::Value,
) -> Vec<(String, String)> {
    Vec::new()
}
