//! Waiting for a condition instead of for a length of time.

use std::time::{Duration, Instant};

/// How long any wait lasts. Only a failing test sits it out, so it allows for a starved machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// The first value that `check` gives within `limit`.
pub fn poll<T>(limit: Duration, mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = check();
        if found.is_some() || start.elapsed() > limit {
            return found;
        }
        // Some checks start a process, so a long wait backs off.
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200)),
        );
    }
}

/// Waits until `holds`, or fails the test naming `what`.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    assert!(poll(PATIENCE, || holds().then_some(())).is_some(), "timed out waiting for {what}");
}
