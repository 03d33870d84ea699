//! Why Claude Code might not be running our hooks, or be running them twice.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::Value;

use super::client::{Client, PLUGIN_ID, Plugin, Version};
use super::settings_file::SettingsFile;
use super::{Claude, GET_CLIENT, wanted_keys};
use crate::env;
use crate::install::bundle::{self, HOOK_BINARY, Manifest, VERSION};
use crate::install::check::{Check, RUN_INSTALL, hook_binary};
use crate::text::{clip, shell_word};

/// The oldest clients seen to run our hooks, and our mod.
const OLDEST_FOR_HOOKS: Version = Version([2, 1, 286]);
const OLDEST_FOR_MOD: Version = Version([2, 1, 330]);
const UPDATE_CLIENT: &str = "Run `claude update`.";
const WITHOUT_MOD: &str = "the command hooks enforce alone";

const MANAGED_DIR: &str =
    if cfg!(target_os = "macos") { "/Library/Application Support/ClaudeCode" } else { "/etc/claude-code" };
/// What `--bare` and `--safe-mode` set.
const HOOKLESS_MODES: [&str; 2] = ["CLAUDE_CODE_SIMPLE", "CLAUDE_CODE_SAFE_MODE"];

pub fn checks(claude: &Claude) -> Vec<Check> {
    let manifest = Manifest::read(&claude.bundle_dir());
    let mut checks = vec![hook_binary(manifest.as_ref().map(|manifest| manifest.hook.as_path()))];
    checks.extend(manifest.map(|manifest| bundle_files(&claude.bundle_dir(), &manifest)));
    let (files, unreadable) = settings_files(claude);
    match &claude.client {
        Some(client) => {
            checks.push(client_version(client));
            let failed =
                |error| vec![Check::of("plugin", Err(error), "Check that `claude plugin list` works.")];
            checks.extend(registration(claude, client, &files).unwrap_or_else(failed));
        }
        None => checks.push(Check::problem("client", "`claude` is not on PATH", GET_CLIENT)),
    }
    let found = unreadable.into_iter().chain(switched_off(&files)).chain(registered_by_hand(&files));
    checks.extend(Check::or_ok(found.collect(), "hooks", "no setting turns them off or repeats them"));
    checks.extend(outdated_window(claude));
    checks
}

fn bundle_files(dir: &Path, manifest: &Manifest) -> Check {
    let detail = match bundle::first_difference(dir, &manifest.hook) {
        _ if manifest.version != VERSION => format!("it is from {}, and this is {VERSION}", manifest.version),
        Some(path) => format!("{} is missing, edited or from another build", path.display()),
        None => return Check::ok("bundle", dir.display().to_string()),
    };
    Check::problem("bundle", detail, RUN_INSTALL)
}

fn client_version(client: &Client) -> Check {
    let version = match client.version() {
        Ok(version) => version,
        Err(error) => return Check::of("client", Err(error), GET_CLIENT),
    };
    let found = format!("Claude Code {version}");
    if version < OLDEST_FOR_HOOKS {
        Check::problem(
            "client",
            format!("{found} is too old; the hooks need {OLDEST_FOR_HOOKS}"),
            UPDATE_CLIENT,
        )
    } else if version < OLDEST_FOR_MOD {
        let detail = format!("{found} is older than the {OLDEST_FOR_MOD} that the mod needs; {WITHOUT_MOD}");
        Check::warning("client", detail, UPDATE_CLIENT)
    } else {
        Check::ok("client", found)
    }
}

fn registration(claude: &Claude, client: &Client, files: &[SettingsFile]) -> Result<Vec<Check>> {
    let plugins = client.our_plugins()?;
    let ours = plugins.iter().find(|plugin| plugin.id == PLUGIN_ID);
    let Some(main) = ours.or(plugins.first()) else {
        return Ok(vec![Check::problem("plugin", "it is not registered with Claude Code", RUN_INSTALL)]);
    };
    let mut found = Vec::from_iter(not_loading(main, files));
    for other in plugins.iter().filter(|other| other.enabled && other.id != main.id) {
        let repair = format!("Run `claude plugin disable {}`.", shell_word(&other.id));
        found.push(Check::problem("plugin", format!("it is registered twice, also as {}", other.id), repair));
    }
    let source = client.our_marketplace()?.and_then(|marketplace| marketplace.path?.canonicalize().ok());
    if found.is_empty() && source.is_none_or(|source| claude.bundle_dir().canonicalize().ok() != Some(source))
    {
        let detail = "it comes from a marketplace, so it looks for the binary on PATH at every event";
        found.push(Check::warning("plugin", detail, RUN_INSTALL));
    }
    Ok(Check::or_ok(found, "plugin", "registered and enabled"))
}

fn not_loading(plugin: &Plugin, files: &[SettingsFile]) -> Option<Check> {
    if let Some(error) = plugin.errors.first() {
        let error = error.split_whitespace().collect::<Vec<_>>().join(" ");
        let detail = format!("Claude Code cannot load it: {}", clip(&error, 160));
        return Some(Check::problem("plugin", detail, "Run `claude update`, then `tokenstile install`."));
    }
    let (detail, repair) = match deciding(files, &format!("/enabledPlugins/{}", plugin.id)) {
        _ if plugin.enabled => return None,
        Some((path, false)) => (
            format!("it is disabled in {}", path.display()),
            format!("Set {:?} to true under \"enabledPlugins\" there.", plugin.id),
        ),
        Some((path, true)) => (
            format!("{} enables it, but Claude Code ignores that file", path.display()),
            "Correct the invalid value that `claude doctor` names.".into(),
        ),
        None => ("it is not enabled".into(), RUN_INSTALL.into()),
    };
    Some(Check::problem("plugin", detail, repair))
}

/// The files that apply in the current folder, strongest first, and a check for each that is broken.
fn settings_files(claude: &Claude) -> (Vec<SettingsFile>, Vec<Check>) {
    let managed = Path::new(MANAGED_DIR);
    let drop_ins = std::fs::read_dir(managed.join("managed-settings.d")).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = drop_ins.map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort_by(|a, b| b.cmp(a));
    let project = env::path(env::CLAUDE_PROJECT_DIR).or_else(|| std::env::current_dir().ok());
    let project = project.unwrap_or_default().join(".claude");
    paths.extend([managed.join("managed-settings.json"), project.join("settings.local.json")]);
    paths.extend([project.join("settings.json"), claude.settings_path()]);
    // In the home folder, the project's file is the user's.
    paths.dedup();

    let (mut files, mut unreadable) = (Vec::new(), Vec::new());
    for path in paths {
        match SettingsFile::read(&path) {
            Ok(file) => files.push(file),
            Err(error) => unreadable.push(Check::of("hooks", Err(error), "Correct the file.")),
        }
    }
    (files, unreadable)
}

/// The strongest file that sets a switch, and its value there.
fn deciding<'a>(files: &'a [SettingsFile], pointer: &str) -> Option<(&'a Path, bool)> {
    files.iter().find_map(|file| Some((file.path.as_path(), file.value.pointer(pointer)?.as_bool()?)))
}

fn switched_off(files: &[SettingsFile]) -> Vec<Check> {
    let on_in = |key: &str| deciding(files, &format!("/{key}")).filter(|(_, on)| *on).map(|(path, _)| path);
    let by_policy = |key| on_in(key).filter(|path| path.starts_with(MANAGED_DIR)).map(Path::display);
    let ask = format!("Ask your administrator to enable {PLUGIN_ID} in the managed settings.");
    let enabled = deciding(files, &format!("/enabledPlugins/{PLUGIN_ID}"));
    let exempt = enabled.is_some_and(|(path, on)| on && path.starts_with(MANAGED_DIR));

    let mut found = Vec::new();
    if let Some(path) = on_in("disableAllHooks") {
        let detail = format!("disableAllHooks is true in {}, so nothing is enforced", path.display());
        found.push(Check::problem("hooks", detail, "Remove that key."));
    }
    if let Some(path) = by_policy("allowManagedHooksOnly").filter(|_| !exempt) {
        let detail = format!("allowManagedHooksOnly is true in {path}, so nothing is enforced");
        found.push(Check::problem("hooks", detail, &ask));
    }
    if let Some(path) = by_policy("allowManagedModsOnly").filter(|_| !exempt) {
        found.push(Check::warning(
            "hooks",
            format!("allowManagedModsOnly is true in {path}; {WITHOUT_MOD}"),
            &ask,
        ));
    }
    for name in HOOKLESS_MODES {
        if env::text(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase())) {
            found.push(Check::problem("hooks", format!("{name} is set, so no hook runs"), "Unset it."));
        }
    }
    found
}

fn registered_by_hand(files: &[SettingsFile]) -> impl Iterator<Item = Check> {
    let names_us = |hooks: &Value| hooks.to_string().contains(HOOK_BINARY);
    files.iter().filter(move |file| names_us(&file.value["hooks"])).map(|file| {
        let detail = format!("{} also runs {HOOK_BINARY}, so it is registered twice", file.path.display());
        Check::problem("hooks", detail, "Remove those entries from \"hooks\"; the plugin brings its own.")
    })
}

fn outdated_window(claude: &Claude) -> Option<Check> {
    let (settings, receipt) =
        claude.settings_and_receipt().ok().filter(|_| claude.receipt_path().exists())?;
    (wanted_keys(&settings, &receipt) != receipt.ours_in(&settings.value)).then(|| {
        let detail =
            format!("the compaction window in {} does not match your seat settings", settings.path.display());
        Check::warning("window", detail, RUN_INSTALL)
    })
}
