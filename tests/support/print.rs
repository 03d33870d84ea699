//! A `claude -p` run, or any other command that must not outlive its test.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use super::{PATIENCE, Sandbox, Usage, poll, process};

#[derive(Debug)]
pub struct PrintResult {
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    /// The client's result record; null if it printed none.
    pub json: Value,
    pub text: String,
    pub session: String,
    pub stdout: String,
    pub stderr: String,
}

impl PrintResult {
    /// The client's own count, over all models and agents.
    pub fn model_usage(&self) -> Usage {
        let models = self.json["modelUsage"].as_object().unwrap_or_else(|| panic!("no modelUsage: {self:?}"));
        let usage = |model: &Value| Usage {
            input: model["inputTokens"].as_u64().unwrap(),
            cache_write: model["cacheCreationInputTokens"].as_u64().unwrap(),
            cache_read: model["cacheReadInputTokens"].as_u64().unwrap(),
            output: model["outputTokens"].as_u64().unwrap(),
        };
        models.values().map(usage).sum()
    }
}

/// Killed on drop, with everything it started.
pub struct PrintRun {
    child: Child,
    dir: PathBuf,
    _sandbox: Sandbox,
}

impl PrintRun {
    pub fn spawn(sandbox: &Sandbox, command: &mut Command) -> Self {
        // Files rather than pipes, which a background shell could hold open.
        let dir = sandbox.fresh_dir("print");
        let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(dir.join(name)).unwrap());
        let child = command.stdin(Stdio::null()).stdout(stdout).stderr(stderr).spawn().unwrap();
        Self { child, dir, _sandbox: sandbox.clone() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    #[track_caller]
    pub fn wait(self) -> PrintResult {
        self.wait_at_most(PATIENCE)
    }

    #[track_caller]
    pub fn wait_at_most(mut self, limit: Duration) -> PrintResult {
        let status = poll(limit, || self.child.try_wait().unwrap());
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| fs::read_to_string(self.dir.join(name)).unwrap());
        let Some(status) = status else { panic!("still running after {limit:?}\n{stdout}\n{stderr}") };
        let mut records = stdout.lines().rev().flat_map(serde_json::from_str::<Value>);
        let json = records.find(|record| record["type"] == "result").unwrap_or_default();
        let [text, session] =
            ["result", "session_id"].map(|key| json[key].as_str().unwrap_or_default().into());
        PrintResult { code: status.code(), json, text, session, stdout, stderr }
    }

    /// Ends it as a crash would: no hook runs and nothing is flushed.
    pub fn kill(self) {}
}

impl Drop for PrintRun {
    fn drop(&mut self) {
        // Once reaped, the id may belong to another process.
        if let Ok(None) = self.child.try_wait() {
            process::kill_tree(self.pid());
            let _ = self.child.wait();
        }
    }
}
