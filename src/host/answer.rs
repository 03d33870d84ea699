//! What the rules want done, in words that belong to no host.

use serde_json::{Map, Value};

/// The default lets everything through and prints nothing.
#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    pub verdict: Verdict,
    /// Added to the model's context.
    pub to_model: Vec<String>,
    /// Shown to the person only.
    pub to_user: Vec<String>,
    /// Fields to change in the tool's input.
    pub input_changes: Map<String, Value>,
    /// Fields for the mod, in answer to `Kind::Relayed`.
    pub to_mod: Map<String, Value>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    #[default]
    Pass,
    /// Do not run this tool, prompt, command, compaction or request. At the end of a turn: do not
    /// end it, and tell the model this.
    Refuse(String),
    /// Send no further request. A prompt is kept, and goes with the next one that is sent.
    Halt(String),
}

impl Answer {
    pub fn refuse(reason: impl Into<String>) -> Self {
        Self { verdict: Verdict::Refuse(reason.into()), ..Self::default() }
    }

    pub fn halt(reason: impl Into<String>) -> Self {
        Self { verdict: Verdict::Halt(reason.into()), ..Self::default() }
    }

    pub fn tell_model(text: impl Into<String>) -> Self {
        Self { to_model: vec![text.into()], ..Self::default() }
    }

    pub fn tell_user(text: impl Into<String>) -> Self {
        Self { to_user: vec![text.into()], ..Self::default() }
    }

    pub fn passes(&self) -> bool {
        self.verdict == Verdict::Pass
    }

    /// Adds a later rule's answer. The first verdict that is not a pass stands.
    pub fn merge(&mut self, later: Self) {
        if self.passes() {
            self.verdict = later.verdict;
        }
        self.to_model.extend(later.to_model);
        self.to_user.extend(later.to_user);
        self.input_changes.extend(later.input_changes);
        self.to_mod.extend(later.to_mod);
    }
}

/// An answer as the host reads it.
#[derive(Debug, Default)]
pub struct Reply {
    pub stdout: String,
    pub stderr: String,
    pub exit_code: u8,
}

impl Reply {
    /// With no fields, nothing is printed.
    pub(super) fn of(fields: Map<String, Value>) -> Self {
        let stdout = if fields.is_empty() { String::new() } else { Value::Object(fields).to_string() };
        Self { stdout, ..Self::default() }
    }
}
