//! Calls that Claude Code pays for and writes into no transcript.

use super::json::Object;
use super::{Event, Host, ToolCall};
use crate::amount::Tokens;
use crate::{env, text};

/// An allowance, not a measurement: about one fetched page at the client's size limit.
const WEB_CALL: Tokens = Tokens(25_000);

/// The web tools each ask a model of their own.
pub fn behind_tool(call: &ToolCall) -> Tokens {
    if matches!(&*call.name, "WebSearch" | "WebFetch") { WEB_CALL } else { Tokens::ZERO }
}

/// Whether the end of a turn may send the whole conversation again, for a prompt suggestion. A
/// server-side flag decides by default, so it may unless something here rules it out.
pub fn may_suggest_prompt(event: &Event) -> bool {
    if event.host != Host::Claude || event.attended != Some(true) {
        return false;
    }
    if let Some(choice) = env::text("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION") {
        return !matches!(choice.to_ascii_lowercase().as_str(), "0" | "false" | "no" | "off");
    }
    let chosen = || {
        let settings = text::read_file(&env::claude_config_dir()?.join("settings.json")).ok()?;
        serde_json::from_str::<Object>(&settings).ok()?.get("promptSuggestionEnabled")
    };
    env::text("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC").is_none() && chosen().unwrap_or(true)
}
