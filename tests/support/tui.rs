//! The interactive client, in a tmux server that belongs to one test.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{PATIENCE, Sandbox, poll, process, tools};

/// An Enter that follows text more closely than this is taken for part of a paste.
const PASTE_GAP: Duration = Duration::from_millis(300);
/// The client also reports itself idle for a moment before a turn and between queued turns.
const SETTLE: Duration = Duration::from_millis(750);

/// The server and everything in it are killed on drop.
pub struct Tui {
    sandbox: Sandbox,
    dir: PathBuf,
    server: u32,
}

impl Tui {
    pub(super) fn start(sandbox: &Sandbox, argv: &[&str]) -> Self {
        let dir = sandbox.fresh_dir("tui");
        let command = shlex::try_join(argv.iter().copied()).unwrap();
        // `cat` keeps the last screen readable after the command has ended.
        let script = format!("trap : INT\n{command}\necho $? >\"$0.exit\"\nexec cat\n");
        let script = sandbox.write(dir.join("pane"), script);
        let new_session = ["new-session", "-d", "-x", "200", "-y", "100", "-P", "-F", "#{pid}", "/bin/sh"];
        let server = tmux(sandbox, &dir, &[&new_session[..], &[script.to_str().unwrap()]].concat());
        Self { sandbox: sandbox.clone(), dir, server: server.trim().parse().unwrap() }
    }

    /// Runs a tmux command on this server and returns what it printed.
    pub fn tmux(&self, args: &[&str]) -> String {
        tmux(&self.sandbox, &self.dir, args)
    }

    /// The pane's text and scrollback.
    pub fn screen(&self) -> String {
        self.tmux(&["capture-pane", "-p", "-J", "-S", "-"]).trim_end().into()
    }

    /// What the input box shows, placeholder included; `None` while there is no box.
    pub fn input(&self) -> Option<String> {
        let screen = self.tmux(&["capture-pane", "-p"]);
        let rows: Vec<_> = screen.lines().collect();
        let text = rows.rsplit(|row| row.starts_with("────")).nth(1)?.join("\n");
        Some(text.strip_prefix(['❯', '!'])?.strip_prefix('\u{a0}')?.trim().into())
    }

    /// Presses keys by their tmux names, such as `Enter`, `Escape` and `C-c`.
    pub fn keys(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat());
    }

    /// Types into the input box and waits until the text shows there.
    #[track_caller]
    pub fn type_text(&self, text: &str) {
        self.wait_ready();
        // tmux takes a final semicolon for the end of its command.
        self.keys(&["-l", "--", &text.strip_suffix(';').map_or(text.into(), |rest| format!("{rest}\\;"))]);
        self.wait("the typed text", || self.input_holds(text).then_some(()));
    }

    /// Types a prompt and waits until the client has taken it.
    #[track_caller]
    pub fn submit(&self, text: &str) {
        self.type_text(text);
        std::thread::sleep(PASTE_GAP);
        self.wait("the prompt to be taken", || {
            self.keys(&["Enter"]);
            poll(Duration::from_secs(10), || {
                (!self.input_holds(text) || self.exit_code().is_some()).then_some(())
            })
        });
    }

    /// Waits for `text` to show, and returns the screen that had it.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait(&format!("{text:?}"), || Some(self.screen()).filter(|screen| screen.contains(text)))
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait("the input box", || self.input());
    }

    /// Waits until no turn or subagent runs. Wait for a turn's effect first: it may not have begun.
    #[track_caller]
    pub fn wait_idle(&self) {
        let mut last_busy = Instant::now();
        self.wait("the client to be idle", || {
            if self.state().is_none_or(|state| state["status"] != "idle") {
                last_busy = Instant::now();
            }
            (last_busy.elapsed() >= SETTLE).then_some(())
        });
    }

    /// The current session, which `/clear` replaces.
    #[track_caller]
    pub fn session_id(&self) -> String {
        self.wait("a session", || Some(self.state()?["sessionId"].as_str()?.into()))
    }

    /// The client's process, even under a wrapper.
    #[track_caller]
    pub fn pid(&self) -> u32 {
        self.wait("a client process", || self.state()?["pid"].as_u64()?.try_into().ok())
    }

    /// Leaves through `/exit` and returns the exit code of the pane's command.
    #[track_caller]
    pub fn exit(&self) -> i32 {
        self.submit("/exit");
        self.wait_exit()
    }

    #[track_caller]
    pub fn wait_exit(&self) -> i32 {
        self.wait("the command to end", || self.exit_code())
    }

    pub fn exit_code(&self) -> Option<i32> {
        fs::read_to_string(self.dir.join("pane.exit")).ok()?.trim().parse().ok()
    }

    /// What the topmost client in the pane publishes about itself; those below are its headless children.
    pub fn state(&self) -> Option<Value> {
        let sessions = self.sandbox.claude_config().join("sessions");
        let read = |pid| fs::read(sessions.join(format!("{pid}.json"))).ok();
        serde_json::from_slice(&process::tree(self.server).into_iter().find_map(read)?).ok()
    }

    fn input_holds(&self, text: &str) -> bool {
        // The box wraps long text and folds very long text.
        let squeeze = |text: &str| text.split_whitespace().collect::<String>();
        let typed = squeeze(text.trim_start_matches('!'));
        self.input().is_some_and(|input| input.contains("[Pasted text") || squeeze(&input).contains(&typed))
    }

    #[track_caller]
    fn wait<T>(&self, what: &str, check: impl FnMut() -> Option<T>) -> T {
        let Some(found) = poll(PATIENCE, check) else {
            panic!("timed out waiting for {what}; state {:?}\n{}", self.state(), self.screen());
        };
        found
    }
}

impl Drop for Tui {
    fn drop(&mut self) {
        process::kill_tree(self.server);
    }
}

fn tmux(sandbox: &Sandbox, dir: &Path, args: &[&str]) -> String {
    let mut tmux = sandbox.command(tools::tmux());
    let output =
        tmux.args(["-u", "-f", "/dev/null", "-S"]).arg(dir.join("socket")).args(args).output().unwrap();
    assert!(output.status.success(), "tmux {args:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into()
}
