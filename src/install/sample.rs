//! A made-up session in a throw-away folder, to show that an installed hook refuses what it should.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::child;
use crate::env;

/// Less than any dispatch is projected to cost.
pub const SAMPLE_CAP: &str = "100K";
const SESSION: &str = "00000000-0000-4000-8000-000000000000";

pub struct Sample {
    hook: PathBuf,
    dir: TempDir,
    transcript: PathBuf,
}

impl Sample {
    /// The hook knows the host by how the transcript's name starts.
    pub fn new(hook: &Path, file_prefix: &str) -> Result<Self> {
        let dir = tempfile::tempdir().context("cannot make a temporary folder")?;
        let transcript = dir.path().join(format!("{file_prefix}{SESSION}.jsonl"));
        std::fs::write(&transcript, "")?;
        Ok(Self { hook: hook.into(), dir, transcript })
    }

    /// The hook's answer to `event`, or null. None of the user's settings or state is in reach.
    pub fn send(&self, event: &str, mut payload: Value) -> Result<Value> {
        let dir = self.dir.path();
        payload["hook_event_name"] = json!(event);
        payload["session_id"] = json!(SESSION);
        payload["transcript_path"] = serde_json::to_value(&self.transcript)?;
        payload["cwd"] = serde_json::to_value(dir)?;
        let mut hook = Command::new(&self.hook);
        hook.env_clear().current_dir(dir).env("HOME", dir).env(env::HOME, dir.join("state"));
        let answer = child::output(hook.env("TOKENSTILE_CAP", SAMPLE_CAP), &payload.to_string())?;
        Ok(serde_json::from_str(&answer).unwrap_or_default())
    }

    /// Starts the session, asks for the tool, and returns why it was denied.
    pub fn refusal(&self, tool: &str, input: Value) -> Result<String> {
        self.send("SessionStart", json!({"source": "startup"}))?;
        let request = json!({"tool_name": tool, "tool_input": input, "tool_use_id": "toolu_sample"});
        let answer = &self.send("PreToolUse", request)?["hookSpecificOutput"];
        let reason = answer["permissionDecisionReason"].as_str();
        let reason = reason.filter(|_| answer["permissionDecision"] == "deny").map(str::to_owned);
        reason.with_context(|| format!("{} let an over-budget dispatch through", self.hook.display()))
    }
}
