//! Taking waits out of the model loop: the guard, `wait`, heavy-job permits and leases.

pub mod classify;
pub mod hook;
mod programs;
mod shell;

pub const SETTINGS: &[&dyn crate::settings::Checked] = &[];

/// The leases and permits that a session holds or is queued for, each described in a few words.
pub fn held_by(_home: &crate::store::Home, _session: &crate::ids::SessionId) -> anyhow::Result<Vec<String>> {
    Ok(Vec::new())
}

/// Whether a shell command waits in the foreground.
pub fn is_foreground_wait(command: &str) -> bool {
    classify::classify(command).is_some()
}

/// Each program that a shell command would run, as its words, through wrappers such as `timeout` and `bash -c`.
pub fn invocations(command: &str) -> Vec<Vec<String>> {
    shell::Step::parse(command).map(|step| step.invocations()).unwrap_or_default()
}
