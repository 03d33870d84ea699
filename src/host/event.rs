//! What happened, in words that belong to no host.

use std::borrow::Cow;
use std::path::PathBuf;

use super::json::Object;
use crate::amount::Tokens;
use crate::ids::{AgentId, Key, SessionId};

crate::word_enum!(
    #[derive(Default)]
    Host {
        #[default]
        Claude = "claude",
        Codex = "codex",
    }
);

#[derive(Clone, Debug)]
pub struct Event<'a> {
    pub host: Host,
    pub session: SessionId,
    /// The session's main transcript, which may not exist.
    pub transcript: Option<PathBuf>,
    pub project_dir: PathBuf,
    /// The agent it happened in, or `None` on the main thread.
    pub agent: Option<AgentId>,
    /// Whether a person is at the terminal, where the host says.
    pub attended: Option<bool>,
    pub client_pid: Option<i32>,
    pub kind: Kind<'a>,
    /// The payload itself, for a field that only one part reads.
    pub payload: Object<'a>,
}

#[derive(Clone, Debug)]
pub enum Kind<'a> {
    SessionStarted {
        source: Source,
    },
    /// `cleared` when the client goes on in a new session.
    SessionEnded {
        cleared: bool,
    },
    /// A slash command that a person typed. Ours come without the plugin's prefix.
    Command {
        name: Cow<'a, str>,
        ours: bool,
        arguments: Cow<'a, str>,
    },
    /// A person's prompt, a notice or a timer's prompt is about to reach the model.
    Prompt {
        text: Cow<'a, str>,
    },
    ToolRequested {
        call: ToolCall<'a>,
    },
    /// A tool that starts or stops agents has returned.
    ToolReturned {
        call: ToolCall<'a>,
        launch: Option<Launch>,
    },
    /// Every tool of one reply is done, and the next request is about to go out. Codex reports
    /// each tool by itself, so there more may follow.
    ToolsDone {
        results: Vec<ToolResult<'a>>,
    },
    AgentStarted {
        agent_type: Cow<'a, str>,
    },
    /// A turn of the main thread or of an agent ended normally. `continued` if a hook had already
    /// made it go on once; `tasks` is `None` where the host does not list them.
    TurnEnded {
        continued: bool,
        reply: Cow<'a, str>,
        tasks: Option<Vec<BackgroundTask<'a>>>,
        timers: Vec<Timer<'a>>,
    },
    /// A turn ended in an API error.
    TurnFailed,
    Interrupted,
    Compacting {
        automatic: bool,
    },
    /// The client waits for a person: `permission_prompt` or `idle_prompt`.
    Waiting {
        reason: Cow<'a, str>,
    },
    /// From the mod or from Codex: a request is about to go out. Only the mod can stop it.
    Requesting,
    /// From the mod or from Codex: a reply has finished streaming.
    Replied {
        charge: Option<Tokens>,
        calls: Vec<ToolCall<'a>>,
    },
    /// From the mod: an agent is about to start.
    Spawning {
        ticket: Key,
        dispatch: super::Dispatch,
    },
    /// From the mod: an agent's turn is over, however it ended.
    AgentEnded,
    /// From the mod: a message for one part, named `<part>.<what>`; its fields are in the payload.
    Relayed {
        name: Cow<'a, str>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Startup,
    Resume,
    Clear,
    Compact,
    Fork,
}

#[derive(Clone, Debug)]
pub struct ToolCall<'a> {
    /// Empty in the mod's list of a reply's calls.
    pub id: Cow<'a, str>,
    pub name: Cow<'a, str>,
    pub input: Object<'a>,
}

impl<'a> ToolCall<'a> {
    pub fn key(&self) -> Key {
        Key::of(self.id.as_bytes())
    }

    pub fn shell_command(&self) -> Option<Cow<'a, str>> {
        if self.name == "Bash" { self.input.text("command") } else { None }
    }
}

#[derive(Clone, Debug)]
pub struct ToolResult<'a> {
    pub call: ToolCall<'a>,
    /// What the model will read, still as JSON.
    pub response: &'a str,
}

/// The agent that a tool call started, resumed or stopped.
#[derive(Clone, Debug)]
pub struct Launch {
    pub agent: AgentId,
    pub running: bool,
}

#[derive(Clone, Debug)]
pub struct BackgroundTask<'a> {
    pub id: Cow<'a, str>,
    /// `shell`, `monitor`, `subagent`, `workflow` and so on.
    pub kind: Cow<'a, str>,
    pub description: Cow<'a, str>,
}

#[derive(Clone, Debug)]
pub struct Timer<'a> {
    pub schedule: Cow<'a, str>,
    pub prompt: Cow<'a, str>,
}
