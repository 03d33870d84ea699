//! Codex as a host: the pinned client against a scripted Responses API.

mod cap;
mod client;
mod install;
mod mock;
mod seat;
mod wait;
mod wire;
