//! A running total in which each call counts once, whichever files repeat it.
//!
//! The total lives in the run's journal, and the calls and cursors behind it in an [`Index`]. To
//! change both at once, new entries ride in the journal first and reach the index only after they
//! have been saved there. Writing them twice is harmless, so a kill at any point loses nothing.

use std::collections::BTreeMap;
use std::io;
use std::ops::ControlFlow;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Cursor;
use crate::amount::Tokens;
use crate::host::ToolCall;
use crate::ids::Key;
use crate::meter::codex::{self, Line};
use crate::meter::joined::{self, Damaged};
use crate::meter::{Call, claude, layout};
use crate::store::Index;

/// Entries carried in one save, which bounds memory on the first read of a long transcript.
const MOST_PENDING: usize = 2048;
/// Present in an index that has ever been written to.
const WITNESS: Key = Key(1);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pending: BTreeMap<u64, u64>,
    indexed: bool,
}

/// One response, with all its lines taken together.
#[derive(Clone, Debug)]
pub struct Counted<T> {
    key: Key,
    /// What it adds to the run: zero if it had been counted already.
    pub charge: Tokens,
    pub is_new: bool,
    /// Context plus output: where the conversation's next request starts.
    pub size: Tokens,
    pub tools: Vec<T>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    Missing,
    CaughtUp,
    /// Save the tally, call [`Meter::saved`] and read again.
    More,
}

pub struct Meter {
    pub tally: Tally,
    index: Index,
}

impl Meter {
    /// `tally` must be as it was last saved. Fails with `InvalidData` if its index is gone or damaged.
    pub fn open(index: &Path, tally: Tally) -> io::Result<Self> {
        let mut meter = Self { tally, index: Index::open(index)? };
        if meter.tally.indexed && meter.index.get(WITNESS)?.is_none() {
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                format!("{} is missing", index.display()),
            ));
        }
        // On a full disk the entries stay in the tally, so that the run can still be counted and stopped.
        meter.saved().ok();
        Ok(meter)
    }

    /// The tally is in the journal, so its entries may move to the index.
    pub fn saved(&mut self) -> io::Result<()> {
        if !self.tally.indexed {
            self.index.set(WITNESS, 1)?;
            self.tally.indexed = true;
        }
        self.tally.pending.iter().try_for_each(|(key, value)| self.index.set(Key(*key), *value))?;
        self.tally.pending.clear();
        Ok(())
    }

    pub fn recall(&self, key: Key) -> io::Result<Option<u64>> {
        self.tally.pending.get(&key.0).map_or_else(|| self.index.get(key), |value| Ok(Some(*value)))
    }

    pub fn remember(&mut self, key: Key, value: u64) {
        self.tally.pending.insert(key.0, value);
    }

    /// Adds the responses that `path` has gained to `counted`, keeping what `describe` makes of each tool call.
    pub fn read<T>(
        &mut self,
        path: &Path,
        describe: impl Fn(&ToolCall) -> T,
        counted: &mut Vec<Counted<T>>,
    ) -> io::Result<Progress> {
        if !path.exists() {
            return Ok(Progress::Missing);
        }
        let offset_key = Key::of(path.as_os_str().as_bytes());
        let anchor_key = offset_key.and("anchor");
        let start = Cursor {
            offset: self.recall(offset_key)?.unwrap_or(0),
            anchor: self.recall(anchor_key)?.unwrap_or(0),
        };
        let (mut cursor, mut outcome) = (start, Ok(Progress::CaughtUp));
        let (is_rollout, thread_key) = (layout::is_rollout(path), offset_key.and("thread"));
        let known_thread = if is_rollout { self.recall(thread_key)?.map(Key) } else { None };
        let mut thread = known_thread;
        cursor.advance(path, |line| {
            joined::read(line, |record| {
                let response = match is_rollout {
                    true => rollout_response(record, &mut thread)?,
                    false => claude::checked_response(record)?,
                };
                if let (Some(response), Ok(_)) = (response, &outcome) {
                    outcome = self.count(&response, &describe, counted).map(|()| {
                        let full = self.tally.pending.len().max(counted.len()) >= MOST_PENDING;
                        if full { Progress::More } else { Progress::CaughtUp }
                    });
                }
                Ok(())
            });
            if matches!(outcome, Ok(Progress::CaughtUp)) {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        })?;
        if cursor != start {
            self.remember(offset_key, cursor.offset);
            self.remember(anchor_key, cursor.anchor);
        }
        if let (None, Some(thread)) = (known_thread, thread) {
            self.remember(thread_key, thread.0);
        }
        outcome
    }

    fn count<T>(
        &mut self,
        response: &claude::Response,
        describe: impl Fn(&ToolCall) -> T,
        counted: &mut Vec<Counted<T>>,
    ) -> io::Result<()> {
        let key = response.call.key;
        let mut entry = match counted.pop_if(|last| last.key == key) {
            Some(entry) => entry,
            None => {
                let is_new = !response.copied && self.recall(key)?.is_none();
                Counted { key, charge: Tokens::ZERO, is_new, size: Tokens::ZERO, tools: Vec::new() }
            }
        };
        if !response.copied {
            for call in std::iter::once(&response.call).chain(&response.extra_calls) {
                entry.charge += self.beyond_counted(call)?;
            }
        }
        entry.size = entry.size.max(response.size.charge());
        entry.tools.extend(response.tool_calls.iter().map(describe));
        counted.push(entry);
        Ok(())
    }

    /// Older clients write a call's output while it is still growing, so the largest figure stands.
    fn beyond_counted(&mut self, call: &Call) -> io::Result<Tokens> {
        let more = call.usage.charge() - Tokens(self.recall(call.key)?.unwrap_or(0));
        if !more.is_zero() {
            self.remember(call.key, call.usage.charge().0);
        }
        Ok(more)
    }
}

/// `thread` is the one that the file's first line names. Any other thread's response is a fork's copy.
fn rollout_response(
    line: &[u8],
    thread: &mut Option<Key>,
) -> Result<Option<claude::Response<'static>>, Damaged> {
    Ok(match codex::line(line).0 {
        Line::Damaged => return Err(Damaged),
        Line::Meta(meta) => {
            thread.get_or_insert(Key::of(&*meta.thread));
            None
        }
        Line::Response(response) => Some(claude::Response {
            call: response.call,
            extra_calls: Vec::new(),
            size: response.call.usage,
            copied: thread.is_some_and(|own| own != Key::of(&*response.thread)),
            tool_calls: Vec::new(),
        }),
        _ => None,
    })
}
