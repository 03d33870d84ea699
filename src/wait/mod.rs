pub mod hook;

pub const SETTINGS: &[&dyn crate::settings::Checked] = &[];

/// The leases and permits that a session holds or is queued for, each described in a few words.
pub fn held_by(_home: &crate::store::Home, _session: &crate::ids::SessionId) -> anyhow::Result<Vec<String>> {
    Ok(Vec::new())
}

/// Whether a shell command waits in the foreground.
pub fn is_foreground_wait(_command: &str) -> bool {
    false
}

/// Each program that a shell command would run, as its words, through wrappers such as `timeout` and `bash -c`.
pub fn invocations(_command: &str) -> Vec<Vec<String>> {
    Vec::new()
}
