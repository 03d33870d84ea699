//! One line of a Claude Code transcript, to the calls that it records.

mod record;

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem::{self, Finder};
pub use record::usage;
pub(super) use record::{Kind, Record};

use super::joined::Damaged;
use super::scan::{Quoted, Scanner, word};
use super::{Call, Usage};
use crate::amount::Tokens;
use crate::host::ToolCall;
use crate::ids::Key;

/// A line that records a billed response. One response has a line for each content block.
#[derive(Debug)]
pub struct Response<'a> {
    pub call: Call,
    /// Calls to another model that were billed on top, such as the advisor's.
    pub extra_calls: Vec<Call>,
    /// The size of the conversation after this response: what the next request starts from.
    pub size: Usage,
    /// A fork's copy of a response that another session paid for.
    pub copied: bool,
    pub tool_calls: Vec<ToolCall<'a>>,
}

/// `None` for a line that bills nothing.
pub fn response(line: &[u8]) -> Option<Response<'_>> {
    checked_response(line).ok()?
}

pub(super) fn checked_response(line: &[u8]) -> Result<Option<Response<'_>>, Damaged> {
    let mut record = Record::default();
    match record.read(line) {
        Kind::Response | Kind::CompactionCame => {}
        Kind::Damaged => return Err(Damaged),
        _ => return Ok(None),
    }
    let call = record.call();
    let mut extra_calls = Vec::new();
    let size = record.iterate(call.key, |extra, _| extra_calls.push(extra));
    let tool_calls = record.tool_uses().map(|block| {
        let text = |name| block.text_at(&[name]).map(Quoted::decode).unwrap_or_default();
        let input = block.find(&["input"]).and_then(|mut input| serde_json::from_slice(input.raw()).ok());
        ToolCall { id: text("id"), name: text("name"), input: input.unwrap_or_default() }
    });
    Ok(Some(Response { call, extra_calls, size, copied: record.copied(), tool_calls: tool_calls.collect() }))
}

impl<'a> Record<'a> {
    pub(super) fn message_key(&self) -> Key {
        Key::of(word(self.id.or(self.request).or(self.uuid)))
    }

    pub(super) fn call(&self) -> Call {
        // A gateway may drop the request id and reuse one message id, so the prompt's size tells calls apart.
        let key = match self.request {
            Some(request) => self.message_key().and(request.bytes()),
            None => self.usage.prompt_key(self.message_key()),
        };
        Call { key, usage: self.usage }
    }

    /// Hands over each call that the top-level usage leaves out, with its model, and returns the
    /// usage of the last pass over the conversation.
    pub(super) fn iterate(&self, key: Key, mut extra: impl FnMut(Call, Option<Quoted<'a>>)) -> Usage {
        static PASS: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"type\""));
        let mut size = self.usage;
        // Nearly every response lists no pass, or one that only repeats the top level.
        let Some(first) = PASS.find(self.iterations) else { return size };
        let rest = &self.iterations[first + PASS.needle().len()..];
        if rest.starts_with(b":\"message\"") && PASS.find(rest).is_none() {
            return size;
        }
        for (position, iteration) in (0u64..).zip(Scanner::new(self.iterations).items()) {
            let (usage, _) = record::usage(&mut { iteration });
            match word(iteration.text_at(&["type"])) {
                _ if usage.charge().is_zero() => {}
                b"advisor_message" | b"compaction" => {
                    extra(
                        Call { key: key.and(position.to_le_bytes()), usage },
                        iteration.text_at(&["model"]),
                    );
                }
                _ => size = usage,
            }
        }
        size
    }

    fn tool_uses(&self) -> impl Iterator<Item = Scanner<'a>> + use<'a> {
        Scanner::new(self.content).items().filter(|block| word(block.text_at(&["type"])) == b"tool_use")
    }

    /// Hands over the id and text of each shell command that was not sent to the background.
    pub(super) fn foreground_commands(&self, mut each: impl FnMut(Key, &str)) {
        static BASH: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"Bash\""));
        let mut json = Scanner::new(self.content);
        let is_list = BASH.find(self.content).is_some() && json.array();
        while is_list && json.item() {
            let (mut id, mut name, mut command, mut background) = (None, None, None, false);
            let is_object = json.object();
            while is_object && let Some(key) = json.key() {
                match key {
                    b"id" => id = json.text(),
                    b"name" => name = json.text(),
                    b"input" => {
                        let is_object = json.object();
                        while is_object && let Some(key) = json.key() {
                            match key {
                                b"command" => command = json.text(),
                                b"run_in_background" => {
                                    background = matches!(json.raw(), b"true" | b"\"true\"")
                                }
                                _ => json.skip(),
                            }
                        }
                    }
                    _ => json.skip(),
                }
            }
            if let (b"Bash", Some(command), false) = (word(name), command, background) {
                each(self.message_key().and(word(id)), &command.decode());
            }
        }
    }

    /// The words of a prompt: the content itself, or its last block of text.
    pub(super) fn prompt(&self) -> Cow<'a, str> {
        let content = Scanner::new(self.content);
        let blocks = content.items().filter_map(|block| block.text_at(&["text"]));
        blocks.last().or_else(|| { content }.text()).map(Quoted::decode).unwrap_or_default()
    }
}

/// What a finished subagent's result says about it.
pub(super) struct AgentResult<'a> {
    pub agent: Quoted<'a>,
    pub agent_type: Option<Quoted<'a>>,
    pub last_call: Usage,
    pub timestamp: Option<Quoted<'a>>,
}

pub(super) fn agent_result(line: &[u8]) -> Option<AgentResult<'_>> {
    memmem::rfind(line, b"\"totalTokens\"")?;
    let result = Scanner::new(line).find(&["toolUseResult"])?;
    Some(AgentResult {
        agent: result.text_at(&["agentId"])?,
        agent_type: result.text_at(&["agentType"]),
        last_call: record::usage(&mut result.find(&["usage"])?).0,
        timestamp: Scanner::new(line).text_at(&["timestamp"]),
    })
}

/// When the count of a `cost-state` line began, and its total over all models.
pub(super) fn closing(line: &[u8]) -> Option<(u64, Tokens)> {
    const KINDS: [&str; 4] =
        ["inputTokens", "cacheCreationInputTokens", "cacheReadInputTokens", "outputTokens"];
    let (mut models, mut total) = (Scanner::new(line).find(&["modelUsage"])?, Tokens::ZERO);
    models.object().then_some(())?;
    while models.key().is_some() {
        let model = Scanner::new(models.raw());
        total += KINDS.iter().filter_map(|kind| Some(model.find(&[kind])?.tokens())).sum();
    }
    let started = Scanner::new(line).find(&["startTime"]).and_then(|mut time| time.number());
    Some((started.unwrap_or_default() as u64, total))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(input: &[u8]) -> Vec<u8> {
        let head = br#"{"message":{"id":"m","role":"assistant","content":[{"type":"tool_use","id":"t","name":"Bash","input":"#;
        let tail =
            br#"}],"stop_reason":null,"usage":{"input_tokens":3,"output_tokens":4}},"type":"assistant"}"#;
        [head, input, tail, b"\r\n"].concat()
    }

    #[test]
    fn no_tool_input_changes_the_count() {
        let deep = ["[".repeat(100_000), "]".repeat(100_000)].concat();
        for input in [
            &b"null"[..],
            b"\"text\"",
            br#"{"command":null,"timeout":"soon","id":null,"model":null}"#,
            b"{\"command\":\"echo \\ud83d \xb2 \\\\\"}",
            br#"{"a":[],"stop_reason":"x","usage":{"input_tokens":999}}"#,
            deep.as_bytes(),
        ] {
            let line = line(input);
            let response = response(&line).unwrap();
            assert_eq!(response.call.usage.charge(), Tokens(7));
            assert_eq!(response.tool_calls.iter().map(|call| &*call.id).collect::<Vec<_>>(), ["t"]);
        }
    }

    #[test]
    fn usage_may_stand_anywhere_and_give_cache_writes_by_lifetime() {
        let line = br#"{"message":{"role":"assistant","content":[],"usage":{"cache_creation_input_tokens":0,
            "cache_creation":{"ephemeral_5m_input_tokens":2,"ephemeral_1h_input_tokens":5}},"notes":[],"stop_reason":null}}"#;
        assert_eq!(response(line).unwrap().call.usage.cache_write, Tokens(7));
    }

    #[test]
    fn a_line_cut_anywhere_bills_nothing() {
        let line = line(br#"{"command":"ls"}"#);
        assert!((0..line.len() - 2).all(|cut| response(&line[..cut]).is_none()));
    }
}
