//! One line of a Claude Code transcript, to the calls that it records.

use memchr::memmem;

use super::{Call, Usage};
use crate::host::ToolCall;
use crate::host::json::Object;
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
    memmem::find(line, b"\"usage\"")?;
    let record: Object = serde_json::from_slice(line).ok()?;
    let (message, request) = match &*record.text("type")? {
        "assistant" => (record.object("message"), record.text("requestId")),
        "attachment" => {
            let came = record.object("attachment").object("came");
            let request = came.text("requestId").or_else(|| record.text("uuid"));
            (came, request)
        }
        _ => return None,
    };
    let usage: Usage = message.get("usage").filter(|usage: &Usage| !usage.charge().is_zero())?;
    // A gateway may drop the request id and reuse one message id, so the prompt's size tells calls apart.
    let id = Key::of(message.text("id").unwrap_or_default().as_bytes());
    let key = match request {
        Some(request) => id.and(request.as_bytes()),
        None => [usage.input, usage.cache_write, usage.cache_read]
            .iter()
            .fold(id, |key, n| key.and(n.0.to_le_bytes())),
    };
    let (mut extra_calls, mut size) = (Vec::new(), usage);
    for (position, iteration) in
        message.object("usage").get::<Vec<Iteration>>("iterations").into_iter().flatten().enumerate()
    {
        match iteration.kind.as_str() {
            "message" => size = iteration.usage,
            _ => extra_calls
                .push(Call { key: key.and((position as u64).to_le_bytes()), usage: iteration.usage }),
        }
    }
    let blocks = message.objects("content");
    let tool_calls =
        blocks.iter().filter(|block| block.text("type").as_deref() == Some("tool_use")).map(|block| {
            let text = |name| block.text(name).unwrap_or_default();
            ToolCall { id: text("id"), name: text("name"), input: block.object("input") }
        });
    let copied = record.raw("forkedFrom").is_some()
        || record.text("requestSessionId").is_some_and(|origin| Some(origin) != record.text("sessionId"));
    Some(Response { call: Call { key, usage }, extra_calls, size, copied, tool_calls: tool_calls.collect() })
}

#[derive(serde::Deserialize)]
struct Iteration {
    #[serde(rename = "type")]
    kind: String,
    #[serde(flatten)]
    usage: Usage,
}
