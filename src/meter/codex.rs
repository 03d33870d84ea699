//! One line of a Codex rollout, to what it records.
//!
//! A fork or a subagent may repeat its parent's lines. A [`Response`] names the thread that paid,
//! so it counts only where that is the thread of the file's first [`Line::Meta`].

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use super::scan::{Quoted, Scanner, word};
use super::{Call, Usage, joined};
use crate::clock::{Span, Time};
use crate::ids::Key;

/// A `token_usage_record`: one billed response.
#[derive(Debug)]
pub struct Response<'a> {
    /// `usage.input` is uncached, as it is for Claude.
    pub call: Call,
    pub thread: Cow<'a, str>,
    pub model: Option<Cow<'a, str>>,
}

#[derive(Debug)]
pub struct Meta<'a> {
    pub thread: Cow<'a, str>,
    /// The root thread, or the parent where an older client names no root.
    pub session: Cow<'a, str>,
    pub cwd: Cow<'a, str>,
    /// `None` for a root thread.
    pub agent_type: Option<Cow<'a, str>>,
    /// Started by another thread's `spawn_agent`, which may hand its history on.
    pub spawned: bool,
    /// The thread whose history it begins with.
    pub origin: Option<Cow<'a, str>>,
    /// Whether commands are recorded as they ran, beside the calls that asked for them.
    pub paginated: bool,
}

/// The use of one of an account's limits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Limit {
    pub window: Span,
    pub used_percent: f64,
    pub resets: Option<Time>,
}

#[derive(Debug)]
pub enum Line<'a> {
    Meta(Meta<'a>),
    Response(Response<'a>),
    /// A `token_count`: all that older clients wrote. It is re-sent and replayed, so it is no bill.
    Counter {
        total: Option<Usage>,
        last: Option<Usage>,
        limits: [Option<Limit>; 2],
    },
    Turn {
        id: Option<Cow<'a, str>>,
        model: Option<Cow<'a, str>>,
    },
    Prompt(Cow<'a, str>),
    /// A shell command, as the model asked for it or as it `ran`.
    Command {
        text: Cow<'a, str>,
        ran: bool,
    },
    /// The native sleep tool, or a timer in a JavaScript cell.
    Sleep,
    Compacted,
    Other,
    Damaged,
}

/// `None` for a line that bills nothing.
pub fn response(text: &[u8]) -> Option<Response<'_>> {
    if let (Line::Response(response), _) = line(text) { Some(response) } else { None }
}

/// What a line records, and when.
pub fn line(text: &[u8]) -> (Line<'_>, Option<Time>) {
    let mut json = Scanner::new(text);
    match json.peek() {
        0 => return (Line::Other, None),
        b'{' => json.object(),
        _ => return (Line::Damaged, None),
    };
    let (mut timestamp, mut kind, mut payload) = (None, None, None);
    while let Some(key) = json.key() {
        match key {
            b"timestamp" => timestamp = json.text(),
            b"type" => kind = json.text(),
            b"payload" if kind.is_some() && !matters(word(kind), json) => {
                return (if joined::hides_counts(text) { Line::Damaged } else { Line::Other }, None);
            }
            b"payload" => payload = Some(Scanner::new(json.raw())),
            _ => json.skip(),
        }
    }
    if !json.finished() {
        return (Line::Damaged, None);
    }
    let line = payload.and_then(|payload| read(word(kind), payload)).unwrap_or(Line::Other);
    (line, timestamp.and_then(Quoted::time))
}

/// Tool output is most of a rollout, and is known by its first bytes.
fn matters(kind: &[u8], payload: Scanner) -> bool {
    let inner = || word(payload.text_at(&["type"]));
    match kind {
        b"session_meta" | b"token_usage_record" | b"turn_context" | b"compacted" => true,
        b"event_msg" => {
            matches!(inner(), b"token_count" | b"task_started" | b"user_message" | b"item_completed")
        }
        b"response_item" => matches!(inner(), b"function_call" | b"custom_tool_call" | b"local_shell_call"),
        _ => false,
    }
}

fn read<'a>(kind: &[u8], payload: Scanner<'a>) -> Option<Line<'a>> {
    let text = |path: &[&str]| payload.text_at(path).map(Quoted::decode);
    let inner =
        if matches!(kind, b"event_msg" | b"response_item") { word(payload.text_at(&["type"])) } else { kind };
    Some(match inner {
        b"session_meta" => Line::Meta(meta(payload)?),
        b"token_usage_record" => {
            let (thread, usage) =
                (text(&["thread_id"]).unwrap_or_default(), usage(&mut payload.find(&["usage"])?)?);
            let id = payload.text_at(&["response_id"]).map_or(payload.rest(), Quoted::bytes);
            let call = Call { key: Key::of(&*thread).and(id), usage };
            Line::Response(Response { call, thread, model: text(&["model"]) })
        }
        b"token_count" => counter(payload),
        b"task_started" => Line::Turn { id: text(&["turn_id"]), model: None },
        b"turn_context" => Line::Turn { id: text(&["turn_id"]), model: text(&["model"]) },
        b"user_message" => Line::Prompt(text(&["message"]).unwrap_or_default()),
        b"compacted" => Line::Compacted,
        b"item_completed" => match word(payload.text_at(&["item", "type"])) {
            b"CommandExecution" => {
                Line::Command { text: script(payload.find(&["item", "command"])?)?, ran: true }
            }
            b"UserMessage" => {
                let mut blocks = payload.find(&["item", "content"])?.items();
                Line::Prompt(
                    blocks.find_map(|block| block.text_at(&["text"])).map(Quoted::decode).unwrap_or_default(),
                )
            }
            _ => return None,
        },
        b"local_shell_call" => {
            Line::Command { text: script(payload.find(&["action", "command"])?)?, ran: false }
        }
        b"function_call" | b"custom_tool_call" => match word(payload.text_at(&["name"])) {
            b"sleep" => Line::Sleep,
            b"exec" if text(&["input"])?.contains("setTimeout(") => Line::Sleep,
            b"exec_command" | b"shell" | b"shell_command" => {
                let arguments = text(&["arguments"])?;
                let arguments = Scanner::new(arguments.as_bytes());
                let command = arguments.find(&["cmd"]).or_else(|| arguments.find(&["command"]))?;
                Line::Command { text: script(command)?.into_owned().into(), ran: false }
            }
            _ => return None,
        },
        _ => return None,
    })
}

fn meta(payload: Scanner<'_>) -> Option<Meta<'_>> {
    let text = |path: &[&str]| payload.text_at(path).map(Quoted::decode);
    let thread = text(&["id"])?;
    let subagent = payload.find(&["source", "subagent"]);
    let spawn = |name| subagent?.text_at(&["thread_spawn", name]).map(Quoted::decode);
    let agent_type = subagent.map(|mut subagent| {
        spawn("agent_role").or_else(|| subagent.text().map(Quoted::decode)).unwrap_or("default".into())
    });
    let parent = || text(&["parent_thread_id"]).or_else(|| spawn("parent_thread_id"));
    Some(Meta {
        session: text(&["session_id"]).or_else(parent).unwrap_or_else(|| thread.clone()),
        thread,
        cwd: text(&["cwd"]).unwrap_or_default(),
        agent_type,
        spawned: subagent.and_then(|subagent| subagent.find(&["thread_spawn"])).is_some(),
        origin: text(&["forked_from_id"]).or_else(|| text(&["history_base", "thread_id"])),
        paginated: word(payload.text_at(&["history_mode"])) == b"paginated",
    })
}

/// A command as one string, or as `["bash", "-lc", script]` and the like.
fn script(mut command: Scanner<'_>) -> Option<Cow<'_, str>> {
    if command.peek() == b'"' {
        return command.text().map(Quoted::decode);
    }
    let mut words: Vec<_> = command.items().filter_map(|mut word| word.text()).map(Quoted::decode).collect();
    match &words[..] {
        [_, flag, _] if matches!(&**flag, "-c" | "-lc") => words.pop(),
        _ => shlex::try_join(words.iter().map(|word| &**word)).ok().map(Cow::Owned),
    }
}

fn counter(mut payload: Scanner<'_>) -> Line<'_> {
    let (mut total, mut last, mut limits) = (None, None, [None; 2]);
    payload.object();
    while let Some(section) = payload.key() {
        let is_object = payload.object();
        while is_object && let Some(key) = payload.key() {
            match (section, key) {
                (b"info", b"total_token_usage") => total = usage(&mut payload),
                (b"info", b"last_token_usage") => last = Some(usage(&mut payload).unwrap_or_default()),
                (b"rate_limits", b"primary") => limits[0] = limit(Scanner::new(payload.raw())),
                (b"rate_limits", b"secondary") => limits[1] = limit(Scanner::new(payload.raw())),
                _ => payload.skip(),
            }
        }
    }
    Line::Counter { total, last, limits }
}

fn limit(json: Scanner) -> Option<Limit> {
    let number = |name| json.find(&[name])?.number();
    Some(Limit {
        used_percent: number("used_percent")?,
        window: Span((number("window_minutes")? * 60e3) as u64),
        resets: number("resets_at").map(|seconds| Time((seconds * 1e3) as u64)),
    })
}

/// `None` if it bills nothing. Codex counts cached tokens inside `input_tokens`.
fn usage(json: &mut Scanner) -> Option<Usage> {
    let mut usage = Usage::default();
    let is_object = json.object();
    while is_object && let Some(key) = json.key() {
        match key {
            b"input_tokens" => usage.input = json.tokens(),
            b"cached_input_tokens" | b"cache_read_input_tokens" => usage.cache_read = json.tokens(),
            b"cache_write_input_tokens" => usage.cache_write = json.tokens(),
            b"output_tokens" => usage.output = json.tokens(),
            _ => json.skip(),
        }
    }
    usage.input = usage.input - usage.cache_read - usage.cache_write;
    (!usage.charge().is_zero()).then_some(usage)
}
