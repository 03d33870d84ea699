//! Whole histories, for the ledger: all that one transcript says about spend, and none of its text.

mod claude;
mod codex;
mod lines;
mod packed;

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::ControlFlow;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use self::codex::toggle_thread;
pub use self::lines::{Buffer, Stamp};
use super::codex::Limit;
use super::scan::{Quoted, Scanner};
use super::{Usage, joined};
use crate::amount::Tokens;
use crate::clock::Time;
use crate::host::Host;
use crate::ids::Key;
use crate::notice::WakeSource;
use crate::wait;

/// Raised when the readers would find something new in old files, which are then read again.
const READER: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Turn,
    Compaction,
    Advisor,
}

/// How a file knows of a call, the best witness first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Witness {
    Own,
    Echo,
    /// A subagent's result repeats the usage of its last call, without that call's id.
    AgentResult,
    Copy,
    /// A rise in Codex's running total, with no record.
    Counter,
    /// A file's first counter. If the file carries on from another, it may repeat that one's last.
    OpeningCounter,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub key: Key,
    /// The message id alone, which a replay keeps even when it changes the request id.
    pub message: Key,
    pub has_request_id: bool,
    pub at: Time,
    pub usage: Usage,
    /// The conversation's size; less than the usage says when one call made several passes.
    pub context: Tokens,
    /// An index into the list of models.
    pub model: u32,
    pub purpose: Purpose,
    pub witness: Witness,
}

impl Entry {
    pub fn new(key: Key, at: Time, usage: Usage, model: u32) -> Self {
        let (purpose, witness, context) = (Purpose::Turn, Witness::Own, usage.context());
        Self { key, message: key, has_request_id: false, at, usage, context, model, purpose, witness }
    }

    /// Takes in another record of the same call. Early lines may hold partial counts.
    pub fn raise(&mut self, other: &Self) {
        self.usage = self.usage.zip(other.usage, Tokens::max);
        self.context = self.context.max(other.context);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    Wake(WakeSource),
    Compaction,
    Sleep,
}

/// The guard lets a short sleep pass, but a series of them is still a call per look.
fn sleeps(command: &str) -> bool {
    wait::classify::pauses(command)
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub key: Key,
    pub at: Time,
    pub moment: Moment,
    pub copied: bool,
}

/// The client's own running total as it left a session.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Closing {
    /// The last time that the file gave before it.
    pub at: Time,
    /// When the count began. A resume or a fork carries it on.
    pub count: u64,
    pub total: Tokens,
}

/// A main conversation or one subagent's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub session: String,
    pub agent: Option<String>,
    pub agent_type: Option<String>,
    pub project: String,
    /// Made by `/branch`, whose count starts from zero.
    pub branched: bool,
    /// The sessions or threads whose history it began with.
    pub origins: Vec<String>,
    #[serde(with = "packed")]
    pub calls: Vec<Entry>,
    pub marks: Vec<Mark>,
    pub closings: Vec<Closing>,
}

impl Thread {
    fn descends_from(&mut self, origin: &[u8]) {
        if !self.origins.iter().rev().any(|known| known.as_bytes() == origin) {
            self.origins.push(String::from_utf8_lossy(origin).into_owned());
        }
    }

    /// Gives `time` to whatever came before its file's first timestamp.
    pub fn date_undated(&mut self, time: Time) {
        let calls = self.calls.iter_mut().map(|call| &mut call.at);
        let times = calls.chain(self.marks.iter_mut().map(|mark| &mut mark.at));
        let undated = times.filter(|at| at.0 == 0).map(|at| *at = time).count();
        for closing in self.closings.iter_mut().filter(|closing| closing.at.0 == 0) {
            if undated > 0 || closing.count == 0 {
                closing.at = time;
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Findings {
    pub threads: Vec<Thread>,
    pub models: Vec<String>,
    /// The account's limits as last reported, and when.
    pub limits: Option<(Time, Vec<Limit>)>,
    pub damaged_lines: u64,
    first_timestamp: Option<Time>,
    modified: Time,
    /// The prompts and commands behind the marks, if asked for. Never stored.
    #[serde(skip)]
    pub texts: Option<HashMap<Key, String>>,
}

impl Findings {
    /// The best guess at when the file began.
    pub fn began(&self) -> Time {
        self.first_timestamp.unwrap_or(self.modified)
    }

    #[inline]
    fn take_in(
        &mut self,
        line: &[u8],
        mut read: impl FnMut(&[u8], &mut Self) -> Result<(), joined::Damaged>,
    ) {
        if self.first_timestamp.is_none() {
            let time = Scanner::new(line).text_at(&["timestamp"]).and_then(Quoted::time);
            self.first_timestamp = time.filter(|time| time.0 > 0);
        }
        let damaged = joined::read(line, |record| read(record, self));
        self.damaged_lines += damaged;
    }

    fn thread(&mut self, session: &[u8], agent: Option<&[u8]>) -> &mut Thread {
        let same = |thread: &Thread| {
            thread.session.as_bytes() == session && thread.agent.as_deref().map(str::as_bytes) == agent
        };
        // The main conversation comes first, and the agents at work are the latest.
        let main = self.threads.first().is_some_and(same).then_some(0);
        let index = main.or_else(|| self.threads.iter().rposition(same)).unwrap_or_else(|| {
            let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
            self.threads.push(Thread { session: text(session), agent: agent.map(text), ..Thread::default() });
            self.threads.len() - 1
        });
        &mut self.threads[index]
    }

    fn model(&mut self, name: &[u8]) -> u32 {
        let name = if name.is_empty() { b"unknown" } else { name };
        let index = self.models.iter().rposition(|model| model.as_bytes() == name).unwrap_or_else(|| {
            self.models.push(String::from_utf8_lossy(name).into_owned());
            self.models.len() - 1
        });
        index as u32
    }

    fn note_text(&mut self, key: Key, text: &str) {
        if let Some(texts) = &mut self.texts {
            texts.insert(key, text.to_owned());
        }
    }

    /// Adds what an earlier reading found and this one did not, as the file may since have been cut.
    fn keep(&mut self, earlier: Self) {
        let models: Vec<u32> = earlier.models.iter().map(|name| self.model(name.as_bytes())).collect();
        for old in earlier.threads {
            let thread = self.thread(old.session.as_bytes(), old.agent.as_deref().map(str::as_bytes));
            let known: HashMap<Key, usize> = thread.calls.iter().map(|call| call.key).zip(0..).collect();
            for call in old.calls {
                match known.get(&call.key) {
                    Some(&index) => thread.calls[index].raise(&call),
                    None => thread.calls.push(Entry { model: models[call.model as usize], ..call }),
                }
            }
            let known: HashSet<Key> = thread.marks.iter().map(|mark| mark.key).collect();
            thread.marks.extend(old.marks.into_iter().filter(|mark| !known.contains(&mark.key)));
            thread.closings.retain(|new| {
                !old.closings.iter().any(|old| (old.count, old.total) == (new.count, new.total))
            });
            thread.closings.splice(..0, old.closings);
            thread.agent_type = thread.agent_type.take().or(old.agent_type);
            thread.branched |= old.branched;
            old.origins.iter().for_each(|origin| thread.descends_from(origin.as_bytes()));
            if !old.project.is_empty() {
                thread.project = old.project;
            }
        }
        self.limits = self.limits.take().or(earlier.limits);
        self.first_timestamp = earlier.first_timestamp.or(self.first_timestamp);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Reader {
    Claude(claude::Reader),
    Codex(codex::Reader),
}

/// One file's findings, and where to carry on reading it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub findings: Findings,
    position: lines::Position,
    reader: Reader,
    reader_version: u32,
}

impl History {
    pub fn new(host: Host) -> Self {
        let reader = match host {
            Host::Claude => Reader::Claude(claude::Reader::default()),
            Host::Codex => Reader::Codex(codex::Reader::default()),
        };
        Self {
            findings: Findings::default(),
            position: lines::Position::default(),
            reader,
            reader_version: READER,
        }
    }

    pub fn host(&self) -> Host {
        match self.reader {
            Reader::Claude(_) => Host::Claude,
            Reader::Codex(_) => Host::Codex,
        }
    }

    pub fn is_current(&self, stamp: Stamp) -> bool {
        self.position.stamp == Some(stamp) && self.reader_version == READER
    }

    /// Makes the next update read the whole file, and keep the texts behind its marks.
    pub fn gather_texts(&mut self) {
        self.findings.texts = Some(HashMap::new());
    }

    /// Reads what the file has gained, or all of it if it was rewritten. `progress` hears of each
    /// stretch of bytes and may stop the reading. What was read before an error is kept.
    pub fn update(
        &mut self,
        path: &Path,
        buffer: &mut Buffer,
        progress: impl FnMut(u64) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let file = lines::Open::new(path)?;
        let texts = self.findings.texts.take();
        let resumes = self.reader_version == READER && texts.is_none() && file.continues(&self.position);
        let earlier = (!resumes).then(|| std::mem::replace(self, Self::new(self.host())).findings);
        let Self { findings, position, reader, .. } = self;
        (findings.texts, findings.modified) = (texts, file.modified);
        let result = match reader {
            Reader::Claude(reader) => {
                let session = claude::session_of(path);
                let result = file.read(position, buffer, progress, |line| {
                    findings.take_in(line, |record, findings| reader.read(record, &session, findings))
                });
                claude::name_agent(path, findings);
                result
            }
            Reader::Codex(reader) => file.read(position, buffer, progress, |line| {
                findings.take_in(line, |record, findings| reader.read(record, path, findings))
            }),
        };
        if let Some(earlier) = earlier {
            findings.keep(earlier);
        }
        findings.threads.iter_mut().for_each(|thread| thread.calls.shrink_to_fit());
        result
    }

    /// Joins two readings of one file, and carries on from the later.
    pub fn absorb(&mut self, mut other: Self) {
        if other.position.is_after(&self.position) {
            std::mem::swap(self, &mut other);
        }
        self.findings.keep(other.findings);
    }
}
