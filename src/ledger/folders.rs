//! Where the hosts keep their transcripts.

use std::collections::HashSet;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use etcetera::BaseStrategy;

use crate::env;
use crate::failure::Failure;
use crate::host::Host;
use crate::meter::history::Stamp;
use crate::settings::{Setting, Settings};

pub const CLAUDE_DIRS: Setting<String> = Setting::user_only("claude_dirs");
pub const CODEX_HOMES: Setting<String> = Setting::user_only("codex_homes");

/// One account's config folder or Codex home.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder {
    pub host: Host,
    pub path: PathBuf,
}

impl Folder {
    fn shelves(host: Host) -> &'static [&'static str] {
        match host {
            Host::Claude => &["projects"],
            Host::Codex => &["sessions", "archived_sessions"],
        }
    }

    /// The folder of a transcript in its usual place, and the transcript's path as a walk would give it.
    pub fn holding(host: Host, transcript: &Path) -> Option<(Self, PathBuf)> {
        let mut above = transcript.ancestors().skip(1);
        let shelf = above.find(|dir| Self::shelves(host).iter().any(|name| dir.ends_with(name)))?;
        let path = shelf.canonicalize().ok()?.join(transcript.strip_prefix(shelf).ok()?);
        Some((Self { host, path: shelf.parent()?.canonicalize().ok()? }, path))
    }

    /// A folder that the user named, whichever host it belongs to.
    pub fn named(path: &Path) -> Option<Self> {
        let holds = |host: &Host| Self::shelves(*host).iter().any(|name| path.join(name).is_dir());
        Some(Self { host: [Host::Claude, Host::Codex].into_iter().find(holds)?, path: path.to_owned() })
    }

    /// The hosts' own variables and defaults, their siblings such as `~/.claude-work`, and the settings.
    pub fn usual(settings: &Settings, warnings: &mut Vec<String>) -> Result<Vec<Self>, Failure> {
        let home = std::env::home_dir().unwrap_or_default();
        let mut siblings: Vec<_> =
            fs::read_dir(&home).into_iter().flatten().flatten().map(|entry| entry.file_name()).collect();
        siblings.sort();
        let mut folders = Vec::new();
        let hosts =
            [(Host::Claude, env::CLAUDE_CONFIG_DIR, &CLAUDE_DIRS), (Host::Codex, "CODEX_HOME", &CODEX_HOMES)];
        for (host, variable, setting) in hosts {
            let prefix = format!(".{host}");
            let named_for_host =
                siblings.iter().filter(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
            let mut paths: Vec<_> = named_for_host.map(|name| home.join(name)).collect();
            paths.extend(etcetera::choose_base_strategy().map(|base| base.config_dir().join(&prefix[1..])));
            // Other usage tools read a list from the host's variable.
            paths.extend(env::path(variable).into_iter().chain(list(env::text(variable), &home)));
            for path in list(settings.get(setting)?, &home) {
                if !path.is_dir() {
                    warnings.push(format!("{} is in {} but is not a folder", path.display(), setting.key));
                }
                paths.push(path);
            }
            folders.extend(paths.into_iter().map(|path| Self { host, path }));
        }
        Ok(folders)
    }
}

/// Paths between commas, or a TOML array of them.
fn list(text: Option<String>, home: &Path) -> Vec<PathBuf> {
    let text = text.unwrap_or_default();
    let array = text.parse::<toml::Value>().ok().and_then(|value| value.try_into::<Vec<String>>().ok());
    let items = array.unwrap_or_else(|| text.split(',').map(|item| item.trim().to_owned()).collect());
    let expand = |item: &String| item.strip_prefix("~/").map_or_else(|| item.into(), |rest| home.join(rest));
    items.iter().filter(|item| !item.is_empty()).map(expand).collect()
}

pub struct Found {
    pub path: OsString,
    /// An index into [`Walk::folders`].
    pub folder: usize,
    pub stamp: Stamp,
}

/// Follows links, and visits each folder once however many lead to it.
#[derive(Default)]
pub struct Walk {
    pub folders: Vec<Folder>,
    pub files: Vec<Found>,
    pub warnings: Vec<String>,
    /// The device and inode of the shelves and of each folder that a link led to.
    visited: HashSet<(u64, u64)>,
}

impl Walk {
    pub fn add(&mut self, folder: &Folder) {
        let Ok(path) = folder.path.canonicalize() else { return };
        self.folders.push(Folder { host: folder.host, path });
        for name in Folder::shelves(folder.host) {
            match folder.path.join(name).canonicalize() {
                Ok(shelf) => self.follow(shelf),
                Err(error) if error.kind() == io::ErrorKind::NotADirectory => {}
                Err(error) => self.warn(&folder.path.join(name), &error),
            }
        }
    }

    fn follow(&mut self, path: PathBuf) {
        match path.metadata() {
            Ok(target) if !target.is_dir() => self.file(path, Ok(target)),
            Ok(target) if self.visited.insert((target.dev(), target.ino())) => self.descend(&path),
            Ok(_) => {}
            Err(error) => self.file(path, Err(error)),
        }
    }

    fn descend(&mut self, dir: &Path) {
        let entries = match fs::read_dir(dir) {
            Ok(entries) => entries,
            Err(error) => return self.warn(dir, &error),
        };
        let mut links = Vec::new();
        for entry in entries.flatten() {
            let path = entry.path();
            match entry.file_type() {
                Ok(kind) if kind.is_symlink() => links.push(path),
                // Saved tool output, which may well be someone else's transcript.
                Ok(kind) if kind.is_dir() && path.ends_with("tool-results") => {}
                Ok(kind) if kind.is_dir() && !is_transcript(&path) => self.descend(&path),
                _ if is_transcript(&path) => self.file(path, entry.metadata()),
                _ => {}
            }
        }
        links.sort();
        links.into_iter().for_each(|link| self.follow(link));
    }

    fn file(&mut self, path: PathBuf, metadata: io::Result<fs::Metadata>) {
        match metadata {
            _ if !is_transcript(&path) => {}
            Ok(file) if file.is_file() => {
                self.files.push(Found {
                    path: path.into(),
                    folder: self.folders.len() - 1,
                    stamp: Stamp::from(&file),
                });
            }
            // Opening a pipe would wait for ever.
            Ok(_) => self.warn(&path, &io::Error::other("not a regular file")),
            Err(error) if path.is_symlink() => self.warn(&path, &io::Error::other(error)),
            Err(error) => self.warn(&path, &error),
        }
    }

    /// A client may delete a file at any moment, and that is no fault.
    pub fn warn(&mut self, path: &Path, error: &io::Error) {
        if error.kind() != io::ErrorKind::NotFound {
            self.warnings.push(format!("cannot read {}: {error}", path.display()));
        }
    }
}

fn is_transcript(path: &Path) -> bool {
    let name = path.as_os_str().as_encoded_bytes();
    [".jsonl", ".jsonl.record", ".jsonl.zst"].iter().any(|end| name.ends_with(end.as_bytes()))
}
