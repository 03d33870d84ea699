//! A Codex rollout's lines, to findings.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Entry, Findings, Mark, Moment, Purpose, Thread, sleeps};
use crate::amount::Tokens;
use crate::clock::{Span, Time};
use crate::ids::Key;
use crate::meter::Usage;
use crate::meter::codex::{self, Line, Meta};
use crate::notice;

/// A parent's history is replayed in one burst, and no real call is this quick.
const BURST_GAP: Span = Span::seconds(1);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reader {
    thread: String,
    paginated: bool,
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
    pub fn read(&mut self, text: &[u8], path: &Path, findings: &mut Findings) {
        let (line, time) = codex::line(text);
        let at = time.unwrap_or(self.latest);
        if self.replay == Replay::UntilPause && at - self.latest >= BURST_GAP {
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
            line => return self.count(line, at, path, findings),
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
    }

    fn count(&mut self, line: Line, at: Time, path: &Path, findings: &mut Findings) {
        match line {
            Line::Damaged => findings.damaged_lines += 1,
            Line::Meta(meta) => self.meta(meta, findings),
            Line::Turn { id, model } => {
                self.model = model.map_or_else(|| std::mem::take(&mut self.model), Into::into);
                // Version 7 ids sort by time, and a thread's own turns are younger than it is.
                let dated = |id: &str| id.len() == 36 && id.as_bytes()[14] == b'7';
                if let Some(id) =
                    id.filter(|id| self.replay != Replay::Over && dated(id) && dated(&self.thread))
                {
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
                if let Some(usage) = self.advance_counter(total, last) {
                    let model = findings.model(self.model.as_bytes());
                    let thread = self.own_thread(path, findings);
                    let key = [self.total, usage].iter().fold(Key::of(&self.thread), |key, counts| {
                        counts.prompt_key(key).and(counts.output.0.to_le_bytes())
                    });
                    let key = if total.is_some() { key } else { key.and(at.0.to_le_bytes()) };
                    thread.calls.push(Entry::new(key, at, usage, model));
                }
            }
            _ => {}
        }
    }

    fn meta(&mut self, meta: Meta, findings: &mut Findings) {
        if !findings.threads.is_empty() {
            if meta.thread != self.thread {
                self.replay = Replay::UntilPause;
            }
            return;
        }
        self.replay =
            if meta.forked || meta.agent_type.is_some() { Replay::UntilPause } else { Replay::Over };
        (self.thread, self.paginated) = (meta.thread.into_owned(), meta.paginated);
        let agent = meta.agent_type.is_some().then_some(self.thread.as_bytes());
        let thread = findings.thread(meta.session.as_bytes(), agent);
        (thread.project, thread.agent_type) = (meta.cwd.into_owned(), meta.agent_type.map(Into::into));
    }

    /// The usage of a call that only this counter reports.
    fn advance_counter(&mut self, total: Option<Usage>, last: Option<Usage>) -> Option<Usage> {
        if total == Some(self.total) || total.is_none() && last.is_none_or(|last| last.charge().is_zero()) {
            return None;
        }
        let risen = total.filter(|total| total.zip(self.total, Tokens::max) == *total);
        let rise = risen.map(|total| total.zip(self.total, |now, before| now - before));
        // After an incomplete response the total moves and `last` stays as it was.
        let usage = last.filter(|last| *last != self.last).or(rise).or(last).or(total)?;
        (self.total, self.last) = (total.unwrap_or(self.total), last.unwrap_or(usage));
        let counts =
            self.previous != Previous::Record && self.replay == Replay::Over && !usage.charge().is_zero();
        self.previous = if counts { Previous::Counter } else { Previous::Settled };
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
