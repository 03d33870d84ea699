//! The history on disk, which outlives the transcripts.
//!
//! `history` is a series of checksummed frames that is only appended to, and the last frame about a
//! subject wins. A torn or damaged frame costs only itself. Hooks never open it: at the end of a
//! session they leave frames in `pending/`, which the next report takes in.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::folders::Folder;
use crate::amount::Tokens;
use crate::hook::session;
use crate::ids::{Key, SessionId};
use crate::meter::history::History;
use crate::seat::{self, Role};
use crate::store::{Home, lock, open_private, write_private};

const MAGIC: &[u8; 7] = b"\xfftsbook";
/// The payload is postcard, which names no fields: any change to a stored type needs a new version.
const VERSION: u8 = 1;
/// The magic, the version, then the subject, length and checksum as 64-bit numbers.
const HEADER: usize = 32;
/// Superseded frames are dropped once they outweigh the rest by this much.
const SLACK: u64 = 256 * 1024;
const BATCH: usize = 64 * 1024;

/// One transcript or rollout.
#[derive(Debug, Serialize, Deserialize)]
pub struct Source {
    /// The config folder or Codex home that it was found in.
    pub folder: String,
    pub history: History,
}

impl Source {
    pub fn new(folder: &Folder) -> Box<Self> {
        Box::new(Self { folder: folder.path.to_string_lossy().into(), history: History::new(folder.host) })
    }
}

/// What the hooks knew of a session. Their own files are pruned; this is not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seating {
    pub run: Option<String>,
    pub seat: Option<(String, Role, Tokens)>,
    pub restarted: bool,
}

impl Seating {
    /// A session never changes its run, but may take a seat or a role after it is first seen.
    pub fn look_up(home: &Home, session: &SessionId, known: Option<&Self>) -> Self {
        let mut seating = known.cloned().unwrap_or_default();
        seating.run = seating.run.or_else(|| Some(session::find(home, session).ok()??.run.to_string()));
        if let Some(seat) = seat::describe(home, session) {
            (seating.seat, seating.restarted) = (Some((seat.name, seat.role, seat.budget)), seat.restarted);
        }
        seating
    }
}

#[derive(Serialize, Deserialize)]
enum Frame<Path, Source, Session, Seating> {
    Source(Path, Source),
    Seating(Session, Seating),
}

/// Frames on their way to disk.
#[derive(Default)]
pub struct Frames(Vec<u8>);

impl Frames {
    pub fn source(&mut self, path: &OsString, source: &Source) {
        self.push(Key::of(path.as_encoded_bytes()), Frame::Source(path.as_encoded_bytes(), source));
    }

    pub fn seating(&mut self, session: &str, seating: &Seating) {
        self.push(Key::of("seating").and(session), Frame::Seating(session, seating));
    }

    fn push(&mut self, subject: Key, frame: Frame<&[u8], &Source, &str, &Seating>) {
        let payload = postcard::to_stdvec(&frame).expect("every stored type has a known length");
        let numbers = [subject.0, payload.len() as u64, subject.and(&payload).0].map(u64::to_le_bytes);
        [MAGIC, &[VERSION][..], numbers.as_flattened(), &payload]
            .iter()
            .for_each(|part| self.0.extend_from_slice(part));
    }

    /// Long enough to be worth a write of its own.
    pub fn is_full(&self) -> bool {
        self.0.len() >= BATCH
    }
}

#[derive(Default)]
pub struct Contents {
    /// By path.
    pub sources: BTreeMap<OsString, Box<Source>>,
    pub seatings: BTreeMap<String, Seating>,
    live_bytes: u64,
    dead_bytes: u64,
    damaged: bool,
}

impl Contents {
    /// A missing file is an empty one. Frames pass through one buffer, as fresh memory is slow to touch.
    pub fn read(path: &Path) -> Result<Self> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            file => file,
        };
        file.and_then(Self::read_frames).with_context(|| format!("cannot read {}", path.display()))
    }

    fn read_frames(file: File) -> io::Result<Self> {
        let end = file.metadata()?.len();
        let (mut file, mut frame) = (BufReader::with_capacity(BATCH, file), Vec::new());
        if file.fill_buf()?.strip_prefix(MAGIC).and_then(<[u8]>::first).is_some_and(|found| *found > VERSION)
        {
            return Err(io::Error::other("it is from a newer tokenstile; upgrade this one"));
        }
        let (mut contents, mut lengths, mut at) = (Self::default(), HashMap::new(), 0);
        while at < end {
            let subject = read_frame(&mut file, end - at, &mut frame)?;
            match subject.and_then(|_| postcard::from_bytes(&frame[HEADER..]).ok()) {
                Some(Frame::Source(path, source)) => {
                    drop(contents.sources.insert(OsStr::from_bytes(path).into(), source))
                }
                Some(Frame::Seating(session, seating)) => drop(contents.seatings.insert(session, seating)),
                None => {
                    // On to the next byte that could open a frame.
                    file.seek_relative(1 - frame.len() as i64)?;
                    (at, contents.damaged) = (at + 1 + file.skip_until(MAGIC[0])? as u64, true);
                    if at < end {
                        at -= 1;
                        file.seek_relative(-1)?;
                    }
                    continue;
                }
            }
            lengths.insert(subject, frame.len() as u64);
            at += frame.len() as u64;
        }
        contents.live_bytes = lengths.values().sum();
        contents.dead_bytes = end - contents.live_bytes;
        Ok(contents)
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut frames = Frames::default();
        self.sources.iter().for_each(|(path, source)| frames.source(path, source));
        self.seatings.iter().for_each(|(session, seating)| frames.seating(session, seating));
        write_private(path, &frames.0)
    }

    fn absorb(&mut self, other: Self) -> Frames {
        let mut changes = Frames::default();
        for (path, mut source) in other.sources {
            if let Some(known) = self.sources.remove(&path) {
                source.history.absorb(known.history);
            }
            changes.source(&path, &source);
            self.sources.insert(path, source);
        }
        for (session, seating) in other.seatings {
            changes.seating(&session, &seating);
            self.seatings.insert(session, seating);
        }
        changes
    }
}

/// The frame's subject, if it is whole. `frame` holds whatever was read.
fn read_frame(file: &mut impl Read, left: u64, frame: &mut Vec<u8>) -> io::Result<Option<Key>> {
    frame.clear();
    file.take(HEADER as u64).read_to_end(frame)?;
    let numbers = frame.strip_prefix(MAGIC).and_then(|rest| rest.strip_prefix(&[VERSION]));
    let Some(&[subject, length, checksum]) = numbers.map(|numbers| numbers.as_chunks().0) else {
        return Ok(None);
    };
    let [subject, length, checksum] = [subject, length, checksum].map(u64::from_le_bytes);
    file.take(length.min(left)).read_to_end(frame)?;
    Ok(Some(Key(subject)).filter(|subject| subject.and(&frame[HEADER..]).0 == checksum))
}

pub fn pending_path(home: &Home, transcript: &Path) -> PathBuf {
    home.join(format!("ledger/pending/{:016x}.new", Key::of(transcript.as_os_str().as_encoded_bytes()).0))
}

/// The right to change the history.
pub struct Archive {
    path: PathBuf,
    /// The pending files that have been taken in.
    taken: Vec<PathBuf>,
    _lock: Option<File>,
    /// Open for appending, or the first reason why it cannot be written. It can still be read.
    file: Mutex<io::Result<File>>,
}

impl Archive {
    /// Waits for any other report to finish with it.
    pub fn open(home: &Home) -> Result<(Self, Contents)> {
        let path = home.join("ledger/history");
        let (lock, file) = match lock::take(&path.with_extension("lock")) {
            Ok(lock) => (Some(lock), open_private(&path, OpenOptions::new().append(true))),
            Err(error) => (None, Err(error)),
        };
        let mut contents = Contents::read(&path)?;
        let mut archive = Self { path, taken: Vec::new(), _lock: lock, file: Mutex::new(file) };
        // A file left by a report that died is read first, before a new one takes its name.
        for name in home.list::<String>("ledger/pending").iter().rev().filter(|name| !name.starts_with('.')) {
            let path = home.join("ledger/pending").join(name);
            // Renamed first, so that a session which ends again meanwhile is not deleted unread.
            let taken = path.with_extension("taken");
            let path = if fs::rename(&path, &taken).is_ok() { taken } else { path };
            archive.append(&mut contents.absorb(Contents::read(&path)?));
            archive.taken.push(path);
        }
        Ok((archive, contents))
    }

    /// Empties `frames`. A failure is kept for [`Self::close`].
    pub fn append(&self, frames: &mut Frames) {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(Err(error)) = file.as_mut().map(|file| file.write_all(&frames.0)) {
            *file = Err(error);
        }
        frames.0.clear();
    }

    /// Returns a warning if the history was damaged.
    pub fn close(self, contents: &Contents) -> Result<Option<String>> {
        let kept_as = self.path.with_extension("damaged");
        let save = || {
            let file = self.file.into_inner().unwrap_or_else(PoisonError::into_inner)?;
            if contents.damaged {
                fs::copy(&self.path, &kept_as)?;
            }
            if contents.damaged || contents.dead_bytes > contents.live_bytes / 2 + SLACK {
                let fresh = self.path.with_extension("new");
                contents.write(&fresh)?;
                File::open(&fresh)?.sync_data()?;
                fs::rename(fresh, &self.path)?;
            } else if !self.taken.is_empty() {
                // Anything else that is new is still in a transcript.
                file.sync_data()?;
            }
            self.taken.iter().for_each(|path| drop(fs::remove_file(path)));
            io::Result::Ok(())
        };
        let path = self.path.display();
        save().with_context(|| format!("cannot save {path}, so what is new in this report is not kept"))?;
        Ok(contents.damaged.then(|| {
            let problem = "part of the history was damaged, and was rebuilt from the transcripts that remain";
            format!("{problem}; the old file is {}", kept_as.display())
        }))
    }
}
