//! What `doctor` finds, and the checks that are the same for every host.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::bundle::{self, HOOK_BINARY, VERSION};
use super::child;
use crate::seat;
use crate::settings::{Checked, MODE, Mode, Settings};
use crate::store::Home;

pub const RUN_INSTALL: &str = "Run `tokenstile install`.";

crate::word_enum!(Status {
    Ok = "ok",
    /// It works, with less than it could.
    Warning = "warning",
    Problem = "problem",
});

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub repair: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Status::Ok, detail: detail.into(), repair: None }
    }

    pub fn warning(name: &'static str, detail: impl Into<String>, repair: impl Into<String>) -> Self {
        Self { name, status: Status::Warning, detail: detail.into(), repair: Some(repair.into()) }
    }

    pub fn problem(name: &'static str, detail: impl Into<String>, repair: impl Into<String>) -> Self {
        Self { status: Status::Problem, ..Self::warning(name, detail, repair) }
    }

    pub fn of(name: &'static str, result: Result<String>, repair: &str) -> Self {
        result.map_or_else(|error| Self::problem(name, format!("{error:#}"), repair), |ok| Self::ok(name, ok))
    }

    /// The findings, or one line to say that there are none.
    pub fn or_ok(found: Vec<Self>, name: &'static str, detail: &str) -> Vec<Self> {
        if found.is_empty() { vec![Self::ok(name, detail)] } else { found }
    }
}

pub fn shared_checks(known: &[&dyn Checked]) -> Vec<Check> {
    let mut checks = settings(&Settings::here(), known);
    let repair = "Make the folder writable, or set TOKENSTILE_HOME to one that is.";
    checks.push(Check::of("state", Home::locate().and_then(|home| writable(home.path())), repair));
    if which::which("tokenstile").is_err() {
        let detail = "`tokenstile` is not on PATH, so the commands that refusals name will not run";
        checks.push(Check::warning("path", detail, "Add its folder to PATH."));
    }
    checks
}

/// The program that the host was told to run, or failing that the one that `install` would name.
pub fn hook_binary(registered: Option<&Path>) -> Check {
    let examine = || {
        let hook = registered.map_or_else(bundle::hook_path, |hook| Ok(hook.into()))?;
        ensure!(hook.exists(), "{} is missing, so nothing is enforced", hook.display());
        let said = child::output(Command::new(&hook).arg("--version"), "")?;
        let (said, expected) = (said.trim(), format!("{HOOK_BINARY} {VERSION}"));
        ensure!(said == expected, "{} is {said:?}, and this is tokenstile {VERSION}", hook.display());
        Ok(format!("{} {VERSION}", hook.display()))
    };
    let moved = bundle::hook_path().is_ok_and(|own| registered.is_some_and(|hook| hook != own));
    let repair = if moved { RUN_INSTALL } else { "Reinstall tokenstile, then run `tokenstile install`." };
    Check::of("binary", examine(), repair)
}

fn settings(settings: &Settings, known: &[&dyn Checked]) -> Vec<Check> {
    let problems = settings.problems(known).into_iter();
    let mut found: Vec<_> = problems.map(|bad| Check::problem("settings", bad.problem, bad.repair)).collect();
    if let Ok(Some(Mode::Observe)) = settings.get(&MODE) {
        let detail = "mode is observe, so decisions are logged and nothing is refused";
        found.push(Check::warning("settings", detail, "Remove `mode` or TOKENSTILE_MODE to enforce."));
    }
    for (role, window, restart) in seat::overtaken_restarts(settings) {
        let (window, restart) = (window.short(), restart.short());
        let detail =
            format!("a {role} compacts within its {window} window, so it never restarts at {restart}");
        found.push(Check::warning(
            "settings",
            detail,
            format!("Set {role}_window 50K above {role}_restart."),
        ));
    }
    Check::or_ok(found, "settings", "valid")
}

/// Tries the nearest folder that exists, so that looking creates nothing. The byte finds a full disk.
fn writable(folder: &Path) -> Result<String> {
    let existing = folder.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(folder);
    tempfile::tempfile_in(existing)
        .and_then(|mut probe| std::io::Write::write_all(&mut probe, b"\n"))
        .with_context(|| format!("cannot write in {}", folder.display()))?;
    Ok(folder.display().to_string())
}
