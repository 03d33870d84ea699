//! `usage`, `replay` and `statusline`.

#[path = "ledger/counters.rs"]
mod counters;
#[path = "ledger/damaged.rs"]
mod damaged;
#[path = "ledger/exact.rs"]
mod exact;
#[path = "ledger/history.rs"]
mod history;
#[path = "ledger/output.rs"]
mod output;
#[path = "ledger/replay.rs"]
mod replay;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::Sandbox;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn copy_tree(from: &Path, to: &Path) {
    for entry in walkdir::WalkDir::new(from).into_iter().flatten().filter(|entry| entry.path().is_file()) {
        let target = to.join(entry.path().strip_prefix(from).unwrap());
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::write(target, std::fs::read(entry.path()).unwrap()).unwrap();
    }
}

/// A sandbox that holds a fixture where its host would keep it.
fn holding(name: &str) -> Sandbox {
    let (sandbox, case) = (Sandbox::new(), fixture(name));
    let codex = sandbox.home().join(".codex");
    match name.split('/').next().unwrap() {
        "claude-transcripts" => copy_tree(&case, &sandbox.claude_config()),
        "codex-rollouts" => copy_tree(&case, &codex),
        _ => {
            copy_tree(&case.join("claude"), &sandbox.claude_config());
            copy_tree(&case.join("codex"), &codex);
        }
    }
    sandbox
}

#[track_caller]
fn stdout(sandbox: &Sandbox, args: &[&str]) -> String {
    let output = sandbox.tokenstile(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn report(sandbox: &Sandbox, more: &[&str]) -> Value {
    serde_json::from_str(&stdout(sandbox, &[&["usage", "--all", "--json"], more].concat())).unwrap()
}

/// The calls and the total.
#[track_caller]
fn spent(sandbox: &Sandbox) -> (u64, u64) {
    let report = report(sandbox, &[]);
    (report["totals"]["calls"].as_u64().unwrap(), report["total"].as_u64().unwrap())
}

/// The same, which a repeat and a reading with no history must both confirm.
#[track_caller]
fn settled(sandbox: &Sandbox) -> (u64, u64) {
    let first = spent(sandbox);
    assert_eq!(spent(sandbox), first, "repeated");
    std::fs::remove_dir_all(sandbox.tokenstile_home()).unwrap();
    assert_eq!(spent(sandbox), first, "read afresh");
    first
}

/// One figure of each group, by the group's name.
#[track_caller]
fn by(sandbox: &Sandbox, grouping: &str, figure: &str) -> Value {
    let report = report(sandbox, &["--by", grouping]);
    let rows = report["groups"].as_array().unwrap().iter();
    Value::from_iter(rows.map(|row| (row[grouping].as_str().unwrap(), row[figure].clone())))
}

/// A user's line, `second` seconds into 2026-10-20.
fn prompt(session: &str, second: u64, text: &str) -> String {
    let message = json!({"role": "user", "content": text});
    let uuid = format!("{session}-{second}");
    json!({"type": "user", "message": message, "uuid": uuid, "timestamp": at(second), "sessionId": session})
        .to_string()
        + "\n"
}

fn at(second: u64) -> String {
    jiff::Timestamp::from_second(1_792_454_400 + second as i64).unwrap().to_string()
}
