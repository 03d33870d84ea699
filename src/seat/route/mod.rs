//! The ways to see a client's input box and to give it a new session.

pub mod pane;
pub mod terminal;
pub mod tmux;

crate::word_enum!(
    /// Best first.
    Route { Mod = "mod", Tmux = "tmux", Wrapper = "wrapper" }
);

crate::word_enum!(
    /// What a client says that it is doing.
    Activity { Idle = "idle" | "shell", Busy = "busy", Waiting = "waiting" }
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Input {
    Empty,
    Draft,
    /// Something else has taken the box's place.
    Dialog,
    Unknown,
}
