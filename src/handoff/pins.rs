//! The state of a git working tree that a brief describes, and whether it has moved since.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::git::Repository;

/// Stands for a hash that does not exist, such as HEAD before the first commit.
const NONE: &str = "none";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pins {
    /// The top of the working tree.
    pub root: PathBuf,
    pub head: String,
    pub merge_base: Option<MergeBase>,
    /// Every tracked file and every untracked one that is not ignored. Committing does not move it.
    pub wtree: String,
    pub reviewed_tree: Option<String>,
    /// A file of ours inside the working tree, whose changes do not move it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub left_out: Option<PathBuf>,
}

/// The base branch may advance without moving this pin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MergeBase {
    pub base: String,
    pub commit: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Moved {
    /// `head`, `merge_base`, `wtree` or `reviewed_tree`.
    pub pin: &'static str,
    pub expected: String,
    pub actual: String,
}

impl Pins {
    /// `None` outside git. Nothing is written to the repository.
    pub fn take(dir: &Path, base: Option<&str>, reviewed_tree: Option<&str>) -> Result<Option<Self>> {
        Self::take_without(None, dir, base, reviewed_tree)
    }

    /// The same, but blind to `file`, which is an absolute path with no links in it.
    pub fn take_without(
        file: Option<&Path>,
        dir: &Path,
        base: Option<&str>,
        reviewed_tree: Option<&str>,
    ) -> Result<Option<Self>> {
        let Some(repository) = Repository::containing(dir) else { return Ok(None) };
        let left_out = file.and_then(|file| file.strip_prefix(&repository.root).ok()).map(Path::to_owned);
        let merge_base = base.map(|base| {
            let commit = merge_base(&repository, base)
                .with_context(|| format!("HEAD has no merge base with {base:?}; name a fetched branch"));
            commit.map(|commit| MergeBase { base: base.to_owned(), commit })
        });
        let wtree = repository.working_tree(left_out.as_deref())?;
        if let Some(tree) = reviewed_tree {
            let known = tree == wtree || is_tree(&repository, tree);
            ensure!(known, "the reviewed tree {tree:?} is not a tree here; give its full hash");
        }
        Ok(Some(Self {
            head: head(&repository),
            merge_base: merge_base.transpose()?,
            wtree,
            reviewed_tree: reviewed_tree.map(str::to_owned),
            root: repository.root,
            left_out,
        }))
    }

    /// Each pin that no longer holds in the working tree that contains `dir`, usually `self.root`.
    pub fn verify(&self, dir: &Path) -> Result<Vec<Moved>> {
        let moved = |pin, expected: &str, actual: String| {
            (expected != actual).then(|| Moved { pin, expected: expected.to_owned(), actual })
        };
        let Some(repository) = Repository::containing(dir) else {
            return Ok(moved("wtree", &self.wtree, NONE.to_owned()).into_iter().collect());
        };
        let base = self.merge_base.as_ref().and_then(|pin| {
            moved("merge_base", &pin.commit, merge_base(&repository, &pin.base).unwrap_or(NONE.to_owned()))
        });
        // Our own working-tree hash is never stored, so git cannot vouch for it.
        let reviewed = self.reviewed_tree.as_ref().filter(|tree| **tree != self.wtree);
        let lost = reviewed.filter(|tree| !is_tree(&repository, tree));
        let checks = [
            moved("head", &self.head, head(&repository)),
            base,
            moved("wtree", &self.wtree, repository.working_tree(self.left_out.as_deref())?),
            lost.and_then(|tree| moved("reviewed_tree", tree, NONE.to_owned())),
        ];
        Ok(checks.into_iter().flatten().collect())
    }
}

fn head(repository: &Repository) -> String {
    repository.text(&["rev-parse", "--verify", "HEAD"]).unwrap_or(NONE.to_owned())
}

fn merge_base(repository: &Repository, base: &str) -> Result<String> {
    repository.text(&["merge-base", "--end-of-options", "HEAD", base])
}

fn is_tree(repository: &Repository, hash: &str) -> bool {
    hash.bytes().all(|byte| byte.is_ascii_hexdigit())
        && repository.text(&["cat-file", "-t", hash]).is_ok_and(|kind| kind == "tree")
}

/// `head=… [merge_base=…] wtree=… [reviewed_tree=…]`
impl fmt::Display for Pins {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "head={}", self.head)?;
        if let Some(pin) = &self.merge_base {
            write!(f, " merge_base={}", pin.commit)?;
        }
        write!(f, " wtree={}", self.wtree)?;
        self.reviewed_tree.iter().try_for_each(|tree| write!(f, " reviewed_tree={tree}"))
    }
}

impl fmt::Display for Moved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "pin={} expected={} actual={}", self.pin, self.expected, self.actual)
    }
}

#[cfg(test)]
mod tests;
