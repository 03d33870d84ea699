//! Calling the hook binary the way a host does.

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::Sandbox;

#[derive(Debug)]
pub struct HookOutput {
    /// `None` when the hook printed nothing, which lets the call pass.
    pub json: Option<Value>,
    /// `None` when a signal ended it.
    pub code: Option<i32>,
    pub stderr: String,
}

impl HookOutput {
    /// Pipes `stdin` to `command`. Output that is not JSON fails the test, as a host would ignore it.
    #[track_caller]
    pub fn of(command: &mut Command, stdin: impl AsRef<[u8]>) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        // A hook may exit without reading.
        let _ = child.stdin.take().unwrap().write_all(stdin.as_ref());
        let output = child.wait_with_output().unwrap();
        let json = (!output.stdout.trim_ascii().is_empty())
            .then(|| serde_json::from_slice(&output.stdout).unwrap_or_else(|e| panic!("{e}: {output:?}")));
        Self { json, code: output.status.code(), stderr: String::from_utf8_lossy(&output.stderr).into() }
    }

    /// The reason, if this denies a tool call.
    pub fn denial(&self) -> Option<&str> {
        let specific = &self.json.as_ref()?["hookSpecificOutput"];
        specific["permissionDecisionReason"].as_str().filter(|_| specific["permissionDecision"] == "deny")
    }

    /// Whether this keeps a tool, a prompt or the next request from going ahead.
    pub fn blocks(&self) -> bool {
        let stops = |json: &Value| json["decision"] == "block" || json["continue"] == false;
        self.denial().is_some() || self.json.as_ref().is_some_and(stops)
    }

    /// What this adds to the model's context.
    pub fn context(&self) -> Option<&str> {
        self.json.as_ref()?["hookSpecificOutput"]["additionalContext"].as_str()
    }
}

impl Sandbox {
    pub fn hook_command(&self) -> Command {
        self.command(self.bin().join("tokenstile-hook"))
    }

    /// No file can grow past `blocks`, so writes fail or are cut short. A full disk sends no signal.
    pub fn shell_on_full_disk(&self, blocks: u32, script: &str) -> Command {
        let mut command = self.command("sh");
        command.args(["-c", &format!("trap '' XFSZ; ulimit -f {blocks} && {script}")]);
        command
    }

    pub fn hook_command_on_full_disk(&self, blocks: u32) -> Command {
        self.shell_on_full_disk(blocks, "exec tokenstile-hook")
    }

    #[track_caller]
    pub fn hook(&self, payload: &Value) -> HookOutput {
        HookOutput::of(&mut self.hook_command(), payload.to_string())
    }

    /// The fields that every event has, overlaid with the object `extra`.
    pub fn payload(&self, session: &str, event: &str, extra: Value) -> Value {
        let mut payload = json!({
            "session_id": session,
            "transcript_path": self.transcript(session),
            "cwd": self.project(),
            "hook_event_name": event,
        });
        let Value::Object(extra) = extra else { panic!("not an object: {extra}") };
        payload.as_object_mut().unwrap().extend(extra);
        payload
    }
}
