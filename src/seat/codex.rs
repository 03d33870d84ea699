//! Everything that seats know about Codex itself: its arguments, its settings and how to reach it.

use std::ffi::OsString;
use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};

use super::client::listed;
use super::route::terminal;
use super::state::{Seat, Session};
use crate::amount::Tokens;
use crate::host::codex::{PROGRAM, home};
use crate::ids::SessionId;
use crate::meter::follow::rollout;
use crate::process::Process;
use crate::{budget, text};

/// A Codex session begins only with a prompt, and the brief goes with it.
pub const CARRY_ON: &str =
    "[tokenstile] Carry on from your brief. If nothing can be done yet, say so in a line.";

const LIMIT_KEY: &str = "model_auto_compact_token_limit";
/// The shared daemon runs hooks in the environment of whichever window started it, and at no terminal.
const OWN_PROCESS: &str = "--no-daemon";
const TAKE_A_VALUE: &str = "-c --config --enable --disable --remote --remote-auth-token-env --env -i --image -m \
    --model --local-provider -p --profile -s --sandbox -C --cd --add-dir -a --ask-for-approval";
/// These choose a conversation or a folder, and the successor has its own.
const FIRST_LAUNCH_ONLY: &str = "--last --all --include-non-interactive -i --image -C --cd --worktree";
const PERMISSIONS: &str =
    "-s --sandbox -a --ask-for-approval --dangerously-bypass-approvals-and-sandbox --yolo";
/// Undoes the alternate screen, key reporting, bracketed paste, focus and mouse events, and the hidden cursor.
const TERMINAL_RESET: &str =
    "\x1b[<u\x1b[?1049l\x1b[<u\x1b[>4;0m\x1b[?2004;1004;1000;1002;1003;1006l\x1b[?25h";

/// A command line's flags, each as its name and its value.
pub struct Flags {
    flags: Vec<(String, Option<OsString>)>,
    /// It also holds a prompt or a subcommand.
    pub has_more: bool,
}

impl Flags {
    pub fn parse(arguments: &[OsString]) -> Self {
        let (mut flags, mut has_more, mut words) = (Vec::new(), false, arguments.iter());
        while let Some(word) = words.next() {
            let word = word.to_string_lossy();
            let (name, joined) = match word.split_at_checked(2) {
                Some(("--", "")) => return Self { flags, has_more: has_more || words.next().is_some() },
                Some(("--", _)) => word.split_once('=').unwrap_or((&word, "")),
                Some((short, rest)) if short.starts_with('-') => (short, rest.trim_start_matches('=')),
                _ => {
                    has_more = true;
                    continue;
                }
            };
            let next = || words.next().cloned();
            let value = (!joined.is_empty()).then(|| joined.into());
            flags.push((
                name.to_owned(),
                if listed(TAKE_A_VALUE, name) { value.or_else(next) } else { value },
            ));
        }
        Self { flags, has_more }
    }

    fn values<'a>(&'a self, names: &'a str) -> impl Iterator<Item = &'a str> {
        self.flags
            .iter()
            .filter(|(name, _)| listed(names, name))
            .filter_map(|(_, value)| value.as_ref()?.to_str())
    }

    fn has(&self, names: &str) -> bool {
        self.flags.iter().any(|(name, _)| listed(names, name))
    }

    fn replace(&mut self, names: &str, new: &[(&str, String)]) {
        self.flags.retain(|(name, _)| !listed(names, name));
        self.flags.extend(new.iter().map(|(name, value)| (name.to_string(), Some(value.into()))));
    }

    /// Whether the user has set a compaction limit for a client with these flags.
    pub fn has_users_limit(&self, project: &Path) -> bool {
        let profiles = self.values("-p --profile").map(|name| format!("{name}.config.toml"));
        let names = profiles.chain(["config.toml".to_owned()]);
        let own = names.filter_map(|name| Some(home()?.join(name)));
        let files = own.chain(project.ancestors().map(|folder| folder.join(".codex/config.toml")));
        let mut tables = files.filter_map(|file| text::read_file(&file).ok()?.parse::<toml::Table>().ok());
        self.values("-c --config")
            .any(|pair| pair.split('=').next().is_some_and(|key| key.trim() == LIMIT_KEY))
            || tables.any(|table| table.contains_key(LIMIT_KEY))
    }

    /// What goes before the user's own arguments.
    pub fn ours(&self, limit: Option<Tokens>) -> Vec<OsString> {
        let own_process = (!self.has(OWN_PROCESS) && !self.has("--remote")).then(|| OWN_PROCESS.into());
        let limit = limit.into_iter().flat_map(|limit| ["-c".into(), format!("{LIMIT_KEY}={limit}").into()]);
        own_process.into_iter().chain(limit).collect()
    }

    /// The same client with a new conversation, on the model and with the permissions that the old one had reached.
    pub fn for_successor(mut self, old: &Session) -> Vec<OsString> {
        self.replace(FIRST_LAUNCH_ONLY, &[]);
        if let Some(model) = old.model.clone().filter(|_| old.model != old.first_model) {
            self.replace("-m --model", &[("--model", model)]);
        }
        // Where nothing has changed, these two keys would override a profile that says more than they can.
        if let Some([first, last]) = old.transcript.as_deref().and_then(rollout::permissions)
            && (first != last || self.has(PERMISSIONS))
        {
            let (sandbox, approval) = (last.sandbox, format!("approval_policy={:?}", last.approval));
            self.replace(PERMISSIONS, &[("--sandbox", sandbox), ("-c", approval)]);
        }
        let words = self.flags.into_iter().flat_map(|(name, value)| [name.into()].into_iter().chain(value));
        words.chain([CARRY_ON.into()]).collect()
    }
}

/// False under the shared daemon, whose one process serves every window.
pub fn has_own_terminal(client: Option<Process>) -> bool {
    client.and_then(terminal::of).is_some()
}

/// Sends a prompt through Codex's own queue, which leaves a draft alone and is read within about 10 s.
pub fn queue(session: &SessionId, prompt: &str) -> Result<()> {
    let mut command = Command::new(PROGRAM);
    command.args(["queue", "--thread", session.as_str(), "--message", prompt]).stdin(Stdio::null());
    let output = command.output().context("cannot run `codex queue`")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "`codex queue` failed: {}", text::clip(said.trim(), 300));
    Ok(())
}

/// What the session has running, none of which a successor could reach.
pub fn background(home: &crate::store::Home, seat: &Seat) -> Vec<String> {
    let commands = seat.session.transcript.as_deref().map(rollout::running_commands).unwrap_or_default();
    let agents =
        seat.session.run.as_ref().and_then(|run| budget::standing(home, run)).map_or(0, |run| run.agents);
    let commands = commands.into_iter().map(|id| format!("command session {id}"));
    commands.chain((agents > 0).then(|| format!("agents at work: {agents}"))).collect()
}

/// Codex dies on a signal with the terminal as it had set it.
pub fn reset_terminal(client: Process) {
    if let Some(mut device) =
        terminal::of(client).and_then(|path| std::fs::File::options().write(true).open(path).ok())
    {
        device.write_all(TERMINAL_RESET.as_bytes()).ok();
    }
}

/// One of our own lines, with its slash commands as a Codex user types them.
pub fn respell(line: &str) -> String {
    line.replace("/fresh", "`tokenstile fresh`").replace("/cap", "`tokenstile cap`")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flags(line: &str) -> Flags {
        Flags::parse(&shlex::split(line).unwrap().into_iter().map(Into::into).collect::<Vec<_>>())
    }

    fn successor(line: &str, old: &Session) -> String {
        let mut words = flags(line).for_successor(old);
        assert_eq!(words.pop().unwrap(), CARRY_ON);
        words.join("|".as_ref()).into_string().unwrap()
    }

    #[test]
    fn a_successor_keeps_the_flags_and_loses_the_prompt_and_the_conversation() {
        for (first, next) in [
            ("--search 'fix it' -m a", "--search|-m|a"),
            ("-ma 'fix it' -c k=v --config=x=y", "-m|a|-c|k=v|--config|x=y"),
            ("resume --last -C sub -i shot.png --no-alt-screen é", "--no-alt-screen"),
            ("--oss -- --not-a-flag", "--oss"),
        ] {
            assert!(flags(first).has_more);
            assert_eq!(successor(first, &Session::default()), next);
        }
    }

    #[test]
    fn a_successor_gets_no_permission_that_the_old_session_had_given_up() {
        let turn = |sandbox: &str| {
            let payload =
                serde_json::json!({"approval_policy": "on-request", "sandbox_policy": {"type": sandbox}});
            format!("{{\"type\":\"turn_context\",\"payload\":{payload}}}\n")
        };
        let file = tempfile::NamedTempFile::new().unwrap();
        let old = Session { transcript: Some(file.path().into()), ..Session::default() };
        let tightened = "--sandbox|read-only|-c|approval_policy=\"on-request\"";
        for (first, line, next) in
            [("read-only", "", ""), ("read-only", "--yolo", tightened), ("danger-full-access", "", tightened)]
        {
            std::fs::write(&file, turn(first) + &turn("read-only")).unwrap();
            assert_eq!(successor(line, &old), next);
        }
    }
}
