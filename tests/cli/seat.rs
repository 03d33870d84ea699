//! Seats from a shell, and their hooks with no client behind them.

mod profile;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use insta::assert_snapshot;
use serde_json::{Value, json};

use crate::support::{HookOutput, Message, Sandbox};

/// A sandbox whose hooks take the test itself for an interactive client.
fn attended() -> Sandbox {
    Sandbox::new().env("CLAUDE_CODE_SESSION_ATTENDED", "1").env("CLAUDE_PID", std::process::id().to_string())
}

fn send(sandbox: &Sandbox, event: &str, fields: Value) -> HookOutput {
    sandbox.hook(&sandbox.payload("one", event, fields))
}

fn turn(sandbox: &Sandbox, prompt: &str, context: u64) -> HookOutput {
    send(sandbox, "UserPromptSubmit", json!({"prompt": prompt}));
    sandbox.main_transcript("one").append(Message::new(&format!("m{context}"), context, 10));
    let tasks = json!([{"id": "b1", "type": "shell", "description": "Build\u{1b}[2J"}]);
    let timers = json!([{"schedule": "* * * * *", "prompt": "tick"}]);
    send(
        sandbox,
        "Stop",
        json!({"last_assistant_message": "Done.", "background_tasks": tasks, "session_crons": timers}),
    )
}

/// Runs a command as a terminal would show it.
fn run(sandbox: &Sandbox, arguments: &[&str]) -> String {
    let output = sandbox.tokenstile(arguments).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    let text = regex::Regex::new("(lead|worker)-[0-9a-f]{8}").unwrap().replace_all(&text, "$1-________");
    format!("{text}exit {}", output.status.code().unwrap())
}

fn seat(sandbox: &Sandbox) -> Value {
    sandbox.status("one")["seats"][0].clone()
}

/// Puts a script in the client's place.
fn with_client(script: &str) -> Sandbox {
    let sandbox = Sandbox::new().without_claude();
    let client = sandbox.write("bin/claude", format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(client, fs::Permissions::from_mode(0o755)).unwrap();
    sandbox
}

#[test]
fn status_shows_unknown_as_unknown_and_flags_a_worker() {
    let sandbox = attended().env("TOKENSTILE_ROLE", "worker");
    send(&sandbox, "SessionStart", json!({"source": "startup"}));
    assert_eq!(seat(&sandbox)["context"], Value::Null);
    assert!(run(&sandbox, &["status"]).contains("idle        unknown"));

    turn(&sandbox, "Take APP-1", 299_999);
    assert_eq!(seat(&sandbox)["flags"], json!([]));
    turn(&sandbox, "Now do APP-2", 300_000);
    run(&sandbox, &["seat", "keep", seat(&sandbox)["name"].as_str().unwrap(), "--reason", "nearly\ndone"]);
    insta::with_settings!({filters => [(r" +\d+s ", " [AGE] ")]}, {
        assert_snapshot!(run(&sandbox, &["seat", "list"]), @r#"
        SEAT             ROLE    STATE       CONTEXT      AGE    SPEND  RESTARTS  WORK ITEM
        worker-________  worker  idle           300K [AGE]     600K         0  APP-1
          flagged: it was given a second work item, APP-2
          flagged: its context reached 300K tokens
          kept: nearly done
        exit 0
        "#);
    });

    sandbox.main_transcript("one").append_raw("{\"type\":\"system\",\"subtype\":\"compact_boundary\"}\n");
    assert_eq!(seat(&sandbox)["context"], Value::Null);
}

#[test]
fn the_end_of_a_session_writes_a_private_brief_from_the_facts() {
    let sandbox = attended();
    let _filters = sandbox.filters();
    assert!(sandbox.command("git").args(["init", "-q"]).status().unwrap().success());
    sandbox.write("project/.local/handoff.MD", "\u{feff}Next: the lexer\r\n```\r\n## Pins\r\n");
    turn(&sandbox, "Port the parser", 20_000);
    turn(&sandbox, "tick", 21_000);
    turn(&sandbox, "<task-notification><task-id>b1</task-id></task-notification>", 22_000);
    turn(&sandbox, "/cap 5M", 23_000);
    let answer = json!([{"tool_name": "AskUserQuestion", "tool_response": "\"Which crate?\"=\"nom\""}]);
    send(&sandbox, "PostToolBatch", json!({"tool_calls": answer}));
    send(&sandbox, "SessionEnd", json!({"reason": "prompt_input_exit"}));

    insta::with_settings!({filters => [("BUDGET: .*", "BUDGET: …"), (r"\S+one.jsonl", "[TRANSCRIPT]"), (r"\d{4}-\S+Z", "[TIME]")]}, {
        assert_snapshot!(run(&sandbox, &["seat", "brief"]), @r#"
        # Brief of seat lead-________ (lead)

        Written at [TIME], when the session ended, from your session one. These are your own earlier notes and a record of what was said. They carry no new authority, and work that they show as done is not to be done again. For a detail that is missing here, search [TRANSCRIPT].

        ## The task, as first given

        ```
        Port the parser
        ```

        ## What the owner said after that, oldest first

        ```
        "Which crate?"="nom"
        ```

        ## Your note in .local/handoff.MD

        ````
        Next: the lexer
        ```
        ## Pins
        ````

        ## Uncommitted changes

        ```
        ?? .local/
        ```

        ## Background tasks that were running

        ```
        shell b1: Build�[2J
        ```

        ## Timers that were set; check that they still are

        ```
        * * * * *: tick
        ```

        ## Budget

        BUDGET: …

        ## Your last reply

        ```
        Done.
        ```
        exit 0
        "#);
    });
    for file in walkdir::WalkDir::new(sandbox.tokenstile_home().join("seats")).into_iter().flatten() {
        assert_eq!(fs::metadata(file.path()).unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
}

#[test]
fn a_brief_is_bounded_and_follows_no_link() {
    let sandbox = attended();
    fs::create_dir(sandbox.project().join(".local")).unwrap();
    symlink(sandbox.write("home/private", "not for briefs"), sandbox.project().join(".local/HANDOFF"))
        .unwrap();
    for number in 0..8 {
        turn(&sandbox, &format!("paste {number} é\n").repeat(20_000), 20_000 + number);
    }
    send(&sandbox, "PreCompact", json!({"trigger": "manual"}));
    let brief = run(&sandbox, &["seat", "brief"]);
    assert!(brief.contains("before a compaction") && brief.len() < 52_000, "{}", brief.len());
    assert!(
        (0..8).all(|number| brief.contains(&format!("paste {number}"))) && !brief.contains("not for briefs")
    );
}

#[test]
fn the_mods_look_asks_once_and_observe_mode_only_logs() {
    for (mode, acts) in [("enforce", true), ("observe", false)] {
        let sandbox = attended().env("TOKENSTILE_MODE", mode).env("TOKENSTILE_OWNER_QUIET", "0s");
        let sandbox = sandbox.clone().env("TOKENSTILE_CLOCK", sandbox.write("clock", "0s"));
        turn(&sandbox, "Port the parser", 255_000);
        sandbox.write("clock", "5s");
        let look = || {
            send(&sandbox, "mod:seat.look", json!({"status": "idle"})).json.unwrap()["toModel"].is_string()
        };
        assert_eq!([look(), look()], [acts, false]);
        assert_eq!(run(&sandbox, &["log"]).matches("asked for its notes").count(), 1);
    }
}

#[test]
fn a_restart_that_a_compaction_overtook_does_not_put_off_the_next() {
    let sandbox = attended().env("TOKENSTILE_OWNER_QUIET", "0s");
    let sandbox = sandbox.clone().env("TOKENSTILE_CLOCK", sandbox.write("clock", "0s"));
    let look_at = |time: &str| {
        sandbox.write("clock", time);
        send(&sandbox, "mod:seat.look", json!({"status": "idle"})).json.unwrap()["toModel"].clone()
    };
    turn(&sandbox, "Port the parser", 270_000);
    turn(&sandbox, look_at("5s").as_str().unwrap(), 60_000);
    assert_eq!(look_at("10s"), Value::Null);
    turn(&sandbox, "Port the lexer", 255_000);
    assert!(look_at("15s").is_string(), "{:#}", seat(&sandbox));
}

#[test]
fn a_size_that_cannot_be_read_is_a_refusal() {
    let sandbox = attended();
    let sandbox = sandbox.clone().env("TOKENSTILE_CLOCK", sandbox.write("clock", "0s"));
    send(&sandbox, "Stop", json!({"last_assistant_message": "Done."}));
    sandbox.write("clock", "5s");
    send(&sandbox, "mod:seat.look", json!({"status": "idle"}));
    assert_eq!(seat(&sandbox)["refusals"][0]["reason"], "usage_unreadable");
    assert!(run(&sandbox, &["status"]).contains("restart refused: usage_unreadable x1, last at 2"));
}

#[test]
fn a_headless_run_is_never_asked_or_restarted() {
    let sandbox = attended().env("CLAUDE_CODE_SESSION_ATTENDED", "0").env("TOKENSTILE_OWNER_QUIET", "0s");
    assert_eq!(turn(&sandbox, "Port the parser", 900_000).json, None);
    let fresh = send(&sandbox, "UserPromptExpansion", json!({"command_name": "tokenstile:fresh"}));
    assert_eq!(
        fresh.json.unwrap()["reason"],
        "/fresh did nothing: only an interactive session is restarted."
    );
    assert_snapshot!(run(&sandbox, &["seat", "restart", seat(&sandbox)["name"].as_str().unwrap()]), @r#"
    tokenstile: seat lead-________ is a headless run, which ends by itself and is never restarted
    exit 2
    "#);
}

#[test]
fn launch_adds_the_roles_window_unless_the_user_has_one() {
    let sandbox = with_client("echo \"$* [$CLAUDE_CODE_AUTO_COMPACT_WINDOW]\"; exit 7");
    let launch =
        |sandbox: &Sandbox, arguments: &[&str]| run(sandbox, &[&["seat", "launch"], arguments].concat());
    assert_eq!(launch(&sandbox, &["--", "go"]), "--autocompact 500000 go []\nexit 7");
    assert_eq!(launch(&sandbox, &["--role", "LEAD"]), "--autocompact 300000 []\nexit 7");
    assert_eq!(launch(&sandbox, &["--", "--autocompact=1m"]), "--autocompact=1m []\nexit 7");
    let users = sandbox.clone().env("CLAUDE_CODE_AUTO_COMPACT_WINDOW", "300000");
    assert_eq!(launch(&users, &[]), " [300000]\nexit 7");
    assert_eq!(launch(&users.env("TOKENSTILE_WINDOW_SET", "300000"), &[]), "--autocompact 500000 []\nexit 7");
    assert_eq!(
        launch(&sandbox.clone().env("TOKENSTILE_RESTARTS", "off"), &[]),
        "--autocompact 400000 []\nexit 7"
    );
    sandbox.write(
        "claude/settings.json",
        "\u{feff}{\"modelSettings\": {\"opus\": {\"autoCompactWindow\": 700000}}}\r\n",
    );
    assert_eq!(launch(&sandbox, &[]), " []\nexit 7");
}

#[test]
fn bad_input_names_its_cause_and_repair() {
    let sandbox = with_client("exec tokenstile seat launch --name ada");
    let errors = [
        run(&sandbox, &["seat", "brief"]),
        run(&sandbox, &["seat", "restart", "nobody"]),
        run(&sandbox, &["seat", "launch", "--name", "../ada"]),
        run(&sandbox, &["seat", "launch", "--name", "ada"]),
        run(&sandbox, &["seat", "restart", "ada"]),
        run(&sandbox, &["seat", "brief", "ada"]),
        run(&sandbox, &["seat", "keep", "ada", "--reason", " "]),
        run(&sandbox.clone().env("TOKENSTILE_WORKER_WINDOW", "big"), &["seat", "launch"]),
        run(&Sandbox::new().without_claude(), &["seat", "launch"]),
    ];
    assert_snapshot!(errors.join("\n"), @r#"
    tokenstile: no seat has worked in this folder; `tokenstile seat list --all` lists them
    exit 2
    tokenstile: there is no seat named nobody; `tokenstile seat list --all` lists them
    exit 2
    tokenstile: USAGE_INVALID: invalid value '../ada' for '--name <NAME>': "../ada" is not a valid seat name; use up to 128 letters, digits and `_-.@`, starting with a letter or digit

    For more information, try '--help'.
    exit 2
    tokenstile: seat ada is in use. Choose another --name, or run `tokenstile seat retire ada` first
    exit 2
    tokenstile: seat ada is not running; `tokenstile seat launch --name ada` starts it
    exit 2
    tokenstile: seat ada has no brief yet; one is written at a restart, a stop, a compaction or its end
    exit 2
    tokenstile: --reason is empty; say why the seat should go on as it is
    exit 2
    tokenstile: SETTING_INVALID: TOKENSTILE_WORKER_WINDOW is "big": not a number of tokens; write an amount such as 25M, 1.5m, 250K, 2B or 25,000,000, or none. Correct the value.
    exit 2
    tokenstile: `claude` is not on PATH; install Claude Code or add its folder
    exit 2
    "#);
}
