//! Why a restart that is due has not happened.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::clock::{Span, Time};

/// How long a seat may be over budget before its owner is told.
const TOLERATED: Span = Span::hours(2);

crate::word_enum!(Reason {
    BudgetStopped = "budget_stopped",
    UsageUnreadable = "usage_unreadable",
    NoGain = "no_gain",
    NoRoute = "no_route",
    TrustRequired = "trust_required",
    NoBrief = "no_brief",
    Busy = "busy",
    Dialog = "dialog",
    OwnerActive = "owner_active",
    ResourceHeld = "resource_held",
    CacheCold = "cache_cold",
    BackgroundTasks = "background_tasks",
    Draft = "draft",
    DraftUnknown = "draft_unknown",
    Unconfirmed = "restart_unconfirmed",
});

impl Reason {
    pub fn meaning(self) -> &'static str {
        match self {
            Self::BudgetStopped => "the run is at its cap",
            Self::UsageUnreadable => "the transcript gives no context size",
            Self::NoGain => "a fresh session would start almost as large",
            Self::NoRoute => "there is no mod, tmux pane or `seat launch` to restart it with",
            Self::TrustRequired => "a new client would stop at the home folder's trust prompt",
            Self::NoBrief => "the last request for notes gave none that are current",
            Self::Busy => "it is in a turn",
            Self::Dialog => "a dialog is open",
            Self::OwnerActive => "the owner wrote recently",
            Self::ResourceHeld => "it holds a lease or a permit",
            Self::CacheCold => "its cache is cold, so asking for notes would cost a full cache write",
            Self::BackgroundTasks => "ending the client would kill its background tasks",
            Self::Draft => "there is a draft in the input box",
            Self::DraftUnknown => "a draft cannot be ruled out",
            Self::Unconfirmed => "the restart was started and no new session followed",
        }
    }

    /// No event says when these end, so they are looked at again.
    fn is_polled(self) -> bool {
        matches!(self, Self::Busy | Self::Dialog | Self::ResourceHeld | Self::Draft | Self::DraftUnknown)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Refusals {
    pub by_reason: BTreeMap<Reason, Tally>,
    pub last: Option<Reason>,
    pub detail: String,
    /// When the seat was first refused while known to be over budget.
    pub since: Option<Time>,
    /// How many times in a row the last reason was given.
    streak: u64,
    noticed: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub count: u64,
    pub last: Time,
}

impl Refusals {
    pub fn record(&mut self, reason: Reason, detail: &str, now: Time) {
        let tally = self.by_reason.entry(reason).or_default();
        (tally.count, tally.last) = (tally.count + 1, now);
        self.streak = if self.last == Some(reason) { self.streak + 1 } else { 1 };
        (self.last, self.detail) = (Some(reason), crate::text::clip(detail, 200).into_owned());
        if reason != Reason::UsageUnreadable {
            self.since.get_or_insert(now);
        }
    }

    /// Whether the last refusal differs from the one before it.
    pub fn is_news(&self) -> bool {
        self.streak == 1
    }

    /// `lapses` is when the guard ends by itself, where that is known.
    pub fn next_look(&self, lapses: Option<Time>, now: Time) -> Option<Time> {
        let poll =
            self.last.filter(|last| last.is_polled()).map(|_| now + Span::seconds(self.streak.min(30)));
        [lapses, poll, self.notice_due()].into_iter().flatten().min()
    }

    /// The one line for the owner, once it is due.
    pub fn take_notice(&mut self, seat: &str, now: Time) -> Option<String> {
        self.notice_due().filter(|due| *due <= now)?;
        self.noticed = true;
        let (reason, waited) = (self.last?, now - self.since?);
        Some(format!(
            "tokenstile: seat {seat} has been over budget for {waited}, and its restart is refused: {} \
             ({reason}). /fresh restarts it; the setting restarts = \"off\" stops the attempts.",
            reason.meaning()
        ))
    }

    fn notice_due(&self) -> Option<Time> {
        self.since.filter(|_| !self.noticed).map(|since| since + TOLERATED)
    }
}
