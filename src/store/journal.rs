//! A small value that many processes update under a kernel lock.
//!
//! Each save appends the whole value as one JSON line, and the last whole line wins. An append is
//! cheaper than a rename, and a kill in mid-write leaves the line before it standing. The lock is
//! on a separate file, which a rewrite leaves in place.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{lock, open_private, write_private};

/// Earlier lines are dropped once the file passes this size.
const REWRITE_AT: u64 = 512 * 1024;
const FIRST_READ: u64 = 4 * 1024;

pub trait Stored: Serialize + DeserializeOwned {
    /// Raised, with a migration, whenever an older value would no longer read correctly.
    const VERSION: u32;
}

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} has format {version}, from a newer tokenstile; upgrade this one", path.display())]
    Newer { path: PathBuf, version: u32 },
}

#[derive(Serialize, Deserialize)]
struct Frame<T> {
    v: u32,
    state: T,
}

/// Holds the lock until it is dropped.
pub struct Journal<T> {
    path: PathBuf,
    file: File,
    length: u64,
    last_line: Vec<u8>,
    _lock: File,
    value: PhantomData<T>,
}

impl<T: Stored> Journal<T> {
    /// Waits for the lock, creating the journal if need be.
    pub fn lock(path: &Path) -> Result<Self, JournalError> {
        let open = || {
            let lock = lock::take(&lock::path_for(path))?;
            let file = open_for_append(path)?;
            let length = file.metadata()?.len();
            Ok(Self {
                path: path.to_owned(),
                file,
                length,
                last_line: Vec::new(),
                _lock: lock,
                value: PhantomData,
            })
        };
        open().map_err(io_error(path))
    }

    /// The latest value, without the lock and without creating anything.
    pub fn peek(path: &Path) -> Result<Option<T>, JournalError> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(io_error(path))?,
        };
        let length = file.metadata().map_err(io_error(path))?.len();
        Ok(last_frame(path, &file, length)?.map(|(value, _)| value))
    }

    /// Replaces the file with this one value, so that it survives a power cut. The caller keeps other writers out.
    pub fn write_lasting(path: &Path, value: &T) -> Result<(), JournalError> {
        let write = || {
            write_private(path, &serde_json::to_vec(&Frame { v: T::VERSION, state: value })?)?;
            [path].into_iter().chain(path.parent()).try_for_each(|path| File::open(path)?.sync_all())
        };
        write().map_err(io_error(path))
    }

    /// Loads, changes and saves under the lock.
    pub fn update<R>(path: &Path, change: impl FnOnce(&mut T) -> R) -> Result<R, JournalError>
    where
        T: Default,
    {
        let mut journal = Self::lock(path)?;
        let mut value = journal.load()?.unwrap_or_default();
        let result = change(&mut value);
        journal.save(&value)?;
        Ok(result)
    }

    pub fn load(&mut self) -> Result<Option<T>, JournalError> {
        let Some((value, line)) = last_frame(&self.path, &self.file, self.length)? else { return Ok(None) };
        self.last_line = line;
        Ok(Some(value))
    }

    /// Survives the death of any process. Writes nothing if nothing changed.
    pub fn save(&mut self, value: &T) -> Result<(), JournalError> {
        // The newline leads, so a torn write never runs into the next one.
        let mut line = Vec::with_capacity(self.last_line.len() + 256);
        line.push(b'\n');
        let mut write = || {
            serde_json::to_writer(&mut line, &Frame { v: T::VERSION, state: value })?;
            if line[1..] == self.last_line {
                return Ok(());
            }
            if self.length > REWRITE_AT {
                write_private(&self.path, &line)?;
                (self.file, self.length) = (open_for_append(&self.path)?, 0);
            } else {
                self.file.write_all(&line)?;
            }
            self.length += line.len() as u64;
            self.last_line = line.split_off(1);
            Ok(())
        };
        write().map_err(io_error(&self.path))
    }

    /// Makes what was saved survive a power cut too.
    pub fn sync(&self) -> Result<(), JournalError> {
        self.file.sync_data().map_err(io_error(&self.path))
    }
}

fn open_for_append(path: &Path) -> io::Result<File> {
    open_private(path, OpenOptions::new().read(true).append(true))
}

fn io_error(path: &Path) -> impl Fn(io::Error) -> JournalError {
    move |cause| JournalError::Io { path: path.to_owned(), cause }
}

fn last_frame<T: Stored>(
    path: &Path,
    file: &File,
    mut end: u64,
) -> Result<Option<(T, Vec<u8>)>, JournalError> {
    while end > 0 {
        let line = line_ending_at(file, end).map_err(io_error(path))?;
        end = end.saturating_sub(line.len() as u64 + 1);
        let cause = match serde_json::from_slice::<Frame<T>>(&line) {
            Ok(frame) if frame.v == T::VERSION => return Ok(Some((frame.state, line))),
            Ok(frame) => format!("unknown format {}", frame.v),
            // A torn write: its author died before acting on it.
            Err(error) if error.is_eof() => continue,
            Err(error) => error.to_string(),
        };
        let path = path.to_owned();
        return Err(match serde_json::from_slice::<Frame<serde::de::IgnoredAny>>(&line) {
            Ok(frame) if frame.v > T::VERSION => JournalError::Newer { path, version: frame.v },
            _ => JournalError::Damaged { path, cause },
        });
    }
    Ok(None)
}

fn line_ending_at(file: &File, end: u64) -> io::Result<Vec<u8>> {
    let mut window = FIRST_READ;
    loop {
        let start = end.saturating_sub(window);
        let mut bytes = vec![0; (end - start) as usize];
        file.read_exact_at(&mut bytes, start)?;
        match memchr::memrchr(b'\n', &bytes) {
            Some(newline) => return Ok(bytes.split_off(newline + 1)),
            None if start == 0 => return Ok(bytes),
            None => window *= 4,
        }
    }
}
