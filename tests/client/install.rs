//! Installing and removing the plugin, with the real client.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use crate::support::{Client, Mock, Plugin, Reply, Sandbox, Tui};

const HOW_TO_GET_IT: &str = "its program is not on PATH";

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// Asks for one agent, then ends.
fn dispatcher() -> Mock {
    Mock::start(|request| match (request.is_main(), request.step) {
        (true, 0) => Reply::new().context(1_000).agent("[[part]]"),
        _ => Reply::say("All done."),
    })
}

fn agent_ran(client: &Client, mock: &Mock) -> bool {
    let result = client.print("go", &[]);
    let mut turns = mock.turns();
    turns.retain(|call| call.session == result.session);
    assert!(!turns.is_empty(), "{result:?}");
    turns.iter().any(|call| !call.is_main())
}

/// With a default mode in its settings, the client may open a dialog that offers another.
fn interactive(client: Client) -> Tui {
    let client = client
        .settings(|settings| drop(settings["permissions"].as_object_mut().unwrap().remove("defaultMode")));
    client.interactive(&["--permission-mode", "manual"])
}

/// The plugin's folders as they are in the repository, without the build output beside them.
fn checkout(sandbox: &Sandbox) -> PathBuf {
    let copy = sandbox.fresh_dir("checkout");
    let folders = [".claude-plugin", "hooks", "plugin", "skill"];
    let folders = folders.map(|folder| Path::new(env!("CARGO_MANIFEST_DIR")).join(folder));
    succeed(sandbox.command("cp").arg("-R").args(folders).arg(&copy));
    copy
}

fn install_from_marketplace(sandbox: &Sandbox) {
    succeed(sandbox.command("claude").args(["plugin", "marketplace", "add"]).arg(checkout(sandbox)));
    succeed(sandbox.command("claude").args(["plugin", "install", "tokenstile@tokenstile"]));
}

#[test]
fn a_plain_client_is_capped_between_install_and_uninstall() {
    let (mock, sandbox) = (dispatcher(), Sandbox::new());
    let programs = sandbox.fresh_dir(r#"it's "my" $HOME "#);
    let sources = ["tokenstile", "tokenstile-hook"].map(|name| sandbox.bin().join(name));
    succeed(sandbox.command("cp").args(&sources).arg(&programs));
    sources.iter().for_each(|link| fs::remove_file(link).unwrap());
    let client = Client::new(&sandbox, &mock, Plugin::None).env("TOKENSTILE_CAP", "200K");

    succeed(sandbox.command(programs.join("tokenstile")).arg("install"));
    assert!(!agent_ran(&client, &mock));
    succeed(sandbox.command(programs.join("tokenstile")).arg("uninstall"));
    assert!(agent_ran(&client, &mock));
}

#[test]
fn bare_slash_commands_reach_the_hook_and_cost_no_request() {
    let (mock, sandbox) = (dispatcher(), Sandbox::new());
    let client = Client::new(&sandbox, &mock, Plugin::None);
    succeed(&mut sandbox.tokenstile(&["install"]));
    let tui = interactive(client);
    tui.submit("/cap 25M");
    tui.wait_for("The cap is 25M");
    assert_eq!(sandbox.status(&tui.session_id())["admission_cap"], 25_000_000);
    assert!(mock.turns().is_empty());
}

#[test]
fn without_hooks_a_slash_command_points_to_doctor() {
    let mock = Mock::start(|_| Reply::say("All done."));
    let client = Client::new(&Sandbox::new(), &mock, Plugin::Mod);
    let client = client.settings(|settings| settings["disableAllHooks"] = json!(true));
    for command in ["/cap", "/budget", "/fresh"] {
        client.print(command, &[]);
        let asked = mock.turns().pop().unwrap().full_text();
        assert!(asked.contains(&format!("`{command}` did nothing")) && asked.contains("tokenstile doctor"));
    }
}

#[test]
fn the_repository_and_the_bundle_are_valid_marketplaces() {
    let sandbox = Sandbox::new();
    succeed(&mut sandbox.tokenstile(&["bundle", "bundle"]));
    for folder in [checkout(&sandbox), sandbox.project().join("bundle")] {
        let report = succeed(sandbox.command("claude").args(["plugin", "validate", "--strict"]).arg(&folder));
        let mut skills: Vec<_> =
            report.lines().filter_map(|line| line.split("skills: tokenstile:").nth(1)).collect();
        skills.sort();
        // A skill that is there but not listed in plugin.json would never load; Capy's must not.
        let main_skill = folder.join("skill/SKILL.md").exists().then_some("tokenstile");
        assert_eq!(skills, Vec::from_iter(["budget", "cap", "fresh"].into_iter().chain(main_skill)));
    }
}

#[test]
fn a_marketplace_install_with_no_binary_says_so_once_and_blocks_nothing() {
    let mock = Mock::start(|request| match request.step {
        0 => Reply::new().bash("touch made"),
        _ => Reply::say("All done."),
    });
    let sandbox = Sandbox::new();
    fs::remove_file(sandbox.bin().join("tokenstile-hook")).unwrap();
    let client = Client::new(&sandbox, &mock, Plugin::None);
    install_from_marketplace(&sandbox);

    let tui = interactive(client);
    tui.submit("go");
    tui.wait_for("All done.");
    tui.wait_idle();
    let screen = tui.screen();
    assert_eq!(screen.matches(HOW_TO_GET_IT).count(), 1, "{screen}");
    assert!(
        ["hook failed", "hook error", "hook skipped"].iter().all(|noise| !screen.contains(noise)),
        "{screen}"
    );
    assert!(sandbox.project().join("made").exists());
    assert!(!mock.turns().pop().unwrap().full_text().contains(HOW_TO_GET_IT));
}

#[test]
fn a_marketplace_install_enforces_with_the_binary_and_install_takes_it_over() {
    let (mock, sandbox) = (dispatcher(), Sandbox::new());
    let client = Client::new(&sandbox, &mock, Plugin::None).env("TOKENSTILE_CAP", "200K");
    install_from_marketplace(&sandbox);
    assert!(!agent_ran(&client, &mock));
    assert!(succeed(&mut sandbox.tokenstile(&["doctor"])).contains("it comes from a marketplace"));

    succeed(&mut sandbox.tokenstile(&["install"]));
    assert!(!succeed(&mut sandbox.tokenstile(&["doctor"])).contains("warning"));
    assert!(!agent_ran(&client, &mock));
}

#[test]
fn the_plugin_adds_nothing_to_a_request() {
    let (mock, sandbox) = (Mock::start(|_| Reply::say("All done.")), Sandbox::new());
    let [without, with] = [Plugin::None, Plugin::Mod].map(|plugin| {
        Client::new(&sandbox, &mock, plugin).print("go", &[]);
        let call = mock.turns().pop().unwrap();
        (call.body["system"].clone(), call.body["tools"].clone(), call.full_text())
    });
    assert_eq!(without, with);
}

#[test]
fn a_plugin_from_an_older_version_asks_for_an_install() {
    let (mock, sandbox) = (dispatcher(), Sandbox::new());
    let client = Client::new(&sandbox, &mock, Plugin::None);
    succeed(&mut sandbox.tokenstile(&["install"]));
    let manifest = "claude/tokenstile/plugin/.tokenstile-bundle.json";
    sandbox.edit_json(manifest, |bundle| bundle["version"] = json!("0.0.1"));
    interactive(client).wait_for("its plugin is from 0.0.1. Run `tokenstile install`.");
}
