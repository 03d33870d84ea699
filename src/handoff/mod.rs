//! What one session hands to the next: a brief, and pins that say which state it describes.

pub mod brief;
mod git;
pub mod pins;

pub use git::changed_files;
