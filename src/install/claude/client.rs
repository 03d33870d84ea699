//! The `claude` program, through its own plugin commands.

use std::fmt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::install::child;

/// The name of both the plugin and its marketplace.
pub const NAME: &str = "tokenstile";
pub const PLUGIN_ID: &str = "tokenstile@tokenstile";

pub struct Client(pub PathBuf);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub [u32; 3]);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Plugin {
    pub id: String,
    pub scope: String,
    pub enabled: bool,
    pub errors: Vec<String>,
}

#[derive(Deserialize)]
pub struct Marketplace {
    name: String,
    /// Only a local folder has one.
    pub path: Option<PathBuf>,
}

impl Client {
    pub fn find() -> Option<Self> {
        which::which("claude").ok().map(Self)
    }

    pub fn version(&self) -> Result<Version> {
        let said = child::output(Command::new(&self.0).arg("--version"), "")?;
        let numbers: Vec<_> = said.split(['.', ' ', '-', '\n']).map_while(|part| part.parse().ok()).collect();
        let version = numbers.first_chunk().copied().map(Version);
        version.with_context(|| format!("{} gives its version as {:?}", self.0.display(), said.trim()))
    }

    /// Every installed plugin that has our name, as seen from the current folder.
    pub fn our_plugins(&self) -> Result<Vec<Plugin>> {
        let mut plugins: Vec<Plugin> = self.listing(&["list", "--json"])?;
        plugins.retain(|plugin| plugin.id.split('@').next() == Some(NAME));
        Ok(plugins)
    }

    pub fn our_marketplace(&self) -> Result<Option<Marketplace>> {
        let all: Vec<Marketplace> = self.listing(&["marketplace", "list", "--json"])?;
        Ok(all.into_iter().find(|marketplace| marketplace.name == NAME))
    }

    /// Each step succeeds where it was done before; `install` also enables a disabled plugin.
    pub fn register(&self, bundle: &Path) -> Result<()> {
        self.plugin(&["marketplace", "add", bundle.to_str().context("the bundle's path is not UTF-8")?])?;
        self.plugin(&["install", PLUGIN_ID])?;
        self.plugin(&["update", PLUGIN_ID, "--scope", "user"]).map(drop)
    }

    /// Whether there was anything to remove.
    pub fn unregister(&self) -> Result<bool> {
        let installed =
            self.our_plugins()?.iter().any(|found| found.id == PLUGIN_ID && found.scope == "user");
        if installed {
            self.plugin(&["uninstall", PLUGIN_ID])?;
        }
        let added = self.our_marketplace()?.is_some();
        if added {
            self.plugin(&["marketplace", "remove", NAME])?;
        }
        Ok(installed || added)
    }

    fn listing<T: serde::de::DeserializeOwned>(&self, args: &[&str]) -> Result<T> {
        serde_json::from_str(&self.plugin(args)?)
            .with_context(|| format!("cannot read the output of `claude plugin {}`", args.join(" ")))
    }

    fn plugin(&self, args: &[&str]) -> Result<String> {
        child::output(Command::new(&self.0).arg("plugin").args(args), "")
    }
}
