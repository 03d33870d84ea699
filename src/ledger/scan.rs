//! Bringing the history up to date with the files on disk.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{io, thread};

use anyhow::Result;

use super::archive::{Archive, Contents, Frames, Seating, Source};
use super::book::{Book, Budgets};
use super::folders::{Folder, Walk};
use crate::failure::Code;
use crate::ids::SessionId;
use crate::meter::history::{Buffer, History};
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
    /// Also gather the prompts and commands that the rules would judge, from the files that remain.
    pub texts: bool,
    pub progress: &'a dyn Progress,
}

impl Scan<'_> {
    pub fn run(&self) -> Result<Book> {
        let mut walk = Walk::default();
        let (mut archive, mut contents) = if self.only.is_empty() {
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
        let mut changes = self.read_changed(&mut walk, &mut contents);
        if let Some(mut archive) = archive.take() {
            self.look_up_seats(&mut contents, &mut changes);
            archive.changes.join(changes);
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

    fn read_changed(&self, walk: &mut Walk, contents: &mut Contents) -> Frames {
        let mut jobs = Vec::new();
        for found in std::mem::take(&mut walk.files) {
            match contents.sources.get(&found.path) {
                Some(source) if source.history.is_current(found.stamp) && !self.texts => {
                    walk.warnings.extend(damage(&found.path, source));
                }
                _ => {
                    let Folder { host, path } = &walk.folders[found.folder];
                    let fresh = || Source { folder: path.into(), history: History::new(*host) };
                    let source = contents.sources.remove(&found.path).unwrap_or_else(fresh);
                    jobs.push((found.stamp.length, found.path, source));
                }
            }
        }
        // The largest are taken first, so that no reader is left alone with one at the end.
        jobs.sort_unstable_by_key(|(length, ..)| *length);
        self.progress.begin(jobs.iter().map(|(length, ..)| length).sum());
        let readers = match jobs.len() {
            0 | 1 => 1,
            count => thread::available_parallelism().map_or(1, usize::from).min(MOST_READERS).min(count),
        };
        let (jobs, texts, progress) = (Mutex::new(jobs), self.texts, self.progress);
        let work = || read_jobs(&jobs, texts, progress);
        let finished: Vec<_> = thread::scope(|scope| {
            let helpers: Vec<_> = (1..readers).map(|_| scope.spawn(work)).collect();
            [work()]
                .into_iter()
                .chain(helpers.into_iter().map(|helper| helper.join().expect("a reader panicked")))
                .collect()
        });
        let mut changes = Frames::default();
        for (frames, sources) in finished {
            changes.join(frames);
            for (path, source, result) in sources {
                result.unwrap_or_else(|error| walk.warn(Path::new(&path), &error));
                walk.warnings.extend(damage(&path, &source));
                contents.sources.insert(path, source);
            }
        }
        changes
    }

    fn look_up_seats(&self, contents: &mut Contents, changes: &mut Frames) {
        for session in self.home.list::<SessionId>("sessions") {
            let known = contents.seatings.get(session.as_str());
            // A session may take its seat after it is first seen, but never leaves it.
            let settled = known.is_some_and(|known| {
                known.seat.is_some()
                    || known.run.is_some() && crate::seat::describe(self.home, &session).is_none()
            });
            if let Some(seating) =
                (!settled).then(|| Seating::look_up(self.home, &session)).filter(|new| Some(new) != known)
            {
                changes.seating(session.as_str(), &seating);
                contents.seatings.insert(session.to_string(), seating);
            }
        }
    }
}

type Job = (u64, OsString, Source);

fn read_jobs(
    jobs: &Mutex<Vec<Job>>,
    texts: bool,
    progress: &dyn Progress,
) -> (Frames, Vec<(OsString, Source, io::Result<()>)>) {
    let (mut buffer, mut frames, mut finished) = (Buffer::default(), Frames::default(), Vec::new());
    let next = || jobs.lock().ok()?.pop();
    while let Some((length, path, mut source)) = next() {
        let mut unreported = length;
        if texts {
            source.history.gather_texts();
        }
        let result = source.history.update(Path::new(&path), &mut buffer, |bytes| {
            progress.advance(bytes);
            unreported = unreported.saturating_sub(bytes);
            ControlFlow::Continue(())
        });
        progress.advance(unreported);
        if result.is_ok() || !source.history.findings.threads.is_empty() {
            frames.source(&path, &source);
        }
        finished.push((path, source, result));
    }
    (frames, finished)
}

fn damage(path: &OsString, source: &Source) -> Option<String> {
    let count = source.history.findings.damaged_lines;
    (count > 0).then(|| format!("passed over {count} damaged line(s) of {}", path.display()))
}
