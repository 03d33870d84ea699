//! How large and how old a seat of each role may grow.

use std::fmt;

use super::Role;
use crate::amount::{Cap, Tokens};
use crate::clock::Span;
use crate::settings::{Checked, Setting, Settings, Switch};

crate::word_enum!(
    /// The thresholds that apply where no setting names one.
    Profile {
        Standard = "standard",
        /// Halves the tokens of the day in `docs/fleet.md`, against the client's own window.
        Lean = "lean",
    }
);

pub const ROLE: Setting<Role> = Setting::new("role");
const PROFILE: Setting<Profile> = Setting::new("profile");
const RESTARTS: Setting<Switch> = Setting::new("restarts");
const OWNER_QUIET: Setting<Span> = Setting::user_only("owner_quiet");
const LEAD_RESTART: Setting<Tokens> = Setting::new("lead_restart");
const LEAD_AGE: Setting<Span> = Setting::new("lead_age");
const LEAD_WINDOW: Setting<Cap> = Setting::new("lead_window");
const WORKER_FLAG: Setting<Tokens> = Setting::new("worker_flag");
const WORKER_RESTART: Setting<Tokens> = Setting::new("worker_restart");
const WORKER_WINDOW: Setting<Cap> = Setting::new("worker_window");

pub const SETTINGS: &[&dyn Checked] = &[
    &ROLE,
    &PROFILE,
    &RESTARTS,
    &OWNER_QUIET,
    &LEAD_RESTART,
    &LEAD_AGE,
    &LEAD_WINDOW,
    &WORKER_FLAG,
    &WORKER_RESTART,
    &WORKER_WINDOW,
];

/// A plain session that is smaller than this is not worth restarting for its age.
const AGE_FLOOR: Tokens = Tokens(100_000);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub restarts: bool,
    pub flag: Option<Tokens>,
    pub restart: Tokens,
    pub age: Option<Span>,
    pub window: Option<Tokens>,
    pub owner_quiet: Span,
}

/// Why a restart is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Size(Tokens),
    Age(Span),
    Ordered,
}

impl Limits {
    pub fn preset(profile: Profile, role: Role) -> Self {
        let (flag, restart, window) = match (profile, role) {
            (Profile::Standard, Role::Lead) => (None, 250_000, 300_000),
            (Profile::Standard, Role::Worker) => (Some(300_000), 450_000, 500_000),
            (Profile::Lean, Role::Lead) => (None, 150_000, 200_000),
            (Profile::Lean, Role::Worker) => (Some(125_000), 150_000, 200_000),
        };
        let (flag, restart, window) = (flag.map(Tokens), Tokens(restart), Some(Tokens(window)));
        let age = (role == Role::Lead).then_some(Span::hours(12));
        Self { restarts: true, flag, restart, age, window, owner_quiet: Span::minutes(15) }
    }

    pub fn of(role: Role, settings: &Settings) -> Self {
        let preset = Self::preset(settings.get_or(&PROFILE, Profile::Standard), role);
        let (restart, window) = match role {
            Role::Lead => (LEAD_RESTART, LEAD_WINDOW),
            Role::Worker => (WORKER_RESTART, WORKER_WINDOW),
        };
        Self {
            restarts: settings.get_or(&RESTARTS, Switch::On) == Switch::On,
            flag: preset.flag.map(|flag| settings.get_or(&WORKER_FLAG, flag)),
            restart: settings.get_or(&restart, preset.restart),
            age: preset.age.map(|age| settings.get_or(&LEAD_AGE, age)),
            window: settings.get_or(&window, Cap(preset.window)).0,
            owner_quiet: settings.get_or(&OWNER_QUIET, preset.owner_quiet),
        }
    }

    /// The context from which a seat is over budget.
    pub fn budget(&self) -> Tokens {
        self.flag.unwrap_or(self.restart)
    }

    /// `assigned` if the seat was given its role. An unknown context is never taken for a small one.
    pub fn due(&self, context: Option<Tokens>, age: Span, assigned: bool) -> Option<Cause> {
        let too_large = context.filter(|context| *context >= self.restart).map(Cause::Size);
        let too_old = self.age.is_some_and(|limit| age >= limit) && (assigned || context > Some(AGE_FLOOR));
        too_large.or(too_old.then_some(Cause::Age(age))).filter(|_| self.restarts)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(context) => write!(f, "the context is {} tokens", context.short()),
            Self::Age(age) => write!(f, "the session is {age} old"),
            Self::Ordered => f.write_str("it was asked for"),
        }
    }
}
