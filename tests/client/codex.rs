//! The real Codex client.
