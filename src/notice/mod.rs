pub mod hook;

pub const SETTINGS: &[&dyn crate::settings::Checked] = &[];
