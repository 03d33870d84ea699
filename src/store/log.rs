//! A run's log: why each decision was taken. It only grows, and `tokenstile log` prints it.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Home, open_private};
use crate::clock::Time;
use crate::ids::{RunId, SessionId};

const VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    v: u32,
    pub at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<SessionId>,
    /// `<part>.<what happened>`, such as `budget.refused`.
    pub kind: String,
    pub text: String,
    /// Observe mode: this is what would have been done.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub observed: bool,
    /// The same in a form that programs read.
    #[serde(default, skip_serializing_if = "serde_json::Value::is_null")]
    pub data: serde_json::Value,
}

impl Entry {
    pub fn new(at: Time, kind: &str, text: impl Into<String>) -> Self {
        let (kind, text, data) = (kind.to_owned(), text.into(), serde_json::Value::Null);
        Self { v: VERSION, at, session: None, kind, text, observed: false, data }
    }
}

pub fn path(home: &Home, run: &RunId) -> PathBuf {
    home.run_dir(run).join("log.jsonl")
}

/// Needs no lock: the entries go out in one appending write, each behind its own newline.
pub fn append(home: &Home, run: &RunId, entries: &[Entry]) -> io::Result<()> {
    let mut lines = Vec::new();
    for entry in entries {
        lines.push(b'\n');
        serde_json::to_writer(&mut lines, entry)?;
    }
    if lines.is_empty() {
        return Ok(());
    }
    open_private(&path(home, run), OpenOptions::new().append(true))?.write_all(&lines)
}

/// Oldest first, passing over torn lines.
pub fn read(home: &Home, run: &RunId) -> io::Result<impl Iterator<Item = Entry> + use<>> {
    let lines = BufReader::new(File::open(path(home, run))?).split(b'\n');
    Ok(lines.map_while(Result::ok).filter_map(|line| serde_json::from_slice(&line).ok()))
}
