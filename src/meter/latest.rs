//! A session's latest state, from the end of its transcript.

use std::fs::File;
use std::ops::ControlFlow;
use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::memmem;

use super::codex::{self, Line};
use super::follow::{Cursor, rollout};
use super::{claude, layout};
use crate::amount::Tokens;
use crate::clock::Span;
use crate::host::json::Object;

const FIRST_READ: u64 = 8 * 1024;
/// Twice the largest request that the API takes. A call further back than this is unknown.
const REACH: u64 = 64 * 1024 * 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Latest {
    /// The context of the main thread's last call. Unknown after a compaction, until the next call.
    pub context: Option<Tokens>,
    pub compacted: bool,
    /// That call ended a turn, and no prompt has followed it.
    pub turn_over: bool,
    /// The call asked for the one-hour cache.
    long_cache: bool,
}

impl Latest {
    /// How long after the last call its cache stays warm.
    pub fn cache_life(&self) -> Span {
        if self.long_cache { Span::hours(1) } else { Span::minutes(5) }
    }
}

/// A transcript that is missing or unreadable gives an unknown context.
pub fn latest(transcript: &Path) -> Latest {
    if layout::is_rollout(transcript) {
        return latest_in_rollout(transcript);
    }
    let mut prompted = false;
    let found = find_from_end(transcript, |line| {
        let has = |marker: &str| memmem::find(line, marker.as_bytes()).is_some();
        if !(has("\"usage\"") || has("\"compact_boundary\"") || !prompted && has("\"user\"")) {
            return None;
        }
        let record: Object = serde_json::from_slice(line).ok()?;
        match &*record.text("type").filter(|_| !record.flag("isSidechain"))? {
            "user" => prompted = true,
            "system" if record.text("subtype")? == "compact_boundary" => {
                return Some(Latest { compacted: true, ..Latest::default() });
            }
            "assistant" => {
                let response = claude::response(line)?;
                let written = record.object("message").object("usage").object("cache_creation");
                return Some(Latest {
                    context: Some(response.size.context()),
                    compacted: false,
                    turn_over: !prompted && response.tool_calls.is_empty(),
                    long_cache: record.text("promptCacheRequested").is_some_and(|life| life == "1h")
                        || written.get::<u64>("ephemeral_1h_input_tokens").is_some_and(|count| count > 0),
                });
            }
            _ => {}
        }
        None
    });
    found.unwrap_or_default()
}

fn latest_in_rollout(path: &Path) -> Latest {
    let context = find_from_end(path, |line| match codex::line(line).0 {
        Line::Response(response) => Some(Some(response.call.usage.context())),
        Line::Compacted => Some(None),
        _ => None,
    });
    let turn_over = context.is_some() && rollout::is_idle(path);
    Latest { context: context.flatten(), compacted: context == Some(None), turn_over, long_cache: false }
}

/// The last words of the model itself, where a turn was cut short and no event reports them.
pub fn last_words(transcript: &Path) -> Option<String> {
    if layout::is_rollout(transcript) {
        return find_from_end(transcript, |line| rollout::message(line, "assistant"));
    }
    find_from_end(transcript, |line| {
        claude::response(line)?;
        let record: Object = serde_json::from_slice(line).ok()?;
        let blocks = record.object("message").objects("content");
        let words: Vec<_> = blocks.iter().filter_map(|block| block.text("text")).collect();
        Some(words.join("\n")).filter(|words| !words.trim().is_empty() && !record.flag("isSidechain"))
    })
}

/// The context of a session's first call: what a fresh start costs.
pub fn first_context(transcript: &Path) -> Option<Tokens> {
    match layout::is_rollout(transcript) {
        true => find_from_start(transcript, |line| Some(codex::response(line)?.call.usage.context())),
        false => find_from_start(transcript, |line| Some(claude::response(line)?.size.context())),
    }
}

/// Whether a prompt or an attachment with these plain words has joined the conversation.
pub fn was_told(transcript: &Path, words: &str) -> bool {
    let tells = |line: &[u8]| {
        memmem::find(line, words.as_bytes())?;
        let record: Object = serde_json::from_slice(line).ok()?;
        matches!(&*record.text("type")?, "user" | "attachment" | "response_item").then_some(())
    };
    find_from_start(transcript, tells).is_some()
}

/// The prompts that joined the conversation, if a hook has blocked any other.
pub fn prompts_despite_blocks(transcript: &Path) -> Option<Vec<String>> {
    let markers = ["\"promptHookNotice\"", "\"type\":\"user\"", "\"queued_command\"", "\"tool_use_id\""];
    let [block, user, queued, tool_result] = markers.map(memmem::Finder::new);
    let (mut prompts, mut blocked) = (Vec::new(), false);
    find_from_start(transcript, |line| {
        let has = |marker: &memmem::Finder| marker.find(line).is_some();
        if has(&tool_result) || !(has(&user) || has(&queued) || has(&block)) {
            return None;
        }
        let record: Object = serde_json::from_slice(line).ok()?;
        blocked |= record.raw("promptHookNotice").is_some();
        for (holder, field) in
            [(record.object("message"), "content"), (record.object("attachment"), "prompt")]
        {
            let blocks = holder.objects(field);
            let texts = blocks.iter().filter_map(|block| block.text("text")).chain(holder.text(field));
            prompts.push(texts.collect::<Vec<_>>().join("\n"));
        }
        None::<()>
    });
    blocked.then_some(prompts)
}

pub(super) fn find_from_start<T>(path: &Path, mut examine: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
    let mut found = None;
    let each = |line: &[u8]| {
        found = examine(line);
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    Cursor::default().advance(path, each).ok()?;
    found
}

pub(super) fn find_from_end<T>(path: &Path, mut examine: impl FnMut(&[u8]) -> Option<T>) -> Option<T> {
    // Opening a pipe would wait for ever.
    let length = path.metadata().ok().filter(|metadata| metadata.is_file())?.len();
    let file = File::open(path).ok()?;
    let (mut end, mut window) = (length, FIRST_READ);
    while end > 0 && window <= REACH && length - end < REACH {
        let start = end.saturating_sub(window);
        let mut bytes = vec![0; (end - start) as usize];
        file.read_exact_at(&mut bytes, start).ok()?;
        let mut rest = &bytes[..];
        while let Some(newline) = memchr::memrchr(b'\n', rest) {
            if let found @ Some(_) = examine(&rest[newline + 1..]) {
                return found;
            }
            rest = &rest[..newline];
        }
        if start == 0 {
            return examine(rest.strip_prefix("\u{feff}".as_bytes()).unwrap_or(rest));
        }
        // What is left is the end of a line that began earlier.
        end = start + rest.len() as u64;
        window = (window.min(256 * 1024) * 2).max(rest.len() as u64 * 2);
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn call(context: u64) -> String {
        let usage = json!({"input_tokens": 3, "cache_read_input_tokens": context - 3, "output_tokens": 50});
        json!({"type": "assistant", "message": {"id": "m", "content": [], "usage": usage}}).to_string()
    }

    fn read(lines: &[&str]) -> Latest {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, lines.join("\r\n")).unwrap();
        latest(file.path())
    }

    #[test]
    fn the_last_billed_call_of_the_main_thread_gives_the_context() {
        let side = call(9_000).replacen('{', r#"{"isSidechain":true,"#, 1);
        let synthetic = r#"{"type":"assistant","message":{"usage":{"input_tokens":0}}}"#;
        let found = read(&[&call(100), &call(255_000), &side, synthetic, &call(7_000)[..60]]);
        assert_eq!((found.context, found.turn_over), (Some(Tokens(255_000)), true));
    }

    #[test]
    fn a_call_is_found_behind_lines_of_any_length() {
        for length in [0, 8_000, 8_100, 8_192, 16_384, 3_000_000] {
            let result = json!({"type": "user", "toolUseResult": {"usage": "x".repeat(length)}}).to_string();
            let found = read(&[&format!("\u{feff}{}", call(500)), &result, &result, ""]);
            assert_eq!((found.context, found.turn_over), (Some(Tokens(500)), false), "{length}");
        }
    }

    #[test]
    fn a_compaction_or_a_missing_file_leaves_the_context_unknown() {
        let found = read(&[&call(280_000), r#"{"type":"system","subtype":"compact_boundary"}"#]);
        assert_eq!((found.context, found.compacted), (None, true));
        assert_eq!(latest(Path::new("/nonexistent")), Latest::default());
    }

    #[test]
    fn the_cache_lives_as_long_as_the_call_asked() {
        let long = call(500).replacen('{', r#"{"promptCacheRequested":"1h","#, 1);
        assert_eq!(read(&[&long]).cache_life(), Span::hours(1));
        assert_eq!(read(&[&call(500)]).cache_life(), Span::minutes(5));
    }
}
