//! Where the programs under test are. A missing one fails the test: a skip would pass for a success.

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};

pub const TOKENSTILE: &str = env!("CARGO_BIN_EXE_tokenstile");
pub const TOKENSTILE_HOOK: &str = env!("CARGO_BIN_EXE_tokenstile-hook");

/// The pinned Claude Code, as its native binary.
pub fn claude() -> PathBuf {
    let libc = if cfg!(target_env = "musl") { "-musl" } else { "" };
    installed(&format!("@anthropic-ai/claude-code-{}{libc}/claude", npm_platform()))
}

/// The pinned Codex, as its native binary.
pub fn codex() -> PathBuf {
    let system = if OS == "macos" { "apple-darwin" } else { "unknown-linux-musl" };
    installed(&format!("@openai/codex-{}/vendor/{ARCH}-{system}/bin/codex", npm_platform()))
}

pub fn tmux() -> PathBuf {
    which::which("tmux").expect("tmux is missing: run scripts/test")
}

fn installed(file: &str) -> PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tools/node_modules").join(file);
    path.canonicalize().unwrap_or_else(|_| panic!("{} is missing: run scripts/test", path.display()))
}

fn npm_platform() -> String {
    let os = if OS == "macos" { "darwin" } else { OS };
    let arch = if ARCH == "aarch64" { "arm64" } else { "x64" };
    format!("{os}-{arch}")
}
