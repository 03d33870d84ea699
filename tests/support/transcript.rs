//! Transcripts written as the client writes them, for tests that do without it.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use uuid::Uuid;

use super::{Sandbox, Usage};

/// One response of the model.
#[derive(Clone, Debug)]
pub struct Message {
    id: String,
    model: String,
    usage: Usage,
    timestamp: Option<String>,
    tool_uses: Vec<String>,
}

impl Message {
    pub fn new(id: &str, context: u64, output: u64) -> Self {
        let usage = Usage::new(context, output);
        Self { id: id.into(), model: "claude-opus-5-6".into(), usage, timestamp: None, tool_uses: Vec::new() }
    }

    pub fn tool(mut self, id: &str, name: &str, input: Value) -> Self {
        let (id, name) = (json!(id), json!(name));
        self.tool_uses.push(format!(r#"{{"type":"tool_use","id":{id},"name":{name},"input":{input}}}"#));
        self
    }

    pub fn model(self, model: &str) -> Self {
        Self { model: model.into(), ..self }
    }

    /// An RFC 3339 time, in place of the moment of writing.
    pub fn at(self, timestamp: &str) -> Self {
        Self { timestamp: Some(timestamp.into()), ..self }
    }
}

pub struct Transcript {
    pub path: PathBuf,
    session: String,
    agent: Option<String>,
    cwd: PathBuf,
}

impl Transcript {
    pub fn append(&self, message: Message) -> &Self {
        self.append_raw(self.lines(&message))
    }

    /// Appends the bytes as they are, such as half a line.
    pub fn append_raw(&self, bytes: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path.parent().unwrap()).unwrap();
        let mut file = OpenOptions::new().create(true).append(true).open(&self.path).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
        self
    }

    /// A line for each content block, all with the same usage.
    pub fn lines(&self, message: &Message) -> String {
        if message.tool_uses.is_empty() {
            return self.line(message, 0, r#"{"type":"text","text":"Done."}"#);
        }
        message.tool_uses.iter().enumerate().map(|(index, block)| self.line(message, index, block)).collect()
    }

    /// Spelled out because `json!` sorts keys, and a reader that searches bytes sees their order.
    fn line(&self, message: &Message, index: usize, block: &str) -> String {
        let Message { id, model, usage: Usage { input, cache_write, cache_read, output }, .. } = message;
        let (session, cwd, uuid) = (&self.session, json!(self.cwd), Uuid::new_v4());
        let side = self.agent.as_ref().map_or("false".into(), |agent| format!(r#"true,"agentId":"{agent}""#));
        let stop = if message.tool_uses.is_empty() { "end_turn" } else { "tool_use" };
        let time = message.timestamp.clone().unwrap_or_else(|| format!("{:.3}", jiff::Timestamp::now()));
        [
            format!(r#"{{"parentUuid":null,"isSidechain":{side},"message":{{"model":"{model}","id":"{id}""#),
            format!(r#""type":"message","role":"assistant","content":[{block}],"stop_reason":"{stop}""#),
            format!(r#""stop_sequence":null,"usage":{{"input_tokens":{input}"#),
            format!(r#""cache_creation_input_tokens":{cache_write},"cache_read_input_tokens":{cache_read}"#),
            format!(r#""output_tokens":{output},"service_tier":"standard""#),
            format!(r#""cache_creation":{{"ephemeral_1h_input_tokens":0,"ephemeral_5m_input_tokens":{cache_write}}}"#),
            format!(r#""iterations":[]}}}},"apiBlockIndex":{index},"requestId":"req_{id}","type":"assistant""#),
            format!(r#""uuid":"{uuid}","timestamp":"{time}","cwd":{cwd},"sessionId":"{session}""#),
            "\"version\":\"2.1.358\"}\n".into(),
        ]
        .join(",")
    }
}

impl Sandbox {
    /// Where the client keeps the main conversation of `session`.
    pub fn transcript(&self, session: &str) -> PathBuf {
        self.claude_config().join("projects").join(slug(&self.project())).join(format!("{session}.jsonl"))
    }

    pub fn main_transcript(&self, session: &str) -> Transcript {
        Transcript {
            path: self.transcript(session),
            session: session.into(),
            agent: None,
            cwd: self.project(),
        }
    }

    pub fn agent_transcript(&self, session: &str, agent: &str) -> Transcript {
        let path = self.transcript(session).with_extension("").join(format!("subagents/agent-{agent}.jsonl"));
        Transcript { path, agent: Some(agent.into()), ..self.main_transcript(session) }
    }
}

/// The name that the client gives to a project's directory.
pub fn slug(path: &Path) -> String {
    path.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-")
}
