//! A settings file: TOML, read so that one bad line costs only its own key.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::str::FromStr;

use super::parse;
use crate::failure::{Code, Failure};
use crate::text;

const REPAIR: &str = "Correct the file; a line reads like cap = \"25M\".";

pub struct File {
    pub path: PathBuf,
    /// Of a broken file, the lines that can be read on their own.
    pub(super) table: toml::Table,
    pub(super) fault: Option<Failure>,
    /// `None` if it is not even text.
    source: Option<String>,
}

impl File {
    /// `None` if there is no such file.
    pub(super) fn read(path: PathBuf) -> Option<Self> {
        let source = match text::read_file(&path) {
            Ok(source) => source,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                return None;
            }
            Err(error) => {
                let problem = format!("{} cannot be read as UTF-8 text ({error})", path.display());
                let fault = Some(Code::SettingInvalid.because(problem, REPAIR));
                return Some(Self { path, table: toml::Table::new(), fault, source: None });
            }
        };
        if let Ok(table) = source.parse() {
            return Some(Self { path, table, fault: None, source: None });
        }
        let source = source.lines().map(with_value_quoted).collect::<Vec<_>>().join("\n");
        let (table, fault) = match source.parse::<toml::Table>() {
            Ok(table) => (table, None),
            Err(error) => {
                let at = error.span().map_or(0, |span| span.start);
                let number = source.bytes().take(at).filter(|byte| *byte == b'\n').count();
                let line = text::clip(source.lines().nth(number).unwrap_or_default(), 80);
                let problem = format!(
                    "line {} of {}, {line:?}, is not TOML ({})",
                    number + 1,
                    path.display(),
                    error.message()
                );
                let sound = source.lines().filter_map(|line| line.parse::<toml::Table>().ok()).flatten();
                (sound.collect(), Some(Code::SettingInvalid.because(problem, REPAIR)))
            }
        };
        Some(Self { path, table, fault, source: Some(source) })
    }

    /// A broken file is an error for the keys that its broken or repeated lines may hold.
    pub fn value(&self, key: &str) -> Result<Option<&toml::Value>, Failure> {
        let value = find(&self.table, key);
        if let Some(fault) = &self.fault {
            let assigns =
                |line: &&str| line.split(['=', ':']).next().is_some_and(|name| same_key(name.trim(), key));
            let lines = self.source.as_ref().map(|source| source.lines().filter(assigns).count());
            return if lines == Some(usize::from(value.is_some())) { Ok(value) } else { Err(fault.clone()) };
        }
        let holds = |inner: &toml::Value| inner.as_table().is_some_and(|inner| find(inner, key).is_some());
        match (value, self.table.iter().find(|(_, inner)| holds(inner))) {
            (None, Some((heading, _))) => Err(Code::SettingInvalid.because(
                format!("{key} in {} is under the heading [{heading}]", self.path.display()),
                "Move it above the first heading.",
            )),
            _ => Ok(value),
        }
    }

    pub(super) fn parsed<T: FromStr<Err: Display>>(&self, key: &str) -> Result<Option<T>, Failure> {
        let parse_value = |value: &toml::Value| {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            parse(&value, &format!("{key} in {}", self.path.display()))
        };
        self.value(key)?.map(parse_value).transpose()
    }
}

/// People write `cap = 25M` and `restarts = off`, as they would anywhere else.
fn with_value_quoted(line: &str) -> String {
    let bare = || {
        let (key, value) = line.split('#').next()?.split_once('=')?;
        let is_word = value.trim().starts_with(char::is_alphanumeric) && !line.contains(['"', '\'', '\\']);
        is_word.then(|| format!("{key}= \"{}\"", value.trim()))
    };
    bare().unwrap_or_else(|| line.to_owned())
}

fn find<'a>(table: &'a toml::Table, key: &str) -> Option<&'a toml::Value> {
    table.iter().find(|(name, _)| same_key(name, key)).map(|(_, value)| value)
}

pub(super) fn same_key(typed: &str, key: &str) -> bool {
    typed.len() == key.len() && typed.replace('-', "_").eq_ignore_ascii_case(key)
}
