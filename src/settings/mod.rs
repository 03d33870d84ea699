//! Where a setting's value comes from: `TOKENSTILE_<KEY>`, the project's file, then the user's.
//!
//! Each part declares its own keys as [`Setting`] constants. Files are read on first use, so an
//! event that needs no setting pays nothing.

mod file;

use std::cell::{OnceCell, RefCell};
use std::fmt::Display;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use etcetera::BaseStrategy;

use crate::failure::{Code, Failure};
use crate::{env, text};
pub use file::File;
use file::same_key;

pub const PROJECT_FILE: &str = ".tokenstile.toml";

/// A key and the type of its value.
pub struct Setting<T> {
    pub key: &'static str,
    project_may_set: bool,
    value: PhantomData<T>,
}

impl<T> Setting<T> {
    pub const fn new(key: &'static str) -> Self {
        Self { key, project_may_set: true, value: PhantomData }
    }

    /// A key that a cloned repository must not be able to set.
    pub const fn user_only(key: &'static str) -> Self {
        Self { key, project_may_set: false, value: PhantomData }
    }
}

/// A setting of any type, so that `doctor` can check them all.
pub trait Checked: Sync {
    fn key(&self) -> &'static str;
    fn project_may_set(&self) -> bool {
        true
    }
    fn check(&self, settings: &Settings) -> Result<(), Failure>;
}

impl<T: FromStr<Err: Display> + Sync> Checked for Setting<T> {
    fn key(&self) -> &'static str {
        self.key
    }

    fn project_may_set(&self) -> bool {
        self.project_may_set
    }

    fn check(&self, settings: &Settings) -> Result<(), Failure> {
        settings.in_env(self)?;
        settings.in_project(self)?;
        settings.in_user(self).map(drop)
    }
}

pub struct Settings {
    project_dir: PathBuf,
    project: OnceCell<Option<File>>,
    user: OnceCell<Option<File>>,
    passed_over: RefCell<Vec<Failure>>,
}

impl Settings {
    /// The project's file is the nearest one at or above `project_dir`.
    pub fn for_project(project_dir: &Path) -> Self {
        Self {
            project_dir: project_dir.to_owned(),
            project: OnceCell::new(),
            user: OnceCell::new(),
            passed_over: RefCell::default(),
        }
    }

    pub fn here() -> Self {
        Self::for_project(&std::env::current_dir().unwrap_or_default())
    }

    pub fn user_path() -> Option<PathBuf> {
        Some(etcetera::choose_base_strategy().ok()?.config_dir().join("tokenstile/config.toml"))
    }

    pub fn get<T: FromStr<Err: Display>>(&self, setting: &Setting<T>) -> Result<Option<T>, Failure> {
        let layers = [Self::in_env, Self::in_project, Self::in_user];
        layers.iter().find_map(|layer| layer(self, setting).transpose()).transpose()
    }

    /// For hooks, where a bad value must not stop work: it is kept for [`Self::take_passed_over`].
    pub fn get_or<T: FromStr<Err: Display>>(&self, setting: &Setting<T>, default: T) -> T {
        self.get(setting).map_err(|failure| self.pass_over(failure)).ok().flatten().unwrap_or(default)
    }

    pub fn pass_over(&self, failure: Failure) {
        self.passed_over.borrow_mut().push(failure);
    }

    pub fn take_passed_over(&self) -> Vec<Failure> {
        self.passed_over.take()
    }

    pub fn in_env<T: FromStr<Err: Display>>(&self, setting: &Setting<T>) -> Result<Option<T>, Failure> {
        let name = format!("TOKENSTILE_{}", setting.key.to_ascii_uppercase());
        env::text(&name).map(|value| parse(&value, &name)).transpose()
    }

    pub fn in_project<T: FromStr<Err: Display>>(&self, setting: &Setting<T>) -> Result<Option<T>, Failure> {
        if !setting.project_may_set {
            return Ok(None);
        }
        self.project_file().map_or(Ok(None), |file| file.parsed(setting.key))
    }

    pub fn in_user<T: FromStr<Err: Display>>(&self, setting: &Setting<T>) -> Result<Option<T>, Failure> {
        self.user_file().map_or(Ok(None), |file| file.parsed(setting.key))
    }

    pub fn project_file(&self) -> Option<&File> {
        let find = || self.project_dir.ancestors().find_map(|dir| self.open(dir.join(PROJECT_FILE)));
        self.project.get_or_init(find).as_ref()
    }

    pub fn user_file(&self) -> Option<&File> {
        self.user.get_or_init(|| self.open(Self::user_path()?)).as_ref()
    }

    /// Everything wrong with the settings, given every key there is.
    pub fn problems(&self, known: &[&dyn Checked]) -> Vec<Failure> {
        let mut problems: Vec<_> = known.iter().filter_map(|setting| setting.check(self).err()).collect();
        for (file, is_project) in [(self.project_file(), true), (self.user_file(), false)] {
            let Some(File { path, table, .. }) = file else { continue };
            for key in table.keys() {
                let (problem, repair) = match known.iter().find(|setting| same_key(key, setting.key())) {
                    None => ("is not a setting", "Correct or remove it; docs/settings.md lists the keys."),
                    Some(setting) if is_project && !setting.project_may_set() => {
                        ("is ignored in a project's file", "Move it to your own config.toml.")
                    }
                    Some(_) => continue,
                };
                problems.push(
                    Code::SettingInvalid.because(format!("{key:?} in {} {problem}", path.display()), repair),
                );
            }
        }
        problems.extend(self.take_passed_over());
        problems.dedup_by(|a, b| a.problem == b.problem);
        problems
    }

    fn open(&self, path: PathBuf) -> Option<File> {
        let file = File::read(path)?;
        file.fault.iter().for_each(|fault| self.pass_over(fault.clone()));
        Some(file)
    }
}

/// Every setting there is.
pub fn all() -> Vec<&'static dyn Checked> {
    use crate::{budget, ledger, notice, prune, seat, wait};
    [
        budget::SETTINGS,
        seat::SETTINGS,
        notice::SETTINGS,
        wait::SETTINGS,
        ledger::SETTINGS,
        prune::SETTINGS,
        &[&MODE],
    ]
    .concat()
}

pub fn parse<T: FromStr<Err: Display>>(value: &str, origin: &str) -> Result<T, Failure> {
    value.trim().parse().map_err(|error| {
        let problem = format!("{origin} is {:?}: {error}", text::clip(value, 80));
        Code::SettingInvalid.because(problem, "Correct the value.")
    })
}

/// Declares an enum of words, read in any letter case from settings and flags.
#[macro_export]
macro_rules! word_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal $(| $alias:literal)*),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        pub enum $name { $($(#[$variant_doc])* #[serde(rename = $word)] $variant),+ }

        impl std::str::FromStr for $name {
            type Err = String;
            fn from_str(word: &str) -> Result<Self, String> {
                match word.to_ascii_lowercase().as_str() {
                    $($word $(| $alias)* => Ok(Self::$variant),)+
                    _ => Err(format!("expected one of {}", [$($word),+].join(", "))),
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $word),+ })
            }
        }
    };
}

word_enum!(Switch { On = "on" | "true", Off = "off" | "false" });

word_enum!(Mode {
    Enforce = "enforce",
    /// Record what would have been done, and do none of it.
    Observe = "observe",
});

pub const MODE: Setting<Mode> = Setting::user_only("mode");
