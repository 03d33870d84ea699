//! One of Claude Code's settings files.

use std::fs;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::install::json_edit;
use crate::store::write_private;

/// The objects that the plugin commands add to.
pub const SECTIONS: [&str; 2] = ["enabledPlugins", "extraKnownMarketplaces"];

pub struct SettingsFile {
    pub path: PathBuf,
    /// `None` if there was no file.
    text: Option<String>,
    /// An object.
    pub value: Value,
}

impl SettingsFile {
    pub fn read(path: &Path) -> Result<Self> {
        let shown = path.display();
        let text = match fs::read_to_string(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => None,
            text => Some(text.with_context(|| format!("cannot read {shown}"))?),
        };
        let value = match text.as_deref().unwrap_or_default().trim_start_matches('\u{feff}') {
            blank if blank.trim().is_empty() => json!({}),
            text => serde_json::from_str(text).with_context(|| format!("{shown} is not JSON"))?,
        };
        ensure!(value.is_object(), "{shown} is not a JSON object");
        for section in SECTIONS {
            ensure!(
                value.get(section).is_none_or(Value::is_object),
                "{section:?} in {shown} is not an object"
            );
        }
        Ok(Self { path: path.into(), text, value })
    }

    pub fn existed(&self) -> bool {
        self.text.is_some()
    }

    /// Changes what the file holds now, and saves that in the layout it had when it was read: the
    /// client's plugin commands reorder and reindent the whole file.
    pub fn save(&self, change: impl FnOnce(&mut Value)) -> Result<()> {
        let mut now = Self::read(&self.path)?;
        change(&mut now.value);
        let Some(layout) = self.text.as_ref().or(now.text.as_ref()) else { return Ok(()) };
        let text = json_edit::rewrite(layout, &now.value);
        if now.text.as_ref() == Some(&text) {
            return Ok(());
        }
        replace(&self.path, &text).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// Writes through a symbolic link, and keeps the file's mode.
pub fn replace(path: &Path, text: &str) -> Result<()> {
    let Ok(target) = path.canonicalize() else {
        return Ok(write_private(path, text.as_bytes())?);
    };
    let mut file = tempfile::NamedTempFile::new_in(target.parent().unwrap_or(&target))?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(target.metadata()?.permissions())?;
    file.as_file().sync_all()?;
    file.persist(&target)?;
    Ok(())
}
