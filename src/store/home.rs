//! The state folder, and private files in it.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use etcetera::BaseStrategy;

use crate::env;
use crate::ids::RunId;

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    /// Nothing is created until something is written.
    pub fn locate() -> Result<Self> {
        let default = || Some(etcetera::choose_base_strategy().ok()?.state_dir()?.join("tokenstile"));
        let path = env::path(env::HOME).or_else(default).context("no home folder; set TOKENSTILE_HOME")?;
        Ok(Self(std::path::absolute(path)?))
    }

    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn join(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.0.join(relative)
    }

    pub fn run_dir(&self, run: &RunId) -> PathBuf {
        self.0.join("runs").join(run.as_str())
    }

    /// The entries of a subfolder whose names parse as `T`, in order.
    pub fn list<T: std::str::FromStr + Ord>(&self, folder: &str) -> Vec<T> {
        let entries = std::fs::read_dir(self.join(folder)).into_iter().flatten().flatten();
        let mut names: Vec<T> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        names.sort();
        names
    }
}

/// Opens a file, creating it 0600 and any missing folders 0700.
pub fn open_private(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    options.create(true).mode(0o600);
    with_parent(path, |_| options.open(path))
}

/// Replaces a file whole: a reader sees the old bytes or the new, never a mixture.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = with_parent(path, |parent| tempfile::NamedTempFile::new_in(parent))?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Folders nearly always exist, so they are made only after a first try fails.
fn with_parent<T>(path: &Path, create: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
    let parent = path.parent().unwrap_or(Path::new("."));
    match create(parent) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            DirBuilder::new().recursive(true).mode(0o700).create(parent)?;
            create(parent)
        }
        result => result,
    }
}
