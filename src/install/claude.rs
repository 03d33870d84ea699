//! Claude Code. The bundle and its receipt live in the client's own folder, so that each
//! `CLAUDE_CONFIG_DIR` has an install of its own and deleting our state breaks none.

mod client;
mod doctor;
mod receipt;
pub(super) mod settings_file;

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;

use super::bundle::{self, Manifest};
use super::sample::Sample;
use super::{Check, Installed, Installer};
use crate::settings::Settings;
use crate::store::Home;
use crate::{env, seat};
use client::{Client, NAME};
use receipt::{Keys, Receipt};
use settings_file::SettingsFile;

const GET_CLIENT: &str = "Install Claude Code, so that `claude` is on PATH, then run `tokenstile install`.";

pub struct Claude {
    config: PathBuf,
    client: Option<Client>,
}

impl Claude {
    pub fn locate() -> Result<Self> {
        let config = env::claude_config_dir().context("no home folder; set CLAUDE_CONFIG_DIR")?;
        Ok(Self { config: std::path::absolute(config)?, client: Client::find() })
    }

    fn bundle_dir(&self) -> PathBuf {
        self.config.join(NAME).join("plugin")
    }

    fn receipt_path(&self) -> PathBuf {
        self.config.join(NAME).join("install.json")
    }

    fn settings_path(&self) -> PathBuf {
        self.config.join("settings.json")
    }

    fn settings_and_receipt(&self) -> Result<(SettingsFile, Receipt)> {
        let settings = SettingsFile::read(&self.settings_path())
            .context("nothing was changed; correct Claude Code's settings and try again")?;
        let receipt = Receipt::read(&self.receipt_path())?;
        let receipt = receipt.unwrap_or_else(|| Receipt::new(&settings.value, settings.existed()));
        Ok((settings, receipt))
    }

    /// Keeps two installs from interleaving, where the file system can lock a folder.
    fn lock(&self) -> Option<File> {
        File::open(&self.config).ok().filter(|folder| folder.lock().is_ok())
    }

    fn register(
        &self,
        client: &Client,
        settings: &SettingsFile,
        mut receipt: Receipt,
    ) -> Result<Vec<String>> {
        // Recorded before the change, so that an interrupted install can still be undone.
        receipt.write(&self.receipt_path())?;
        let registered = client.register(&self.bundle_dir());
        settings.save(|_| ())?;
        registered?;
        let mut done = vec![format!("Registered it with Claude Code {}.", client.version()?)];

        let wanted = wanted_keys(settings, &receipt);
        if wanted != receipt.ours_in(&settings.value) {
            settings.save(|settings| receipt.remove_ours(settings))?;
        }
        receipt.added = wanted;
        receipt.write(&self.receipt_path())?;
        tell_seats(&receipt.added);
        settings.save(|settings| receipt.add_ours(settings))?;
        let added = receipt.added.iter();
        done.extend(
            added.map(|(key, value)| format!("Set {key} to {value} in {}.", settings.path.display())),
        );
        Ok(done)
    }
}

/// The user's settings file serves every project, so the project that we stand in has no say.
fn wanted_keys(settings: &SettingsFile, receipt: &Receipt) -> Keys {
    let ours = Settings::for_project("/".as_ref());
    receipt.next(&settings.value, |users| seat::settings_to_install(&ours, users))
}

/// A state folder that cannot be written is for doctor to report; seats then leave our window alone.
fn tell_seats(added: &Keys) {
    Home::locate().and_then(|home| seat::record_installed(&home, &Vec::from_iter(added.clone()))).ok();
}

impl Installer for Claude {
    fn install(&self) -> Result<Installed> {
        let hook = bundle::hook_path()?;
        let created = DirBuilder::new().recursive(true).mode(0o700).create(&self.config);
        created.with_context(|| format!("cannot create {}", self.config.display()))?;
        let _lock = self.lock();
        let (settings, receipt) = self.settings_and_receipt()?;
        bundle::write(&self.bundle_dir(), &hook)?;
        let mut done = vec![format!("Wrote the plugin to {}.", self.bundle_dir().display())];
        let next = match &self.client {
            Some(client) => {
                done.extend(self.register(client, &settings, receipt)?);
                "Start `claude` and type `/cap 25M`. A session that is already open needs a restart.".into()
            }
            None => format!("The plugin is not registered yet. {GET_CLIENT}"),
        };
        Ok(Installed { done, registered: self.client.is_some(), next })
    }

    fn uninstall(&self) -> Result<Vec<String>> {
        if !self.config.exists() {
            return Ok(Vec::new());
        }
        let _lock = self.lock();
        let (settings, receipt) = self.settings_and_receipt()?;
        let mut done = Vec::new();
        let unregistered = self.client.as_ref().map_or(Ok(false), Client::unregister);
        settings.save(|settings| receipt.undo(settings))?;
        if unregistered? {
            done.push("Removed the plugin from Claude Code. Restart any open session.".into());
        }
        tell_seats(&Keys::new());
        let removed = receipt.ours_in(&settings.value);
        done.extend(removed.keys().map(|key| format!("Removed {key} from {}.", settings.path.display())));
        let ours = receipt.created_file && settings.path.is_file() && !settings.path.is_symlink();
        if ours && SettingsFile::read(&settings.path)?.value == json!({}) {
            fs::remove_file(&settings.path)?;
        }
        if bundle::remove(&self.bundle_dir())? {
            done.push(format!("Removed the plugin's files from {}.", self.bundle_dir().display()));
        }
        bundle::remove_file(&self.config.join(NAME), "install.json".as_ref())?;
        Ok(done)
    }

    fn checks(&self) -> Vec<Check> {
        doctor::checks(self)
    }

    fn sample_refusal(&self) -> Result<String> {
        let installed = Manifest::read(&self.bundle_dir()).map(|manifest| manifest.hook);
        let input = json!({"description": "Sample", "prompt": "Survey the code.", "subagent_type": "general-purpose"});
        Sample::new(&installed.map_or_else(bundle::hook_path, Ok)?, "")?.refusal("Agent", input)
    }
}
