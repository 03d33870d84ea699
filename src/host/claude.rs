//! Claude Code's command hooks, and the messages of our mod, which copy their shape.

use anyhow::Result;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::json::Object;
use super::{
    Answer, BackgroundTask, Dispatch, Event, Host, Kind, Launch, Reply, Source, Timer, ToolCall, ToolResult,
    Verdict,
};
use crate::env;
use crate::ids::Key;
use crate::meter::Usage;

const COMMAND_PREFIX: &str = "tokenstile:";
pub(super) const MOD_PREFIX: &str = "mod:";

pub fn decode(payload: Object<'_>) -> Result<Option<Event<'_>>> {
    let Some(kind) = kind(&payload) else { return Ok(None) };
    Ok(Some(Event {
        host: Host::Claude,
        session: payload.text("session_id").unwrap_or_default().parse()?,
        transcript: payload.path("transcript_path"),
        project_dir: env::path(env::CLAUDE_PROJECT_DIR).or_else(|| payload.path("cwd")).unwrap_or_default(),
        agent: payload.text("agent_id").map(|id| id.parse()).transpose()?,
        attended: env::text(env::CLAUDE_ATTENDED).map(|value| value == "1"),
        client_pid: env::text(env::CLAUDE_PID).and_then(|pid| pid.parse().ok()),
        kind,
        payload,
    }))
}

pub(super) fn kind<'a>(payload: &Object<'a>) -> Option<Kind<'a>> {
    let text = |name| payload.text(name).unwrap_or_default();
    Some(match &*payload.text("hook_event_name")? {
        "SessionStart" => Kind::SessionStarted {
            source: match &*text("source") {
                "resume" => Source::Resume,
                "clear" => Source::Clear,
                "compact" => Source::Compact,
                "fork" => Source::Fork,
                _ => Source::Startup,
            },
        },
        "SessionEnd" => Kind::SessionEnded { cleared: text("reason") == "clear" },
        "UserPromptExpansion" => {
            let name = text("command_name");
            let ours = name.strip_prefix(COMMAND_PREFIX).map(|name| name.to_owned().into());
            Kind::Command {
                ours: ours.is_some(),
                name: ours.unwrap_or(name),
                arguments: text("command_args"),
            }
        }
        "UserPromptSubmit" => Kind::Prompt { text: text("prompt") },
        "PreToolUse" => Kind::ToolRequested { call: tool_call(payload) },
        "PostToolUse" => Kind::ToolReturned { call: tool_call(payload), launch: launch(payload) },
        "PostToolBatch" => {
            Kind::ToolsDone { results: payload.objects("tool_calls").iter().map(tool_result).collect() }
        }
        "SubagentStart" => Kind::AgentStarted { agent_type: text("agent_type") },
        // Compaction ends with a SubagentStop for an agent that never started.
        "SubagentStop" if text("agent_type").is_empty() => return None,
        "Stop" | "SubagentStop" => Kind::TurnEnded {
            continued: payload.flag("stop_hook_active"),
            reply: text("last_assistant_message"),
            tasks: payload
                .get::<Vec<Object>>("background_tasks")
                .map(|tasks| tasks.iter().map(task).collect()),
            timers: payload.objects("session_crons").iter().map(timer).collect(),
        },
        "StopFailure" => Kind::TurnFailed,
        "Interrupt" => Kind::Interrupted,
        "PreCompact" => Kind::Compacting { automatic: text("trigger") == "auto" },
        "Notification" => Kind::Waiting { reason: text("notification_type") },
        "mod:requesting" => Kind::Requesting,
        "mod:replied" => Kind::Replied {
            charge: payload.get::<Usage>("usage").map(|usage| usage.charge()),
            calls: payload.objects("tool_calls").iter().map(tool_call).collect(),
        },
        // A resumed agent has its history, so the request that follows is priced better than its spawn.
        "mod:spawning" if payload.raw("resume").is_some() => return None,
        "mod:spawning" => spawning(payload),
        "mod:agent-ended" => Kind::AgentEnded,
        other => Kind::Relayed { name: other.strip_prefix(MOD_PREFIX)?.to_owned().into() },
    })
}

fn spawning<'a>(payload: &Object<'a>) -> Kind<'a> {
    let text = |name| payload.text(name).unwrap_or_default();
    let call = Key::of(text("tool_use_id").as_bytes());
    // All the agents of a workflow share its tool call.
    let (ticket, dispatch) = match payload.raw("workflow") {
        Some(place) => (call.and(place.get()), Dispatch::Agent(Dispatch::WORKFLOW_AGENT.into())),
        None if payload.flag("fork") => (call, Dispatch::Fork),
        None => (call, Dispatch::Agent(text("agent_type").into())),
    };
    Kind::Spawning { ticket, dispatch }
}

fn tool_call<'a>(fields: &Object<'a>) -> ToolCall<'a> {
    let text = |name| fields.text(name).unwrap_or_default();
    ToolCall { id: text("tool_use_id"), name: text("tool_name"), input: fields.object("tool_input") }
}

pub(super) fn tool_result<'a>(fields: &Object<'a>) -> ToolResult<'a> {
    ToolResult { call: tool_call(fields), response: fields.raw("tool_response").map_or("", RawValue::get) }
}

fn launch(payload: &Object) -> Option<Launch> {
    let response = payload.object("tool_response");
    if let Some(agent) = response.get("resumedAgentId") {
        return Some(Launch { agent, running: true });
    }
    let running = matches!(response.text("status").as_deref(), Some("async_launched" | "teammate_spawned"))
        || response.flag("background");
    Some(Launch { agent: response.get("agentId").or_else(|| response.get("task_id"))?, running })
}

fn task<'a>(fields: &Object<'a>) -> BackgroundTask<'a> {
    let text = |name| fields.text(name).unwrap_or_default();
    BackgroundTask { id: text("id"), kind: text("type"), description: text("description") }
}

fn timer<'a>(fields: &Object<'a>) -> Timer<'a> {
    let text = |name| fields.text(name).unwrap_or_default();
    Timer { schedule: text("schedule"), prompt: text("prompt") }
}

pub fn encode(event: &Event, answer: Answer) -> Reply {
    let name = event.payload.text("hook_event_name").unwrap_or_default();
    if let Kind::SessionEnded { .. } = event.kind {
        // A failed SessionEnd hook is the only way onto the stderr of a `-p` run.
        let stderr = answer.to_user.join("\n");
        return Reply { exit_code: u8::from(!stderr.is_empty()), stderr, ..Reply::default() };
    }
    let fields = if name.starts_with(MOD_PREFIX) { for_mod(answer) } else { for_hook(event, &name, answer) };
    Reply::of(fields)
}

fn for_mod(answer: Answer) -> Map<String, Value> {
    let mut fields = answer.to_mod;
    if let Verdict::Refuse(reason) | Verdict::Halt(reason) = answer.verdict {
        fields.insert("refuse".into(), reason.into());
    }
    insert_joined(&mut fields, "toModel", &answer.to_model);
    insert_joined(&mut fields, "toUser", &answer.to_user);
    fields
}

pub(super) fn for_hook(event: &Event, name: &str, answer: Answer) -> Map<String, Value> {
    let (mut fields, mut specific) = (Map::new(), Map::new());
    match (answer.verdict, &event.kind) {
        (Verdict::Pass, Kind::ToolRequested { .. }) if !answer.input_changes.is_empty() => {
            // The client replaces the whole input, so the untouched fields must go back too.
            if let Some(mut input) = event.payload.get::<Map<_, _>>("tool_input") {
                input.extend(answer.input_changes);
                specific.insert("updatedInput".into(), input.into());
            }
        }
        (Verdict::Pass, _) => {}
        (Verdict::Refuse(reason) | Verdict::Halt(reason), Kind::ToolRequested { .. }) => {
            specific.insert("permissionDecision".into(), "deny".into());
            specific.insert("permissionDecisionReason".into(), reason.into());
        }
        (Verdict::Refuse(reason), kind) => {
            fields.insert("decision".into(), "block".into());
            fields.insert("reason".into(), reason.into());
            if let (Kind::Command { ours: true, .. }, Host::Claude) = (kind, event.host) {
                specific.insert("suppressOriginalPrompt".into(), true.into());
            }
        }
        (Verdict::Halt(reason), _) => {
            fields.insert("continue".into(), false.into());
            fields.insert("stopReason".into(), reason.into());
        }
    }
    insert_joined(&mut specific, "additionalContext", &answer.to_model);
    insert_joined(&mut fields, "systemMessage", &answer.to_user);
    if !specific.is_empty() {
        specific.insert("hookEventName".into(), json!(name));
        fields.insert("hookSpecificOutput".into(), specific.into());
    }
    fields
}

fn insert_joined(fields: &mut Map<String, Value>, name: &str, texts: &[String]) {
    if !texts.is_empty() {
        fields.insert(name.into(), texts.join("\n\n").into());
    }
}
