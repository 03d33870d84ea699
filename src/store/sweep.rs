//! Removing what nobody has used, while others may be about to use it.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use super::lock;
use crate::clock::Time;

/// Opens the name of a folder that is being deleted. No id starts with a point.
const DOOMED: &str = ".pruned-";
const JOURNAL_LOCK: &str = ".jsonl.lock";

/// A folder of ours in which nothing has changed since a cutoff, with all its locks held.
pub struct Idle<'a> {
    folder: &'a Path,
    _locks: Vec<File>,
}

impl<'a> Idle<'a> {
    /// Never waits. A folder with no journal in it is somebody else's, and so is a link.
    pub fn claim(folder: &'a Path, cutoff: Time) -> Option<Self> {
        let mut locks = Vec::new();
        all_files(folder, &mut |path| {
            let is_lock = path.as_os_str().as_encoded_bytes().ends_with(JOURNAL_LOCK.as_bytes());
            is_older(path, cutoff) && (!is_lock || lock::try_take(path).map(|it| locks.push(it)).is_some())
        })
        .then_some(())?;
        // Again, since a writer may have come and gone before its lock was taken.
        let idle = !locks.is_empty() && all_files(folder, &mut |path| is_older(path, cutoff));
        idle.then_some(Self { folder, _locks: locks })
    }

    /// The folder leaves its place whole, so a kill never leaves half a run to be read.
    pub fn remove(self) -> io::Result<()> {
        let name = self.folder.file_name().unwrap_or_default().to_string_lossy();
        let doomed = self.folder.with_file_name(format!("{DOOMED}{name}"));
        fs::rename(self.folder, &doomed)?;
        drop(self);
        fs::remove_dir_all(doomed)
    }
}

/// Whether `path` is a folder whose removal was cut short.
pub fn is_doomed(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(DOOMED.as_bytes()))
}

pub fn is_older(path: &Path, cutoff: Time) -> bool {
    path.symlink_metadata().and_then(|file| file.modified()).is_ok_and(|changed| Time::from(changed) < cutoff)
}

/// Removes a journal that stands by itself, with its lock, unless it is in use or has changed since `cutoff`.
pub fn remove_journal(journal: &Path, cutoff: Time) {
    let lock_path = lock::path_for(journal);
    let Some(_held) = lock::try_take(&lock_path) else { return };
    if is_older(journal, cutoff) && fs::remove_file(journal).is_ok() || !journal.exists() {
        fs::remove_file(lock_path).ok();
    }
}

/// Whether `test` holds for a folder and everything in it. It stops at the first failure.
fn all_files(folder: &Path, test: &mut dyn FnMut(&Path) -> bool) -> bool {
    folder.symlink_metadata().is_ok_and(|folder| folder.is_dir())
        && walkdir::WalkDir::new(folder).into_iter().all(|entry| entry.is_ok_and(|entry| test(entry.path())))
}
