//! The compaction window, by whether the client really compacts.

use serde_json::json;

use super::*;
use crate::support::Kind;

/// Works up to the context that the marker names, in thousands, and takes one more step.
fn climb(request: &Request) -> Reply {
    match request.step {
        0 | 1 => Reply::new().bash(&format!("echo {}", request.step)),
        2 => Reply::new().bash("true").context(request.marker.parse::<u64>().unwrap() * 1_000),
        _ if request.newest_text().contains(ASKED) => Reply::say(NOTES),
        _ => Reply::say(ANSWER),
    }
}

fn compactions(mock: &Mock) -> usize {
    mock.calls().iter().filter(|call| call.kind == Kind::Compaction).count()
}

/// Whether a headless run of this shell line, given the client's arguments and a prompt, compacts.
fn compacts(desk: &Desk, line: &str, thousands: u64) -> bool {
    let before = compactions(&desk.mock);
    let mut command = desk.client.sandbox.command("sh");
    command.args(["-c", &format!("{line} \"$@\""), "sh"]).args(desk.client.args());
    let output = command
        .args(["-p", &format!("[[{thousands}]]")])
        .stdin(std::process::Stdio::null())
        .output()
        .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout).trim(), ANSWER, "{output:?}");
    compactions(&desk.mock) > before
}

#[test]
fn the_mod_sets_a_leads_window_unless_the_user_has_one() {
    let desk = Desk::scripted(Route::Mod, climb);
    assert!(compacts(&desk, "claude", 280));
    assert!(desk.run(&["seat", "brief"]).contains("[[280]]"));
    assert!(!compacts(&desk, "claude", 260));
    assert!(!compacts(&desk, "claude --autocompact 600k", 280));
    assert!(!compacts(&desk, "CLAUDE_CODE_AUTO_COMPACT_WINDOW=600000 claude", 280));
    assert!(!compacts(&desk, "claude --settings '{\"autoCompactWindow\":600000}'", 280));
    assert!(!compacts(&desk, "TOKENSTILE_MODE=observe claude", 280));
    assert!(!compacts(&desk, "TOKENSTILE_ROLE=worker claude", 450));
    assert!(compacts(&desk, "TOKENSTILE_ROLE=worker TOKENSTILE_RESTARTS=off claude", 380));
}

#[test]
fn the_installed_window_serves_hooks_alone_and_yields_to_every_other() {
    let mut desk = Desk::scripted(Route::Tmux, climb);
    desk.run(&["install"]);
    let hooks_alone = json!({"enabledPlugins": {"tokenstile@tokenstile": false}}).to_string();
    let flag = format!("--settings '{hooks_alone}'");
    assert!(compacts(&desk, &format!("claude {flag}"), 280));
    assert!(!compacts(&desk, &format!("claude {flag} --autocompact 600k"), 280));
    assert!(!compacts(&desk, &format!("CLAUDE_CODE_AUTO_COMPACT_WINDOW=600000 claude {flag}"), 280));
    assert!(!compacts(&desk, &format!("tokenstile seat launch -- {flag}"), 450));
    desk.client.plugin_dir = None;
    assert!(!compacts(&desk, "TOKENSTILE_ROLE=worker claude", 450));
    desk.run(&["uninstall"]);
    assert!(!compacts(&desk, "claude", 280));
}

#[test]
fn a_worker_launched_from_a_leads_shell_gets_the_workers_window() {
    let line = std::sync::Arc::new(std::sync::OnceLock::<String>::new());
    let shell = line.clone();
    let desk = Desk::scripted(Route::Mod, move |request| match (request.marker.as_str(), request.step) {
        ("lead", 0) => Reply::new().bash(shell.get().unwrap()),
        ("lead", _) => Reply::say(ANSWER),
        _ => climb(request),
    });
    let client = desk.client.shell_command();
    let arguments = client.trim_start_matches("claude");
    let launch = |name, size| format!("tokenstile seat launch --name {name} -- {arguments} -p '[[{size}]]'");
    let own_window = format!("{client} --autocompact 600k -p '[[500]]'");
    line.set([launch("ada", 450), launch("bob", 480), own_window].join("; ")).unwrap();
    desk.client.print("[[lead]]", &[]);

    let calls = desk.mock.calls();
    let compacted =
        calls.iter().filter(|call| call.kind == Kind::Compaction).map(|call| call.marker.as_str());
    assert_eq!(compacted.collect::<Vec<_>>(), ["480"]);
    assert_eq!(desk.mock.turns().len(), 2 + 3 * 4);
}

#[test]
fn the_users_own_command_takes_the_window_back_from_the_mod() {
    let desk = Desk::scripted(Route::Mod, climb).env("TOKENSTILE_RESTARTS", "off");
    let tui = desk.plain();
    desk.seat_when(&tui, Value::is_object);
    crate::support::eventually("our window", || desk.run(&["log"]).contains("window to 300K"));
    tui.submit("/autocompact 600k");
    tui.submit("[[450]]");
    tui.wait_for(ANSWER);
    assert_eq!(compactions(&desk.mock), 0);
}

#[test]
fn compaction_waits_only_while_a_restart_can_follow() {
    for (size, quiet, waits) in [(280, "0s", true), (301, "0s", false), (280, "15m", false)] {
        let desk = Desk::scripted(Route::Mod, climb).env("TOKENSTILE_OWNER_QUIET", quiet);
        let tui = desk.plain();
        tui.submit(&format!("[[{size}]]"));
        if waits {
            desk.seat_when(&tui, |seat| seat["restarts"] == 1);
        } else {
            tui.wait_for(ANSWER);
        }
        assert_eq!(compactions(&desk.mock), usize::from(!waits), "{size}K, {quiet}");
    }
}

#[test]
fn under_the_lean_profile_compaction_waits_unless_the_model_is_small() {
    for (model, waits) in [("opus", true), ("claude-haiku-4-5", false)] {
        let desk = Desk::scripted(Route::Mod, climb).env("TOKENSTILE_PROFILE", "lean");
        let tui = desk.launch(&["--role", "worker"], &["--model", model]);
        tui.submit("[[175]]");
        if waits {
            desk.seat_when(&tui, |seat| seat["restarts"] == 1);
        } else {
            tui.wait_for(ANSWER);
        }
        assert_eq!(compactions(&desk.mock), usize::from(!waits), "{model}");
    }
}
