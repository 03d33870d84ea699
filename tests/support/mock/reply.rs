//! What a script answers.

use std::time::Duration;

use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Reply {
    pub(super) blocks: Vec<Value>,
    pub(super) context: Option<u64>,
    pub(super) output: u64,
    pub(super) delay: Duration,
    pub(super) gap: Duration,
    pub(super) tail: Duration,
    pub(super) status: Option<u16>,
    pub(super) cut_after: Option<usize>,
}

impl Reply {
    pub fn new() -> Self {
        Self {
            blocks: Vec::new(),
            context: None,
            output: 100,
            delay: Duration::ZERO,
            gap: Duration::ZERO,
            // With less, the interactive client writes its transcript sooner than it does with the real API.
            tail: Duration::from_millis(25),
            status: None,
            cut_after: None,
        }
    }

    /// A reply that only says `text`, which ends the turn.
    pub fn say(text: &str) -> Self {
        Self::new().text(text)
    }

    pub fn text(mut self, text: &str) -> Self {
        self.blocks.push(json!({"type": "text", "text": text}));
        self
    }

    pub fn tool(mut self, name: &str, input: Value) -> Self {
        self.blocks.push(json!({"type": "tool_use", "name": name, "input": input}));
        self
    }

    pub fn bash(self, command: &str) -> Self {
        self.tool("Bash", json!({"command": command, "description": "Run a step"}))
    }

    pub fn background_bash(self, command: &str) -> Self {
        self.tool("Bash", json!({"command": command, "description": "Run a task", "run_in_background": true}))
    }

    /// A foreground subagent under `-p`. The interactive client runs every subagent in the background.
    pub fn agent(self, prompt: &str) -> Self {
        self.subagent(prompt, false)
    }

    pub fn background_agent(self, prompt: &str) -> Self {
        self.subagent(prompt, true)
    }

    fn subagent(self, prompt: &str, background: bool) -> Self {
        let input = json!({
            "description": "Do a part",
            "prompt": prompt,
            "subagent_type": "general-purpose",
            "run_in_background": background,
        });
        self.tool("Agent", input)
    }

    /// All input tokens. The default is 20,000, then 1,000 more than the conversation's last.
    pub fn context(self, tokens: u64) -> Self {
        Self { context: Some(tokens), ..self }
    }

    /// Output tokens, 100 by default.
    pub fn output(self, output: u64) -> Self {
        Self { output, ..self }
    }

    /// Milliseconds before the first byte.
    pub fn delay_ms(self, ms: u64) -> Self {
        Self { delay: Duration::from_millis(ms), ..self }
    }

    /// Milliseconds between content blocks.
    pub fn gap_ms(self, ms: u64) -> Self {
        Self { gap: Duration::from_millis(ms), ..self }
    }

    /// Milliseconds between the last block and `message_delta`.
    pub fn tail_ms(self, ms: u64) -> Self {
        Self { tail: Duration::from_millis(ms), ..self }
    }

    /// An HTTP error in place of a message. It is not billed.
    pub fn status(self, status: u16) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Drops the connection after this many blocks. The bill is the input and one output token.
    pub fn cut_after(self, blocks: usize) -> Self {
        Self { cut_after: Some(blocks), ..self }
    }
}
