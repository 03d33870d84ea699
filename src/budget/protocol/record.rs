//! The record: a Markdown file that the agent writes, with one block in it that we keep.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};

use crate::failure::{Code, Failure};
use crate::store::write_private;
use crate::text;

pub const HEADINGS: [&str; 6] = ["Release", "Decisions", "Reviews", "Checks", "Documentation", "Next steps"];
const FENCE: &str = "```gstack-budget";
const LARGEST: u64 = 16 * 1024 * 1024;

/// The text is kept as it was saved, so that only our block ever changes.
pub struct Record {
    pub path: PathBuf,
    pub text: String,
}

impl Record {
    /// `None` if there is no such file.
    pub fn read(path: &Path) -> Result<Option<Self>, Failure> {
        let unusable = |why: String| {
            Code::UsageInvalid
                .because(format!("the record {} {why}", path.display()), "Name a UTF-8 Markdown file.")
        };
        // Resolved, so that saving replaces the file and not a link to it.
        let path = match path.canonicalize() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            path => path.map_err(|error| unusable(format!("cannot be found ({error})")))?,
        };
        if !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= LARGEST) {
            return Err(unusable("is not a file of at most 16 MiB".to_owned()));
        }
        let text =
            std::fs::read_to_string(&path).map_err(|error| unusable(format!("cannot be read ({error})")))?;
        Ok(Some(Self { path, text }))
    }

    pub fn create(path: &Path, text: Option<&str>) -> Result<Self> {
        let text =
            text.map_or_else(|| HEADINGS.map(|heading| format!("## {heading}\n")).join("\n"), str::to_owned);
        write_private(&std::path::absolute(path)?, text.as_bytes())
            .with_context(|| format!("cannot create the record {}", path.display()))?;
        Ok(Self { path: path.canonicalize()?, text })
    }

    fn lines(&self) -> impl Iterator<Item = (Range<usize>, &str)> {
        self.text.split_inclusive('\n').scan(0, |start, line| {
            let range = *start..*start + line.len();
            *start = range.end;
            Some((range, line.trim_start_matches('\u{feff}').trim_end()))
        })
    }

    /// From the opening fence through the closing one, or through the last field if that is missing.
    fn block_range(&self) -> Option<Range<usize>> {
        let mut lines = self.lines().skip_while(|(_, line)| !line.trim_start().eq_ignore_ascii_case(FENCE));
        let mut block = lines.next()?.0;
        for (range, line) in lines {
            let closes = line.trim_start() == "```";
            if !(closes || line.is_empty() || line.contains('=')) {
                break;
            }
            block.end = range.end;
            if closes {
                break;
            }
        }
        Some(block)
    }

    pub fn block(&self) -> Option<Block<'_>> {
        Some(Block { record: &self.path, text: &self.text[self.block_range()?], prefix: "" })
    }

    /// Replaces our block, or adds it at the end, in the file's own line ends and with its own mode.
    pub fn save_block(&mut self, fields: &[(impl Display, String)]) -> Result<()> {
        let newline = if self.text.contains("\r\n") { "\r\n" } else { "\n" };
        let lines = fields.iter().map(|(name, value)| format!("{name}={}{newline}", text::printable(value)));
        let block = format!("{FENCE}{newline}{}```{newline}", lines.collect::<String>());
        match self.block_range() {
            Some(range) if self.text[range.clone()] == block => return Ok(()),
            Some(range) => self.text.replace_range(range, &block),
            None => self.text.extend([if self.text.ends_with('\n') { "" } else { newline }, newline, &block]),
        }
        let replace = || {
            let mut file = tempfile::NamedTempFile::new_in(self.path.parent().unwrap_or(Path::new("/")))?;
            file.as_file().set_permissions(self.path.metadata()?.permissions())?;
            file.write_all(self.text.as_bytes())?;
            file.persist(&self.path).map_err(|failure| failure.error)
        };
        replace().map(drop).with_context(|| format!("cannot update the record {}", self.path.display()))
    }

    /// The text under each of [`HEADINGS`], in their order.
    pub fn sections(&self) -> Result<[String; 6], Failure> {
        let block = self.block_range().unwrap_or_default();
        let mut fenced = false;
        let mut lines: Vec<_> = (self.lines().filter(|(range, _)| !block.contains(&range.start)))
            .map(|(_, line)| {
                fenced ^= line.trim_start().starts_with("```");
                (line, heading(line).filter(|_| !fenced))
            })
            .collect();
        // "- Checks: all pass" under a real heading is content. So is any repeat in a weaker style.
        let strongest: [_; 6] = std::array::from_fn(|which| {
            lines
                .iter()
                .filter_map(|(_, found)| found.filter(|found| found.which == which))
                .map(|found| found.strength)
                .max()
        });
        lines
            .iter_mut()
            .for_each(|(_, found)| _ = found.take_if(|found| Some(found.strength) < strongest[found.which]));
        let missing: Vec<_> = HEADINGS
            .iter()
            .zip(strongest)
            .filter(|(_, found)| found.is_none())
            .map(|(name, _)| *name)
            .collect();
        if !missing.is_empty() {
            let problem =
                format!("the record {} has no heading for {}", self.path.display(), missing.join(", "));
            return Err(Code::UsageInvalid.because(problem, "Add each as `## Name`, even if it is empty."));
        }
        let (mut sections, mut current) = ([const { String::new() }; 6], None);
        for (line, found) in lines {
            current = found.map(|found| found.which).or(current);
            let underline = line.len() > 2 && line.trim_matches(['=', '-']).is_empty();
            if let Some(section) = current
                .map(|which| &mut sections[which])
                .filter(|section| !(underline && section.trim().is_empty()))
            {
                section.extend([found.map_or(line, |found| found.rest), "\n"]);
            }
        }
        Ok(sections.map(|section| section.trim_matches('\n').to_owned()))
    }
}

#[derive(Clone, Copy)]
struct Heading<'a> {
    which: usize,
    /// `#` headings by their level, then bold text or a bare name, then a list item; less when indented.
    strength: u8,
    /// What follows the name on its line.
    rest: &'a str,
}

fn heading(line: &str) -> Option<Heading<'_>> {
    let name = line.trim_start_matches(|c: char| !c.is_alphabetic());
    let marks = &line[..line.len() - name.len()];
    let which = HEADINGS.iter().position(|heading| {
        name.get(..heading.len())
            .is_some_and(|start| start.replace(['-', '_'], " ").eq_ignore_ascii_case(heading))
    })?;
    let after = name[HEADINGS[which].len()..].trim_start_matches(['*', '_', '#', '`']).trim_start();
    let rest = match after.trim_matches('#') {
        "" => "",
        _ if after.starts_with('(') => after,
        _ => after.strip_prefix([':', '—', '–']).or_else(|| after.strip_prefix("- "))?,
    };
    let strength = match marks.trim() {
        _ if marks.starts_with([' ', '\t']) && !marks.contains('#') => 0,
        // A title and a section rank alike, so that neither hides the other.
        marks if marks.starts_with('#') => 10 - marks.matches('#').count().clamp(2, 6) as u8,
        marks if marks.contains("**") || marks.contains("__") => 3,
        "" if rest.is_empty() => 2,
        _ => 1,
    };
    Some(Heading { which, strength, rest: rest.trim_start_matches(['*', '_']).trim() })
}

/// Our block: one `name=value` on each line, so that a value may hold spaces.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    record: &'a Path,
    text: &'a str,
    prefix: &'static str,
}

impl Block<'_> {
    /// While a child keeps the block, its parent's fields stand beside its own under this prefix.
    pub const PARENT: &'static str = "parent_";

    /// The fields of the run that the record was started for.
    pub fn of_root(self) -> Self {
        let parent = Self { prefix: Self::PARENT, ..self };
        if parent.optional::<String>("run").is_ok_and(|run| run.is_some()) { parent } else { self }
    }

    pub fn optional<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, Failure> {
        let value = self
            .text
            .lines()
            .find_map(|line| line.trim().strip_prefix(self.prefix)?.strip_prefix(name)?.strip_prefix('='));
        value
            .map(|value| {
                value
                    .parse()
                    .map_err(|error| self.invalid(format!("{name}={:?} ({error})", text::clip(value, 80))))
            })
            .transpose()
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T, Failure> {
        self.optional(name)?.ok_or_else(|| self.invalid(format!("no {name}")))
    }

    fn invalid(&self, has: String) -> Failure {
        let problem = format!("the gstack-budget block of {} has {has}", self.record.display());
        Code::BudgetLedgerInvalid
            .because(problem, "Any command with --run writes the block again from the ledger.")
    }
}
