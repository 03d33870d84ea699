//! The fields of one transcript line, found without reading the text around them.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use crate::amount::Tokens;
use crate::meter::scan::{Quoted, Scanner, word};
use crate::meter::{Usage, joined};

/// What follows a response's content as the client writes it.
static AFTER_CONTENT: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"],\"stop_reason\":"));
/// What opens a response's line. A leap over it would end in a second record, after a torn one.
static OPENING: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"\"parentUuid\""));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Response,
    /// A subagent's response, repeated in its parent's file by an older client.
    Echo,
    /// A compaction's request, which names the model.
    CompactionSent,
    CompactionCame,
    /// The boundary that a compaction leaves in the conversation.
    Compacted,
    Prompt,
    ToolResult,
    /// The client's own running total, written as it leaves a session.
    Closing,
    Other,
    Damaged,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Record<'a> {
    pub uuid: Option<Quoted<'a>>,
    pub timestamp: Option<Quoted<'a>>,
    pub session: Option<Quoted<'a>>,
    pub cwd: Option<Quoted<'a>>,
    pub agent: Option<Quoted<'a>>,
    pub sidechain: bool,
    /// Text that the client added, which nobody typed.
    pub meta: bool,
    pub turn_origin: Option<Quoted<'a>>,
    /// Copied by `/branch`.
    pub branched: bool,
    pub paid_by: Option<Quoted<'a>>,
    pub request: Option<Quoted<'a>>,
    pub id: Option<Quoted<'a>>,
    pub model: Option<Quoted<'a>>,
    pub content: &'a [u8],
    pub usage: Usage,
    pub iterations: &'a [u8],
}

impl<'a> Record<'a> {
    /// Fills in the fields. Those of an `Other` or `ToolResult` line are not all read.
    pub fn read(&mut self, line: &'a [u8]) -> Kind {
        // The leap over the content may land inside a tool's input, and then the brackets do not close.
        let mut kind = self.walk(Scanner::new(line), true);
        if kind == Kind::Damaged {
            *self = Self::default();
            kind = self.walk(Scanner::new(line), false);
        }
        match kind {
            Kind::Other | Kind::ToolResult if joined::hides_counts(line) => Kind::Damaged,
            kind => kind,
        }
    }

    /// A fork's copy of a line that belongs to another session.
    pub fn copied(&self) -> bool {
        self.branched || self.paid_by.is_some() && self.paid_by != self.session
    }

    fn walk(&mut self, mut json: Scanner<'a>, leap: bool) -> Kind {
        if json.peek() == 0 {
            return Kind::Other;
        }
        if !json.object() {
            return Kind::Damaged;
        }
        let (mut kind, mut inner) = (Kind::Response, None);
        while let Some(key) = json.key() {
            match key {
                b"type" => match word(json.text()) {
                    b"assistant" => kind = Kind::Response,
                    b"user" => kind = Kind::Prompt,
                    b"cost-state" => kind = Kind::Closing,
                    b"system" | b"attachment" | b"progress" => kind = Kind::Other,
                    _ => return Kind::Other,
                },
                b"message" => {
                    if !self.message(&mut json, leap) {
                        return Kind::ToolResult;
                    }
                }
                b"attachment" if is_other_than(json, b"model_call") => return Kind::Other,
                b"attachment" => inner = self.model_call(Scanner::new(json.raw())),
                b"data" if is_other_than(json, b"agent_progress") && kind != Kind::Response => {
                    return Kind::Other;
                }
                b"data" => inner = self.echo(Scanner::new(json.raw())),
                b"subtype" => match word(json.text()) {
                    b"compact_boundary" => inner = Some(Kind::Compacted),
                    _ if kind == Kind::Other => return Kind::Other,
                    _ => {}
                },
                b"uuid" => self.uuid = json.text(),
                b"timestamp" => self.timestamp = self.timestamp.or(json.text()),
                b"sessionId" => self.session = json.text(),
                b"cwd" => self.cwd = json.text(),
                b"agentId" => self.agent = json.text(),
                b"isSidechain" => self.sidechain |= json.flag(),
                b"isMeta" => self.meta |= json.flag(),
                b"isCompactSummary" if { json }.flag() => return Kind::Other,
                b"turnOrigin" => self.turn_origin = json.text(),
                b"forkedFrom" => self.branched = json.raw() != b"null",
                b"requestSessionId" => self.paid_by = json.text(),
                b"requestId" => self.request = json.text(),
                _ => json.skip(),
            }
        }
        if !json.finished() {
            return Kind::Damaged;
        }
        match inner.unwrap_or(kind) {
            // The leap may have passed over the usage, if another writer ordered the keys.
            Kind::Response if leap && self.usage.charge().is_zero() => Kind::Damaged,
            Kind::Response | Kind::Echo | Kind::CompactionCame if self.usage.charge().is_zero() => {
                Kind::Other
            }
            kind => kind,
        }
    }

    /// `false`, with the walk abandoned, for a tool's result.
    fn message(&mut self, json: &mut Scanner<'a>, leap: bool) -> bool {
        let (is_object, mut role) = (json.object(), &b""[..]);
        while is_object && let Some(key) = json.key() {
            match key {
                b"id" => self.id = json.text(),
                b"model" => self.model = json.text(),
                b"role" => role = word(json.text()),
                b"content" if role != b"assistant" && opens_with_tool_result(*json) => return false,
                b"content" => {
                    let end = (leap && role == b"assistant").then(|| content_end(json.rest())).flatten();
                    self.content = match end {
                        Some(bracket) => json.take(bracket + 1),
                        None => json.raw(),
                    };
                }
                b"usage" => (self.usage, self.iterations) = usage(json),
                _ => json.skip(),
            }
        }
        true
    }

    fn model_call(&mut self, call: Scanner<'a>) -> Option<Kind> {
        if let Some(came) = call.find(&["came"]) {
            self.request = came.text_at(&["requestId"]);
            (self.usage, self.iterations) = usage(&mut came.find(&["usage"])?);
            return Some(Kind::CompactionCame);
        }
        self.model = call.text_at(&["sent", "model"]);
        let first_run = call.find(&["sent", "from", "runs"]).and_then(|runs| runs.items().next());
        // The agent being compacted; the line's own `agentId` only names the file.
        self.id = first_run.and_then(|run| run.text_at(&["agentId"]));
        Some(Kind::CompactionSent)
    }

    fn echo(&mut self, data: Scanner<'a>) -> Option<Kind> {
        let mut inner = Self::default();
        let kind = inner.walk(Scanner::new(data.find(&["message"])?.raw()), false);
        (kind == Kind::Response).then(|| {
            let (agent, timestamp) = (data.text_at(&["agentId"]), inner.timestamp.or(self.timestamp));
            *self = Self { agent, timestamp, session: self.session, cwd: self.cwd, sidechain: true, ..inner };
            Kind::Echo
        })
    }
}

/// Where the closing bracket of the content that opens `rest` seems to be.
fn content_end(rest: &[u8]) -> Option<usize> {
    let tail = rest.len().saturating_sub(joined::TAIL);
    let end = AFTER_CONTENT.find(&rest[tail..]).map(|end| tail + end).or_else(|| AFTER_CONTENT.find(rest))?;
    OPENING.find(&rest[..end]).is_none().then_some(end)
}

fn is_other_than(object: Scanner, kind: &[u8]) -> bool {
    word(object.text_at(&["type"])) != kind
}

fn opens_with_tool_result(mut content: Scanner) -> bool {
    if !(content.peek() == b'[' && content.array() && content.item() && content.object()) {
        return false;
    }
    while let Some(key) = content.key() {
        match key {
            b"tool_use_id" => return true,
            b"type" => return word(content.text()) == b"tool_result",
            _ => content.skip(),
        }
    }
    false
}

/// A Messages API `usage` object, and its `iterations` as written.
pub fn usage<'a>(json: &mut Scanner<'a>) -> (Usage, &'a [u8]) {
    let (mut usage, mut by_lifetime, mut iterations) = (Usage::default(), Tokens::ZERO, &b""[..]);
    let is_object = json.object();
    while is_object && let Some(key) = json.key() {
        match key {
            b"input_tokens" => usage.input = json.tokens(),
            b"cache_creation_input_tokens" => usage.cache_write = json.tokens(),
            b"cache_read_input_tokens" => usage.cache_read = json.tokens(),
            b"output_tokens" => usage.output = json.tokens(),
            b"cache_creation" if usage.cache_write.is_zero() => {
                let is_object = json.object();
                while is_object && json.key().is_some() {
                    by_lifetime += json.tokens();
                }
            }
            b"iterations" => iterations = json.raw(),
            _ => json.skip(),
        }
    }
    // Clients before 2.1.152 wrote zero when the API gave cache writes only by lifetime.
    if usage.cache_write.is_zero() {
        usage.cache_write = by_lifetime;
    }
    (usage, iterations)
}
