//! The plugin's files, which the binary carries, and the folder that they are written to.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use crate::store::write_private;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
pub const HOOK_BINARY: &str = "tokenstile-hook";
/// Marks a folder as ours, and lists what we wrote there.
const MANIFEST: &str = ".tokenstile-bundle.json";
const MANIFEST_VERSION: u32 = 1;
/// The files that name the hook binary, each time as a whole string literal.
const NAMING_THE_HOOK: [&str; 2] = ["hooks/hooks.json", "hooks/relay.js"];
/// How they name it in the repository, where its place is not known.
const STAND_INS: [&str; 2] = [HOOK_BINARY, "${CLAUDE_PLUGIN_ROOT}/plugin/find-hook"];

struct Embedded {
    path: &'static str,
    executable: bool,
    bytes: &'static [u8],
}

const FILES: &[Embedded] = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    v: u32,
    pub version: String,
    pub hook: PathBuf,
    files: BTreeSet<PathBuf>,
}

impl Manifest {
    pub fn read(dir: &Path) -> Option<Self> {
        let mut manifest: Self = serde_json::from_slice(&fs::read(dir.join(MANIFEST)).ok()?).ok()?;
        manifest.files.retain(|path| path.components().all(|part| matches!(part, Component::Normal(_))));
        (manifest.v == MANIFEST_VERSION).then_some(manifest)
    }

    fn write(&self, dir: &Path) -> Result<()> {
        put(&dir.join(MANIFEST), &serde_json::to_vec_pretty(self)?, false)
    }
}

/// The hook binary that was installed with this one.
pub fn hook_path() -> Result<PathBuf> {
    let own =
        std::env::current_exe().and_then(fs::canonicalize).context("cannot find this program's path")?;
    let hook = own.with_file_name(HOOK_BINARY);
    ensure!(
        hook.is_file(),
        "{} is missing. The two programs are installed together: reinstall tokenstile",
        hook.display()
    );
    Ok(hook)
}

/// Writes or refreshes the bundle in `dir`. It never replaces or removes a file that it did not write.
pub fn write(dir: &Path, hook: &Path) -> Result<()> {
    let before = Manifest::read(dir).map(|manifest| manifest.files);
    let files: BTreeSet<_> = FILES.iter().map(|file| PathBuf::from(file.path)).collect();
    let foreign = match &before {
        Some(before) => files.difference(before).map(|path| dir.join(path)).find(|path| path.exists()),
        None => first_entry(dir).with_context(|| format!("cannot use {} as a folder", dir.display()))?,
    };
    if let Some(path) = foreign {
        bail!("{} is not tokenstile's. Move it away, or name a new or empty folder", path.display());
    }
    let contents: Vec<_> = FILES.iter().map(|file| file.naming(hook)).collect::<Result<_>>()?;
    for retired in before.unwrap_or_default().difference(&files) {
        remove_file(dir, retired)?;
    }
    // The list goes first, so that an interrupted run leaves a folder that the next one accepts.
    Manifest { v: MANIFEST_VERSION, version: VERSION.into(), hook: hook.into(), files }.write(dir)?;
    FILES
        .iter()
        .zip(contents)
        .try_for_each(|(file, bytes)| put(&dir.join(file.path), &bytes, file.executable))
}

/// Removes what [`write`] wrote, and the folder if that empties it. False if it held no bundle.
pub fn remove(dir: &Path) -> Result<bool> {
    let Some(manifest) = Manifest::read(dir) else { return Ok(false) };
    let mut files = manifest.files.iter().map(PathBuf::as_path).chain([Path::new(MANIFEST)]);
    files.try_for_each(|file| remove_file(dir, file)).map(|()| true)
}

/// A file in `dir` that is not what [`write`] would put there.
pub fn first_difference(dir: &Path, hook: &Path) -> Option<PathBuf> {
    let differs = |file: &&Embedded| {
        !file.naming(hook).is_ok_and(|ours| fs::read(dir.join(file.path)).is_ok_and(|found| *found == *ours))
    };
    FILES.iter().find(differs).map(|file| dir.join(file.path))
}

/// The files in one of the bundle's folders, by their paths inside it. `folder` ends with a slash.
pub(super) fn files_under(folder: &str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
    FILES.iter().filter_map(move |file| Some((file.path.strip_prefix(folder)?, file.bytes)))
}

/// For a session's start: what to tell a user who upgraded the programs and not the plugin.
pub fn upgrade_notice() -> Option<String> {
    let version = Manifest::read(&crate::env::path("CLAUDE_PLUGIN_ROOT")?)?.version;
    (version != VERSION).then(|| {
        let version = crate::text::printable(&version);
        format!("tokenstile is now {VERSION}, and its plugin is from {version}. Run `tokenstile install`.")
    })
}

impl Embedded {
    /// A JSON string is also a JavaScript string, so one spelling serves both files.
    fn naming(&self, hook: &Path) -> Result<Cow<'static, [u8]>> {
        if !NAMING_THE_HOOK.contains(&self.path) {
            return Ok(self.bytes.into());
        }
        let literal = serde_json::to_string(hook)
            .with_context(|| format!("cannot name {} in a hook; move the programs", hook.display()))?;
        let replace = |text: String, stand_in| text.replace(&format!("\"{stand_in}\""), &literal);
        Ok(STAND_INS.into_iter().fold(str::from_utf8(self.bytes)?.to_owned(), replace).into_bytes().into())
    }
}

fn first_entry(dir: &Path) -> io::Result<Option<PathBuf>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        entries => entries?.next().map(|entry| Ok(entry?.path())).transpose(),
    }
}

/// An unchanged file is left alone, since a running client may be watching it.
pub(super) fn put(path: &Path, bytes: &[u8], executable: bool) -> Result<()> {
    if !fs::read(path).is_ok_and(|old| old == bytes) {
        write_private(path, bytes).with_context(|| format!("cannot write {}", path.display()))?;
    }
    if executable {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// Also removes the folders that this leaves empty.
pub(super) fn remove_file(dir: &Path, relative: &Path) -> Result<()> {
    let path = dir.join(relative);
    match fs::remove_file(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        result => result.with_context(|| format!("cannot remove {}", path.display()))?,
    }
    relative.ancestors().skip(1).try_for_each(|folder| fs::remove_dir(dir.join(folder))).ok();
    Ok(())
}
