//! The compaction window: whose it is, how ours is set, and when compaction waits for a restart.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client::{self, Flags, WINDOW_VARIABLE};
use super::limits::{Limits, ROLE};
use super::state::Seat;
use super::{Role, seating};
use crate::amount::Tokens;
use crate::env;
use crate::hook::Context;
use crate::host::{Answer, Event};
use crate::settings::{MODE, Mode, Settings};
use crate::store::{Home, Journal, Stored};

/// The mod sets this beside the window's variable, so that a child can tell ours from the user's.
pub const OURS_VARIABLE: &str = "TOKENSTILE_WINDOW_SET";

/// The window that `install` put in the user's settings.
#[derive(Serialize, Deserialize)]
struct Installed(Option<Tokens>);

impl Stored for Installed {
    const VERSION: u32 = 1;
}

/// A window above the client's own only makes sense when a restart comes first.
pub fn wanted(limits: &Limits) -> Option<Tokens> {
    let largest = if limits.restarts { client::LARGEST_WINDOW } else { client::DEFAULT_WINDOW };
    limits.window.map(|window| window.clamp(client::SMALLEST_WINDOW, largest))
}

/// The roles whose window is too small for their restart ever to come, each with the two sizes.
pub fn overtaken_restarts(settings: &Settings) -> Vec<(Role, Tokens, Tokens)> {
    let overtaken = |role| {
        let limits = Limits::of(role, settings);
        let window = wanted(&limits).filter(|window| limits.restarts && *window <= limits.restart)?;
        Some((role, window, limits.restart))
    };
    [Role::Lead, Role::Worker].into_iter().filter_map(overtaken).collect()
}

/// The top-level keys that `install` adds to the user's Claude Code settings, given those settings.
/// Every other way of setting a window beats this one.
pub fn settings_to_install(settings: &Settings, claude_settings: &Value) -> Vec<(String, Value)> {
    let wanted =
        wanted(&plain_limits(settings)).filter(|_| settings.get_or(&MODE, Mode::Enforce) == Mode::Enforce);
    let window = wanted.filter(|_| !client::sets_window(claude_settings, None));
    window.map(|window| (client::WINDOW_KEY.to_owned(), window.0.into())).into_iter().collect()
}

/// Remembers what `install` added, so that it is not taken for the user's. `uninstall` passes nothing.
pub fn record_installed(home: &Home, added: &[(String, Value)]) -> Result<()> {
    let window =
        added.iter().find(|(key, _)| key == client::WINDOW_KEY).and_then(|(_, value)| value.as_u64());
    if window.is_some() || installed_path(home).exists() {
        Journal::lock(&installed_path(home))?.save(&Installed(window.map(Tokens)))?;
    }
    Ok(())
}

/// Whether the user has set a window for a client with these flags, in this environment.
pub fn is_users(home: &Home, flags: &Flags, project: &Path) -> bool {
    let (user, others) = client::settings(flags, project);
    env::text(WINDOW_VARIABLE).is_some() && from_mod().is_none()
        || flags.value(client::WINDOW_FLAG).is_some()
        || client::sets_window(&user, installed(home))
        || others.iter().any(|settings| client::sets_window(settings, None))
}

/// The window that the mod set, here or in a parent client.
pub fn from_mod() -> Option<Tokens> {
    env::text(WINDOW_VARIABLE).filter(|value| Some(value) == env::text(OURS_VARIABLE).as_ref())?.parse().ok()
}

/// Answers the mod, which says where the window in force comes from and how large it is.
pub fn for_mod(context: &Context, event: &Event) -> Answer {
    let (home, client) = (context.home, seating::client(event));
    let in_force = event.payload.get::<Tokens>("window");
    let set_by_someone = matches!(event.payload.text("source").as_deref(), Some("env" | "settings"));
    let leave = set_by_someone && in_force != installed(home)
        || seating::launched_seat(home, client).is_some()
        || is_users(home, &Flags::of_process(client), &event.project_dir);
    let mut answer = Answer::default();
    let wanted = wanted(&plain_limits(context.settings));
    if let Some(window) = wanted.filter(|_| !(leave || set_by_someone && wanted == in_force)) {
        context.log("seat.window", format!("set the compaction window to {}", window.short()));
        if !context.observing() {
            answer.to_mod.insert("window".into(), window.to_string().into());
        }
    }
    answer
}

/// In a client that the session's shell starts, our variable would beat the user's flag.
pub fn keep_from_shell() -> Result<()> {
    let Some(path) = env::path(env::CLAUDE_ENV_FILE) else { return Ok(()) };
    let line = format!(
        "if [ \"${{{WINDOW_VARIABLE}-}}\" = \"${{{OURS_VARIABLE}-none}}\" ]; then unset {WINDOW_VARIABLE} {OURS_VARIABLE}; fi\n"
    );
    Ok(crate::store::open_private(&path, std::fs::OpenOptions::new().append(true))?
        .write_all(line.as_bytes())?)
}

/// The window in force in a seat's client, if we set it.
pub fn ours(home: &Home, seat: &Seat) -> Option<Tokens> {
    seat.wrapper().and_then(|_| seat.launch.as_ref()?.window).or_else(|| {
        let users = is_users(home, &Flags::of_process(seat.session.client), &seat.project);
        from_mod().or_else(|| installed(home)).filter(|_| !users)
    })
}

/// Whether there is room to put a compaction off. Until the client has given the model's size, only a
/// context over the small model's shows a large one.
pub fn has_room(context: Tokens, window: Tokens, model: Option<Tokens>) -> bool {
    let shown = if context > client::SMALL_MODEL { client::LARGEST_WINDOW } else { client::SMALL_MODEL };
    let model = model.filter(|model| *model >= context).unwrap_or(shown);
    // Further below the window, something else has set the compaction off.
    let near = context + client::COMPACTION_MARGIN * 2 >= window;
    near && context < window.min(model - client::COMPACTION_MARGIN)
}

fn plain_limits(settings: &Settings) -> Limits {
    Limits::of(settings.get_or(&ROLE, Role::Lead), settings)
}

fn installed(home: &Home) -> Option<Tokens> {
    Journal::<Installed>::peek(&installed_path(home)).ok()??.0
}

fn installed_path(home: &Home) -> PathBuf {
    home.join("window.jsonl")
}
