//! The history on disk, which outlives the transcripts.
//!
//! `history` is a series of checksummed frames that is only appended to, and the last frame about a
//! subject wins. A torn or damaged frame costs only itself. Hooks never open it: at the end of a
//! session they leave frames in `pending/`, which the next report takes in.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::amount::Tokens;
use crate::hook::session;
use crate::ids::{Key, SessionId};
use crate::meter::history::History;
use crate::seat::{self, Role};
use crate::store::{Home, open_private, write_private};

const MAGIC: &[u8; 7] = b"\xfftsbook";
/// The payload is postcard, which names no fields: any change to a stored type needs a new version.
const VERSION: u8 = 1;
/// The magic, the version, then the subject, length and checksum as 64-bit numbers.
const HEADER: usize = 32;
/// Superseded frames are dropped once they outweigh the rest by this much.
const SLACK: usize = 256 * 1024;

/// One transcript or rollout.
#[derive(Debug, Serialize, Deserialize)]
pub struct Source {
    /// The config folder or Codex home that it was found in.
    pub folder: OsString,
    pub history: History,
}

/// What the hooks knew of a session. Their own files are pruned; this is not.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seating {
    pub run: Option<String>,
    pub seat: Option<(String, Role, Tokens)>,
    pub restarted: bool,
}

impl Seating {
    pub fn look_up(home: &Home, session: &SessionId) -> Self {
        let seat = seat::describe(home, session);
        Self {
            run: session::find(home, session).ok().flatten().map(|binding| binding.run.to_string()),
            restarted: seat.as_ref().is_some_and(|seat| seat.restarted),
            seat: seat.map(|seat| (seat.name, seat.role, seat.budget)),
        }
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
        self.push(Key::of(path.as_encoded_bytes()), Frame::Source(path, source));
    }

    pub fn seating(&mut self, session: &str, seating: &Seating) {
        self.push(Key::of("seating").and(session), Frame::Seating(session, seating));
    }

    fn push(&mut self, subject: Key, frame: Frame<&OsString, &Source, &str, &Seating>) {
        let payload = postcard::to_stdvec(&frame).expect("every stored type has a known length");
        self.0.extend(MAGIC.iter().chain(&[VERSION]));
        self.0.extend(
            [subject.0, payload.len() as u64, subject.and(&payload).0].map(u64::to_le_bytes).as_flattened(),
        );
        self.0.extend(payload);
    }

    pub fn join(&mut self, mut more: Self) {
        self.0.append(&mut more.0);
    }
}

#[derive(Default)]
pub struct Contents {
    /// By path.
    pub sources: BTreeMap<OsString, Source>,
    pub seatings: BTreeMap<String, Seating>,
    live_bytes: usize,
    dead_bytes: usize,
    damaged: bool,
}

impl Contents {
    /// A missing file is an empty one.
    pub fn read(path: &Path) -> Result<Self> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            bytes => bytes.with_context(|| format!("cannot read {}", path.display()))?,
        };
        ensure!(
            bytes.strip_prefix(MAGIC).and_then(<[u8]>::first).is_none_or(|version| *version <= VERSION),
            "{} is from a newer tokenstile; upgrade this one",
            path.display()
        );
        let (mut contents, mut latest, mut rest) = (Self::default(), HashMap::new(), &bytes[..]);
        while !rest.is_empty() {
            if let Some((subject, payload)) = first_frame(rest) {
                latest.insert(subject, payload);
                rest = &rest[HEADER + payload.len()..];
            } else {
                contents.damaged = true;
                rest = memchr::memmem::find(&rest[1..], MAGIC).map_or(&[], |next| &rest[1 + next..]);
            }
        }
        for payload in latest.into_values() {
            contents.live_bytes += HEADER + payload.len();
            match postcard::from_bytes(payload) {
                Ok(Frame::Source(path, source)) => drop(contents.sources.insert(path, source)),
                Ok(Frame::Seating(session, seating)) => drop(contents.seatings.insert(session, seating)),
                Err(_) => contents.damaged = true,
            }
        }
        contents.dead_bytes = bytes.len() - contents.live_bytes;
        Ok(contents)
    }

    pub fn write(&self, path: &Path) -> io::Result<()> {
        let mut frames = Frames::default();
        self.sources.iter().for_each(|(path, source)| frames.source(path, source));
        self.seatings.iter().for_each(|(session, seating)| frames.seating(session, seating));
        write_private(path, &frames.0)
    }

    fn absorb(&mut self, other: Self, changes: &mut Frames) {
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
    }
}

fn first_frame(bytes: &[u8]) -> Option<(Key, &[u8])> {
    let (header, rest) = bytes.strip_prefix(MAGIC)?.strip_prefix(&[VERSION])?.split_first_chunk::<24>()?;
    let [subject, length, checksum] =
        std::array::from_fn(|index| u64::from_le_bytes(header.as_chunks().0[index]));
    let payload = rest.get(..usize::try_from(length).ok()?)?;
    (Key(subject).and(payload).0 == checksum).then_some((Key(subject), payload))
}

pub fn pending_path(home: &Home, transcript: &Path) -> PathBuf {
    home.join(format!("ledger/pending/{:016x}.new", Key::of(transcript.as_os_str().as_encoded_bytes()).0))
}

/// The right to change the history.
pub struct Archive {
    path: PathBuf,
    taken: Vec<PathBuf>,
    pub changes: Frames,
    /// An error here, as on a read-only disk, still leaves the history to be read.
    lock: io::Result<File>,
}

impl Archive {
    /// Waits for any other report to finish with it.
    pub fn open(home: &Home) -> Result<(Self, Contents)> {
        let lock = open_private(&home.join("ledger/history.lock"), OpenOptions::new().write(true));
        let lock = lock.and_then(|file| file.lock().map(|()| file));
        let mut archive =
            Self { path: home.join("ledger/history"), taken: Vec::new(), changes: Frames::default(), lock };
        let mut contents = Contents::read(&archive.path)?;
        // A file left by a report that died sorts first, so it is read before a new one takes its name.
        for name in home.list::<String>("ledger/pending").iter().rev().filter(|name| !name.starts_with('.')) {
            let path = home.join("ledger/pending").join(name);
            // Renamed first, so that a session which ends again meanwhile is not deleted unread.
            let taken = path.with_extension("taken");
            let path = if fs::rename(&path, &taken).is_ok() { taken } else { path };
            contents.absorb(Contents::read(&path)?, &mut archive.changes);
            archive.taken.push(path);
        }
        Ok((archive, contents))
    }

    /// Returns a warning if the history was damaged.
    pub fn close(self, contents: &Contents) -> Result<Option<String>> {
        let kept_as = self.path.with_extension("damaged");
        let save = || {
            let _lock = self.lock?;
            if contents.damaged {
                fs::copy(&self.path, &kept_as)?;
            }
            let rewrite = contents.damaged || contents.dead_bytes > contents.live_bytes / 2 + SLACK;
            if rewrite {
                let fresh = self.path.with_extension("new");
                contents.write(&fresh)?;
                File::open(&fresh)?.sync_data()?;
                fs::rename(fresh, &self.path)?;
            } else if !self.changes.0.is_empty() {
                let mut file = open_private(&self.path, OpenOptions::new().append(true))?;
                file.write_all(&self.changes.0)?;
                // Otherwise all that is new is still in a transcript.
                if !self.taken.is_empty() {
                    file.sync_data()?;
                }
            }
            self.taken.iter().for_each(|path| drop(fs::remove_file(path)));
            io::Result::Ok(())
        };
        save().with_context(|| {
            format!("cannot save {}, so what is new in this report is not kept", self.path.display())
        })?;
        Ok(contents.damaged.then(|| {
            let kept_as = kept_as.display();
            format!("part of the history was damaged, and was rebuilt from the transcripts that remain; the old file is {kept_as}")
        }))
    }
}
