//! How much of an account's limits is used, as its host last said. Tokens do not convert to this.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::clock::{Span, Time};
use crate::host::Host;
use crate::ids::Key;
use crate::meter::codex::Limit;
use crate::store::{Home, Journal, JournalError, Stored};

/// An unchanged reading is saved again after this long, so that its age stays true.
const REFRESH: Span = Span::minutes(1);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccountUse {
    pub host: Host,
    /// The config folder or Codex home.
    pub account: String,
    pub at: Time,
    pub limits: Vec<Limit>,
}

impl Stored for AccountUse {
    const VERSION: u32 = 1;
}

impl AccountUse {
    /// Keeps the latest reading of each account.
    pub fn add_to(self, accounts: &mut Vec<Self>) {
        match accounts.iter_mut().find(|known| known.account == self.account) {
            Some(known) if known.at < self.at => *known = self,
            Some(_) => {}
            None => accounts.push(self),
        }
    }

    /// Claude Code gives these figures to the status line alone, and writes them nowhere.
    pub fn save(&self, home: &Home) -> Result<(), JournalError> {
        let path = folder(home).join(format!("{:016x}.jsonl", Key::of(&self.account).0));
        match Journal::<Self>::peek(&path) {
            Ok(Some(saved)) if saved.limits == self.limits && self.at - saved.at < REFRESH => Ok(()),
            _ => Journal::lock(&path)?.save(self),
        }
    }

    pub fn saved(home: &Home) -> impl Iterator<Item = Self> {
        let names = home.list::<PathBuf>("ledger/accounts").into_iter();
        let journals = names.filter(|name| name.extension().is_some_and(|end| end == "jsonl"));
        journals.filter_map(|name| Journal::peek(&folder(home).join(name)).ok().flatten())
    }

    /// The limits whose windows have not been reset since the reading.
    pub fn standing(&self, now: Time) -> impl Iterator<Item = &Limit> {
        self.limits.iter().filter(move |limit| limit.resets.unwrap_or(self.at + limit.window) > now)
    }
}

fn folder(home: &Home) -> PathBuf {
    home.join("ledger/accounts")
}

/// `5h 23%` or `week 41%`.
pub fn describe(limit: &Limit) -> String {
    let window = if limit.window == Span::days(7) { "week".to_owned() } else { limit.window.to_string() };
    format!("{window} {:.0}%", limit.used_percent)
}

pub fn limit_json(limit: &Limit) -> serde_json::Value {
    serde_json::json!({
        "window_minutes": limit.window.duration().as_secs() / 60,
        "used_percent": limit.used_percent,
        "resets_at": limit.resets.map(|at| at.to_string()),
    })
}

pub const CAVEAT: &str =
    "Account use, as each host last reported it. Tokens do not convert to these figures.";

/// A line for each account that has a limit still standing.
pub fn lines(accounts: &[AccountUse], now: Time) -> Vec<String> {
    let line = |account: &AccountUse| {
        let resets =
            |limit: &Limit| limit.resets.map(|at| format!(" (resets in {})", at - now)).unwrap_or_default();
        let limits: Vec<_> = account.standing(now).map(|limit| describe(limit) + &resets(limit)).collect();
        let name = super::words::path(&account.account);
        (!limits.is_empty()).then(|| format!("{name}: {}, read {} ago", limits.join(", "), now - account.at))
    };
    accounts.iter().filter_map(line).collect()
}
