//! Everything kept on disk. `docs/storage.md` says what survives a crash.

mod home;
mod index;
mod journal;
pub mod lock;
pub mod log;
pub mod sweep;

pub use home::{Home, open_private, write_private};
pub use index::Index;
pub use journal::{Journal, JournalError, Stored};
