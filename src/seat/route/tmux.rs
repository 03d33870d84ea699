//! The tmux pane that a client runs in.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use super::pane::{self, InputBox};
use super::{Input, terminal};
use crate::env;
use crate::process::Process;

/// An Enter that follows text more closely than this is taken for part of a paste.
const PASTE_GAP: Duration = Duration::from_millis(350);
const MOST_LOOKS: usize = 40;

pub struct Pane(String);

impl Pane {
    /// An editor that was started under tmux hands the variables on, so the terminals must match too.
    pub fn of(client: Process) -> Option<Self> {
        let pane = Self(env::text("TMUX").and(env::text("TMUX_PANE"))?);
        (terminal::of(client)?.to_str()? == pane.format("#{pane_tty}")?).then_some(pane)
    }

    pub fn input(&self) -> Input {
        // In these states our keys would go to tmux itself, to other panes, or nowhere.
        if self
            .format("#{pane_in_mode}#{pane_synchronized}#{pane_input_off}")
            .is_none_or(|flags| flags.contains('1'))
        {
            return Input::Dialog;
        }
        match self.input_box() {
            Some(InputBox::Typed(text)) if text.is_empty() => Input::Empty,
            Some(InputBox::Typed(_) | InputBox::ShellMode) => Input::Draft,
            Some(InputBox::Missing) => Input::Dialog,
            None => Input::Unknown,
        }
    }

    /// Presses Enter only while the box holds `line` and nothing else. `false` if it did not.
    pub fn enter(&self, line: &str) -> bool {
        self.run("send-keys", &["-l", line]);
        let mut before = None;
        for _ in 0..MOST_LOOKS {
            sleep(PASTE_GAP);
            let seen = self.input_box();
            if let Some(InputBox::Typed(text)) = seen.as_ref().filter(|_| seen == before) {
                if text.split_whitespace().eq(line.split_whitespace()) {
                    return self.run("send-keys", &["Enter"]).is_some();
                }
                if !line.starts_with(text.as_str()) {
                    self.take_back(line, text);
                    return false;
                }
            }
            before = seen;
        }
        false
    }

    pub fn becomes_empty(&self) -> bool {
        (0..MOST_LOOKS).any(|_| {
            sleep(PASTE_GAP);
            self.input() == Input::Empty
        })
    }

    /// Someone began to type as we did. Our word is removed where its place is certain.
    fn take_back(&self, line: &str, text: &str) {
        let keys = match text.split_once(line) {
            Some((_, "")) => vec!["BSpace"; line.len()],
            Some(("", _)) if !text.contains('\n') => {
                [&["Home"][..], &vec!["DC"; line.len()], &["End"]].concat()
            }
            _ => return,
        };
        self.run("send-keys", &keys);
    }

    pub fn show(&self, message: &str) {
        self.run("display-message", &["-d", "0", &message.replace('#', "##").replace('%', "%%")]);
    }

    fn input_box(&self) -> Option<InputBox> {
        self.run("capture-pane", &["-p", "-e"]).map(|capture| pane::read(&capture))
    }

    fn format(&self, format: &str) -> Option<String> {
        self.run("display-message", &["-p", format]).map(|line| line.trim_end().to_owned())
    }

    fn run(&self, command: &str, arguments: &[&str]) -> Option<String> {
        let output =
            Command::new("tmux").args(["-u", command, "-t", &self.0]).args(arguments).output().ok()?;
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }
}
