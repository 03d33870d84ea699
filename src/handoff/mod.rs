//! What one session hands to the next: a brief, and pins that say which state it describes.

pub mod brief;
mod git;
pub mod launch;
pub mod order;
pub mod pins;
pub mod returns;

pub use git::changed_files;

pub fn sha256(text: &str) -> String {
    use sha2::Digest;
    sha2::Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}
