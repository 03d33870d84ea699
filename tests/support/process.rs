//! Finding and ending the processes that a test started.

use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

/// `root` and everything below it, parents first.
pub fn tree(root: u32) -> Vec<u32> {
    let ps = Command::new("ps").args(["-A", "-o", "pid=", "-o", "ppid="]).output();
    let table = ps.expect("ps is missing: run scripts/test").stdout;
    let numbers: Vec<u32> = String::from_utf8_lossy(&table).split_whitespace().flat_map(str::parse).collect();
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(numbers.chunks_exact(2).filter(|row| row[1] == parent).map(|row| row[0]));
        next += 1;
    }
    found
}

/// Signals one process. It is no error if the process has already gone.
pub fn signal(pid: u32, signal: Signal) {
    if let Some(pid) = Pid::from_raw(pid.cast_signed()) {
        let _ = kill_process(pid, signal);
    }
}

/// A process group would not do: the client gives each of its shells a session of its own.
pub fn kill_tree(root: u32) {
    for pid in tree(root) {
        signal(pid, Signal::KILL);
    }
}
