//! The guard, `wait`, `heavy` and `lease`.

mod classify;
mod guard;
mod heavy;
mod lease;
mod until;

use std::process::{Command, Output};

use serde_json::Value;

use crate::support::{PrintRun, Sandbox};

/// A command that runs beside the test, and is killed when dropped.
fn start(sandbox: &Sandbox, args: &[&str]) -> PrintRun {
    PrintRun::spawn(sandbox, &mut sandbox.tokenstile(args))
}

/// The exit code and all that was printed, with times hidden.
fn outcome(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    timeless(&format!(
        "{}: {}",
        status.code().unwrap(),
        String::from_utf8([stdout, stderr].concat()).unwrap()
    ))
}

fn timeless(text: &str) -> String {
    regex::Regex::new(r"(after|for) (\d+m)?\d+s").unwrap().replace_all(text.trim_end(), "$1 [T]").into()
}

/// Each of `"leases"` or `"permits"`, as `name state`.
fn listed(sandbox: &Sandbox, kind: &str) -> Vec<String> {
    let output = sandbox.tokenstile(&["lease", "list", "--json"]).output().unwrap();
    let report: Value = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    let line = |row: &Value| format!("{} {}", row["name"].as_str().unwrap(), row["state"].as_str().unwrap());
    report[kind].as_array().unwrap().iter().map(line).collect()
}
