//! What the client asked, in the terms a script needs.

use std::collections::HashMap;
use std::sync::LazyLock;
use std::time::Instant;

use regex::Regex;
use serde_json::Value;

static MARKER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\[\[([A-Za-z0-9_#-]+)\]\]").unwrap());

/// Only a `Turn` reaches the script. The rest are the client's side calls, which the mock answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Turn,
    Compaction,
    Title,
    Suggestion,
    AgentSummary,
    /// `/btw`, a recap, or any other request without tools.
    Other,
}

impl Kind {
    /// Whether the client writes this call's usage to a transcript or a compaction record.
    pub fn is_recorded(self) -> bool {
        matches!(self, Self::Turn | Self::Compaction)
    }

    /// Nothing but its wording marks a side call that carries the conversation's tools.
    fn of(body: &Value) -> Self {
        let asked = text(newest(body), false);
        let known = [
            ("create a detailed summary of", Self::Compaction),
            ("SUGGESTION MODE", Self::Suggestion),
            ("Describe your most recent action", Self::AgentSummary),
            ("side question", Self::Other),
            ("stepped away", Self::Other),
        ];
        match known.into_iter().find(|(phrase, _)| asked.contains(phrase)) {
            Some((_, kind)) => kind,
            None if has_tools(body) => Self::Turn,
            None if format!("{}{}", body["output_config"], body["system"]).contains("title") => Self::Title,
            None => Self::Other,
        }
    }
}

pub struct Request {
    pub kind: Kind,
    pub session: String,
    /// `None` on the main thread.
    pub agent: Option<String>,
    pub parent_agent: Option<String>,
    /// The newest `[[name]]` on the user's side, or empty. Tool results do not count: they echo prompts.
    pub marker: String,
    /// How many turn requests this session and agent made before. A retry counts.
    pub step: usize,
    pub headers: HashMap<String, String>,
    pub body: Value,
    pub arrived: Instant,
}

impl Request {
    pub(super) fn new(headers: HashMap<String, String>, body: Value) -> Self {
        let header = |name: &str| headers.get(&format!("x-claude-code-{name}-id")).cloned();
        let prompts = text(messages(&body).iter().filter(|message| message["role"] != "assistant"), false);
        Self {
            kind: Kind::of(&body),
            session: header("session").unwrap_or_default(),
            agent: header("agent"),
            parent_agent: header("parent-agent"),
            marker: MARKER.captures_iter(&prompts).last().map(|found| found[1].into()).unwrap_or_default(),
            step: 0,
            headers,
            body,
            arrived: Instant::now(),
        }
    }

    pub fn is_main(&self) -> bool {
        self.agent.is_none()
    }

    /// All text since the model last spoke, tool results and system messages included.
    pub fn newest_text(&self) -> String {
        text(newest(&self.body), true)
    }

    /// The text of the whole conversation, without the system prompt.
    pub fn full_text(&self) -> String {
        text(messages(&self.body), true)
    }
}

/// One line, where the body would fill pages.
impl std::fmt::Debug for Request {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, session, marker, step, .. } = self;
        let agent = self.agent.as_deref().unwrap_or("main");
        write!(
            f,
            "{kind:?} {session:.8}/{agent} [[{marker}]] step {step}: {:.300}",
            format!("{:?}", self.newest_text())
        )
    }
}

pub(super) fn has_tools(body: &Value) -> bool {
    !body["tools"][0].is_null()
}

fn messages(body: &Value) -> &[Value] {
    body["messages"].as_array().map_or(&[], Vec::as_slice)
}

fn newest(body: &Value) -> &[Value] {
    messages(body).rsplit(|message| message["role"] == "assistant").next().unwrap_or_default()
}

/// Messages, content blocks and tool results all nest through `content`.
fn text<'a>(items: impl IntoIterator<Item = &'a Value>, with_results: bool) -> String {
    let of = |item: &Value| match (&item["text"], &item["content"]) {
        _ if item["type"] == "tool_result" && !with_results => None,
        (Value::String(text), _) | (_, Value::String(text)) => Some(text.clone()),
        (_, Value::Array(blocks)) => Some(text(blocks.as_slice(), with_results)),
        _ => None,
    };
    items.into_iter().filter_map(of).collect::<Vec<_>>().join("\n")
}
