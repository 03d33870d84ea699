//! Kernel locks, on files that hold nothing. The kernel frees one when its holder dies.
//!
//! Pruning removes a lock file while holding it, so a lock counts only if its file is still in place.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::open_private;

pub fn path_for(guarded: &Path) -> PathBuf {
    let mut path = guarded.as_os_str().to_owned();
    path.push(".lock");
    path.into()
}

/// Waits for the lock, creating its file if need be.
pub fn take(path: &Path) -> io::Result<File> {
    loop {
        let file = open_private(path, OpenOptions::new().write(true))?;
        file.lock()?;
        if is_in_place(&file, path)? {
            return Ok(file);
        }
    }
}

/// `None` if the lock is held, or has no file.
pub fn try_take(path: &Path) -> Option<File> {
    let file = OpenOptions::new().write(true).open(path).ok()?;
    file.try_lock().ok()?;
    is_in_place(&file, path).ok()?.then_some(file)
}

fn is_in_place(file: &File, path: &Path) -> io::Result<bool> {
    match path.metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        there => Ok(there?.ino() == file.metadata()?.ino()),
    }
}
