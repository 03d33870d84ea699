//! Installing, approving, checking and removing the hooks.

use std::fs;
use std::time::Duration;

use serde_json::{Value, json};

use super::client::Codex;
use super::mock::{Mock, Reply};
use crate::support::{eventually, poll};

const USERS_HOOKS: &str = "{\r\n\t\"hooks\": {\"Stop\": [ {\"hooks\": [{\"type\": \"command\", \"command\": \"true\"}]} ],\r\n\t\"PreToolUse\": []}\r\n}";

fn quiet() -> Mock {
    Mock::start(|_| Reply::text("Done."))
}

/// Each problem as `name: detail`.
fn problems(codex: &Codex) -> Vec<String> {
    let output = codex.run(&["doctor", "--host", "codex", "--json"]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(report["ok"], output.status.success());
    let found = report["checks"].as_array().unwrap().iter().filter(|check| check["status"] == "problem");
    found
        .map(|check| format!("{}: {}", check["name"].as_str().unwrap(), check["detail"].as_str().unwrap()))
        .collect()
}

#[test]
fn nothing_is_enforced_until_the_user_approves_and_doctor_says_so() {
    let mock = quiet();
    let codex = Codex::new(&mock).env("TOKENSTILE_CAP", "1K");
    let config = fs::read(codex.file("config.toml")).unwrap();
    let said = codex.says(&["install", "--host", "codex"]);
    assert!(said.contains("BUDGET_CAP_REACHED") && said.contains("until you approve the hooks"), "{said}");
    assert_eq!(fs::read(codex.file("config.toml")).unwrap(), config);
    assert_eq!(problems(&codex), ["trust: 13 of the 13 hooks are not approved, so Codex skips them"]);
    codex.exec_unapproved(&["Work."]);
    assert_eq!(mock.requests().len(), 1);

    let window = codex.window(&["codex"]);
    window.0.wait_for("2. Trust all and continue");
    eventually("the choice", || {
        window.0.keys(&["Down"]);
        poll(Duration::from_secs(2), || window.0.screen().find("› 2.")).is_some()
    });
    window.0.keys(&["Enter"]);
    eventually("the approval", || problems(&codex).is_empty());
    drop(window);
    let said = codex.says(&["install", "--host", "codex"]);
    assert!(said.contains("send `tokenstile cap 25M`"), "installing again keeps the approval: {said}");
    codex.exec_unapproved(&["Work."]);
    assert_eq!(mock.requests().len(), 1);

    codex.edit_config(|config| config.replacen("trusted_hash", "enabled = false\ntrusted_hash", 1));
    assert_eq!(problems(&codex), ["trust: 1 of the 13 hooks are switched off"]);
    codex.edit_config(|config| config.replace("apps = false", "apps = false, hooks = false"));
    assert_eq!(problems(&codex), ["trust: Codex loads none of the hooks"]);
}

#[test]
fn uninstall_gives_back_the_users_file_or_none() {
    let codex = Codex::new(&quiet());
    let path = codex.file("hooks.json");
    for before in [None, Some(USERS_HOOKS), Some("")] {
        before.inspect(|text| fs::write(&path, text).unwrap());
        for command in ["install", "install", "uninstall"] {
            let output = codex.run(&[command, "--host", "codex"]);
            assert!(output.status.success(), "{output:?}");
        }
        let after = fs::read_to_string(&path).ok();
        assert_eq!(after.as_deref(), before.map(|text| if text.is_empty() { "{}\n" } else { text }));
        assert_eq!(codex.says(&["uninstall", "--host", "codex"]), "Nothing was installed.\n");
    }
    assert!(problems(&codex)[0].ends_with("hooks.json does not name tokenstile-hook"));
}

#[test]
fn a_hook_that_the_user_added_later_keeps_the_position_of_its_approval() {
    let codex = Codex::installed(&quiet());
    let theirs = json!({"hooks": [{"type": "command", "command": "tokenstile-hook"}]});
    codex.sandbox.edit_json(codex.file("hooks.json"), |file| {
        file["hooks"]["Stop"].as_array_mut().unwrap().push(theirs.clone());
    });
    assert!(problems(&codex)[1].ends_with("so it is registered twice"));
    codex.run(&["uninstall", "--host", "codex"]);
    let file: Value = serde_json::from_slice(&fs::read(codex.file("hooks.json")).unwrap()).unwrap();
    assert_eq!(file, json!({"hooks": {"Stop": [{"hooks": []}, theirs]}}));
}

#[test]
fn a_broken_file_is_named_and_left_alone() {
    let codex = Codex::new(&quiet());
    for (text, fault) in [("{", "is not JSON"), (r#"{"hooks": {"Stop": {}}}"#, "\"Stop\" is not a list")] {
        fs::write(codex.file("hooks.json"), text).unwrap();
        let output = codex.run(&["install", "--host", "codex"]);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(fault), "{output:?}");
        assert_eq!(fs::read_to_string(codex.file("hooks.json")).unwrap(), text);
    }
}
