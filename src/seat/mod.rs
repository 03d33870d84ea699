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

crate::word_enum!(Role { Lead = "lead", Worker = "worker" });

/// Where a session sat. It is written once, when the session takes its seat, and outlives both.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct SeatOfSession {
    pub name: String,
    pub role: Role,
    /// The session began by one of our restarts.
    pub restarted: bool,
    /// The context at which the seat was over budget: a lead's restart, a worker's flag.
    pub budget: crate::amount::Tokens,
}

impl crate::store::Stored for SeatOfSession {
    const VERSION: u32 = 1;
}

/// `None` for a session that had no seat, such as a `-p` run or one from before the install.
pub fn describe(home: &crate::store::Home, session: &crate::ids::SessionId) -> Option<SeatOfSession> {
    crate::store::Journal::peek(&home.join(format!("sessions/{session}/seat.jsonl"))).ok()?
}
