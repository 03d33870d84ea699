//! A stepped run in the real client, with a launched child.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::{Client, Mock, Plugin, Reply, Request, Sandbox, process};

const RECORD: &str = "--record ../record.md";

fn after<'a>(text: &'a str, label: &str) -> &'a str {
    let (_, rest) = text.rsplit_once(label).unwrap_or_else(|| panic!("no {label} in {text}"));
    rest.split(char::is_whitespace).next().unwrap()
}

fn tokenstile(command: &str) -> Reply {
    Reply::new().bash(&format!("tokenstile {command}"))
}

fn is_child(request: &Request) -> bool {
    request.full_text().contains("You are a fresh child")
}

/// Up to the launch: the parent grows to 160K, so the check before step 12 says to delegate.
fn up_to_launch(request: &Request, handoff_flags: &str) -> Option<Reply> {
    let text = request.full_text();
    let reply = match request.step {
        0 => return Some(tokenstile(&format!("start {RECORD}"))),
        1 => tokenstile(&format!("check {RECORD} --step 1 --next 11.5")),
        2 => Reply::new().bash("sleep 1"),
        3 => tokenstile(&format!("check {RECORD} --step 11.5 --next 12")),
        4 if text.contains("verdict=delegate") => {
            tokenstile(&format!("handoff {RECORD} --from 12 --to 22 --base main {handoff_flags}"))
        }
        5 => tokenstile(&format!("launch --in {}", after(&text, "HANDOFF: "))),
        6 => tokenstile(&format!("wait --pid {} && tokenstile reconcile {RECORD}", after(&text, " pid="))),
        _ => return None,
    };
    Some(reply.context(160_000))
}

fn shipper(mock: &Mock, plugin: Plugin) -> Client {
    let client = Client::new(&Sandbox::new(), mock, plugin);
    client.sandbox.write("project/.claude/commands/ship.md", "Ship it: $ARGUMENTS");
    let commit =
        "git init -qb main && git add . && git -c user.name=A -c user.email=a@example.com commit -qm one";
    assert!(client.sandbox.command("sh").args(["-c", commit]).status().unwrap().success());
    client
}

#[test]
fn a_whole_ship_delegates_hits_its_cap_resumes_and_closes() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| {
            let resume = |words| {
                tokenstile(&format!("resume {RECORD} --token-cap 60M --approved-by owner --words '{words}'"))
            };
            let review = || {
                tokenstile(&format!(
                    "check {RECORD} --step 9 --next dispatch:specialist,red-team --projected 20M"
                ))
            };
            match (is_child(request), request.step) {
                (true, 0) => tokenstile(&format!("check {RECORD} --next 13")),
                (true, 1) => Reply::new().agent("[[docs]]"),
                (true, 2) => tokenstile(&format!("return {RECORD} --summary 'Release: 1.2.0'")),
                _ if is_child(request) || !request.is_main() => Reply::say("Returned."),
                (_, 7) => tokenstile(&format!("reconcile {RECORD}")),
                (_, 8 | 12) => review(),
                (_, 9) => resume("I am sure they would agree"),
                (_, 11) => resume("raise it to finish"),
                (_, 13) => tokenstile(&format!("close {RECORD}")),
                _ => up_to_launch(request, "").unwrap_or(Reply::say("Done.")),
            }
        });
        let client = shipper(&mock, plugin);
        let session = client.print("/ship --token-cap 12M", &[]).session;
        assert_eq!(client.sandbox.status(&session)["state"], "stopped");
        client.print("Yes, raise it to finish.", &["--resume", &session]);

        let parent: Vec<_> =
            mock.turns().into_iter().filter(|call| call.request.session == session).collect();
        let expected = [
            (7, "status=complete steps=12-22"),
            (8, "status=complete steps=12-22"),
            (9, "RECOVER: /ship --resume"),
            (10, "BUDGET_OWNER_REQUIRED"),
            (13, "verdict=continue\nRESERVATION"),
            (14, "admission_cap=60000000"),
        ];
        for (step, text) in expected {
            assert!(
                parent[step].request.newest_text().contains(text),
                "{plugin:?} {step}: {}",
                parent[step].request.newest_text()
            );
        }
        assert_eq!(mock.turns().len() - parent.len(), 5, "the child and its subagent");
        let status = client.sandbox.status(&session);
        assert_eq!(
            json!([status["used"], status["reserved"], status["unknown"]]),
            json!([mock.bill().total(), 0, 0])
        );
    }
}

#[test]
fn a_child_that_never_checks_is_held_to_its_sub_cap_and_to_its_parents_permissions() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match (is_child(request), request.step) {
            (true, 0) => Reply::new().tool("Write", json!({"file_path": "forbidden", "content": "x"})),
            (true, _) => Reply::new().bash("true").context(100_000),
            _ => up_to_launch(request, "--sub-cap 1M").unwrap_or(Reply::say("Done.")),
        });
        let client = shipper(&mock, plugin);
        let session = client.print("/ship --token-cap 12M", &["--disallowedTools", "Write"]).session;
        let child = mock.bill_where(|call| call.request.session != session).total();
        assert!((800_000..=1_000_000).contains(&child), "{plugin:?} {child}");
        assert!(!client.sandbox.project().join("forbidden").exists());
        assert!(mock.turns().pop().unwrap().request.newest_text().contains("STOP: reason=child_interrupted"));
        assert_eq!(client.sandbox.status(&session)["used"], mock.bill().total());
    }
}

#[test]
fn a_killed_child_is_interrupted_and_its_recover_line_works() {
    let pid = Arc::new(Mutex::new(None));
    let mock = Mock::start(move |request| match (is_child(request), request.step) {
        (true, _) => {
            let child = crate::support::poll(crate::support::PATIENCE, || *pid.lock().unwrap());
            process::kill_tree(child.unwrap());
            Reply::say("Too late.")
        }
        (_, 6) => {
            *pid.lock().unwrap() = after(&request.full_text(), " pid=").parse().ok();
            up_to_launch(request, "").unwrap()
        }
        (_, 7) => Reply::new()
            .bash(request.newest_text().lines().find_map(|line| line.strip_prefix("RECOVER: ")).unwrap()),
        _ => up_to_launch(request, "").unwrap_or(Reply::say("Done.")),
    });
    shipper(&mock, Plugin::Hooks).print("/ship --token-cap 12M", &[]);
    let text = mock.turns().pop().unwrap().request.full_text();
    assert!(text.contains("STOP: reason=child_interrupted") && text.contains("handoff-2.md"), "{text}");
}
