//! Starting a handoff's child as a background `claude -p`, with no permission that its parent lacks.

use std::fs::OpenOptions;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};

use super::order::Order;
use crate::budget::Run;
use crate::failure::Code;
use crate::ids::SessionId;
use crate::store::{Home, open_private};
use crate::{env, notice};

/// The parent's flags that bear on what it may do, and whether each takes a list.
const INHERITED: [(&str, bool); 10] = [
    ("--allowedTools", true),
    ("--allowed-tools", true),
    ("--disallowedTools", true),
    ("--disallowed-tools", true),
    ("--tools", true),
    ("--add-dir", true),
    ("--settings", false),
    ("--setting-sources", false),
    ("--plugin-dir", false),
    ("--agent", false),
];

/// For a person at a terminal. In an agent's shell the child has the agent's own permissions.
#[derive(Debug, clap::Args)]
pub struct Permissions {
    /// Outside an agent's shell: the child's permission mode [default: dontAsk]
    #[arg(long, value_name = "MODE")]
    permission_mode: Option<String>,
    /// Outside an agent's shell: tools to allow beside those in your settings
    #[arg(long, value_name = "RULES")]
    allowed_tools: Option<String>,
}

pub fn prepare(
    home: &Home,
    order: &Order,
    brief: &Path,
    session: &SessionId,
    asked: &Permissions,
    log: &Path,
) -> Result<Command> {
    if env::in_agent_shell() && (asked.permission_mode.is_some() || asked.allowed_tools.is_some()) {
        return Err(Code::BudgetOwnerRequired
            .because("an agent cannot choose its child's permissions", "Leave those flags out.")
            .into());
    }
    let claude = which::which("claude")
        .map_err(|_| Code::UsageInvalid.because("`claude` is not on PATH", "Add it, and launch again."))?;
    let seen =
        Run::peek(home, &order.parent).and_then(|run| run.permission_mode).filter(|_| env::in_agent_shell());
    // A mode that asks has nobody to ask in the background, so it becomes the mode that declines.
    let inherited =
        seen.filter(|mode| ["acceptEdits", "plan", "auto", "bypassPermissions"].contains(&mode.as_str()));
    let mode = asked.permission_mode.clone().or(inherited).unwrap_or("dontAsk".to_owned());
    let log = open_private(log, OpenOptions::new().append(true))?;
    let prompt = format!(
        "{} You are a fresh child of a longer run. Your brief is {}. It follows.\n\n",
        notice::TAG,
        brief.canonicalize()?.display()
    );

    // On stdin, since the child may not be allowed to read the state folder, and an argument has a size limit.
    let mut input = tempfile::tempfile()?;
    std::os::unix::fs::FileExt::write_all_at(&input, (prompt + &Order::read(brief)?.1).as_bytes(), 0)?;
    std::io::Seek::rewind(&mut input)?;
    let mut command = Command::new(claude);
    command.args(inherited_flags(&parent_arguments()));
    command.args(asked.allowed_tools.iter().flat_map(|rules| ["--allowedTools", rules]));
    command.args(["--permission-mode", &mode, "--session-id", session.as_str(), "-p"]);
    command.current_dir(&order.dir).env(env::RUN, order.child.as_str()).env(env::HOME, home.path());
    command.stdin(input).stdout(log.try_clone()?).stderr(Stdio::from(log)).process_group(0);
    Ok(command)
}

pub fn spawn(mut command: Command) -> Result<i32> {
    Ok(command.spawn().context("cannot start `claude`")?.id().try_into()?)
}

/// Empty where the system does not show another process's arguments.
fn parent_arguments() -> Vec<String> {
    let line = env::text(env::CLAUDE_PID).and_then(|pid| std::fs::read(format!("/proc/{pid}/cmdline")).ok());
    String::from_utf8_lossy(&line.unwrap_or_default()).split_terminator('\0').map(str::to_owned).collect()
}

fn inherited_flags(arguments: &[String]) -> Vec<&str> {
    let (mut kept, mut values_left) = (Vec::new(), 0);
    for argument in arguments.iter().take_while(|argument| *argument != "--") {
        let name = argument.split('=').next().unwrap_or_default();
        match INHERITED.iter().find(|(flag, _)| *flag == name) {
            Some((_, list)) => values_left = if *list { usize::MAX } else { usize::from(name == argument) },
            None if argument.starts_with('-') || values_left == 0 => {
                values_left = 0;
                continue;
            }
            None => values_left -= 1,
        }
        kept.push(argument.as_str());
    }
    kept
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_flags_about_permissions_are_inherited() {
        let parent = "claude -p go --allowedTools Bash Read --model x --settings=a.json prompt --disallowedTools Write --agent b more -- --tools z";
        let parent: Vec<_> = parent.split(' ').map(str::to_owned).collect();
        assert_eq!(
            super::inherited_flags(&parent).join(" "),
            "--allowedTools Bash Read --settings=a.json --disallowedTools Write --agent b"
        );
    }
}
