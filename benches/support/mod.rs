//! Timing whole processes against an empty one, in the same run.

#![allow(dead_code)]

use std::fs::File;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Instant;

use serde_json::Value;

use crate::support::Sandbox;

/// Milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub median: f64,
    pub p99: f64,
}

impl Timing {
    pub fn of(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        Self { median: times[times.len() / 2], p99: times[times.len() * 99 / 100] }
    }
}

/// Runs the arms in turn, so that load falls on all alike. Building a command is not timed.
pub fn race(rounds: usize, arms: &[&dyn Fn(usize) -> Command]) -> Vec<Timing> {
    let mut times = vec![Vec::new(); arms.len()];
    for round in 0..rounds {
        for (arm, times) in arms.iter().zip(&mut times) {
            let mut command = arm(round);
            let start = Instant::now();
            let output = command.stdout(Stdio::piped()).output().unwrap();
            times.push(start.elapsed().as_secs_f64() * 1e3);
            assert!(output.status.success(), "{command:?}: {output:?}");
        }
    }
    times.into_iter().map(Timing::of).collect()
}

/// A Rust program that does nothing.
pub struct Empty(PathBuf);

impl Empty {
    pub const HEADER: &str =
        "| Work | Median | p99 | Empty process | Median ratio | p99 ratio |\n|---|---|---|---|---|---|";

    pub fn build(sandbox: &Sandbox) -> Self {
        let (source, program) = (sandbox.write("empty.rs", "fn main() {}"), sandbox.path("empty"));
        assert!(
            Command::new("rustc")
                .args(["-O", "-Cstrip=symbols", "-o"])
                .arg(&program)
                .arg(source)
                .status()
                .unwrap()
                .success()
        );
        Self(program)
    }

    /// Prints a row under [`Self::HEADER`]. Both ratios are to the empty process's median.
    pub fn compare(&self, name: &str, rounds: usize, sandbox: &Sandbox, work: &dyn Fn(usize) -> Command) {
        let [ours, empty] = race(rounds, &[work, &|_| sandbox.command(&self.0)])[..] else { unreachable!() };
        let (median, p99, base) = (ours.median, ours.p99, empty.median);
        println!(
            "| {name} | {median:.2} ms | {p99:.2} ms | {base:.2} ms | {:.2}× | {:.2}× |",
            median / base,
            p99 / base
        );
    }
}

/// The hook, with its event waiting on stdin.
pub fn hook(sandbox: &Sandbox, session: &str, event: &str, fields: Value) -> Command {
    let payload = sandbox.write("payload.json", sandbox.payload(session, event, fields).to_string());
    let mut command = sandbox.command(crate::support::tools::TOKENSTILE_HOOK);
    command.stdin(File::open(payload).unwrap());
    command
}
