//! Bringing the history up to date with the files on disk.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{io, thread};

use anyhow::Result;

use super::archive::{Archive, Contents, Frames, Seating, Source};
use super::book::{Book, Budgets};
use super::folders::{Folder, Found, Walk};
use crate::clock::Time;
use crate::failure::Code;
use crate::ids::SessionId;
use crate::meter::history::{Buffer, Stamp};
use crate::settings::Settings;
use crate::store::Home;

/// Beyond this the disk is the limit, and each reader holds a line of any length.
const MOST_READERS: usize = 8;

/// Hears how many bytes are to be read, and then of each stretch that has been.
pub trait Progress: Sync {
    fn begin(&self, bytes: u64);
    fn advance(&self, bytes: u64);
}

pub struct Scan<'a> {
    pub home: &'a Home,
    pub settings: &'a Settings,
    /// Read these folders alone, and neither use nor change the history.
    pub only: &'a [PathBuf],
    /// Also gather the prompts and commands of these times, from the files that remain.
    pub texts: Option<Range<Time>>,
    pub progress: &'a dyn Progress,
}

impl Scan<'_> {
    pub fn run(&self) -> Result<Book> {
        let mut walk = Walk::default();
        let (archive, mut contents) = if self.only.is_empty() {
            self.find_everything(&mut walk)?
        } else {
            for path in self.only {
                let problem =
                    format!("{} has no projects, sessions or archived_sessions folder", path.display());
                let repair =
                    "Name a Claude Code config folder, such as ~/.claude, or a Codex home, such as ~/.codex.";
                walk.add(&Folder::named(path).ok_or_else(|| Code::UsageInvalid.because(problem, repair))?);
            }
            (None, Contents::default())
        };
        self.read_changed(&mut walk, &mut contents, archive.as_ref());
        if let Some(archive) = archive {
            archive.append(&mut self.look_up_seats(&mut contents));
            walk.warnings.extend(archive.close(&contents).unwrap_or_else(|error| Some(format!("{error:#}"))));
        }
        walk.warnings.sort();
        walk.warnings.dedup();
        Ok(Book::new(contents, Budgets::from(self.settings), walk.warnings))
    }

    fn find_everything(&self, walk: &mut Walk) -> Result<(Option<Archive>, Contents)> {
        let (folders, home) = (Folder::usual(self.settings, &mut walk.warnings)?, self.home);
        let opened = thread::scope(|scope| {
            scope.spawn(|| folders.iter().for_each(|folder| walk.add(folder)));
            Archive::open(home)
        });
        let (archive, contents) = opened?;
        // A session's end records it wherever it ran, and so makes its account known.
        let known: BTreeSet<_> =
            contents.sources.values().map(|source| (source.history.host(), &source.folder)).collect();
        known.into_iter().for_each(|(host, path)| walk.add(&Folder { host, path: path.into() }));
        Ok((Some(archive), contents))
    }

    fn read_changed(&self, walk: &mut Walk, contents: &mut Contents, archive: Option<&Archive>) {
        let mut jobs = Vec::new();
        for Found { path, folder, stamp } in std::mem::take(&mut walk.files) {
            // Where accounts share files, the walk says whose they are, whichever recorded them.
            let account = walk.folders[folder].path.as_os_str();
            let mut known = contents.sources.get_mut(&path);
            if let Some(source) = known.as_mut().filter(|source| *account != *source.folder) {
                source.folder = account.to_string_lossy().into();
            }
            match known {
                Some(source) if source.history.is_current(stamp) && !self.wants_texts(source) => {
                    walk.warnings.extend(damage(&path, source));
                }
                _ => {
                    let source =
                        contents.sources.remove(&path).unwrap_or_else(|| Source::new(&walk.folders[folder]));
                    jobs.push(Job { stamp, path, source, result: Ok(()) });
                }
            }
        }
        // The largest go first, so that no reader is left alone with one at the end.
        jobs.sort_by_key(|job| Reverse(job.stamp.length));
        self.progress.begin(jobs.iter().map(|job| job.stamp.length).sum());
        let readers = match jobs.len() {
            0 | 1 => 1,
            count => thread::available_parallelism().map_or(1, usize::from).min(MOST_READERS).min(count),
        };
        let (queue, texts, progress) = (Mutex::new(jobs.iter_mut()), self.texts.is_some(), self.progress);
        let work = || read_jobs(std::iter::from_fn(|| queue.lock().ok()?.next()), archive, texts, progress);
        thread::scope(|scope| {
            for _ in 1..readers {
                scope.spawn(work);
            }
            work();
        });
        for Job { path, source, result, .. } in jobs {
            result.unwrap_or_else(|error| walk.warn(Path::new(&path), &error));
            walk.warnings.extend(damage(&path, &source));
            contents.sources.insert(path, source);
        }
    }

    fn wants_texts(&self, source: &Source) -> bool {
        let mut marks = source.history.findings.threads.iter().flat_map(|thread| &thread.marks);
        self.texts.as_ref().is_some_and(|times| marks.any(|mark| times.contains(&mark.at)))
    }

    fn look_up_seats(&self, contents: &mut Contents) -> Frames {
        let mut changes = Frames::default();
        for session in self.home.list::<SessionId>("sessions") {
            let known = contents.seatings.get(session.as_str());
            let seating = Seating::look_up(self.home, &session, known);
            if Some(&seating) != known {
                changes.seating(session.as_str(), &seating);
                contents.seatings.insert(session.to_string(), seating);
            }
        }
        changes
    }
}

struct Job {
    path: OsString,
    stamp: Stamp,
    source: Box<Source>,
    result: io::Result<()>,
}

/// Saves as it goes, so that a long scan which is interrupted is not lost.
fn read_jobs<'a>(
    jobs: impl Iterator<Item = &'a mut Job>,
    archive: Option<&Archive>,
    texts: bool,
    progress: &dyn Progress,
) {
    let (mut buffer, mut frames) = (Buffer::default(), Frames::default());
    for Job { path, stamp, source, result } in jobs {
        let (mut unreported, changed) = (stamp.length, !source.history.is_current(*stamp));
        if texts {
            source.history.gather_texts();
        }
        *result = source.history.update(Path::new(path), &mut buffer, |bytes| {
            progress.advance(bytes);
            unreported = unreported.saturating_sub(bytes);
            ControlFlow::Continue(())
        });
        progress.advance(unreported);
        let worth_keeping = changed && (result.is_ok() || !source.history.findings.threads.is_empty());
        if let Some(archive) = archive.filter(|_| worth_keeping) {
            frames.source(path, source);
            if frames.is_full() {
                archive.append(&mut frames);
            }
        }
    }
    archive.inspect(|archive| archive.append(&mut frames));
}

fn damage(path: &OsString, source: &Source) -> Option<String> {
    let count = source.history.findings.damaged_lines;
    (count > 0).then(|| format!("passed over {count} damaged line(s) of {}", path.display()))
}
