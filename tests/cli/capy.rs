//! The Capy skill: installing it, and running its program under Node against a stand-in for Capy.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::support::{Sandbox, tools};

const SKILL: &str = "project/.agents/skills/tokenstile";
const URL: &str = "https://releases.invalid/tokenstile.tar.gz";
const INSTALL_FROM: [&str; 3] = ["install", "--from", URL];

#[track_caller]
fn exits(code: i32, command: &mut Command) -> String {
    let output = command.output().unwrap();
    let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.code(), Some(code), "{said}");
    said
}

#[track_caller]
fn capy(sandbox: &Sandbox, code: i32, args: &[&str]) -> String {
    exits(code, sandbox.tokenstile(args).args(["--host", "capy"]))
}

fn repository() -> Sandbox {
    let sandbox = Sandbox::new();
    exits(0, sandbox.command("git").args(["init", "-q"]));
    sandbox
}

/// Runs in a clone, as Capy does, at a path that needs quoting.
fn scenario(name: &str) {
    let sandbox = repository();
    capy(&sandbox, 0, &INSTALL_FROM);
    // With no archive to download, `setup.sh` finds the program on PATH.
    fs::remove_file(sandbox.path(SKILL).join("archive-url")).unwrap();
    let clone = "git add . && git -c user.name=t -c user.email=t@t commit -qm skill && git clone -q . \"$0\"";
    let machine = sandbox.path("Capy's $(repo)");
    exits(0, sandbox.command("sh").args(["-c", clone]).arg(&machine));
    fs::create_dir_all(sandbox.home().join(".capy/drive/project-user-1")).unwrap();
    let mut node = sandbox.command(which::which("node").expect("node is missing: run scripts/test"));
    node.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/capy/scenarios.mjs")).arg(name);
    assert_eq!(exits(0, node.current_dir(machine)), "passed\n");
}

#[test]
fn a_whole_run_dispatches_delegates_moves_machine_and_equals_the_counter() {
    scenario("wholeRun");
}

#[test]
fn a_stop_starts_nothing_until_the_owner_resumes() {
    scenario("stopAndResume");
}

#[test]
fn a_slow_batch_with_few_slots_is_collected_by_a_later_call() {
    scenario("slowBatch");
}

#[test]
fn failures_leak_no_reservation_and_teach_no_price() {
    scenario("failures");
}

#[test]
fn without_a_cap_it_only_meters() {
    scenario("uncapped");
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn the_skill_carries_the_program_and_uninstall_leaves_nothing() {
    let sandbox = repository();
    let said = capy(&sandbox, 0, &["install"]);
    assert!(said.contains("next=dispatch:specialist projected=7430000 verdict=stop"), "{said}");
    capy(&sandbox, 0, &["doctor"]);
    let found = exits(0, sandbox.command("sh").arg(sandbox.path(SKILL).join("setup.sh")));
    assert_eq!(Path::new(found.trim()), sandbox.path(SKILL).join("tokenstile-linux-x86_64"));

    capy(&sandbox, 0, &INSTALL_FROM);
    assert!(!Path::new(found.trim()).exists());
    assert!(capy(&sandbox, 0, &["install"]).contains(URL));
    capy(&sandbox, 0, &["uninstall"]);
    assert_eq!(exits(0, sandbox.command("ls").arg("-A")), ".git\n");
    assert_eq!(capy(&sandbox, 0, &["uninstall"]), "Nothing was installed.\n");
}

#[test]
fn setup_downloads_an_archive_once() {
    let sandbox = repository();
    capy(&sandbox, 0, &INSTALL_FROM);
    let archive = sandbox.path("release.tar.gz");
    sandbox.write(format!("{SKILL}/archive-url"), format!("file://{}\n", archive.display()));
    fs::remove_file(sandbox.bin().join("tokenstile")).unwrap();
    let setup = |code| exits(code, sandbox.command("sh").arg(sandbox.path(SKILL).join("setup.sh")));
    assert!(setup(2).contains("No tokenstile runs on this machine"));

    let pack = "mkdir release && ln -s \"$0\" release/tokenstile && tar -czf \"$1\" release";
    exits(0, sandbox.command("sh").args(["-c", pack, tools::TOKENSTILE]).arg(&archive));
    let found = setup(0);
    assert!(Path::new(&found).starts_with(sandbox.home().join(".capy/work")), "{found}");
    fs::remove_file(archive).unwrap();
    assert_eq!(setup(0), found);
}

#[test]
fn the_rule_goes_where_capy_reads_and_comes_out_cleanly() {
    for (name, text) in
        [("AGENTS.md", "\u{feff}# Ours\r\n\r\n"), ("AGENTS.md", "no end"), ("CLAUDE.md", "Ours\n")]
    {
        let sandbox = repository();
        let path = sandbox.write(format!("project/{name}"), text);
        capy(&sandbox, 0, &INSTALL_FROM);
        capy(&sandbox, 0, &INSTALL_FROM);
        let with_rule = fs::read_to_string(&path).unwrap();
        assert!(with_rule.starts_with(text) && with_rule.matches("## Token cap on Capy").count() == 1);
        assert_eq!(with_rule.contains("Capy\r\n"), text.contains('\r'));
        assert_eq!(exits(0, &mut sandbox.command("ls")).trim(), name);
        capy(&sandbox, 0, &["uninstall"]);
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    }
}

#[test]
fn install_refuses_before_it_writes() {
    assert!(capy(&Sandbox::new(), 2, &["install"]).contains("not in a git repository"));
    let sandbox = repository();
    assert!(capy(&sandbox, 2, &["install", "--from", "v1"]).contains("not an https URL"));
    assert!(exits(2, &mut sandbox.tokenstile(&INSTALL_FROM)).contains("only for --host capy"));
    sandbox.write("project/AGENTS.md", "<!-- tokenstile:begin -->\nOurs\n");
    assert!(capy(&sandbox, 2, &INSTALL_FROM).contains("AGENTS.md first"));
    assert!(!sandbox.path(SKILL).exists());

    sandbox.write("project/AGENTS.md", "Ours\n");
    let theirs = sandbox.write(format!("{SKILL}/SKILL.md"), "theirs");
    assert!(capy(&sandbox, 2, &INSTALL_FROM).contains("is not tokenstile's"));
    capy(&sandbox, 0, &["uninstall"]);
    assert_eq!(fs::read_to_string(theirs).unwrap(), "theirs");
}

#[test]
fn doctor_finds_what_capy_would_miss() {
    let sandbox = repository();
    let problems = || {
        let report: Value = serde_json::from_str(&capy(&sandbox, 1, &["doctor", "--json"])).unwrap();
        let found = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] == "problem");
        found.map(|check| check["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(problems(), "skill binary rule");
    capy(&sandbox, 0, &INSTALL_FROM);
    sandbox.write(format!("{SKILL}/program.js"), "edited");
    sandbox.write("project/.gitignore", ".agents\n");
    assert_eq!(problems(), "skill git");
    exits(0, sandbox.command("git").args(["add", "--force", ".agents"]));
    capy(&sandbox, 0, &["install"]);
}

#[test]
fn the_plugin_has_this_version() {
    let manifest: Value = serde_json::from_str(include_str!("../../plugin/capy/plugin.json")).unwrap();
    assert_eq!(manifest["version"], env!("CARGO_PKG_VERSION"));
}
