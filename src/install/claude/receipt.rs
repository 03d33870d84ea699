//! What an install added to the user's settings, so that exactly that can be taken out.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::client::{NAME, PLUGIN_ID};
use super::settings_file::SECTIONS;
use crate::store::write_private;

const VERSION: u32 = 1;

pub type Env = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub struct Receipt {
    v: u32,
    pub env: Env,
    /// Removed again if they end up empty.
    created_sections: BTreeSet<String>,
    pub created_file: bool,
}

impl Receipt {
    /// For the settings as they are before a first install.
    pub fn new(settings: &Value, file_exists: bool) -> Self {
        let absent = SECTIONS.into_iter().filter(|section| settings.get(section).is_none());
        let created_sections = absent.map(str::to_owned).collect();
        Self { v: VERSION, env: Env::new(), created_sections, created_file: !file_exists }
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
            let repair = "delete it, and remove tokenstile's entries from \"env\" in settings.json by hand";
            format!("cannot read {} ({repair})", path.display())
        })
    }

    pub fn write(&self, path: &Path) -> Result<()> {
        write_private(path, &serde_json::to_vec_pretty(self)?)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// The entries that still have the value we gave them. One that the user changed is the user's.
    pub fn env_in(&self, settings: &Value) -> Env {
        let mut env = self.env.clone();
        env.retain(|name, value| settings["env"][name] == **value);
        env
    }

    /// The entries to have now: what `wanted` asks for, given the user's own settings, but over none of them.
    pub fn next_env(&self, settings: &Value, wanted: impl FnOnce(&Value) -> Vec<(String, String)>) -> Env {
        let mut users = settings.clone();
        self.set_env(&mut users, &Env::new());
        wanted(&users).into_iter().filter(|(name, _)| users["env"].get(name).is_none()).collect()
    }

    /// Replaces our entries with `env`.
    pub fn set_env(&self, settings: &mut Value, env: &Env) {
        for (name, value) in env {
            settings["env"][name] = value.as_str().into();
        }
        for name in self.env_in(settings).keys().filter(|name| !env.contains_key(*name)) {
            remove(settings, "env", name);
        }
        self.drop_if_empty(settings, "env");
    }

    pub fn undo(&self, settings: &mut Value) {
        self.set_env(settings, &Env::new());
        for (section, key) in [("enabledPlugins", PLUGIN_ID), ("extraKnownMarketplaces", NAME)] {
            remove(settings, section, key);
            self.drop_if_empty(settings, section);
        }
    }

    fn drop_if_empty(&self, settings: &mut Value, section: &str) {
        let empty = settings[section].as_object().is_some_and(|entries| entries.is_empty());
        if let Some(settings) =
            settings.as_object_mut().filter(|_| empty && self.created_sections.contains(section))
        {
            settings.remove(section);
        }
    }
}

fn remove(settings: &mut Value, section: &str, key: &str) {
    if let Some(Value::Object(entries)) = settings.get_mut(section) {
        entries.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn install(receipt: &mut Receipt, settings: &mut Value, wanted: &[(&str, &str)]) {
        let env = receipt.next_env(settings, |_| wanted.iter().map(|&(k, v)| (k.into(), v.into())).collect());
        receipt.set_env(settings, &env);
        receipt.env = env;
    }

    #[test]
    fn our_entries_are_refreshed_and_the_users_are_left() {
        let mut settings = json!({"env": {"THEIRS": "1", "SAME": "1"}});
        let mut receipt = Receipt::new(&settings, true);
        let first = [("THEIRS", "2"), ("SAME", "1"), ("KEPT", "1"), ("RETIRED", "1"), ("EDITED", "1")];
        install(&mut receipt, &mut settings, &first);
        settings["env"]["EDITED"] = json!("mine");
        install(&mut receipt, &mut settings, &[("SAME", "1"), ("KEPT", "2"), ("EDITED", "2")]);
        assert_eq!(settings["env"], json!({"THEIRS": "1", "SAME": "1", "KEPT": "2", "EDITED": "mine"}));

        receipt.undo(&mut settings);
        assert_eq!(settings, json!({"env": {"THEIRS": "1", "SAME": "1", "EDITED": "mine"}}));
    }

    #[test]
    fn only_sections_that_we_made_go_when_empty() {
        for before in [json!({}), json!({"env": {}, "enabledPlugins": {}})] {
            let (mut settings, mut receipt) = (before.clone(), Receipt::new(&before, true));
            install(&mut receipt, &mut settings, &[("A", "1")]);
            settings["enabledPlugins"][PLUGIN_ID] = json!(true);
            receipt.undo(&mut settings);
            assert_eq!(settings, before);
        }
    }
}
