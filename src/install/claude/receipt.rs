//! What an install added to the user's settings, so that exactly that can be taken out.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::client::{NAME, PLUGIN_ID};
use super::settings_file::SECTIONS;
use crate::store::write_private;

const VERSION: u32 = 1;

/// Top-level keys of the settings, with their values.
pub type Keys = Map<String, Value>;

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    v: u32,
    pub added: Keys,
    /// Removed again if they end up empty.
    created_sections: BTreeSet<String>,
    pub created_file: bool,
}

impl Receipt {
    /// For the settings as they are before a first install.
    pub fn new(settings: &Value, file_exists: bool) -> Self {
        let absent = SECTIONS.into_iter().filter(|section| settings.get(section).is_none());
        let created_sections = absent.map(str::to_owned).collect();
        Self { v: VERSION, added: Keys::new(), created_sections, created_file: !file_exists }
    }

    pub fn read(path: &Path) -> Result<Option<Self>> {
        let read = || match std::fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => {
                let receipt: Self = serde_json::from_slice(&bytes?)?;
                ensure!(receipt.v == VERSION, "another version of tokenstile wrote it");
                Ok(Some(receipt))
            }
        };
        read().with_context(|| {
            let repair = "delete it, and if install set autoCompactWindow, remove that from settings.json";
            format!("cannot read {} ({repair})", path.display())
        })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        write_private(path, &serde_json::to_vec_pretty(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// The keys that still have the value we gave them. One that the user changed is the user's.
    pub fn ours_in(&self, settings: &Value) -> Keys {
        let mut ours = self.added.clone();
        ours.retain(|key, value| settings[key] == *value);
        ours
    }

    /// The keys to have now: what `wanted` asks for, given the user's own settings, but over none of them.
    pub fn next(&self, settings: &Value, wanted: impl FnOnce(&Value) -> Vec<(String, Value)>) -> Keys {
        let mut users = settings.clone();
        self.remove_ours(&mut users);
        wanted(&users).into_iter().filter(|(key, _)| users.get(key).is_none()).collect()
    }

    pub fn add_ours(&self, settings: &mut Value) {
        self.added.iter().for_each(|(key, value)| settings[key] = value.clone());
    }

    pub fn remove_ours(&self, settings: &mut Value) {
        self.ours_in(settings).keys().for_each(|key| remove(settings, key));
    }

    pub fn undo(&self, settings: &mut Value) {
        self.remove_ours(settings);
        for (section, key) in SECTIONS.into_iter().zip([PLUGIN_ID, NAME]) {
            let Some(Value::Object(entries)) = settings.get_mut(section) else { continue };
            entries.remove(key);
            if entries.is_empty() && self.created_sections.contains(section) {
                remove(settings, section);
            }
        }
    }
}

fn remove(settings: &mut Value, key: &str) {
    if let Value::Object(settings) = settings {
        settings.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn install(receipt: &mut Receipt, settings: &mut Value, wanted: &[(&str, u32)]) {
        let next = receipt.next(settings, |_| wanted.iter().map(|&(k, v)| (k.into(), v.into())).collect());
        receipt.remove_ours(settings);
        receipt.added = next;
        receipt.add_ours(settings);
    }

    #[test]
    fn our_keys_are_refreshed_and_the_users_are_left() {
        let mut settings = json!({"theirs": 1, "same": 1});
        let mut receipt = Receipt::new(&settings, true);
        install(
            &mut receipt,
            &mut settings,
            &[("theirs", 2), ("same", 1), ("kept", 1), ("gone", 1), ("edited", 1)],
        );
        settings["edited"] = json!(7);
        install(&mut receipt, &mut settings, &[("same", 1), ("kept", 2), ("edited", 2)]);
        assert_eq!(settings, json!({"theirs": 1, "same": 1, "kept": 2, "edited": 7}));

        receipt.undo(&mut settings);
        assert_eq!(settings, json!({"theirs": 1, "same": 1, "edited": 7}));
    }
}
