//! Codex. The hooks go into the user's `hooks.json` and not into a plugin, whose every upgrade would
//! switch them off until they were approved again. Approving them is left to the user.

mod doctor;
mod entries;
mod server;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;

use super::claude::settings_file::SettingsFile;
use super::sample::Sample;
use super::{Check, Installed, Installer, Status, bundle};
use crate::host::codex;
use crate::store::write_private;

const RUN_INSTALL: &str = "Run `tokenstile install --host codex`.";
const GET_CLIENT: &str = "Install Codex, so that `codex` is on PATH.";
const APPROVE: &str = "Start `codex` and trust them at \"Hooks need review\", or later under /hooks.";
/// The user's file as it was before the first install, whose layout `uninstall` gives back.
const ORIGINAL: &str = "hooks.before-tokenstile.json";

pub struct Codex {
    home: PathBuf,
    client: Option<PathBuf>,
}

impl Codex {
    pub fn locate() -> Result<Self> {
        let home = codex::home().context("no home folder; set CODEX_HOME")?;
        Ok(Self { home: std::path::absolute(home)?, client: which::which(codex::PROGRAM).ok() })
    }

    fn hooks_file(&self) -> Result<SettingsFile> {
        let file = SettingsFile::read(&self.home.join("hooks.json"))?;
        entries::check_shape(&file.value).with_context(|| format!("cannot use {}", file.path.display()))?;
        Ok(file)
    }

    /// The lock keeps two installs from interleaving, where the file system can lock a folder.
    fn hooks_file_to_change(&self) -> Result<(SettingsFile, Option<File>)> {
        let lock = File::open(&self.home).ok().filter(|folder| folder.lock().is_ok());
        Ok((self.hooks_file().context("nothing was changed; correct Codex's hooks and try again")?, lock))
    }

    fn registered_hook(&self) -> Option<PathBuf> {
        entries::program(&self.hooks_file().ok()?.value)
    }
}

impl Installer for Codex {
    fn install(&self) -> Result<Installed> {
        let hook = bundle::hook_path()?;
        let program = hook.to_str().with_context(|| format!("cannot name {} in a hook", hook.display()))?;
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.home);
        created.with_context(|| format!("cannot create {}", self.home.display()))?;
        let (file, _lock) = self.hooks_file_to_change()?;
        if !file.existed() {
            write(&file.path, b"")?;
        } else if entries::program(&file.value).is_none() {
            write(&self.home.join(ORIGINAL), &fs::read(&file.path)?)?;
        }
        file.save(|hooks| entries::add(hooks, program))?;

        let done = vec![format!("Wrote the hooks to {}.", file.path.display())];
        let live = self.client.as_deref().is_some_and(|client| {
            doctor::as_loaded(client, &file.path).iter().all(|check| check.status != Status::Problem)
        });
        let confirm = "Then `tokenstile doctor --host codex` confirms it.";
        let next = match (&self.client, live) {
            (_, true) => "Start `codex` and send `tokenstile cap 25M` as a prompt.".into(),
            (Some(_), false) => {
                format!("Nothing is enforced until you approve the hooks. {APPROVE} {confirm}")
            }
            (None, _) => {
                format!("{GET_CLIENT} It will not run the hooks until you approve them. {APPROVE} {confirm}")
            }
        };
        Ok(Installed { done, registered: live, next })
    }

    fn uninstall(&self) -> Result<Vec<String>> {
        let (file, _lock) = self.hooks_file_to_change()?;
        let was_installed = entries::program(&file.value).is_some();
        let path = file.path.clone();
        if was_installed {
            let original = SettingsFile::read(&self.home.join(ORIGINAL)).ok().filter(SettingsFile::existed);
            let before = original.as_ref().map(|original| original.value.clone());
            let mut layout = original.unwrap_or(file);
            layout.path.clone_from(&path);
            layout.save(|hooks| entries::remove(hooks, before.as_ref().unwrap_or(&json!({}))))?;
            if before.is_none() && !path.is_symlink() && SettingsFile::read(&path)?.value == json!({}) {
                fs::remove_file(&path)?;
            }
        }
        fs::remove_file(self.home.join(ORIGINAL)).ok();
        Ok(Vec::from_iter(was_installed.then(|| format!("Removed the hooks from {}.", path.display()))))
    }

    fn checks(&self) -> Vec<Check> {
        doctor::checks(self)
    }

    fn sample_refusal(&self) -> Result<String> {
        let input = json!({"task_name": "sample", "message": "Survey the code.", "fork_turns": "none"});
        let hook = self.registered_hook().map_or_else(bundle::hook_path, Ok)?;
        Sample::new(&hook, "rollout-")?.refusal("collaborationspawn_agent", input)
    }
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    write_private(path, bytes).with_context(|| format!("cannot write {}", path.display()))
}
