//! Whether another program's process is still the one we met.

use std::os::unix::fs::MetadataExt;
use std::sync::LazyLock;

use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

/// A pid with its start time, so that a reused pid does not pass for the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    started: u64,
    /// The PID namespace in which `pid` means this process.
    space: u64,
}

impl Process {
    /// `None` if no such process is running.
    pub fn find(pid: i32) -> Option<Self> {
        match test_kill_process(Pid::from_raw(pid.max(0))?) {
            Ok(()) | Err(rustix::io::Errno::PERM) => {
                Some(Self { pid, started: start_time(pid)?, space: own_space() })
            }
            Err(_) => None,
        }
    }

    /// A host's sandbox hides every process outside it, so from there they are taken for alive. The
    /// hooks run outside, and settle it.
    pub fn is_alive(self) -> bool {
        self.is_seen() || crate::env::in_agent_shell() && self.space != own_space()
    }

    pub fn is_seen(self) -> bool {
        Self::find(self.pid) == Some(self)
    }
}

/// Zero on a system that has no PID namespaces.
fn own_space() -> u64 {
    static SPACE: LazyLock<u64> =
        LazyLock::new(|| std::fs::metadata("/proc/self/ns/pid").map_or(0, |space| space.ino()));
    *SPACE
}

/// `None` for a zombie, which still answers signals.
#[cfg(target_os = "linux")]
fn start_time(pid: i32) -> Option<u64> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The command name comes before these fields and may hold anything, even a parenthesis.
    let mut fields = str::from_utf8(&stat[memchr::memrchr(b')', &stat)? + 1..]).ok()?.split_whitespace();
    fields.next().filter(|state| *state != "Z")?;
    fields.nth(18)?.parse().ok()
}

#[cfg(not(target_os = "linux"))]
fn start_time(pid: i32) -> Option<u64> {
    let mut ps = std::process::Command::new("/bin/ps");
    ps.env_clear().env("TZ", "UTC").args(["-o", "state=,lstart=", "-p", &pid.to_string()]);
    let listing = String::from_utf8(ps.output().ok()?.stdout).ok()?;
    let (state, started) = listing.trim().split_once(' ')?;
    (!state.starts_with('Z')).then(|| crate::ids::Key::of(started.trim()).0)
}
