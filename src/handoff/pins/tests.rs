use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::*;

fn shell(dir: &Path, script: &str) -> String {
    let mut shell = Command::new("sh");
    shell.current_dir(dir).env("GIT_CONFIG_GLOBAL", "/dev/null");
    for who in ["AUTHOR", "COMMITTER"] {
        shell.env(format!("GIT_{who}_NAME"), "test").env(format!("GIT_{who}_EMAIL"), "test@example.com");
    }
    let output = shell.args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn repository() -> TempDir {
    let dir = tempfile::Builder::new().prefix("with space:é").tempdir().unwrap();
    let script = "git init -qb main; mkdir src; echo a > src/a; echo b > b; echo ignored > .gitignore
        git add -A; git commit -qm one; git checkout -qb work; echo c > c; git add c; git commit -qm two";
    shell(dir.path(), script);
    dir
}

fn moved_by(script: &str) -> Vec<&'static str> {
    let dir = repository();
    let reviewed = shell(dir.path(), "git ls-tree HEAD b | git mktree");
    let pins = Pins::take(&dir.path().join("src"), Some("main"), Some(&reviewed)).unwrap().unwrap();
    shell(dir.path(), script);
    pins.verify(&pins.root).unwrap().iter().map(|moved| moved.pin).collect()
}

#[test]
fn each_pin_moves_alone() {
    assert_eq!(moved_by("echo x > ignored; touch b"), [""; 0]);
    assert_eq!(moved_by("git branch -f main $(git commit-tree -m on -p main main^{tree})"), [""; 0]);
    assert_eq!(moved_by("git commit -qm three --allow-empty"), ["head"]);
    assert_eq!(moved_by("git branch -f main HEAD"), ["merge_base"]);
    assert_eq!(moved_by("git prune --expire now"), ["reviewed_tree"]);
    for edit in ["echo x > src/new", "echo B > b", "rm b", "chmod +x b", "rm -rf .git"] {
        assert_eq!(moved_by(edit), ["wtree"], "{edit}");
    }
}

#[test]
fn the_working_tree_hash_is_gits_own_and_the_repository_is_untouched() {
    let conflict = "git checkout -q main; echo other > c; git add c; git commit -qm c; git merge work || :";
    let swaps = "rm b; mkdir b; echo x > b/x; rm -r src; echo y > src; ln -s c link; echo z > '-new é'";
    for edits in [conflict, swaps, "rm -rf .git; git init -q", "git update-index --split-index; echo >> b"] {
        let dir = repository();
        shell(dir.path(), edits);
        let contents = || {
            let files = walkdir::WalkDir::new(dir.path().join(".git")).sort_by_file_name().into_iter();
            files.flatten().map(|file| (file.path().to_owned(), fs::read(file.path()).ok())).collect()
        };
        let before: Vec<_> = contents();
        let pins = Pins::take(dir.path(), None, None).unwrap().unwrap();
        crate::handoff::changed_files(dir.path()).unwrap();
        assert!(before == contents(), "{edits}");
        assert_eq!(pins.wtree, shell(dir.path(), "git add -A; git write-tree"), "{edits}");
    }
}

#[test]
fn a_nested_repository_with_no_commit_does_not_stop_pinning() {
    assert_eq!(moved_by("git init -q nested; echo x > nested/x"), [""; 0]);
}

#[test]
fn outside_git_there_are_none() {
    assert_eq!(Pins::take(tempfile::tempdir().unwrap().path(), Some("main"), None).unwrap(), None);
}

#[test]
fn a_bad_base_or_tree_is_named() {
    let dir = repository();
    let error = |base, tree| Pins::take(dir.path(), base, tree).unwrap_err().to_string();
    assert!(error(Some("--help"), None).contains("no merge base with \"--help\""));
    assert!(error(None, Some("abc123")).contains("\"abc123\" is not a tree"));
}
