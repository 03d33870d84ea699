//! What one notice is about, and whether it can wait.

use std::borrow::Cow;

use super::{Fate, Rules, TAG, herdr, words};
use crate::host::json::Object;
use crate::ids::Key;

/// A longer notice wakes unread: it is no status line, and no digest could do it justice.
pub const LONGEST_NOTICE: usize = 16 * 1024;
/// A status line may carry this many words of its own, such as a title.
const ASIDE_WORDS: usize = 4;

crate::word_enum!(
    /// What a sender says its message is.
    Mark { Progress = "progress", Relay = "relay", Outcome = "outcome", Blocker = "blocker", Decision = "decision" }
);

/// One message, however it arrived.
#[derive(Clone, Debug, Default)]
pub struct Notice<'a> {
    pub sender: Cow<'a, str>,
    pub text: Cow<'a, str>,
    /// What its wrapper or its sender says it is. Otherwise the text is searched for a mark.
    pub mark: Option<Mark>,
    /// It is the last word of a task.
    pub ends_task: bool,
}

impl<'a> Notice<'a> {
    pub fn new(sender: impl Into<Cow<'a, str>>, text: impl Into<Cow<'a, str>>) -> Self {
        Self { sender: sender.into(), text: text.into(), mark: None, ends_task: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// A result, a failure, a block or a question.
    Urgent,
    /// Work goes on.
    Routine,
    /// Its subject has come to rest.
    AtRest,
    Unrecognised,
}

/// A notice as the rules see it.
#[derive(Clone, Debug)]
pub struct Reading {
    pub class: Class,
    reason: &'static str,
    pub subject: Key,
    pub state: Key,
    /// What a digest shows.
    pub line: String,
}

impl Reading {
    /// Why it met this fate, in words for the log.
    pub fn reason_for(&self, fate: Fate) -> &'static str {
        match (fate, self.class) {
            (Fate::Woken, Class::Routine) => "routine, but a request was going out or the round was full",
            (Fate::Dropped, _) | (Fate::Held, Class::AtRest | Class::Unrecognised) => "a repeat",
            _ => self.reason,
        }
    }
}

/// A notice's text with its format taken off.
#[derive(Default)]
pub(super) struct Content {
    /// The part that is judged, in lower case.
    pub judged: String,
    pub shown: String,
    pub sender: Option<String>,
    pub subject: Option<String>,
    pub mark: Option<Mark>,
    /// The subject's state was given as a field, and not inferred from prose.
    pub state: Option<String>,
}

pub fn classify(notice: &Notice, rules: &Rules) -> Reading {
    let clipped = crate::text::clip(notice.text.trim(), LONGEST_NOTICE);
    let text = without_colours(&clipped);
    let content = from_json(&text).or_else(|| herdr::content(&text)).unwrap_or_else(|| from_prose(&text));
    let sender = content.sender.as_deref().unwrap_or(&notice.sender);
    let (judged, mark) = (content.judged.as_str(), notice.mark.or(content.mark));
    let named = content.subject.clone().or_else(|| words::subject(judged));
    let status = named.as_ref().and_then(|_| status_of(&content));
    let resting = status.is_some_and(|status| !status.working);
    // In a status line, "done" is a state like "idle".
    let has_result = || words::results(judged).any(|word| !(resting && word == "done"));
    let (class, reason) = if matches!(clipped, Cow::Owned(_)) {
        (Class::Urgent, "too long to hold")
    } else if text.starts_with(TAG) {
        (Class::Urgent, "already sifted")
    } else if rules.wake.occur_in(&text.to_lowercase()) {
        (Class::Urgent, "matches notice_wake")
    } else if matches!(mark, Some(Mark::Outcome | Mark::Blocker | Mark::Decision)) {
        (Class::Urgent, "an outcome, a blocker or a decision")
    } else if words::raises_alarm(judged) {
        (Class::Urgent, "a failure, a block or a question")
    } else if mark.is_some() {
        (Class::Routine, "marked as progress or a relay")
    } else if rules.hold.occur_in(&text.to_lowercase()) {
        (Class::Routine, "matches notice_hold")
    } else if notice.ends_task || has_result() {
        (Class::Urgent, "a result")
    } else if resting {
        (Class::AtRest, "at rest")
    } else if status.is_some() || words::is_heartbeat(judged) && words::other_words(judged) <= ASIDE_WORDS {
        (Class::Routine, "still working")
    } else {
        (Class::Unrecognised, "not recognised")
    };
    let state = match status {
        Some(status) if mark.is_none() && class != Class::Urgent => status.key,
        _ => words::gist(judged),
    };
    let subject = match (named, class) {
        (Some(name), _) => Key::of(name),
        (None, Class::Unrecognised) => Key::of("line").and(sender).and(state.0.to_le_bytes()),
        (None, _) => Key::of("sender").and(sender),
    };
    let line = if sender.is_empty() { content.shown } else { format!("{sender}: {}", content.shown) };
    Reading { class, reason, subject, state, line }
}

/// A terminal's colour code would run into the word that it colours.
fn without_colours(text: &str) -> Cow<'_, str> {
    let Some((plain, coloured)) = text.split_once("\x1b[") else { return text.into() };
    let after_code = coloured
        .split("\x1b[")
        .map(|piece| piece.split_once(char::is_alphabetic).map_or("", |(_, rest)| rest));
    std::iter::once(plain).chain(after_code).collect::<String>().into()
}

#[derive(Clone, Copy)]
struct Status {
    working: bool,
    key: Key,
}

/// `Some` if the notice is a report of its subject's state.
fn status_of(content: &Content) -> Option<Status> {
    let judged = content.judged.as_str();
    let stated = content.state.as_deref().unwrap_or(judged);
    let settled = words::has_any(judged, &["settled", "unverified"]);
    let resting = ["idle", "done"].into_iter().find(|word| words::has_any(stated, &[word]));
    let working = resting.is_none() && words::says_working(stated);
    let others = words::other_words(judged);
    // "Running" is too common a verb to make a status line of a sentence.
    let plain =
        others <= 1 || others <= ASIDE_WORDS && (settled || words::has_any(judged, &["status", "state"]));
    let key = if plain && working {
        Key::of(if settled { "settled but working" } else { "working" })
    } else {
        words::gist(judged)
    };
    let recognised = if working { plain || settled } else { plain && (settled || resting.is_some()) };
    (recognised || content.state.is_some() && working).then_some(Status { working, key })
}

fn from_prose(text: &str) -> Content {
    let judged = text.to_lowercase();
    Content { mark: leading_mark(&judged), judged, shown: text.to_owned(), ..Content::default() }
}

/// `[progress] …` or `progress: …`, with at most a clock and a name before it.
fn leading_mark(text: &str) -> Option<Mark> {
    let mut openers = text.split_whitespace().take(3).enumerate();
    openers.find_map(|(position, token)| {
        let bracketed = || token.strip_prefix('[')?.split_once(']').map(|(word, _)| word);
        let label = || token.strip_suffix(':').filter(|_| position == 0);
        bracketed().or_else(label)?.parse().ok()
    })
}

fn from_json(text: &str) -> Option<Content> {
    let object: Object = serde_json::from_str(text).ok()?;
    // Herdr's events keep their fields under `data`.
    let data = object.object("data");
    let field = |names: &[&str]| {
        let value = names.iter().find_map(|name| object.text(name).or_else(|| data.text(name)));
        value.map(Cow::into_owned)
    };
    let sender = field(&["from", "sender"]);
    let mut mark = field(&["kind", "mark"]).and_then(|kind| kind.parse().ok());
    if object.flag("urgent") {
        mark = Some(Mark::Blocker);
    }
    let pane = field(&["pane", "pane_id"]).map(|pane| format!("pane {pane}"));
    let subject = field(&["subject"]).or(pane).map(|subject| subject.to_lowercase());
    let state = field(&["state", "status", "agent_status"]).map(|state| state.to_lowercase());
    let prose = field(&["text", "message"]);
    let mut content = match (&prose, &subject, &state) {
        (Some(prose), ..) => herdr::content(prose).unwrap_or_else(|| from_prose(prose)),
        (None, Some(_), Some(_)) => Content::default(),
        _ => from_prose(text),
    };
    if let Some(state) = &state {
        content.judged += &format!(" status {state}");
        content.shown = format!("status {state} {}", content.shown).trim_end().to_owned();
    }
    if let Some(subject) = &subject {
        content.shown = format!("{subject}: {}", content.shown);
    }
    // Any other field may hold the bad news.
    if prose.as_ref().is_none_or(|prose| !herdr::is_notice(prose))
        && words::raises_alarm(&text.to_lowercase())
    {
        mark = Some(Mark::Blocker);
    }
    let subject = subject.map(|subject| words::subject(&subject).unwrap_or(subject)).or(content.subject);
    Some(Content { sender, subject, mark: mark.or(content.mark), state: state.or(content.state), ..content })
}
