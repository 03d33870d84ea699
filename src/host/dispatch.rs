//! Which tool calls start or resume another agent.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::ToolCall;
use crate::ids::SessionId;
use crate::{env, text, wait};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Dispatch {
    /// A fresh agent of this type.
    Agent(String),
    /// An agent that starts from its parent's whole context.
    Fork,
    /// A message to an id or name, which resumes it if it is an agent of ours that has finished.
    Message(String),
    /// A script that starts any number of agents.
    Workflow,
    /// A `claude -p` child. `hookless` if its flags keep our hooks from running in it.
    Headless { session: Option<SessionId>, hookless: bool },
}

impl Dispatch {
    pub const DEFAULT_AGENT: &str = "general-purpose";
    pub const WORKFLOW_AGENT: &str = "workflow-subagent";
    pub const HEADLESS_AGENT: &str = "claude -p";

    /// A shell command can hold several.
    pub fn in_call(call: &ToolCall, project_dir: &Path) -> Vec<Self> {
        let text = |name| call.input.text(name).filter(|text| !text.is_empty());
        Vec::from_iter(match &*call.name {
            "Agent" | "Task" => Some(match text("subagent_type").as_deref() {
                Some("fork") => Self::Fork,
                agent_type => Self::Agent(text::clip(agent_type.unwrap_or(Self::DEFAULT_AGENT), 80).into()),
            }),
            "SendMessage" => text("to").map(|to| Self::Message(text::clip(&to, 128).into())),
            "Workflow" => Some(Self::Workflow),
            "Skill" => text("skill").and_then(|skill| Self::in_skill(&skill, project_dir)),
            name if name != "Bash" => super::codex::dispatch(call),
            _ => {
                let command = call.shell_command().filter(|command| command.contains("claude"));
                return command
                    .iter()
                    .flat_map(|command| wait::invocations(command))
                    .filter_map(headless)
                    .collect();
            }
        })
    }

    /// A skill's call does not say that it forks; its front matter does.
    pub fn in_skill(name: &str, project_dir: &Path) -> Option<Self> {
        let source = skill_files(name.trim_start_matches('/'), project_dir)
            .find_map(|file| text::read_file(&file).ok())?;
        let front_matter = source.trim_start().strip_prefix("---")?.split("\n---").next()?;
        let field = |wanted| {
            let (_, value) = front_matter
                .lines()
                .filter_map(|line| line.split_once(':'))
                .find(|(key, _)| *key == wanted)?;
            Some(value.split(" #").next()?.trim().trim_matches(['"', '\'']))
        };
        (field("context")? == "fork")
            .then(|| Self::Agent(field("agent").unwrap_or(Self::DEFAULT_AGENT).into()))
    }

    /// The type that the host will report when the agent starts.
    pub fn agent_type(&self) -> &str {
        match self {
            Self::Agent(agent_type) => agent_type,
            Self::Fork => "fork",
            Self::Message(_) => "resumed agent",
            Self::Workflow => Self::WORKFLOW_AGENT,
            Self::Headless { .. } => Self::HEADLESS_AGENT,
        }
    }
}

fn skill_files<'a>(name: &'a str, project_dir: &Path) -> impl Iterator<Item = PathBuf> + use<'a> {
    let config = env::claude_config_dir().unwrap_or_default();
    let (roots, name) = match name.split_once(':') {
        // An installed plugin lives in plugins/cache/<marketplace>/<plugin>/<version>.
        Some((plugin, name)) => {
            let markets = subfolders(config.join("plugins/cache"));
            (markets.flat_map(|market| subfolders(market.join(plugin))).collect(), name)
        }
        None => (vec![config, project_dir.join(".claude")], name),
    };
    roots.into_iter().flat_map(move |root| {
        [root.join(format!("skills/{name}/SKILL.md")), root.join(format!("commands/{name}.md"))]
    })
}

fn subfolders(dir: PathBuf) -> impl Iterator<Item = PathBuf> {
    std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn headless(words: Vec<String>) -> Option<Dispatch> {
    let (program, arguments) = words.split_first()?;
    let has = |flags: [&str; 2]| arguments.iter().any(|word| flags.contains(&word.as_str()));
    let session = arguments.iter().enumerate().find_map(|(position, word)| {
        match word.strip_prefix("--session-id")? {
            "" => arguments.get(position + 1)?.parse().ok(),
            joined => joined.strip_prefix('=')?.parse().ok(),
        }
    });
    (Path::new(program).file_stem()? == "claude" && has(["-p", "--print"]))
        .then(|| Dispatch::Headless { session, hookless: has(["--bare", "--safe-mode"]) })
}
