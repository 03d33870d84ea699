//! The settings of the filter.

use std::str::FromStr;

use crate::clock::Span;
use crate::failure::Failure;
use crate::settings::{Checked, Setting, Settings, Switch};

pub const NOTICES: Setting<Switch> = Setting::new("notices");
pub const ROUND: Setting<Span> = Setting::new("notice_round");
pub const WAKE: Setting<Phrases> = Setting::new("notice_wake");
pub const HOLD: Setting<Phrases> = Setting::new("notice_hold");

pub const SETTINGS: &[&dyn Checked] = &[&NOTICES, &ROUND, &WAKE, &HOLD];

#[derive(Clone, Debug)]
pub struct Rules {
    /// The longest that a notice is held.
    pub round: Span,
    pub wake: Phrases,
    pub hold: Phrases,
}

impl Default for Rules {
    fn default() -> Self {
        Self { round: Span::minutes(10), wake: Phrases::default(), hold: Phrases::default() }
    }
}

impl Rules {
    pub fn load(settings: &Settings) -> Result<Self, Failure> {
        Ok(Self {
            round: settings.get(&ROUND)?.unwrap_or(Self::default().round),
            wake: settings.get(&WAKE)?.unwrap_or_default(),
            hold: settings.get(&HOLD)?.unwrap_or_default(),
        })
    }
}

/// Phrases to look for in any letter case, in which `*` stands for any text. A regex would cost
/// more to compile than a whole hook event may take.
#[derive(Clone, Debug, Default)]
pub struct Phrases(Vec<String>);

impl Phrases {
    pub fn add(&mut self, more: Self) {
        self.0.extend(more.0);
    }

    pub(super) fn occur_in(&self, lower_case: &str) -> bool {
        self.0.iter().any(|phrase| {
            phrase.split('*').try_fold(lower_case, |rest, part| Some(rest.split_once(part)?.1)).is_some()
        })
    }
}

impl FromStr for Phrases {
    type Err = &'static str;

    /// One phrase, or a TOML list of them.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected a phrase, or a list such as [\"disk full\", \"lint * ok\"]";
        let is_list =
            text.strip_prefix('[').is_some_and(|rest| rest.trim_start().starts_with(['"', '\'', ']']));
        let phrases: Vec<String> = match text.parse::<toml::Value>() {
            Ok(list @ toml::Value::Array(_)) => list.try_into().map_err(|_| EXPECTED)?,
            Err(_) if is_list => return Err(EXPECTED),
            _ => vec![text.to_owned()],
        };
        if phrases.iter().any(|phrase| phrase.trim().is_empty()) {
            return Err("an empty phrase would match every notice");
        }
        Ok(Self(phrases.iter().map(|phrase| phrase.to_lowercase()).collect()))
    }
}
