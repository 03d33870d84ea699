//! A scratch home and a cleared environment, so that no test meets the developer's own settings.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use super::tools;

/// Clones share the directory and have an environment each.
#[derive(Clone)]
pub struct Sandbox {
    dir: Arc<TempDir>,
    env: BTreeMap<String, OsString>,
}

impl Sandbox {
    pub fn new() -> Self {
        let keep = std::env::var_os("TOKENSTILE_TEST_KEEP").is_some();
        // Not $TMPDIR: a socket path has room for about 100 bytes. Resolved, as the client resolves its cwd.
        let tmp = Path::new("/tmp").canonicalize().unwrap();
        let dir = tempfile::Builder::new().prefix("ts").disable_cleanup(keep).tempdir_in(tmp).unwrap();
        if keep {
            eprintln!("keeping {}", dir.path().display());
        }
        let sandbox = Self { dir: Arc::new(dir), env: BTreeMap::new() };
        for name in ["bin", "claude", "home", "project", "tmp"] {
            fs::create_dir(sandbox.path(name)).unwrap();
        }
        sandbox.link("claude", tools::claude());
        sandbox.link("tokenstile", tools::TOKENSTILE);
        sandbox.link("tokenstile-hook", tools::TOKENSTILE_HOOK);
        // A link rather than its directory, which may also hold the developer's own client.
        sandbox.link("tmux", tools::tmux());
        sandbox
            .clone()
            .env("PATH", format!("{}:/usr/bin:/bin", sandbox.bin().display()))
            .env("HOME", sandbox.home())
            .env("TMPDIR", sandbox.path("tmp"))
            .env("TMUX_TMPDIR", sandbox.path("tmp"))
            .env("CLAUDE_CONFIG_DIR", sandbox.claude_config())
            .env("TOKENSTILE_HOME", sandbox.tokenstile_home())
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .env("SHELL", "/bin/bash")
            .env("LANG", "C.UTF-8")
            .env("TZ", "UTC")
    }

    pub fn env(mut self, key: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(key.into(), value.as_ref().into());
        self
    }

    pub fn without_env(mut self, key: &str) -> Self {
        self.env.remove(key);
        self
    }

    pub fn without_claude(self) -> Self {
        fs::remove_file(self.bin().join("claude")).unwrap();
        self
    }

    /// Puts `program` on the sandbox's PATH as `name`.
    pub fn link(&self, name: &str, program: impl AsRef<Path>) {
        std::os::unix::fs::symlink(program, self.bin().join(name)).unwrap();
    }

    pub fn root(&self) -> &Path {
        self.dir.path()
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root().join(relative)
    }

    pub fn bin(&self) -> PathBuf {
        self.path("bin")
    }

    pub fn home(&self) -> PathBuf {
        self.path("home")
    }

    /// The working directory of every command.
    pub fn project(&self) -> PathBuf {
        self.path("project")
    }

    pub fn claude_config(&self) -> PathBuf {
        self.path("claude")
    }

    /// Not created here: a first run has to do that itself.
    pub fn tokenstile_home(&self) -> PathBuf {
        self.path("tokenstile")
    }

    /// A new directory that lasts as long as the sandbox.
    pub fn fresh_dir(&self, prefix: &str) -> PathBuf {
        tempfile::Builder::new().prefix(prefix).tempdir_in(self.root()).unwrap().keep()
    }

    /// Writes a file and its directories. A relative path starts at the sandbox's root.
    pub fn write(&self, path: impl AsRef<Path>, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Changes a JSON file in place; a missing one starts as null.
    pub fn edit_json(&self, path: impl AsRef<Path>, edit: impl FnOnce(&mut Value)) {
        let path = self.path(path);
        let mut value = fs::read(&path).map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap());
        edit(&mut value);
        self.write(path, format!("{value:#}\n"));
    }

    /// Any program, in the project directory and with only the sandbox's environment.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(&self.env).current_dir(self.project());
        command
    }

    pub fn tokenstile(&self, args: &[&str]) -> Command {
        let mut command = self.command(self.bin().join("tokenstile"));
        command.args(args);
        command
    }

    #[track_caller]
    pub fn status(&self, session: &str) -> Value {
        let output = self.tokenstile(&["status", "--session", session, "--json"]).output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 3)), "status failed: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap_or_else(|error| panic!("{error}: {output:?}"))
    }

    /// Hides what differs between runs from snapshots, for as long as the guard lives.
    pub fn filters(&self) -> insta::internals::SettingsBindDropGuard {
        let mut settings = insta::Settings::clone_current();
        settings.add_filter(&regex::escape(&self.root().to_string_lossy()), "[SANDBOX]");
        settings.add_filter(&super::transcript::slug(self.root()), "[SANDBOX]");
        settings.add_filter(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "[UUID]");
        settings.add_filter(r"run-\d{8}T\d{6}-[0-9a-f]{6}", "[RUN]");
        settings.add_filter(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:\d\d)?", "[TIME]");
        settings.bind_to_scope()
    }
}
