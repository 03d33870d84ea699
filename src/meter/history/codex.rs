//! A Codex rollout's lines, to findings.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Entry, Findings, Mark, Moment, Purpose, Thread, Witness, sleeps};
use crate::amount::Tokens;
use crate::clock::{Span, Time};
use crate::ids::Key;
use crate::meter::Usage;
use crate::meter::codex::{self, Line, Meta};
use crate::meter::joined::Damaged;
use crate::notice;

/// A parent's history is replayed in one burst, and no real call is this quick.
const BURST_GAP: Span = Span::seconds(1);
/// The same where nothing says that there is a replay, so that a quick first call is not taken for one.
const UNANNOUNCED_GAP: Span = Span(100);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reader {
    thread: String,
    paginated: bool,
    /// Begun with another thread's history, and so with its running total.
    inherits: bool,
    replay: Replay,
    latest: Time,
    model: String,
    #[serde(with = "Counts")]
    total: Usage,
    #[serde(with = "Counts")]
    last: Usage,
    previous: Previous,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Replay {
    #[default]
    Over,
    /// Older clients give turns no id, so only a pause shows where the replay ends.
    UntilPause,
    UntilOwnTurn,
}

/// What the last call was counted from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
enum Previous {
    #[default]
    Settled,
    /// A record, which the counter has yet to repeat.
    Record,
    Counter,
}

/// [`Usage`] under our own names.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Usage")]
struct Counts {
    input: Tokens,
    cache_write: Tokens,
    cache_read: Tokens,
    output: Tokens,
}

impl Reader {
    pub fn read(&mut self, text: &[u8], path: &Path, findings: &mut Findings) -> Result<(), Damaged> {
        let (line, time) = codex::line(text);
        let at = time.unwrap_or(self.latest);
        let gap = if self.inherits { BURST_GAP } else { UNANNOUNCED_GAP };
        if self.replay == Replay::UntilPause && at - self.latest >= gap {
            self.replay = Replay::Over;
        }
        self.latest = self.latest.max(at);
        let own = self.replay == Replay::Over;
        let (moment, words) = match line {
            Line::Prompt(words) if own => (Moment::Wake(notice::wake_source(&words)), words),
            Line::Command { text, ran } if own && ran == self.paginated && sleeps(&text) => {
                (Moment::Sleep, text)
            }
            Line::Sleep if own => (Moment::Sleep, "".into()),
            Line::Compacted if own => (Moment::Compaction, "".into()),
            Line::Damaged => return Err(Damaged),
            line => {
                self.count(line, at, path, findings);
                return Ok(());
            }
        };
        let thread = self.own_thread(path, findings);
        // The counter leaves out a compaction on the server, so its record is still unmatched.
        if let (Moment::Compaction, Previous::Record, Some(call)) =
            (moment, self.previous, thread.calls.last_mut())
        {
            call.purpose = Purpose::Compaction;
        }
        let key = Key::of(&self.thread).and(text.trim_ascii());
        thread.marks.push(Mark { key, at, moment, copied: false });
        findings.note_text(key, &words);
        Ok(())
    }

    fn count(&mut self, line: Line, at: Time, path: &Path, findings: &mut Findings) {
        match line {
            Line::Meta(meta) => self.meta(meta, path, findings),
            Line::Turn { id, model } => {
                self.model = model.map_or_else(|| std::mem::take(&mut self.model), Into::into);
                // Version 7 ids sort by time, and a thread's own turns are younger than it is.
                let dated = |id: &str| id.len() == 36 && id.as_bytes()[14] == b'7';
                let may_replay = self.inherits || self.replay != Replay::Over;
                if let Some(id) = id.filter(|id| may_replay && dated(id) && dated(&self.thread)) {
                    self.replay = if *id > *self.thread { Replay::Over } else { Replay::UntilOwnTurn };
                }
            }
            Line::Response(response) => {
                let foreign =
                    !response.thread.is_empty() && !self.thread.is_empty() && response.thread != self.thread;
                let counted = self.previous == Previous::Counter && response.call.usage == self.last;
                self.previous = if counted { Previous::Settled } else { Previous::Record };
                if !foreign && !counted {
                    let model = findings.model(response.model.as_deref().unwrap_or(&self.model).as_bytes());
                    let entry = Entry::new(response.call.key, at, response.call.usage, model);
                    self.own_thread(path, findings).calls.push(entry);
                }
            }
            Line::Counter { total, last, limits } => {
                if self.replay == Replay::Over && limits.iter().any(Option::is_some) {
                    findings.limits = Some((at, limits.into_iter().flatten().collect()));
                }
                let opening = self.total.charge().is_zero() && self.last.charge().is_zero();
                if let Some(usage) = self.advance_counter(total, last, opening) {
                    let model = findings.model(self.model.as_bytes());
                    let thread = self.own_thread(path, findings);
                    let reading = [self.total, self.last].iter().fold(Key(0), |key, counts| {
                        counts.prompt_key(key).and(counts.output.0.to_le_bytes())
                    });
                    let reading = if total.is_some() { reading } else { reading.and(at.0.to_le_bytes()) };
                    let witness = if opening { Witness::OpeningCounter } else { Witness::Counter };
                    let entry = Entry::new(toggle_thread(reading, &self.thread), at, usage, model);
                    thread.calls.push(Entry { witness, ..entry });
                }
            }
            _ => {}
        }
    }

    fn meta(&mut self, meta: Meta, path: &Path, findings: &mut Findings) {
        // After a torn first line, this may be the parent's, which opens the replay.
        if findings.damaged_lines > 0 && !path.to_string_lossy().contains(&*meta.thread) {
            self.own_thread(path, findings);
        }
        if let Some(own) = findings.threads.first_mut() {
            if meta.thread != self.thread {
                (self.replay, self.inherits) = (Replay::UntilPause, true);
                own.descends_from(meta.thread.as_bytes());
            }
            return;
        }
        self.inherits = meta.origin.is_some();
        // A reverted thread carries on from itself, and replays nothing.
        let forked = meta.origin.as_ref().is_some_and(|origin| *origin != meta.thread);
        self.replay = if forked || meta.spawned { Replay::UntilPause } else { Replay::Over };
        (self.thread, self.paginated) = (meta.thread.into_owned(), meta.paginated);
        let agent = meta.agent_type.is_some().then_some(self.thread.as_bytes());
        let thread = findings.thread(meta.session.as_bytes(), agent);
        (thread.project, thread.agent_type) = (meta.cwd.into_owned(), meta.agent_type.map(Into::into));
        thread.origins.extend(meta.origin.map(Into::into));
    }

    /// The usage of a call that only this counter reports.
    fn advance_counter(&mut self, total: Option<Usage>, last: Option<Usage>, opening: bool) -> Option<Usage> {
        if total == Some(self.total) || total.is_none() && last.is_none_or(|last| last.charge().is_zero()) {
            return None;
        }
        let risen = total.filter(|total| total.zip(self.total, Tokens::max) == *total);
        let rise = risen.map(|total| total.zip(self.total, |now, before| now - before));
        // After an incomplete response the total moves and `last` stays as it was.
        let usage = last.filter(|last| *last != self.last).or(rise).or(last).or(total)?;
        (self.total, self.last) = (total.unwrap_or(self.total), last.unwrap_or(usage));
        // With no last call to go by, as after a compaction, an inherited total is only where to count from.
        let inherited = opening && self.inherits;
        let is_start = inherited && last.is_some_and(|last| last.charge().is_zero());
        let counts = self.previous != Previous::Record
            && self.replay == Replay::Over
            && !is_start
            && !usage.charge().is_zero();
        // That counter may be the parent's, so it does not stand in for a record that follows.
        self.previous = if counts && !inherited { Previous::Counter } else { Previous::Settled };
        counts.then_some(usage)
    }

    fn own_thread<'f>(&mut self, path: &Path, findings: &'f mut Findings) -> &'f mut Thread {
        if findings.threads.is_empty() {
            // The first line is lost. Up to its first dot, the name survives archiving and compression.
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let name = name.split('.').next().unwrap_or_default();
            self.thread = name.get(name.len().saturating_sub(36)..).unwrap_or(name).to_owned();
            findings.thread(self.thread.as_bytes(), None);
        }
        &mut findings.threads[0]
    }
}

/// Turns a counter's reading into the key of that thread's call, and the key back into the reading,
/// so that a fork's counters can be compared with its parent's and neither need store them.
pub fn toggle_thread(key: Key, thread: &str) -> Key {
    Key(key.0 ^ Key::of(thread).0)
}
