//! `status`, `log`, `cap`, the slash commands and the settings.

use insta_cmd::assert_cmd_snapshot;
use serde_json::json;

use super::{SESSION, dispatch, figure, fire, run_to_the_stop, session, slash};
use crate::support::{Message, Sandbox};

#[test]
fn status_and_log_of_a_stopped_run() {
    let sandbox = session("1M");
    let _filters = sandbox.filters();
    dispatch(&sandbox, "a");
    run_to_the_stop(&sandbox);
    let run = sandbox.status(SESSION)["run"].as_str().unwrap().to_owned();
    assert_cmd_snapshot!("status", sandbox.tokenstile(&["status", "--run", &run]));
    assert_cmd_snapshot!("status_json", sandbox.tokenstile(&["status", "--run", &run, "--json"]));
    assert_cmd_snapshot!("log", sandbox.tokenstile(&["log"]));
}

#[test]
fn errors_name_the_value_and_the_repair() {
    let sandbox = Sandbox::new();
    let _filters = sandbox.filters();
    let commands: [&[&str]; 5] = [
        &["cap", "1,5M"],
        &["cap", "-5"],
        &["cap", "5M"],
        &["status", "--session", "gone"],
        &["log", "--run", "gone"],
    ];
    let errors = commands.map(|arguments| {
        let output = sandbox.tokenstile(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8(output.stderr).unwrap()
    });
    insta::assert_snapshot!(errors.concat());
}

#[test]
fn a_first_cap_counts_from_now_and_a_raise_keeps_that_baseline() {
    let sandbox = session("none");
    assert_eq!(figure(&sandbox, "used"), 20_100);
    assert_eq!(slash(&sandbox, "tokenstile:cap", "5M")["decision"], "block");
    sandbox.main_transcript(SESSION).append(Message::new("m1", 30_000, 0));
    slash(&sandbox, "tokenstile:cap", "1.5b");
    slash(&sandbox, "tokenstile:cap", "lots");
    assert_eq!((figure(&sandbox, "used"), figure(&sandbox, "admission_cap")), (30_000, 1_500_000_000));

    slash(&sandbox, "ship", "now --token-cap=9M");
    assert_eq!((figure(&sandbox, "used"), figure(&sandbox, "admission_cap")), (0, 9_000_000));
    assert_eq!(slash(&sandbox, "ship", "--token-cap")["decision"], "block");
}

#[test]
fn an_agent_may_tighten_the_cap_but_raises_it_only_in_the_owners_words() {
    let sandbox = session("2M");
    let agent = sandbox.clone().env("CLAUDE_CODE_SESSION_ID", SESSION);
    let cap = |arguments: &[&str]| {
        agent.tokenstile(&[&["cap"], arguments].concat()).output().unwrap().status.code()
    };
    let approved = ["9M", "--approved-by", "the owner", "--words", "Raise it to 9M"];
    fire(&sandbox, "UserPromptSubmit", json!({"prompt": "raise it to 9M"}));
    assert_eq!((cap(&["1M"]), cap(&["9M"]), cap(&["none"])), (Some(0), Some(2), Some(2)));
    run_to_the_stop(&sandbox);
    assert_eq!(cap(&approved), Some(2), "those words were typed before the stop");
    fire(&sandbox, "UserPromptSubmit", json!({"prompt": "Fine: raise it to 9m."}));
    assert_eq!((cap(&approved), figure(&sandbox, "admission_cap")), (Some(0), 9_000_000));
}

#[test]
fn a_timer_cannot_raise_the_cap_with_a_slash_command() {
    let sandbox = session("1M");
    fire(
        &sandbox,
        "Stop",
        json!({"session_crons": [{"schedule": "* * * * *", "prompt": "/ship --token-cap 1B"}]}),
    );
    fire(&sandbox, "UserPromptSubmit", json!({"prompt": "/ship --token-cap 1B"}));
    slash(&sandbox, "ship", "--token-cap 1B");
    assert_eq!((figure(&sandbox, "used"), figure(&sandbox, "admission_cap")), (20_100, 1_000_000));
}

#[test]
fn a_resume_may_tighten_the_cap_and_does_not_undo_a_raise() {
    let sandbox = session("5M");
    let resume = |cap: &str| {
        fire(&sandbox.clone().env("TOKENSTILE_CAP", cap), "SessionStart", json!({"source": "resume"}));
        figure(&sandbox, "admission_cap")
    };
    slash(&sandbox, "tokenstile:cap", "8M");
    assert_eq!(
        [resume("5M"), resume("none"), resume("50M"), resume("2M")],
        [8_000_000, 8_000_000, 8_000_000, 2_000_000]
    );
}

fn with_files(user: &str, project: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("home/.config/tokenstile/config.toml", user);
    sandbox.write("project/.tokenstile.toml", project);
    fire(&sandbox, "SessionStart", json!({"source": "startup"}));
    sandbox
}

#[test]
fn a_project_may_tighten_the_users_cap_and_nothing_more() {
    for (project, cap) in [
        ("cap = '2M'", 2),
        ("cap = '9M'", 5),
        ("cap = 4M # unquoted\nrestarts = off", 4),
        ("cap = 1,000,000\nlead_window: 200K", 1),
        ("cap = 'none'\nmode = 'observe'", 5),
        ("\u{feff}\r\nCap = 3_000_000\r\n", 3),
    ] {
        let status = with_files("cap = \"5M\"", project).status(SESSION);
        assert_eq!(
            (&status["admission_cap"], &status["mode"]),
            (&json!(cap * 1_000_000), &json!("enforce")),
            "{project}"
        );
    }
}

#[test]
fn a_cap_that_does_not_parse_refuses_prompts_until_it_is_mended() {
    for broken in [
        "cap = 25X",
        "cap = '25M",
        "cap = 5M\ncap = 9M",
        "cap = 'a lot'",
        "cap = 1.5",
        "cap: 25M",
        "cap = ''",
        "[budget]\ncap = '25M'",
    ] {
        let sandbox = with_files("", broken);
        let prompt = || fire(&sandbox, "UserPromptSubmit", json!({"prompt": "go"})).json;
        let refusal = prompt().unwrap_or_else(|| panic!("{broken} meant no cap"));
        assert!(refusal["reason"].as_str().unwrap().contains(".tokenstile.toml"), "{refusal}");
        sandbox.write("project/.tokenstile.toml", "cap = '25M'");
        assert_eq!((prompt(), figure(&sandbox, "admission_cap")), (None, 25_000_000));
    }
}

#[test]
fn a_broken_line_costs_only_its_own_key_and_a_misspelt_one_is_reported() {
    assert_eq!(with_files("mode = observe\nlead_window = '200K", "").status(SESSION)["mode"], "observe");
    let sandbox = Sandbox::new();
    sandbox.write("project/.tokenstile.toml", "token_cap = '100K'");
    let told = fire(&sandbox, "SessionStart", json!({"source": "startup"})).json.unwrap();
    assert!(told["systemMessage"].as_str().unwrap().contains("\"token_cap\" in"), "{told}");
}

#[test]
fn lifting_a_configured_cap_lasts_for_that_run_only() {
    let sandbox =
        Sandbox::new().env("TOKENSTILE_CAP", "2M").env("CLAUDE_PID", std::process::id().to_string());
    fire(&sandbox, "SessionStart", json!({"source": "startup"}));
    assert!(sandbox.tokenstile(&["cap", "none"]).output().unwrap().status.success());
    fire(&sandbox, "SessionEnd", json!({"reason": "clear"}));
    let told =
        sandbox.hook(&sandbox.payload("next", "SessionStart", json!({"source": "clear"}))).json.unwrap();
    assert_eq!(told["systemMessage"], "tokenstile: this is a new run, with a cap of 2M.");
    assert_eq!(sandbox.status("next")["admission_cap"], 2_000_000);
}

#[test]
fn the_owners_compaction_may_use_the_tail_and_nothing_beyond_the_cap() {
    for (cap, refused) in [("700K", false), ("300K", true)] {
        let sandbox = Sandbox::new().env("TOKENSTILE_CAP", cap);
        fire(&sandbox, "SessionStart", json!({"source": "startup"}));
        sandbox.main_transcript(SESSION).append(crate::support::Message::new("m", 250_000, 0));
        let answer = fire(&sandbox, "PreCompact", json!({"trigger": "manual"})).json;
        assert_eq!(answer.is_some_and(|answer| answer["decision"] == "block"), refused, "{cap}");
    }
}
