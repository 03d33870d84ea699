//! Seats: long-lived agents whose sessions restart fresh from a brief. See `docs/seats.md`.
//!
//! `state`, `limits`, `restart`, `refusal`, `words` and `work` are the rules. `hook` records what
//! happens in a session, and `look` acts on it between turns.

mod briefing;
mod client;
mod codex;
mod delivery;
mod flags;
pub mod hook;
pub mod launch;
mod limits;
mod look;
pub mod orders;
mod refusal;
pub mod report;
mod restart;
mod route;
mod seating;
mod state;
mod store;
mod window;
mod words;
mod work;

use serde::{Deserialize, Serialize};

pub use limits::{Cause, Limits, Profile, SETTINGS};
pub use route::pane;
pub use store::prune;
pub use window::{overtaken_restarts, record_installed, settings_to_install};

use crate::amount::Tokens;
use crate::ids::SessionId;
use crate::store::{Home, Journal, Stored};

crate::id_type!(SeatName, "seat name");

crate::word_enum!(Role { Lead = "lead", Worker = "worker" });

/// Where a session sat. It is written when the session takes its seat, and outlives both.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeatOfSession {
    pub name: String,
    pub role: Role,
    /// The session began by one of our restarts.
    pub restarted: bool,
    /// The context at which the seat was over budget: a lead's restart, a worker's flag.
    pub budget: Tokens,
}

impl Stored for SeatOfSession {
    const VERSION: u32 = 1;
}

/// `None` for a session that had no seat: a headless child, or one from before the install.
pub fn describe(home: &Home, session: &SessionId) -> Option<SeatOfSession> {
    Journal::peek(&store::session_path(home, session)).ok()?
}

/// The name of the seat that a session sits in. State that must outlive a restart is kept under it.
pub fn name_of(home: &Home, session: &SessionId) -> Option<String> {
    describe(home, session).map(|seat| seat.name)
}
