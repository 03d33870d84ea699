//! Asking git about a working tree while changing nothing in its repository.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub(super) struct Repository {
    pub root: PathBuf,
}

impl Repository {
    /// `None` outside a working tree, and where git is not installed.
    pub fn containing(dir: &Path) -> Option<Self> {
        let root = Self { root: dir.to_owned() }.path(&["rev-parse", "--show-toplevel"]).ok()?;
        Some(Self { root })
    }

    pub fn text(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&output(self.git().args(arguments))?).trim_end().to_owned())
    }

    /// The hash that `git add -A && git write-tree` would give. The index is a scratch copy, files
    /// are hashed without being stored, and the new trees go to a scratch object folder.
    /// `left_out` is taken as the index has it.
    pub fn working_tree(&self, left_out: Option<&Path>) -> Result<String> {
        let scratch = tempfile::tempdir()?;
        let (index, objects) = (scratch.path().join("index"), scratch.path().join("objects"));
        fs::create_dir_all(objects.join("info"))?;
        let real_objects = self.path(&["rev-parse", "--git-path", "objects"])?;
        fs::write(objects.join("info/alternates"), real_objects.as_os_str().as_bytes())?;
        let real_index = self.path(&["rev-parse", "--git-path", "index"])?;
        if let Ok(metadata) = real_index.metadata() {
            fs::copy(&real_index, &index)?;
            // Git rereads the files that are as new as the index, which catches a same-second edit.
            File::open(&index)?.set_modified(metadata.modified()?)?;
        }
        let git = |arguments: &[&str]| {
            let mut git = self.git();
            git.env("GIT_INDEX_FILE", &index).env("GIT_OBJECT_DIRECTORY", &objects);
            git.arg("-c").arg(format!("lfs.storage={}", scratch.path().join("lfs").display()));
            git.args(["-c", "core.splitIndex=false", "-c", "core.safecrlf=false"]).args(arguments);
            git
        };
        let mut paths = tempfile::tempfile_in(&scratch)?;
        // Tracked paths go first, so that a file has left before a folder takes its name.
        for which in ["--modified", "--others"] {
            let listed = output(&mut git(&["ls-files", "-z", "--exclude-standard", which]))?;
            let wanted = |path: &&[u8]| {
                left_out.is_none_or(|file| path.strip_suffix(&[0]) != Some(file.as_os_str().as_bytes()))
            };
            paths.write_all(
                &listed.split_inclusive(|byte| *byte == 0).filter(wanted).collect::<Vec<_>>().concat(),
            )?;
        }
        paths.rewind()?;
        let stage = ["update-index", "--info-only", "--add", "--remove", "--replace", "-z", "--stdin"];
        output(git(&stage).stdin(paths))?;
        let tree = output(&mut git(&["write-tree", "--missing-ok"]))?;
        Ok(String::from_utf8_lossy(&tree).trim_end().to_owned())
    }

    fn path(&self, arguments: &[&str]) -> Result<PathBuf> {
        let line = output(self.git().args(arguments))?;
        Ok(self.root.join(OsStr::from_bytes(line.strip_suffix(b"\n").unwrap_or(&line))))
    }

    fn git(&self) -> Command {
        let mut git = Command::new("git");
        // Under a git hook these would point every command at the caller's repository.
        for inherited in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            git.env_remove(inherited);
        }
        git.current_dir(&self.root).env("GIT_OPTIONAL_LOCKS", "0");
        git.args(["-c", "core.fsmonitor=false", "-c", "core.hooksPath=/dev/null"]);
        git
    }
}

fn output(git: &mut Command) -> Result<Vec<u8>> {
    let output = git.output().context("cannot run git")?;
    ensure!(output.status.success(), "git failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(output.stdout)
}

/// Uncommitted changes as lines of `git status --short`. Empty outside git.
pub fn changed_files(dir: &Path) -> Result<String> {
    let status = ["-c", "core.quotePath=false", "status", "--porcelain", "--untracked-files=normal"];
    Repository::containing(dir).map_or_else(|| Ok(String::new()), |repository| repository.text(&status))
}
