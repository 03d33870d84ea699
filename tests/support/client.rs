//! The real Claude Code, in a sandbox and pointed at a mock.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{Mock, PrintResult, PrintRun, Sandbox, Tui};

const DUMMY_KEY: &str = "dummy-key-for-the-mock-api";

const ALLOWED_TOOLS: &str = "Agent Bash CronCreate CronDelete CronList Edit Glob Grep Monitor Read \
    ScheduleWakeup SendMessage Skill TaskStop ToolSearch Workflow Write";

/// How much of tokenstile the client loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plugin {
    None,
    /// Command hooks alone, as where an organisation blocks mods.
    Hooks,
    /// Command hooks and the mod.
    Mod,
}

impl Plugin {
    pub const BOTH: [Self; 2] = [Self::Hooks, Self::Mod];

    fn bundle(self, sandbox: &Sandbox) -> Option<PathBuf> {
        if self == Self::None {
            return None;
        }
        let dir = sandbox.fresh_dir("plugin").join("tokenstile");
        let output = sandbox.tokenstile(&["bundle"]).arg(&dir).output().unwrap();
        let hooks = dir.join("hooks/hooks.json");
        assert!(output.status.success() && hooks.exists(), "bundle wrote no plugin: {output:?}");
        if self == Self::Hooks {
            sandbox.edit_json(hooks, |hooks| drop(hooks.as_object_mut().unwrap().remove("modules")));
        }
        Some(dir)
    }
}

pub struct Client {
    /// The given sandbox plus the mock's address and key: any `claude` started from it reaches the mock.
    pub sandbox: Sandbox,
    pub plugin_dir: Option<PathBuf>,
    tmux_visible: bool,
}

impl Client {
    pub fn new(sandbox: &Sandbox, mock: &Mock, plugin: Plugin) -> Self {
        let sandbox =
            sandbox.clone().env("ANTHROPIC_BASE_URL", mock.url()).env("ANTHROPIC_API_KEY", DUMMY_KEY);
        // Each of these answers a dialog that would hold up an interactive start.
        sandbox.edit_json(sandbox.claude_config().join(".claude.json"), |state| {
            state["hasCompletedOnboarding"] = json!(true);
            state["hasSeenAutoDefaultNudge"] = json!(true);
            state["theme"] = json!("dark");
            state["customApiKeyResponses"] =
                json!({"approved": [DUMMY_KEY[DUMMY_KEY.len() - 20..]], "rejected": []});
            state["projects"][sandbox.project().to_str().unwrap()]["hasTrustDialogAccepted"] = json!(true);
        });
        let client = Self { plugin_dir: plugin.bundle(&sandbox), sandbox, tmux_visible: true };
        // In the settings rather than in flags, so that they also hold for a `claude` that the test does not start.
        client.settings(|settings| {
            settings["permissions"]["allow"] = ALLOWED_TOOLS.split_whitespace().collect();
            settings["permissions"]["defaultMode"] = json!("default");
        })
    }

    pub fn env(self, key: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        Self { sandbox: self.sandbox.env(key, value), ..self }
    }

    /// Changes the user's `settings.json`.
    pub fn settings(self, edit: impl FnOnce(&mut Value)) -> Self {
        self.sandbox.edit_json(self.sandbox.claude_config().join("settings.json"), edit);
        self
    }

    /// Hides `TMUX` and `TMUX_PANE` from an interactive client, as in a plain terminal.
    pub fn without_tmux(self) -> Self {
        Self { tmux_visible: false, ..self }
    }

    /// What to pass to `claude`. A prompt may follow.
    pub fn args(&self) -> Vec<&str> {
        self.plugin_dir.iter().flat_map(|dir| ["--plugin-dir", dir.to_str().unwrap()]).collect()
    }

    /// `claude` and its arguments as shell text, for a child that a scripted Bash call starts.
    pub fn shell_command(&self) -> String {
        shlex::try_join(["claude"].into_iter().chain(self.args())).unwrap()
    }

    pub fn command(&self) -> Command {
        let mut command = self.sandbox.command(self.sandbox.bin().join("claude"));
        command.args(self.args());
        command
    }

    #[track_caller]
    pub fn print(&self, prompt: &str, extra_args: &[&str]) -> PrintResult {
        self.spawn_print(prompt, extra_args).wait()
    }

    pub fn spawn_print(&self, prompt: &str, extra_args: &[&str]) -> PrintRun {
        PrintRun::spawn(
            &self.sandbox,
            self.command().args(["-p", prompt, "--output-format", "json"]).args(extra_args),
        )
    }

    /// Starts the interactive client and waits for its input box.
    #[track_caller]
    pub fn interactive(&self, extra_args: &[&str]) -> Tui {
        let tui = self.interactive_command(&[&["claude"], &self.args()[..], extra_args].concat());
        tui.wait_ready();
        tui
    }

    /// Runs any command line in a terminal, without waiting for it.
    pub fn interactive_command(&self, argv: &[&str]) -> Tui {
        let prefix: &[&str] = if self.tmux_visible { &[] } else { &["env", "-u", "TMUX", "-u", "TMUX_PANE"] };
        Tui::start(&self.sandbox, &[prefix, argv].concat())
    }
}
