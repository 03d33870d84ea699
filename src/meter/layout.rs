//! Where the hosts keep the files of a session.

use std::path::{Path, PathBuf};

use crate::ids::{AgentId, SessionId};

/// Whether Codex wrote this transcript. Each of its threads has one file, which the hooks name.
pub fn is_rollout(transcript: &Path) -> bool {
    transcript.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"rollout-"))
}

fn subagents_dir(transcript: &Path) -> PathBuf {
    transcript.with_extension("").join("subagents")
}

/// Compaction calls of the main thread and of every agent.
pub fn compaction_record(transcript: &Path) -> PathBuf {
    subagents_dir(transcript).join("model-calls/calls.jsonl.record")
}

/// An agent's own transcript, once it exists.
pub fn find_agent(transcript: &Path, agent: &AgentId) -> Option<PathBuf> {
    let (dir, name) = (subagents_dir(transcript), format!("agent-{agent}.jsonl"));
    let flat = dir.join(&name);
    if flat.exists() { Some(flat) } else { find_in_subfolders(&dir.join("workflows"), &name) }
}

/// Every file that can hold a call of the session, the main transcript first.
pub fn session_files(transcript: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let holds_calls = |path: &PathBuf| path.extension().is_some_and(|end| end == "jsonl" || end == "record");
    let below = walkdir::WalkDir::new(subagents_dir(transcript)).into_iter().flatten();
    std::iter::once(transcript.to_owned())
        .chain(below.map(|entry| entry.path().to_owned()).filter(holds_calls))
}

/// A session's main transcript in the user's config folder, whichever project it belongs to.
pub fn find_session(session: &SessionId) -> Option<PathBuf> {
    find_in_subfolders(&crate::env::claude_config_dir()?.join("projects"), &format!("{session}.jsonl"))
}

fn find_in_subfolders(dir: &Path, name: &str) -> Option<PathBuf> {
    std::fs::read_dir(dir).ok()?.flatten().map(|entry| entry.path().join(name)).find(|path| path.exists())
}
