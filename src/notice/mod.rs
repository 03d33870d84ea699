pub mod hook;
mod origin;

pub use origin::{Origin, TAG, WakeSource, origin, wake_source};

pub const SETTINGS: &[&dyn crate::settings::Checked] = &[];
