//! The client's terminal, where nothing can read the input box.
//!
//! The kernel stamps a terminal's access time whenever a program reads input from it. We set that
//! time far back when the box is known to be empty; while it stays there, no key has been pressed.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, UTIME_OMIT, utimensat};
use rustix::process::{Pid, Signal, kill_process};

use super::Input;
use crate::process::Process;

/// Far enough back for the kernel's coarse stamp, and near enough not to pass for a day's idleness.
const SET_BACK_SECONDS: i64 = 60;
/// No real stamp is likely to have this fraction of a second; Linux's has none at all.
const MARK_NANOSECONDS: i64 = 424_242_000;
const FIRST_ANSWER: Duration = Duration::from_secs(5);
const LAST_ANSWER: Duration = Duration::from_millis(500);

pub fn of(client: Process) -> Option<PathBuf> {
    let device = if cfg!(target_os = "linux") {
        std::fs::read_link(format!("/proc/{}/fd/0", client.pid)).ok()?
    } else {
        let listing =
            Command::new("/bin/ps").args(["-o", "tty=", "-p", &client.pid.to_string()]).output().ok()?;
        PathBuf::from("/dev").join(String::from_utf8_lossy(&listing.stdout).trim())
    };
    let is_terminal =
        device.to_str().is_some_and(|name| name.starts_with("/dev/pts/") || name.starts_with("/dev/tty"));
    (is_terminal && device.metadata().ok()?.file_type().is_char_device()).then_some(device)
}

/// If this fails, a draft can never be ruled out, which is the safe side.
pub fn mark_empty(client: Process) {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs().cast_signed();
    let times = Timestamps {
        last_access: Timespec { tv_sec: now - SET_BACK_SECONDS, tv_nsec: MARK_NANOSECONDS },
        last_modification: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT },
    };
    if let Some(device) = of(client) {
        utimensat(CWD, &device, &times, AtFlags::empty()).ok();
    }
}

/// A starting client questions its terminal, and the answers are input too. The wrapper has marked the
/// terminal, so their arrival shows.
pub fn mark_empty_after_start(client: Process, still_empty: impl FnOnce() -> bool) {
    let began = Instant::now();
    while input(client) == Input::Empty {
        if began.elapsed() > FIRST_ANSWER {
            return;
        }
        sleep(LAST_ANSWER / 10);
    }
    sleep(LAST_ANSWER);
    if still_empty() {
        mark_empty(client);
    }
}

pub fn input(client: Process) -> Input {
    let metadata = of(client).and_then(|device| device.metadata().ok());
    if metadata.is_some_and(|metadata| metadata.atime_nsec() == MARK_NANOSECONDS) {
        Input::Empty
    } else {
        Input::Unknown
    }
}

/// The client flushes its transcript and restores the terminal on this signal.
pub fn end(client: Process) {
    if let Some(pid) = Pid::from_raw(client.pid).filter(|_| client.is_seen()) {
        kill_process(pid, Signal::TERM).ok();
    }
}
