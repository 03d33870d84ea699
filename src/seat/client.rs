//! Everything that seats know about Claude Code itself: its arguments, its input box and its files.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::route::Activity;
use super::state::Session;
use crate::amount::Tokens;
use crate::process::Process;
use crate::{env, text};

pub const PROGRAM: &str = "claude";
pub const CLEAR_COMMAND: &str = "/clear";
/// Claude Code's, and Codex's.
pub const PROMPT_GLYPHS: [&str; 2] = ["❯\u{a0}", "› "];
pub const SHELL_GLYPHS: [&str; 2] = ["!\u{a0}", "! "];
/// The tool whose result is the owner's answer to a question.
pub const QUESTION_TOOL: &str = "AskUserQuestion";
/// What a hook attaches is cut to a preview beyond this many characters.
pub const ATTACHMENT_LIMIT: usize = 10_000;

/// Beats the flag, which beats the key.
pub const WINDOW_VARIABLE: &str = "CLAUDE_CODE_AUTO_COMPACT_WINDOW";
pub const WINDOW_FLAG: &str = "--autocompact";
pub const WINDOW_KEY: &str = "autoCompactWindow";
pub const DEFAULT_WINDOW: Tokens = Tokens(400_000);
pub const SMALLEST_WINDOW: Tokens = Tokens(100_000);
pub const LARGEST_WINDOW: Tokens = Tokens(1_000_000);
/// The smaller of the two sizes of model.
pub const SMALL_MODEL: Tokens = Tokens(200_000);
/// The client compacts this far below its window.
pub const COMPACTION_MARGIN: Tokens = Tokens(33_000);

const TAKE_NO_VALUE: &str = "--allow-account-switch --allow-dangerously-skip-permissions --ax-screen-reader \
    --bg --background --bare --brief --chrome -c --continue --dangerously-skip-permissions --desktop \
    --disable-slash-commands --exclude-dynamic-system-prompt-sections --fork-session --forward-subagent-text \
    --ide --include-hook-events --include-partial-messages --no-chrome --no-session-persistence -p --print \
    --replay-user-messages --restricted --safe-mode --strict-mcp-config --tmux --verbose";
const TAKE_MANY_VALUES: &str = "--add-dir --allowedTools --allowed-tools --betas --disallowedTools \
    --disallowed-tools --file --mcp-config --tools";
/// These choose a conversation or a folder, and the successor has its own.
const FIRST_LAUNCH_ONLY: &str =
    "-c --continue -r --resume --fork-session --session-id --from-pr --teleport -w --worktree --tmux --file";

/// A command line as its flags, each with its values. The prompt is left out.
#[derive(Clone, Debug, Default)]
pub struct Flags(Vec<Vec<OsString>>);

impl Flags {
    pub fn parse(arguments: &[OsString]) -> Self {
        let is_flag = |word: &OsString| word.as_encoded_bytes().starts_with(b"-");
        let mut words = arguments.iter().take_while(|word| *word != "--").cloned().peekable();
        let mut flags = Vec::new();
        while let Some(flag) = words.find(is_flag) {
            let mut group = vec![flag];
            let most = match name(&group) {
                name if name.len() < group[0].len() || listed(TAKE_NO_VALUE, name) => 0,
                name if listed(TAKE_MANY_VALUES, name) => usize::MAX,
                _ => 1,
            };
            // A prompt that is a Markdown list starts with a dash too.
            let is_value = |word: &OsString| !is_flag(word) || word.as_encoded_bytes().starts_with(b"- ");
            group.extend(std::iter::from_fn(|| words.next_if(is_value)).take(most));
            flags.push(group);
        }
        Self(flags)
    }

    /// Empty where the system does not show another process's arguments.
    pub fn of_process(client: Option<Process>) -> Self {
        let line = client.and_then(|client| std::fs::read(format!("/proc/{}/cmdline", client.pid)).ok());
        let line = String::from_utf8_lossy(&line.unwrap_or_default()).into_owned();
        Self::parse(&line.split_terminator('\0').map(OsString::from).collect::<Vec<_>>())
    }

    pub fn word_count(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    pub fn value(&self, flag: &str) -> Option<&str> {
        let group = self.0.iter().rfind(|group| name(group) == flag)?;
        group[0].to_str()?.split_once('=').map(|(_, value)| value).or_else(|| group.get(1)?.to_str())
    }

    /// The same client with a new conversation, in the mode and on the model that the old one had reached.
    pub fn for_successor(mut self, old: &Session) -> Vec<OsString> {
        self.0.retain(|group| !listed(FIRST_LAUNCH_ONLY, name(group)));
        if let Some(mode) = &old.permission_mode {
            for group in self.0.iter_mut().filter(|group| name(group) == "--dangerously-skip-permissions") {
                *group = vec!["--allow-dangerously-skip-permissions".into()];
            }
            self.set("--permission-mode", if mode == "default" { "manual" } else { mode });
        }
        if let Some(model) = old.model.as_ref().filter(|_| old.model != old.first_model) {
            self.set("--model", model);
        }
        self.0.concat()
    }

    fn set(&mut self, flag: &str, value: &str) {
        self.0.retain(|group| name(group) != flag);
        self.0.push(vec![flag.into(), value.into()]);
    }
}

fn name(group: &[OsString]) -> &str {
    group
        .first()
        .map(OsString::as_os_str)
        .and_then(OsStr::to_str)
        .and_then(|flag| flag.split('=').next())
        .unwrap_or("")
}

pub(super) fn listed(list: &str, flag: &str) -> bool {
    list.split_whitespace().any(|listed| listed == flag)
}

/// The user's settings, then those of the project and of `--settings`.
pub fn settings(flags: &Flags, project: &Path) -> (Value, Vec<Value>) {
    let given = flags
        .value("--settings")
        .map(|given| serde_json::from_str(given).unwrap_or_else(|_| read_json(Some(project.join(given)))));
    let user = env::claude_config_dir().map(|dir| dir.join("settings.json"));
    let files = ["settings.json", "settings.local.json"].map(|name| Some(project.join(".claude").join(name)));
    // In the home folder, the project's file is the user's.
    let others = files.into_iter().filter(|file| *file != user).map(read_json).chain(given).collect();
    (read_json(user), others)
}

/// Whether one settings file holds a window in any of its three places, other than `ours` under the key.
pub fn sets_window(settings: &Value, ours: Option<Tokens>) -> bool {
    let mut per_model = settings["modelSettings"].as_object().into_iter().flat_map(|models| models.values());
    settings.get(WINDOW_KEY).is_some_and(|window| ours.is_none_or(|ours| *window != ours.0))
        || settings["env"].get(WINDOW_VARIABLE).is_some()
        || per_model.any(|model| model.get(WINDOW_KEY).is_some())
}

/// What the client publishes about itself.
pub fn activity(client: Process) -> Option<Activity> {
    let file = env::claude_config_dir().map(|dir| dir.join(format!("sessions/{}.json", client.pid)));
    read_json(file)["status"].as_str()?.parse().ok()
}

/// The client never remembers that the home folder is trusted.
pub fn asks_for_trust(project: &Path) -> bool {
    std::env::home_dir().and_then(|home| home.canonicalize().ok()).is_some_and(|home| home == project)
}

fn read_json(path: Option<PathBuf>) -> Value {
    path.and_then(|path| serde_json::from_str(&text::read_file(&path).ok()?).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn successor(line: &str, old: &Session) -> String {
        let words: Vec<OsString> = shlex::split(line).unwrap().into_iter().map(Into::into).collect();
        Flags::parse(&words).for_successor(old).join(OsStr::new("|")).into_string().unwrap()
    }

    #[test]
    fn a_successor_keeps_the_flags_and_loses_the_prompt_and_the_conversation() {
        let cases = [
            ("--verbose 'fix it' --model opus", "--verbose|--model|opus"),
            ("'fix it' --add-dir a b -r abc -c -w tree", "--add-dir|a|b"),
            ("--resume=abc --effort=high 'fix it' --resume --ide", "--effort=high|--ide"),
            ("--append-system-prompt '- be brief' -- --not-a-flag", "--append-system-prompt|- be brief"),
        ];
        for (first, next) in cases {
            assert_eq!(successor(first, &Session::default()), next);
        }
    }

    #[test]
    fn a_successor_gets_no_permission_that_the_old_session_had_given_up() {
        let old =
            Session { permission_mode: Some("plan".into()), model: Some("b".into()), ..Session::default() };
        assert_eq!(
            successor("--dangerously-skip-permissions --permission-mode acceptEdits --model a", &old),
            "--allow-dangerously-skip-permissions|--permission-mode|plan|--model|b"
        );
    }
}
