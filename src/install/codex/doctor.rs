//! Why Codex might not be running our hooks. It skips one that is not approved, and `codex exec` says nothing.

use std::path::Path;
use std::process::Command;

use super::entries::{self, EVENTS};
use super::server::{self, Hook, Listing};
use super::{APPROVE, Codex, GET_CLIENT, RUN_INSTALL};
use crate::install::bundle::HOOK_BINARY;
use crate::install::check::{Check, hook_binary};
use crate::install::child;
use crate::text::clip;

pub fn checks(codex: &Codex) -> Vec<Check> {
    let mut binary = hook_binary(codex.registered_hook().as_deref());
    binary.repair = binary.repair.map(|repair| repair.replace("install`", "install --host codex`"));
    let (client, entries) = (client(codex), entries(codex));
    let usable = codex.client.as_deref().filter(|_| entries.repair.is_none());
    let loaded = usable.map(|client| as_loaded(client, &codex.home.join("hooks.json")));
    [binary, client, entries].into_iter().chain(loaded.unwrap_or_default()).collect()
}

fn client(codex: &Codex) -> Check {
    let Some(client) = &codex.client else {
        return Check::problem("client", "`codex` is not on PATH", GET_CLIENT);
    };
    let version = child::output(Command::new(client).arg("--version"), "");
    Check::of("client", version.map(|said| clip(said.trim(), 80).into()), GET_CLIENT)
}

fn entries(codex: &Codex) -> Check {
    let file = match codex.hooks_file() {
        Ok(file) => file,
        Err(error) => return Check::of("hooks", Err(error), "Correct the file."),
    };
    let path = file.path.display();
    let Some(program) = entries::program(&file.value) else {
        return Check::problem("hooks", format!("{path} does not name {HOOK_BINARY}"), RUN_INSTALL);
    };
    let mut fresh = file.value.clone();
    entries::add(&mut fresh, &program.to_string_lossy());
    match fresh == file.value {
        true => Check::ok("hooks", path.to_string()),
        false => {
            Check::problem("hooks", format!("ours in {path} are edited or from another version"), RUN_INSTALL)
        }
    }
}

/// What Codex makes of the hooks that are in `file`.
pub fn as_loaded(client: &Path, file: &Path) -> Vec<Check> {
    match server::list_hooks(client) {
        Ok(listing) => Check::or_ok(findings(&listing, file), "trust", "Codex runs all of the hooks"),
        Err(error) => vec![Check::of("trust", Err(error), "Check that `codex` starts, and is up to date.")],
    }
}

fn findings(listing: &Listing, file: &Path) -> Vec<Check> {
    let installed = |hook: &&Hook| {
        hook.source_path.canonicalize().ok() == file.canonicalize().ok()
            && entries::program_in(&hook.command).is_some()
    };
    let (ours, others): (Vec<_>, Vec<_>) = listing.hooks.iter().partition(installed);
    if ours.is_empty() {
        let said = listing.errors.iter().map(|error| &error.message).chain(&listing.warnings).next();
        let why = said.map_or(String::new(), |said| format!(" ({})", clip(said, 300)));
        let repair =
            "Mend what Codex names, and check that `hooks` is not false under [features] in its config.toml.";
        return vec![Check::problem("trust", format!("Codex loads none of the hooks{why}"), repair)];
    }
    let count = |is: fn(&Hook) -> bool| ours.iter().filter(|hook| is(hook)).count();
    let mut found = Vec::new();
    if let waiting @ 1.. = count(|hook| !matches!(&*hook.trust_status, "trusted" | "managed")) {
        let detail = format!("{waiting} of the {} hooks are not approved, so Codex skips them", ours.len());
        found.push(Check::problem("trust", detail, APPROVE));
    }
    if let off @ 1.. = count(|hook| !hook.enabled) {
        let detail = format!("{off} of the {} hooks are switched off", ours.len());
        found.push(Check::problem("trust", detail, "Switch them on under /hooks in `codex`."));
    }
    let is_loaded = |event: &&str| ours.iter().any(|hook| hook.event_name.eq_ignore_ascii_case(event));
    if let Some(event) = EVENTS.iter().find(|event| !is_loaded(event)) {
        found.push(Check::problem("trust", format!("this Codex has no {event} hook"), "Run `codex update`."));
    }
    let runs_us =
        |hook: &&&Hook| [HOOK_BINARY, "/plugin/find-hook"].iter().any(|name| hook.command.contains(name));
    if let Some(other) = others.iter().filter(|hook| hook.enabled).find(runs_us) {
        let detail =
            format!("{} also runs {HOOK_BINARY}, so it is registered twice", other.source_path.display());
        found.push(Check::problem("trust", detail, "Remove those entries, or that plugin, from Codex."));
    }
    found
}
