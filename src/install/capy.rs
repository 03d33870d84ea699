//! Capy. Its machines are elsewhere and clone the repository, so all that they need is written there.

mod rule;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::bundle::{self, VERSION};
use super::claude::settings_file::replace;
use super::{Check, Installed, Installer, SAMPLE_CAP, child};
use crate::env;

const RUN_INSTALL: &str = "Run `tokenstile install --host capy`.";
const IN_BUNDLE: &str = "plugin/capy/skills/tokenstile/";
const IN_REPOSITORY: &str = ".agents/skills/tokenstile";
const RULE: &str = include_str!("../../plugin/capy/skills/tokenstile/rule.md");
/// Marks the folder as ours.
const STAMP: &str = ".tokenstile-version";
/// `setup.sh` gets the binary from one of these two.
const ARCHIVE_URL: &str = "archive-url";
const BINARY: &str = "tokenstile-linux-x86_64";
/// Capy reads only the first that exists, so a new AGENTS.md would hide a CLAUDE.md.
const INSTRUCTIONS: [&str; 2] = ["AGENTS.md", "CLAUDE.md"];

pub struct Capy {
    root: PathBuf,
    skill: PathBuf,
    archive: Option<String>,
}

impl Capy {
    pub fn locate(archive: Option<String>) -> Result<Self> {
        let here = std::env::current_dir()?;
        let root = here.ancestors().find(|dir| dir.join(".git").exists()).with_context(|| {
            format!("{} is not in a git repository. Run this in the one that Capy works on", here.display())
        })?;
        if let Some(url) = &archive {
            ensure!(
                url.starts_with("https://") && !url.contains(char::is_whitespace),
                "--from {url:?} is not an https URL. Name a Linux x86-64 release archive (.tar.gz)"
            );
        }
        Ok(Self { root: root.into(), skill: root.join(IN_REPOSITORY), archive })
    }

    fn is_installed(&self) -> bool {
        self.skill.join(STAMP).exists()
    }

    fn instructions(&self) -> PathBuf {
        let paths = INSTRUCTIONS.map(|name| self.root.join(name));
        paths.iter().find(|path| path.exists()).unwrap_or(&paths[0]).clone()
    }

    fn archive(&self) -> Option<String> {
        let earlier = || Some(fs::read_to_string(self.skill.join(ARCHIVE_URL)).ok()?.trim().to_owned());
        self.archive.clone().or_else(earlier).filter(|url| !url.is_empty())
    }

    fn remove(&self, name: &str) -> Result<()> {
        bundle::remove_file(&self.root, &Path::new(IN_REPOSITORY).join(name))
    }

    fn check_skill(&self) -> Result<String> {
        for (name, bytes) in bundle::files_under(IN_BUNDLE) {
            let path = self.skill.join(name);
            let same = fs::read(&path).is_ok_and(|found| found == bytes);
            ensure!(same, "{} is missing, edited or from another build", path.display());
        }
        Ok(self.skill.display().to_string())
    }

    fn check_rule(&self) -> Result<String> {
        let path = self.instructions();
        let is_current = edit(&path, |text| Ok(rule::add(text, RULE)? == text))?;
        ensure!(is_current, "{} lacks the standing rule, or has another one", path.display());
        Ok(path.display().to_string())
    }

    fn check_binary(&self) -> Result<String> {
        if let Some(url) = self.archive() {
            return Ok(format!("Capy downloads {url}, which was not tried here"));
        }
        let (binary, stamp) = (self.skill.join(BINARY), fs::read_to_string(self.skill.join(STAMP)));
        ensure!(which::which(&binary).is_ok(), "{} is missing or not executable", binary.display());
        ensure!(stamp.is_ok_and(|stamp| stamp.trim() == VERSION), "{} is not {VERSION}", binary.display());
        Ok(format!("{} {VERSION}", binary.display()))
    }

    fn check_git(&self) -> Result<String> {
        let mut git = Command::new("git");
        git.current_dir(&self.root).args(["ls-files", "--others", "--ignored", "--exclude-standard", "--"]);
        let ignored = child::output(git.arg(IN_REPOSITORY).arg(self.instructions()), "")?;
        let first = ignored.lines().next().unwrap_or_default();
        ensure!(first.is_empty(), "git ignores {first}, so Capy will not get it");
        Ok("none of these files is ignored".into())
    }
}

impl Installer for Capy {
    fn install(&self) -> Result<Installed> {
        ensure!(
            self.is_installed() || !fs::read_dir(&self.skill).is_ok_and(|mut files| files.next().is_some()),
            "{} is not tokenstile's. Move it away",
            self.skill.display()
        );
        let archive = self.archive();
        ensure!(
            archive.is_some() || cfg!(all(target_os = "linux", target_arch = "x86_64")),
            "this build does not run on Capy. Pass --from with the URL of a Linux x86-64 release archive"
        );
        let instructions = self.instructions();
        let with_rule = edit(&instructions, |text| rule::add(text, RULE))?;

        let put = |name, bytes: &[u8]| bundle::put(&self.skill.join(name), bytes, name == BINARY);
        put(STAMP, format!("{VERSION}\n").as_bytes())?;
        bundle::files_under(IN_BUNDLE).try_for_each(|(name, bytes)| put(name, bytes))?;
        let binary = if let Some(url) = archive {
            put(ARCHIVE_URL, format!("{url}\n").as_bytes())?;
            self.remove(BINARY)?;
            format!("Capy's machine will download the program from {url}.")
        } else {
            let own = std::env::current_exe().and_then(fs::read).context("cannot read this program")?;
            put(BINARY, &own)?;
            let size = own.len().div_ceil(1_000_000);
            format!("Copied this program there ({size} MB). To keep it out of git, use --from URL.")
        };
        write(&instructions, &with_rule)?;
        let done = vec![
            format!("Wrote the skill to {}.", self.skill.display()),
            binary,
            format!("Put the standing rule in {}.", instructions.display()),
        ];
        let next = "Commit and push these files, then name a token cap in a new Capy thread. \
                    Capy has no hooks: the cap holds only while the model follows the skill.";
        Ok(Installed { done, registered: true, next: next.into() })
    }

    fn uninstall(&self) -> Result<Vec<String>> {
        let mut done = Vec::new();
        for path in INSTRUCTIONS.map(|name| self.root.join(name)) {
            let Some(rest) = edit(&path, rule::remove)? else { continue };
            if rest.is_empty() && !path.is_symlink() {
                fs::remove_file(&path)?
            } else {
                write(&path, &rest)?
            }
            done.push(format!("Removed the standing rule from {}.", path.display()));
        }
        if self.is_installed() {
            let names = bundle::files_under(IN_BUNDLE).map(|(name, _)| name);
            names.chain([ARCHIVE_URL, BINARY, STAMP]).try_for_each(|name| self.remove(name))?;
            done.push(format!("Removed the skill from {}.", self.skill.display()));
        }
        Ok(done)
    }

    fn checks(&self) -> Vec<Check> {
        vec![
            Check::of("skill", self.check_skill(), RUN_INSTALL),
            Check::of("binary", self.check_binary(), RUN_INSTALL),
            Check::of("rule", self.check_rule(), RUN_INSTALL),
            Check::of("git", self.check_git(), "Add the files with `git add --force`."),
        ]
    }

    fn gatekeeper(&self) -> &'static str {
        "`tokenstile check`"
    }

    fn sample_refusal(&self) -> Result<String> {
        let (dir, own) = (tempfile::tempdir()?, std::env::current_exe()?);
        let run = |args: &[&str]| {
            let mut command = Command::new(&own);
            command.env_clear().env("HOME", dir.path()).env(env::HOME, dir.path().join("state"));
            command.current_dir(&dir).args(args).args(["--record", "record.md", "--reading", "0"]).output()
        };
        // `start` itself would refuse a cap so small.
        run(&["start"])?;
        run(&["resume", "--token-cap", SAMPLE_CAP])?;
        let checked = run(&["check", "--next", "dispatch:specialist"])?;
        let said = String::from_utf8([checked.stdout, checked.stderr].concat())?;
        ensure!(said.contains("verdict=stop"), "an over-budget dispatch was not stopped: {said}");
        Ok(said)
    }
}

/// What `change` makes of a file of instructions. A missing one is empty.
fn edit<T>(path: &Path, change: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => change(""),
        text => text.map_err(Into::into).and_then(|text| change(&text)),
    }
    .with_context(|| format!("correct {} first", path.display()))
}

fn write(path: &Path, text: &str) -> Result<()> {
    replace(path, text).with_context(|| format!("cannot write {}", path.display()))
}
