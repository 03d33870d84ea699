//! Waking a seat only for outcomes, blockers and decisions. `docs/notices.md` has the rules.
//!
//! `classify` and `inbox` are the rules. `Sieve` runs them in memory and `Desk` on disk; `hook` and
//! `timer` tie them to a session.

mod classify;
mod desk;
mod envelope;
mod herdr;
pub mod hook;
mod inbox;
mod origin;
mod rules;
mod sieve;
pub mod timer;
mod turn;
pub mod watch;
mod words;

pub use classify::{Class, LONGEST_NOTICE, Mark, Notice, Reading, classify};
pub use desk::{Desk, PipeName, Place};
pub use inbox::{Counts, Fate, Held, Inbox, Limits, Round};
pub use origin::{Origin, TAG, WakeSource, origin, wake_source};
pub use rules::{Phrases, Rules, SETTINGS};
pub use sieve::{Sieve, Sifted, Subjects};

/// The kind and text under which a notice's fate is logged. What does not wake is kept whole.
pub fn log_entry(notice: &Notice, reading: &Reading, fate: Fate) -> (String, String) {
    let reason = reading.reason_for(fate);
    let text = crate::text::clip(&notice.text, if fate == Fate::Woken { 200 } else { LONGEST_NOTICE });
    let sender = if notice.sender.is_empty() { String::new() } else { format!("{}: ", notice.sender) };
    (format!("notice.{fate}"), format!("{sender}{text} ({reason})"))
}
