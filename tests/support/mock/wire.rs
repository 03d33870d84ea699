//! A reply as the Messages API sends it.

use std::io;
use std::thread::sleep;

use serde_json::{Value, json};

use super::http::Exchange;
use super::{Reply, Request, Usage, fresh_id};

pub fn error(exchange: &mut Exchange, status: u16) -> io::Result<()> {
    let kind = match status {
        400 => "invalid_request_error",
        404 => "not_found_error",
        429 => "rate_limit_error",
        529 => "overloaded_error",
        _ => "api_error",
    };
    exchange.json(status, &json!({"type": "error", "error": {"type": kind, "message": "mock error"}}))
}

/// Calls `bill` just before each figure is sent, so the client never knows more than the bill does.
pub fn message(
    exchange: &mut Exchange,
    request: &Request,
    reply: &Reply,
    usage: Usage,
    bill: impl Fn(Usage),
) -> io::Result<()> {
    let mut blocks = reply.blocks.clone();
    let mut stop_reason = "end_turn";
    for block in blocks.iter_mut().filter(|block| block["type"] == "tool_use") {
        block["id"] = json!(fresh_id("toolu"));
        stop_reason = "tool_use";
    }
    let message = |content: &[Value], stop_reason: Option<&str>, usage: Usage| {
        bill(usage);
        json!({
            "id": fresh_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": content,
            "stop_reason": stop_reason,
            "stop_sequence": null,
            "usage": usage.to_json(),
        })
    };
    if request.body["stream"] != true {
        return exchange.json(200, &message(&blocks, Some(stop_reason), usage));
    }

    exchange.start_events()?;
    exchange.event(
        &json!({"type": "message_start", "message": message(&[], None, Usage { output: 1, ..usage })}),
    )?;
    for (index, block) in blocks.into_iter().take(reply.cut_after.unwrap_or(usize::MAX)).enumerate() {
        if index > 0 {
            sleep(reply.gap);
        }
        content_block(exchange, index, block)?;
    }
    sleep(reply.tail);
    if reply.cut_after.is_some() {
        return Ok(());
    }
    bill(usage);
    let delta = json!({"stop_reason": stop_reason, "stop_sequence": null});
    exchange.event(&json!({"type": "message_delta", "delta": delta, "usage": usage.to_json()}))?;
    exchange.event(&json!({"type": "message_stop"}))?;
    exchange.end_events()
}

/// A block opens empty and is filled by a delta.
fn content_block(exchange: &mut Exchange, index: usize, mut block: Value) -> io::Result<()> {
    let delta = if block["type"] == "text" {
        json!({"type": "text_delta", "text": std::mem::replace(&mut block["text"], json!(""))})
    } else {
        let input = std::mem::replace(&mut block["input"], json!({}));
        json!({"type": "input_json_delta", "partial_json": input.to_string()})
    };
    exchange.event(&json!({"type": "content_block_start", "index": index, "content_block": block}))?;
    exchange.event(&json!({"type": "content_block_delta", "index": index, "delta": delta}))?;
    exchange.event(&json!({"type": "content_block_stop", "index": index}))
}
