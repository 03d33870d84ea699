//! Installing and removing the plugin, through the binaries.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{Sandbox, tools};

const SETTINGS: &str = "claude/settings.json";
const BUNDLE: &str = "claude/tokenstile/plugin";

/// The exit code, and everything printed.
fn run(command: &mut Command) -> (i32, String) {
    let output = command.output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn succeed(sandbox: &Sandbox, args: &[&str]) -> String {
    let (code, said) = run(&mut sandbox.tokenstile(args));
    assert_eq!(code, 0, "{said}");
    said
}

fn installed() -> Sandbox {
    let sandbox = Sandbox::new();
    succeed(&sandbox, &["install"]);
    sandbox
}

fn read(sandbox: &Sandbox, path: impl AsRef<Path>) -> String {
    fs::read_to_string(sandbox.path(path)).unwrap()
}

/// What doctor finds amiss, after checking that its exit code agrees.
fn findings(sandbox: &Sandbox) -> String {
    let (code, said) = run(&mut sandbox.tokenstile(&["doctor", "--json"]));
    let report: Value = serde_json::from_str(&said).unwrap();
    let amiss = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "ok");
    let healthy = amiss.clone().all(|check| check["status"] == "warning");
    assert_eq!((code, &report["ok"]), (i32::from(!healthy), &json!(healthy)), "{said}");
    let lines = amiss.map(|check| {
        let [status, name, detail, repair] =
            ["status", "name", "detail", "repair"].map(|key| check[key].as_str().unwrap());
        format!("{status} {name}: {detail}\n  {repair}\n")
    });
    lines.collect::<String>().replace(sandbox.root().to_str().unwrap(), "")
}

/// Copies both programs to `folder`, as a package manager would, and returns the CLI.
fn copy_programs(sandbox: &Sandbox, folder: &str) -> PathBuf {
    let folder = sandbox.path(folder);
    fs::create_dir_all(&folder).unwrap();
    // In a child: a file that this process has open for writing cannot be run while another test forks.
    assert_eq!(
        run(sandbox.command("cp").args([tools::TOKENSTILE, tools::TOKENSTILE_HOOK]).arg(&folder)).0,
        0
    );
    folder.join("tokenstile")
}

#[test]
fn the_bundle_names_the_hook_by_its_real_path_whatever_that_holds() {
    let sandbox = Sandbox::new();
    let cli = copy_programs(&sandbox, r#"it's "my" \ $HOME `bin`"#);
    sandbox.link("linked", &cli);
    assert_eq!(run(sandbox.command("linked").args(["bundle", "../out"])).0, 0);

    let hook = json!(cli.with_file_name("tokenstile-hook"));
    let hooks: Value = serde_json::from_str(&read(&sandbox, "out/hooks/hooks.json")).unwrap();
    let groups = hooks["hooks"].as_object().unwrap().values().flat_map(|groups| groups.as_array().unwrap());
    let entries: Vec<_> = groups.flat_map(|group| group["hooks"].as_array().unwrap()).collect();
    // With `args`, the client runs the command without a shell.
    assert!(
        entries.len() > 10
            && entries.iter().all(|entry| entry["command"] == hook && entry["args"].is_array())
    );
    assert!(read(&sandbox, "out/hooks/relay.js").contains(&format!("const HOOK = {hook};")));
    let manifest: Value = serde_json::from_str(&read(&sandbox, "out/.claude-plugin/plugin.json")).unwrap();
    assert_eq!(manifest["version"], env!("CARGO_PKG_VERSION"));
}

#[test]
fn the_bundle_replaces_only_its_own_files() {
    let sandbox = Sandbox::new();
    let _filters = sandbox.filters();
    sandbox.write("project/theirs/hooks/hooks.json", "theirs");
    let (code, said) = run(&mut sandbox.tokenstile(&["bundle", "theirs"]));
    assert_snapshot!(said, @"tokenstile: [SANDBOX]/project/theirs/hooks is not tokenstile's. Move it away, or name a new or empty folder");
    assert_eq!((code, read(&sandbox, "project/theirs/hooks/hooks.json").as_str()), (2, "theirs"));

    succeed(&sandbox, &["bundle", "ours"]);
    let [retired, notes, outside] = ["ours/old/retired.js", "ours/hooks/notes.md", "outside"]
        .map(|path| sandbox.write(sandbox.project().join(path), "text"));
    sandbox.edit_json("project/ours/.tokenstile-bundle.json", |manifest| {
        manifest["files"].as_array_mut().unwrap().extend([json!("old/retired.js"), json!("../outside")]);
    });
    succeed(&sandbox, &["bundle", "ours"]);
    assert_eq!([retired.parent().unwrap(), &notes, &outside].map(Path::exists), [false, true, true]);
}

#[test]
fn install_shows_a_refusal_and_doctor_then_finds_nothing() {
    let sandbox = Sandbox::new();
    let _filters = sandbox.filters();
    assert_snapshot!(findings(&sandbox), @r"
    problem plugin: it is not registered with Claude Code
      Run `tokenstile install`.
    ");
    let said = succeed(&sandbox, &["install"]);
    let (_, sample) = said.split_once("refused a sample dispatch").unwrap();
    assert!(sample.contains("BUDGET_CAP_REACHED"), "{said}");
    assert!(!sandbox.tokenstile_home().join("runs").exists(), "the sample ran in the user's state");

    let hook = fs::canonicalize(tools::TOKENSTILE_HOOK).unwrap();
    let hook = format!("{} {}", hook.display(), env!("CARGO_PKG_VERSION"));
    assert_snapshot!(succeed(&sandbox, &["doctor"]).replace(&hook, "[HOOK]"), @r"
    ok       binary    [HOOK]
    ok       bundle    [SANDBOX]/claude/tokenstile/plugin
    ok       client    Claude Code 2.1.358
    ok       plugin    registered and enabled
    ok       hooks     no setting turns them off or repeats them
    ok       settings  valid
    ok       state     [SANDBOX]/tokenstile
    ok       sample    a dispatch over a 100K cap is refused

    No problems.
    ");
}

#[test]
fn uninstall_gives_back_the_settings_byte_for_byte_and_keeps_the_ledger() {
    let hook = r#""hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}"#;
    let originals = [
        format!("{{\n    \"zeta\": 1.0,\n    {hook},\n    \"env\": {{ \"A\": \"\\u00e9\" }}\n}}"),
        "\u{feff}{\r\n\t\"enabledPlugins\": {},\r\n\r\n\t\"model\": \"opus\"\r\n}\r\n".into(),
        r#"{"enabledPlugins":{"other@theirs":false},"autoCompactWindow":123456}"#.into(),
    ];
    for original in originals {
        let sandbox = Sandbox::new();
        let target = sandbox.write("dotfiles/settings.json", &original);
        fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
        symlink(&target, sandbox.path(SETTINGS)).unwrap();
        let ledger = sandbox.write("tokenstile/ledger", "history");

        succeed(&sandbox, &["install"]);
        let once = read(&sandbox, SETTINGS);
        let mut rest = once.chars();
        assert!(original.chars().all(|kept| rest.any(|found| found == kept)), "not only additions: {once}");
        succeed(&sandbox, &["install"]);
        assert_eq!(read(&sandbox, SETTINGS), once);

        assert!(succeed(&sandbox, &["uninstall"]).contains("Kept the ledger"));
        assert_eq!(read(&sandbox, &target), original);
        assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert!(sandbox.path(SETTINGS).is_symlink() && ledger.exists());
        assert!(!sandbox.path("claude/tokenstile").exists());
    }
}

#[test]
fn uninstall_removes_a_settings_file_that_only_we_wrote_in() {
    let sandbox = installed();
    succeed(&sandbox, &["uninstall"]);
    assert!(!sandbox.path(SETTINGS).exists());
    assert!(!run(sandbox.command("claude").args(["plugin", "list", "--json"])).1.contains("tokenstile@"));
    assert_eq!(succeed(&sandbox, &["uninstall"]), "Nothing was installed.\n");

    succeed(&sandbox, &["install"]);
    sandbox.edit_json(SETTINGS, |settings| settings["env"]["LATER"] = json!("1"));
    succeed(&sandbox.clone().without_claude(), &["uninstall"]);
    assert_eq!(read(&sandbox, SETTINGS), format!("{:#}\n", json!({"env": {"LATER": "1"}})));
}

#[test]
fn the_window_follows_the_settings_until_the_user_edits_it() {
    let sandbox = installed();
    let window =
        || serde_json::from_str::<Value>(&read(&sandbox, SETTINGS)).unwrap()["autoCompactWindow"].clone();
    assert_eq!(window(), 300_000);
    for (key, value, wanted) in
        [("TOKENSTILE_PROFILE", "lean", json!(200_000)), ("TOKENSTILE_MODE", "observe", Value::Null)]
    {
        let changed = sandbox.clone().env(key, value);
        assert!(findings(&changed).starts_with("warning window:"));
        succeed(&changed, &["install"]);
        assert_eq!(window(), wanted);
    }

    succeed(&sandbox, &["install"]);
    sandbox.edit_json(SETTINGS, |settings| settings["autoCompactWindow"] = json!(250_000));
    for command in ["install", "uninstall"] {
        succeed(&sandbox, &[command]);
        assert_eq!(window(), 250_000);
    }
}

#[test]
fn with_no_client_install_still_shows_the_refusal_and_how_to_finish() {
    let sandbox = Sandbox::new().without_claude();
    let sandbox = sandbox.clone().env("PATH", sandbox.bin()).env("TOKENSTILE_MODE", "observe");
    let said = succeed(&sandbox, &["install"]);
    assert!(said.contains("BUDGET_CAP_REACHED"), "{said}");
    assert_snapshot!(said.lines().last().unwrap(), @"The plugin is not registered yet. Install Claude Code, so that `claude` is on PATH, then run `tokenstile install`.");
    assert!(!sandbox.path(SETTINGS).exists());
    assert!(findings(&sandbox).starts_with("problem client: `claude` is not on PATH"));
}

#[test]
fn broken_client_settings_stop_an_install_before_it_changes_anything() {
    let sandbox = Sandbox::new();
    let _filters = sandbox.filters();
    let said = ["{\"model\": \"opus\",\n}", "[]", r#"{"enabledPlugins": []}"#].map(|broken| {
        sandbox.write(SETTINGS, broken);
        let (code, said) = run(&mut sandbox.tokenstile(&["install"]));
        assert_eq!((code, read(&sandbox, SETTINGS).as_str()), (2, broken));
        said
    });
    assert!(!sandbox.path(BUNDLE).exists());
    assert_snapshot!(said.concat(), @r#"
    tokenstile: nothing was changed; correct Claude Code's settings and try again: [SANDBOX]/claude/settings.json is not JSON: trailing comma at line 2 column 1
    tokenstile: nothing was changed; correct Claude Code's settings and try again: [SANDBOX]/claude/settings.json is not a JSON object
    tokenstile: nothing was changed; correct Claude Code's settings and try again: "enabledPlugins" in [SANDBOX]/claude/settings.json is not an object
    "#);
}

#[test]
fn install_repairs_a_missing_binary_and_a_stale_bundle() {
    let sandbox = Sandbox::new();
    let cli = copy_programs(&sandbox, "old");
    assert_eq!(run(sandbox.command(&cli).arg("install")).0, 0);
    fs::remove_file(cli.with_file_name("tokenstile-hook")).unwrap();
    sandbox.write(format!("{BUNDLE}/hooks/register.js"), "export const register = () => {};");
    assert_snapshot!(findings(&sandbox), @r#"
    problem binary: /old/tokenstile-hook is missing, so nothing is enforced
      Run `tokenstile install`.
    problem bundle: /claude/tokenstile/plugin/hooks/register.js is missing, edited or from another build
      Run `tokenstile install`.
    "#);

    sandbox
        .edit_json(format!("{BUNDLE}/.tokenstile-bundle.json"), |bundle| bundle["version"] = json!("0.0.1"));
    assert!(findings(&sandbox).contains("problem bundle: it is from 0.0.1"));
    let state = sandbox.write("tokenstile/runs/kept", "");
    succeed(&sandbox, &["install"]);
    assert_eq!((findings(&sandbox).as_str(), state.exists()), ("", true));
}

#[test]
fn doctor_finds_hooks_that_are_off() {
    let sandbox = installed();
    sandbox.edit_json(SETTINGS, |settings| settings["disableAllHooks"] = json!(true));
    let project = json!({"enabledPlugins": {"tokenstile@tokenstile": false}});
    sandbox.write("project/.claude/settings.json", project.to_string());
    assert_snapshot!(findings(&sandbox.clone().env("CLAUDE_CODE_SIMPLE", "1")), @r#"
    problem plugin: it is disabled in /project/.claude/settings.json
      Set "tokenstile@tokenstile" to true under "enabledPlugins" there.
    problem hooks: disableAllHooks is true in /claude/settings.json, so nothing is enforced
      Remove that key.
    problem hooks: CLAUDE_CODE_SIMPLE is set, so no hook runs
      Unset it.
    "#);
    let (code, said) = run(&mut sandbox.tokenstile(&["install"]));
    assert!(code == 1 && said.contains("disableAllHooks"), "{said}");

    sandbox.write("project/.claude/settings.json", r#"{"disableAllHooks": false}"#);
    assert_eq!(findings(&sandbox), "");
    sandbox.edit_json(SETTINGS, |settings| settings["model"] = json!(5));
    assert_snapshot!(findings(&sandbox), @r#"
    problem plugin: /claude/settings.json enables it, but Claude Code ignores that file
      Correct the invalid value that `claude doctor` names.
    "#);
}

#[test]
fn doctor_finds_a_double_registration() {
    let sandbox = installed();
    succeed(&sandbox, &["bundle", "copy"]);
    sandbox
        .edit_json("project/copy/.claude-plugin/marketplace.json", |market| market["name"] = json!("team"));
    for args in [&["plugin", "marketplace", "add", "./copy"][..], &["plugin", "install", "tokenstile@team"]] {
        assert_eq!(run(sandbox.command("claude").args(args)).0, 0);
    }
    let hooks = json!({"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "tokenstile-hook"}]}]}});
    sandbox.write("project/.claude/settings.local.json", hooks.to_string());
    assert_snapshot!(findings(&sandbox), @r#"
    problem plugin: it is registered twice, also as tokenstile@team
      Run `claude plugin disable tokenstile@team`.
    problem hooks: /project/.claude/settings.local.json also runs tokenstile-hook, so it is registered twice
      Remove those entries from "hooks"; the plugin brings its own.
    "#);
}

#[test]
fn doctor_finds_an_old_client() {
    let sandbox = installed().without_claude();
    // Written by a child, for the reason given at `copy_programs`.
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = --version ] && echo \"$VERSION (Claude Code)\" && exit\nexec '{}' \"$@\"",
        tools::claude().display()
    );
    run(sandbox.command("install").arg(sandbox.write("script", script)).arg(sandbox.bin().join("claude")));
    let said =
        ["2.1.99", "2.1.300", "2.2.0"].map(|version| findings(&sandbox.clone().env("VERSION", version)));
    assert_snapshot!(said.concat(), @r#"
    problem client: Claude Code 2.1.99 is too old; the hooks need 2.1.286
      Run `claude update`.
    warning client: Claude Code 2.1.300 is older than the 2.1.330 that the mod needs; the command hooks enforce alone
      Run `claude update`.
    "#);
}

#[test]
fn doctor_finds_bad_settings_and_a_state_folder_that_cannot_be_written() {
    let sandbox = installed();
    sandbox.write("project/.tokenstile.toml", "capp = \"25M\"\n");
    let state = sandbox.write("a-file", "").join("state");
    let sandbox = sandbox.env("TOKENSTILE_HOME", state).env("TOKENSTILE_MODE", "loud");
    assert_snapshot!(findings(&sandbox), @r#"
    problem settings: TOKENSTILE_MODE is "loud": expected one of enforce, observe
      Correct the value.
    problem settings: "capp" in /project/.tokenstile.toml is not a setting
      Correct or remove it; docs/settings.md lists the keys.
    problem state: cannot write in /a-file/state: Not a directory (os error 20)
      Make the folder writable, or set TOKENSTILE_HOME to one that is.
    "#);
}

#[test]
fn bash_completes_a_command() {
    let sandbox = Sandbox::new();
    let complete = r#"eval "$(tokenstile completions bash)"; COMP_WORDS=(tokenstile doc) COMP_CWORD=1
        _tokenstile tokenstile doc tokenstile; echo "${COMPREPLY[@]}""#;
    assert_eq!(run(sandbox.command("bash").args(["-c", complete])), (0, "doctor\n".into()));
}
