//! Codex's command hooks. They copy Claude Code's shape, so only the differences are here.

use std::path::PathBuf;

use anyhow::Result;
use rustix::process::getppid;

use super::json::Object;
use super::{Answer, Dispatch, Event, Host, Kind, Reply, ToolCall, Verdict, claude};
use crate::amount::Tokens;
use crate::env;
use crate::meter::follow::rollout;
use crate::meter::layout;

pub const PROGRAM: &str = "codex";
/// What Codex calls an agent that was given no role.
pub const DEFAULT_AGENT: &str = "default";

/// A `/goal` starts turn after turn, unseen by the prompt hook, until the model ends it with this tool.
pub const GOAL_TOOL: &str = "update_goal";

/// Nothing but the model can end a turn.
const END_YOUR_TURN: &str = "Every further tool call is refused, and each costs a request. Call no tool: end your \
    turn now, and say what is done, what is left and the next step. Only if a goal is active, first set it to \
    blocked with update_goal, since nothing can go on until the owner raises the cap.";

/// Where Codex keeps its settings and its rollouts.
pub fn home() -> Option<PathBuf> {
    env::path("CODEX_HOME").or_else(|| Some(std::env::home_dir()?.join(".codex")))
}

/// Codex sets the `CLAUDE_*` variables too, so only the transcript tells: a rollout, or null if it is ephemeral.
pub(super) fn sent(payload: &Object) -> bool {
    match payload.raw("transcript_path").map(|path| path.get()) {
        Some("null") => {
            !payload.text("hook_event_name").is_some_and(|name| name.starts_with(claude::MOD_PREFIX))
        }
        Some(path) => layout::is_rollout(path.as_ref()),
        None => false,
    }
}

pub(super) fn decode(payload: Object<'_>) -> Result<Option<Event<'_>>> {
    let agent = payload.text("agent_id").map(|id| id.parse()).transpose()?;
    let Some(kind) = kind(&payload, agent.is_some()) else { return Ok(None) };
    // In an agent's events this is the agent's own file, or its parent's.
    let transcript = payload.path("transcript_path").filter(|_| agent.is_none());
    let in_turn = matches!(
        kind,
        Kind::Requesting | Kind::Replied { .. } | Kind::ToolRequested { .. } | Kind::ToolsDone { .. }
    );
    let thread = transcript.as_deref().filter(|_| !in_turn).and_then(rollout::thread);
    Ok(Some(Event {
        host: Host::Codex,
        session: payload.text("session_id").unwrap_or_default().parse()?,
        transcript,
        project_dir: payload.path("cwd").unwrap_or_default(),
        agent,
        attended: thread.map(|thread| !thread.headless),
        // Our command starts with `exec`, so no shell stands between.
        client_pid: getppid().map(|pid| pid.as_raw_nonzero().get()),
        kind,
        payload,
    }))
}

fn kind<'a>(payload: &Object<'a>, in_agent: bool) -> Option<Kind<'a>> {
    Some(match &*payload.text("hook_event_name")? {
        // An agent's prompt is its parent's message, and proves nothing about the owner.
        "UserPromptSubmit" if in_agent => return None,
        "UserPromptSubmit" => {
            let text = payload.text("prompt").unwrap_or_default();
            // So does the prompt of a client that an agent has started from its shell.
            command(&text)
                .filter(|_| env::text(env::CODEX_SESSION).is_none())
                .unwrap_or(Kind::Prompt { text })
        }
        "PostToolUse" => Kind::ToolsDone { results: vec![claude::tool_result(payload)] },
        "PreModelRequest" => Kind::Requesting,
        "PostModelRequest" => {
            let count = |name| payload.object("token_usage").get::<Tokens>(name);
            let charge =
                count("input_tokens").map(|input| input + count("output_tokens").unwrap_or_default());
            Kind::Replied { charge, calls: Vec::new() }
        }
        _ => return claude::kind(payload),
    })
}

/// Codex takes no slash command of ours, so they are typed as `tokenstile cap 25M`. A sentence that
/// only starts that way is an ordinary prompt.
fn command(prompt: &str) -> Option<Kind<'static>> {
    let prompt = prompt.trim();
    let line = prompt.strip_prefix("tokenstile ").or_else(|| prompt.strip_prefix('/'))?;
    let words: Vec<_> = line.split_whitespace().take(5).collect();
    let fits = matches!(words[..], ["cap" | "budget" | "fresh"] | ["cap", _] | ["cap", _, "--run", _]);
    fits.then(|| Kind::Command {
        name: words[0].to_owned().into(),
        ours: true,
        arguments: words[1..].join(" ").into(),
    })
}

/// A tool's name runs on from its namespace, which depends on the model.
pub fn dispatch(call: &ToolCall) -> Option<Dispatch> {
    let text = |name| call.input.text(name).filter(|text| !text.is_empty());
    let namespaced = call.name.strip_prefix("collaboration");
    match namespaced.or_else(|| call.name.strip_prefix("multi_agent_v1")).unwrap_or(&call.name) {
        "spawn_agent" => {
            let forks = match text("fork_turns") {
                Some(turns) => !turns.trim().eq_ignore_ascii_case("none"),
                None => namespaced.is_some() || call.input.flag("fork_context"),
            };
            let agent_type = text("agent_type").unwrap_or(DEFAULT_AGENT.into());
            Some(if forks {
                Dispatch::Fork
            } else {
                Dispatch::Agent(crate::text::clip(&agent_type, 80).into())
            })
        }
        "followup_task" | "send_input" => text("target").map(|target| Dispatch::Message(agent_name(&target))),
        _ => None,
    }
}

/// An agent is addressed by its path, such as `/root/tests`, or by the end of it.
pub fn agent_name(path: &str) -> String {
    crate::text::clip(path.rsplit('/').next().unwrap_or(path), 128).into()
}

/// Codex takes an answer with any key that the event does not know for a failed hook, and carries on.
pub(super) fn encode(event: &Event, mut answer: Answer) -> Reply {
    answer.input_changes.clear();
    answer.verdict = match (&event.kind, std::mem::take(&mut answer.verdict)) {
        (Kind::Requesting | Kind::Replied { .. } | Kind::SessionEnded { .. }, _) => return Reply::default(),
        (Kind::ToolRequested { .. }, Verdict::Halt(reason)) => Verdict::Refuse(format!("{reason}\n{END_YOUR_TURN}")),
        (Kind::ToolsDone { .. }, Verdict::Halt(reason)) => {
            answer.to_model.push(format!("{reason}\n{END_YOUR_TURN}"));
            Verdict::Pass
        }
        (Kind::Prompt { .. }, Verdict::Halt(reason)) => Verdict::Refuse(reason),
        (Kind::Command { .. } | Kind::Prompt { .. } | Kind::ToolRequested { .. } | Kind::TurnEnded { .. }, verdict)
        // This ends the turn, where Claude Code would only put the compaction off.
        | (Kind::Compacting { .. }, verdict @ Verdict::Halt(_)) => verdict,
        _ => Verdict::Pass,
    };
    match (&event.kind, &mut answer.verdict) {
        (Kind::ToolRequested { .. }, Verdict::Refuse(reason)) => {
            answer.to_model.drain(..).for_each(|text| *reason += &format!("\n\n{text}"));
        }
        (Kind::TurnEnded { .. } | Kind::Compacting { .. } | Kind::Interrupted, _) => answer.to_model.clear(),
        _ => {}
    }
    let name = event.payload.text("hook_event_name").unwrap_or_default();
    Reply::of(claude::for_hook(event, &name, answer))
}
