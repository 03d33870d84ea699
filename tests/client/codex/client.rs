//! The real Codex, in a sandbox and pointed at the mock.

use std::fs;
use std::path::PathBuf;
use std::process::Output;
use std::time::Duration;

use serde_json::Value;

use super::mock::Mock;
use crate::support::{self, PrintResult, PrintRun, Sandbox, Tui, eventually, tools};

/// Stands in for the user's approval, in tests that are about something else.
pub const TRUSTING: &str = "--dangerously-bypass-hook-trust";

pub struct Codex {
    pub sandbox: Sandbox,
}

impl Codex {
    /// Everything that would reach beyond the mock is switched off, the self-updating daemon included.
    pub fn new(mock: &Mock) -> Self {
        let sandbox = Sandbox::new();
        sandbox.link("codex", tools::codex());
        let config = format!(
            r#"model = "gpt-6.1-sol"
model_provider = "mock"
approval_policy = "never"
sandbox_mode = "danger-full-access"
allow_login_shell = false
check_for_update_on_startup = false
analytics.enabled = false
features = {{ apps = false, plugins = false, daemon_auto_start = false, shell_snapshot = false }}
projects.{:?}.trust_level = "trusted"
model_providers.mock = {{ name = "mock", base_url = "{}/v1", env_key = "MOCK_KEY", wire_api = "responses" }}
"#,
            sandbox.project(),
            mock.url()
        );
        let home = sandbox.write("codex/config.toml", config).with_file_name("");
        Self { sandbox: sandbox.env("CODEX_HOME", home).env("MOCK_KEY", "dummy") }
    }

    pub fn installed(mock: &Mock) -> Self {
        let codex = Self::new(mock);
        let installed = codex.run(&["install", "--host", "codex"]);
        assert!(installed.status.success(), "{installed:?}");
        codex
    }

    pub fn env(self, name: &str, value: impl ToString) -> Self {
        Self { sandbox: self.sandbox.env(name, value.to_string()) }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.sandbox.path("codex").join(name)
    }

    pub fn edit_config(&self, edit: impl FnOnce(String) -> String) {
        let path = self.file("config.toml");
        fs::write(&path, edit(fs::read_to_string(&path).unwrap())).unwrap();
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.sandbox.tokenstile(arguments).output().unwrap()
    }

    /// What a tokenstile command prints.
    pub fn says(&self, arguments: &[&str]) -> String {
        String::from_utf8(self.run(arguments).stdout).unwrap()
    }

    pub fn exec(&self, arguments: &[&str]) -> PrintResult {
        self.exec_unapproved(&[&[TRUSTING], arguments].concat())
    }

    pub fn exec_unapproved(&self, arguments: &[&str]) -> PrintResult {
        let mut command = self.sandbox.command(self.sandbox.bin().join("codex"));
        command.args(["exec", "--skip-git-repo-check", "--json"]).args(arguments);
        let mut result = PrintRun::spawn(&self.sandbox, &mut command).wait();
        let first: Value =
            result.stdout.lines().find_map(|line| serde_json::from_str(line).ok()).unwrap_or_default();
        result.session =
            first["thread_id"].as_str().unwrap_or_else(|| panic!("no thread: {result:?}")).into();
        result
    }

    pub fn window(&self, command: &[&str]) -> Window {
        // The harness opens a terminal only for its own client, which is never started here.
        let unused = support::Mock::start(|_| unreachable!());
        Window(
            support::Client::new(&self.sandbox, &unused, support::Plugin::None).interactive_command(command),
        )
    }
}

/// The interactive client.
pub struct Window(pub Tui);

impl Window {
    #[track_caller]
    pub fn submit(&self, text: &str) {
        // The status line comes once the session can take a prompt.
        eventually("an empty input box", || {
            let screen = self.0.screen();
            screen.contains("› Ask Codex")
                && screen.contains(" default · ")
                && !screen.contains("esc to interrupt")
        });
        self.type_text(text);
        // An Enter that follows text closely is taken for part of a paste.
        std::thread::sleep(Duration::from_millis(400));
        self.0.keys(&["Enter"]);
    }

    #[track_caller]
    pub fn clear(&self) {
        self.submit("/clear");
        self.wait_clear();
    }

    #[track_caller]
    pub fn wait_clear(&self) {
        eventually("a clear screen", || !self.0.tmux(&["capture-pane", "-p"]).contains("Worked for"));
    }

    #[track_caller]
    pub fn type_text(&self, text: &str) {
        self.0.keys(&["-l", "--", text]);
        self.0.wait_for(&format!("› {text}"));
    }
}
