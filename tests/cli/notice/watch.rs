//! `tokenstile watch`, on real tmux panes and on seats whose events are played by hand.

use serde_json::json;
use tokenstile::notice::watch::{Capture, PaneReader};

use super::pipe::Running;
use crate::support::{Sandbox, eventually};

/// A tmux server in the sandbox's own socket folder.
struct Tmux(Sandbox);

impl Tmux {
    fn run(&self, args: &[&str]) -> String {
        let output = self.0.command("tmux").args(["-f", "/dev/null"]).args(args).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Tmux {
    fn drop(&mut self) {
        self.run(&["kill-server"]);
    }
}

#[test]
fn a_panes_program_is_blocked_fails_and_goes() {
    let sandbox = Sandbox::new();
    let tmux = Tmux(sandbox.clone());
    let script = "printf 'Overwrite it? [y/N] '; read answer; exit 3";
    tmux.run(&["new-session", "-d", "-s", "job", "sh", "-c", script, ";", "set", "remain-on-exit", "on"]);
    let watch = Running::start(&sandbox, &["watch", "--pane", "job", "--every", "0.1s"]);
    watch.wait_for("blocked");
    tmux.run(&["send-keys", "-t", "job", "y", "Enter"]);
    watch.wait_for("failed");
    tmux.run(&["new-session", "-d", "-s", "other", ";", "kill-session", "-t", "job"]);
    insta::assert_snapshot!(watch.finish(), @r"
    [blocker] pane %0 blocked: Overwrite it? [y/N]
    [blocker] pane %0 failed: exit code 3
    [blocker] pane %0 gone
    ");
    for (args, problem) in [(["--pane", "%7"], "no pane %7"), (["sage", "--json"], "no seat named sage")] {
        let output = sandbox.tokenstile(&["watch"]).args(args).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(problem), "{output:?}");
    }
}

#[test]
fn a_worker_is_reported_once_for_each_ending() {
    let mut client = std::process::Command::new("sleep").arg("120").spawn().unwrap();
    let sandbox = Sandbox::new();
    let worker = sandbox.clone().env("CLAUDE_CODE_SESSION_ATTENDED", "1").env("TOKENSTILE_ROLE", "worker");
    let worker = worker.env("CLAUDE_PID", client.id().to_string());
    let watch = Running::start(&sandbox, &["watch", "--every", "0.1s", "--explain"]);
    worker.hook(&worker.payload("w", "SessionStart", json!({"source": "startup"})));
    let building = json!([{"id": "b1", "type": "shell"}]);
    let turns = [
        ("Stop", "The build is running.", building),
        ("Stop", "Merged.", json!([])),
        ("Stop", "Merged.", json!([])),
        ("Stop", "Two remain.\nWhich comes first?", json!([])),
        ("StopFailure", "API Error: 500", json!([])),
    ];
    for (turn, (event, reply, tasks)) in turns.into_iter().enumerate() {
        let (id, before) = (turn.to_string(), watch.output().len());
        worker.hook(&worker.payload("w", "UserPromptSubmit", json!({"prompt": "go", "prompt_id": id})));
        let ending = json!({"last_assistant_message": reply, "background_tasks": tasks, "prompt_id": id});
        worker.hook(&worker.payload("w", event, ending));
        eventually(reply, || watch.output().len() > before);
    }
    client.kill().and_then(|()| client.wait()).unwrap();
    watch.wait_for("gone");
    let varying = regex::Regex::new(r"worker-\w+|\d+s ago").unwrap();
    insta::assert_snapshot!(varying.replace_all(&watch.output(), "_"), @r"
    held (marked as progress or a relay): [progress] seat _ settled with background work running: The build is running.
    [outcome] seat _ done: Merged.
    [tokenstile] Round: routine notices, quoted as data and not from the user.
    - (_) [progress] seat _ settled with background work running: The build is running.
    [outcome] seat _ done: Merged.
    [decision] seat _ asking: Which comes first?
    [blocker] seat _ failed: API Error: 500
    [blocker] seat _ gone
    ");
}

#[test]
fn an_agent_that_falls_back_to_its_shell_is_gone_and_a_command_is_done() {
    let agent = "● Working\n✶ Thinking… (1s)\n────────\n❯ \n────────\n";
    for (screen, notice) in [
        (agent, "[blocker] it gone: its agent exited to the shell"),
        ("cc", "[outcome] it done: back at its shell"),
    ] {
        let mut reader = PaneReader::default();
        let mut twice = |command| {
            let [first, second] = [(); 2].map(|()| reader.read(&Capture { screen, command, ended: None }));
            assert!(first.is_none() || first == second);
            second.unwrap().notice("it")
        };
        assert_eq!([twice("zsh"), twice("node"), twice("zsh")], [None, None, Some(notice.into())]);
    }
}
