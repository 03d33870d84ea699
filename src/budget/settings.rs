//! The cap's settings.

use crate::amount::{Cap, Tokens};
use crate::failure::Failure;
use crate::settings::{Checked, Setting, Settings, Switch};

pub const CAP: Setting<Cap> = Setting::new("cap");
pub const RESERVE: Setting<Tokens> = Setting::new("reserve");
/// Lets `Workflow` run under a cap without the mod, although its agents then start unasked.
pub const UNGATED_WORKFLOWS: Setting<Switch> = Setting::user_only("ungated_workflows");

/// Caps a ship run, and no other.
pub const SHIP_CAP: &str = "GSTACK_SHIP_TOKEN_CAP";

pub const SETTINGS: &[&dyn Checked] = &[&CAP, &RESERVE, &UNGATED_WORKFLOWS];

/// A project's file may tighten the user's cap but not loosen it.
pub fn configured_cap(settings: &Settings) -> Result<Cap, Failure> {
    if let Some(cap) = settings.in_env(&CAP)? {
        return Ok(cap);
    }
    let user = settings.in_user(&CAP)?.unwrap_or_default();
    Ok(settings.in_project(&CAP)?.filter(|project| !project.is_looser_than(user)).unwrap_or(user))
}
