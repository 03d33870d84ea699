//! Waiting for a line in a file that grows, is truncated or is replaced.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;

use anyhow::{Context, Result};
use regex::bytes::{Regex, RegexBuilder};

use super::{Condition, Deadline, Outcome, last_lines};

/// A longer line is searched in pieces of this size.
const CHUNK: usize = 1024 * 1024;
/// How much of what was read is kept, to show and to notice a rewrite by.
const REMEMBERED: usize = 2 * 1024;

pub struct LogMatch {
    path: PathBuf,
    success: Regex,
    failure: Option<Regex>,
    colours: Regex,
    inode: u64,
    /// The end of the last whole line searched, and the bytes before it.
    offset: u64,
    before: Vec<u8>,
    /// What follows that line. It is searched once it has stopped growing, as a prompt does.
    partial: Vec<u8>,
    found: Option<Vec<u8>>,
}

impl LogMatch {
    pub fn new(path: PathBuf, success: &str, failure: Option<&str>) -> Result<Self> {
        let compile = |pattern: &str| {
            let built = RegexBuilder::new(pattern).multi_line(true).crlf(true).build();
            built.with_context(|| {
                format!("{pattern:?} is not a regular expression; put \\ before a literal ( or [")
            })
        };
        Ok(Self {
            path,
            success: compile(success)?,
            failure: failure.map(compile).transpose()?,
            colours: compile(r"\x1b\[[0-9;?]*[A-Za-z]")?,
            inode: 0,
            offset: 0,
            before: Vec::new(),
            partial: Vec::new(),
            found: None,
        })
    }

    /// Passes over what the file holds now.
    pub fn skip_existing(&mut self) -> Result<()> {
        if let Some((file, length)) = self.open()? {
            self.before = read_at(&file, length.saturating_sub(REMEMBERED as u64), length)?;
            self.offset = length;
        }
        Ok(())
    }

    /// Starts again from the top if this is no longer the text that was read.
    fn open(&mut self) -> Result<Option<(File, u64)>> {
        let problem = || format!("cannot read {}", self.path.display());
        // Asked before opening, which would block on a pipe.
        match fs::metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            kind => {
                anyhow::ensure!(kind.with_context(problem)?.is_file(), "{}: not a regular file", problem())
            }
        }
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.with_context(problem)?,
        };
        let metadata = file.metadata()?;
        let remembered_from = self.offset - self.before.len() as u64;
        if metadata.ino() != self.inode || read_at(&file, remembered_from, self.offset)? != self.before {
            (self.inode, self.offset, self.before) = (metadata.ino(), 0, Vec::new());
        }
        Ok(Some((file, metadata.len())))
    }

    /// The earlier line wins, and a failure wins on the same line.
    fn search(&mut self, lines: &[u8]) -> Option<Outcome> {
        let lines = lines.strip_prefix("\u{feff}".as_bytes()).unwrap_or(lines);
        let lines = lines.strip_suffix(b"\n").unwrap_or(lines);
        let lines = self.uncoloured(lines.strip_suffix(b"\r").unwrap_or(lines));
        let line_end = |pattern: &Regex| {
            let at = pattern.find(&lines)?.start();
            Some(memchr::memchr(b'\n', &lines[at..]).map_or(lines.len(), |rest| at + rest))
        };
        let failed = self.failure.as_ref().and_then(line_end).map(|end| (end, Outcome::Failed));
        let met = line_end(&self.success).map(|end| (end, Outcome::Met));
        let (end, outcome) = failed.into_iter().chain(met).min_by_key(|(end, _)| *end)?;
        let start = memchr::memrchr(b'\n', &lines[..end]).map_or(0, |newline| newline + 1);
        self.found = Some(lines[start..end].to_vec());
        Some(outcome)
    }

    fn uncoloured<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.colours.replace_all(bytes, &b""[..])
    }
}

impl Condition for LogMatch {
    fn look(&mut self, deadline: Deadline) -> Result<Option<Outcome>> {
        let Some((file, length)) = self.open()? else { return Ok(None) };
        while self.offset < length {
            let mut chunk = read_at(&file, self.offset, length.min(self.offset + CHUNK as u64))?;
            // A progress bar ends its lines with a bare carriage return.
            match memchr::memrchr2(b'\n', b'\r', &chunk) {
                Some(newline) => chunk.truncate(newline + 1),
                None if chunk.len() == CHUNK => {}
                None => {
                    // A second look, in case the line is only half written.
                    if chunk != self.partial {
                        std::thread::sleep(super::CHEAP_LOOK.duration().min(deadline.left()));
                    }
                    let has_settled = file.metadata()?.len() == self.offset + chunk.len() as u64;
                    let outcome = if has_settled { self.search(&chunk) } else { None };
                    self.partial = chunk;
                    return Ok(outcome);
                }
            }
            if let Some(outcome) = self.search(&chunk) {
                return Ok(Some(outcome));
            }
            self.offset += chunk.len() as u64;
            self.before.extend_from_slice(&chunk[chunk.len().saturating_sub(REMEMBERED)..]);
            self.before.drain(..self.before.len().saturating_sub(REMEMBERED));
        }
        self.partial.clear();
        Ok(None)
    }

    fn describe(&self, outcome: Outcome) -> String {
        let path = self.path.display();
        match (outcome, &self.failure) {
            (Outcome::Met, _) => format!("{path} matches /{}/", self.success),
            (Outcome::Failed, Some(failure)) => format!("{path} matches /{failure}/"),
            _ if !self.path.exists() => format!("{path} does not exist"),
            _ => format!("{path} does not match /{}/", self.success),
        }
    }

    fn evidence(&self) -> Vec<String> {
        let tail = || self.uncoloured(&[&self.before[..], &self.partial].concat()).into_owned();
        last_lines(&self.found.clone().unwrap_or_else(tail))
    }
}

/// Fewer bytes if the file has shrunk.
pub(super) fn read_at(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    let read = file.read_at(&mut bytes, start)?;
    bytes.truncate(read);
    Ok(bytes)
}
