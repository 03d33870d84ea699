//! The run protocol, as a script would drive it.

mod admission;
mod handoffs;
mod meters;
mod properties;
mod records;
mod recovery;

use std::path::PathBuf;

use crate::support::Sandbox;

/// A record outside the repository, in a folder with a space in its name.
const RECORD: &str = "../my notes/ship record.md";

#[derive(Debug)]
struct Said {
    code: i32,
    text: String,
}

impl Said {
    /// What follows `LABEL: ` on its line.
    #[track_caller]
    fn line(&self, label: &str) -> &str {
        let found = self.text.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix(": "));
        found.unwrap_or_else(|| panic!("no {label} in {}", self.text))
    }

    #[track_caller]
    fn field(&self, name: &str) -> &str {
        self.line("BUDGET").split(' ').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')).unwrap()
    }

    #[track_caller]
    fn figure(&self, name: &str) -> u64 {
        self.field(name).parse().unwrap()
    }

    #[track_caller]
    fn is(self, code: i32, text: &str) -> Self {
        assert!(
            self.code == code && self.text.contains(text),
            "wanted exit {code} and {text}, got {}: {}",
            self.code,
            self.text
        );
        self
    }

    #[track_caller]
    fn ok(self) -> Self {
        self.is(0, "")
    }
}

struct Ship {
    sandbox: Sandbox,
    transcript: std::cell::RefCell<String>,
}

impl Ship {
    fn on(sandbox: Sandbox) -> Self {
        Self { sandbox, transcript: Default::default() }
    }

    /// A run on Capy readings, whose counter stood at 100,000.
    fn started(flags: &str) -> Self {
        let ship = Self::on(Sandbox::new());
        ship.run(&format!("start --reading 100000 {flags}")).ok();
        ship
    }

    /// Runs a command on the record.
    fn run(&self, command: &str) -> Said {
        self.shell(&format!("tokenstile {command} --record '{RECORD}'"))
    }

    fn shell(&self, line: &str) -> Said {
        let output = self.sandbox.command("sh").args(["-c", line]).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        let code = output.status.code().unwrap();
        self.transcript.borrow_mut().push_str(&format!("$ {line}\n{text}[exit {code}]\n\n"));
        Said { code, text }
    }

    fn record(&self) -> PathBuf {
        self.sandbox.project().join(RECORD)
    }

    fn in_repository(self) -> Self {
        self.shell("git init -qb main && git config user.email a@example.com && git config user.name A").ok();
        self.shell("echo one > a && git add a && git commit -qm one && git checkout -qb work").ok();
        self.shell("echo two > b && git add b && git commit -qm two").ok();
        self
    }

    /// Everything that was run, as a terminal showed it.
    fn session(&self) -> String {
        let ids = regex::Regex::new(r"\w+-\d{8}T\d{6}-[0-9a-f]{6}").unwrap();
        let hashes = regex::Regex::new(r"[0-9a-f]{32,64}").unwrap();
        hashes.replace_all(&ids.replace_all(&self.transcript.borrow(), "[RUN]"), "[HASH]").into_owned()
    }
}
