use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use crate::cli::{say, say_json};
use crate::install::{Check, Installer, SAMPLE_CAP, Status, Target, shared_checks};
use crate::text::printable;

pub fn run(target: Target, as_json: bool) -> Result<ExitCode> {
    let installer = target.installer(None)?;
    let mut checks = examine(&*installer);
    // Without a working binary the sample would only report the same problem again.
    if !checks.iter().any(|check| check.name == "binary" && check.status == Status::Problem) {
        let refused =
            installer.sample_refusal().map(|_| format!("a dispatch over a {SAMPLE_CAP} cap is refused"));
        checks.push(Check::of("sample", refused, "Reinstall tokenstile; if that does not help, report it."));
    }
    let problems = problems(&checks);
    if as_json {
        say_json(&json!({"ok": problems == 0, "checks": checks}))?;
    } else {
        print(&checks)?;
        say(match problems {
            0 => "\nNo problems.".into(),
            1 => "\n1 problem.".into(),
            many => format!("\n{many} problems."),
        })?;
    }
    Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn examine(installer: &dyn Installer) -> Vec<Check> {
    installer.checks().into_iter().chain(shared_checks(&crate::settings::all())).collect()
}

pub fn problems(checks: &[Check]) -> usize {
    checks.iter().filter(|check| check.status == Status::Problem).count()
}

pub fn print(checks: &[Check]) -> Result<()> {
    for check in checks {
        say(format!("{:<8} {:<9} {}", check.status, check.name, printable(&check.detail)))?;
        if let Some(repair) = &check.repair {
            say(format!("{:19}{}", "", printable(repair)))?;
        }
    }
    Ok(())
}
