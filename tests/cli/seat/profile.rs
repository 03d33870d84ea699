//! The `profile` setting, through everything that reads a threshold.

use super::*;

fn lean(sandbox: Sandbox) -> Sandbox {
    sandbox.write("project/.tokenstile.toml", "profile = \"lean\"\n");
    sandbox
}

fn json(sandbox: &Sandbox, arguments: &[&str]) -> Value {
    serde_json::from_slice(&sandbox.tokenstile(arguments).arg("--json").output().unwrap().stdout).unwrap()
}

fn status_line_budget(sandbox: &Sandbox, session: &str) -> Value {
    let input = json!({"session_id": session, "cwd": sandbox.project()}).to_string();
    HookOutput::of(&mut sandbox.tokenstile(&["statusline", "--json"]), &input).json.unwrap()["budget"].clone()
}

#[test]
fn a_lean_worker_is_flagged_at_125k_and_asked_for_notes_at_150k() {
    let sandbox = lean(attended()).env("TOKENSTILE_ROLE", "worker").env("TOKENSTILE_OWNER_QUIET", "0s");
    let sandbox = sandbox.clone().env("TOKENSTILE_CLOCK", sandbox.write("clock", "0s"));
    let seen =
        [(124_999, "5s"), (125_000, "10s"), (149_999, "15s"), (150_000, "20s")].map(|(context, then)| {
            turn(&sandbox, "Go on", context);
            sandbox.write("clock", then);
            let look = send(&sandbox, "mod:seat.look", json!({"status": "idle"})).json.unwrap();
            (seat(&sandbox)["flags"] != json!([]), look["toModel"].is_string())
        });
    assert_eq!(seen, [(false, false), (true, false), (true, false), (true, true)]);
    assert_eq!(status_line_budget(&sandbox, "one"), 125_000);
}

#[test]
fn the_status_line_and_the_ledger_take_the_profiles_budget() {
    let sandbox = Sandbox::new();
    sandbox.main_transcript("one").append(Message::new("m", 160_000, 0));
    let above_budget =
        |sandbox: &Sandbox| json(sandbox, &["usage", "--all"])["overall"]["above_budget"].clone();
    assert_eq!(above_budget(&sandbox), 0);
    let sandbox = lean(sandbox);
    assert_eq!(above_budget(&sandbox), 160_000);
    assert_eq!(status_line_budget(&sandbox, "one"), 150_000);
}

#[test]
fn a_threshold_wins_over_the_profile_wherever_it_is_set() {
    let sandbox = Sandbox::new().env("TOKENSTILE_PROFILE", "Lean");
    let restarts = || {
        let scenario = &json(&sandbox, &["replay", "--sample"])["scenario"];
        json!([scenario["lead_restart"], scenario["worker_restart"]])
    };
    assert_eq!(restarts(), json!([150_000, 150_000]));
    sandbox.write("home/.config/tokenstile/config.toml", "lead_restart = \"120K\"\n");
    assert_eq!(restarts(), json!([120_000, 150_000]));
}

#[test]
fn launch_and_the_mod_set_the_profiles_window() {
    let sandbox = lean(with_client("echo \"$*\""));
    let launch = |sandbox: Sandbox| run(&sandbox, &["seat", "launch"]);
    assert_eq!(launch(sandbox.clone()), "--autocompact 200000\nexit 0");
    assert_eq!(launch(sandbox.env("TOKENSTILE_WORKER_WINDOW", "260K")), "--autocompact 260000\nexit 0");
    assert_eq!(send(&lean(attended()), "mod:seat.window", json!({})).json.unwrap()["window"], "200000");
}

#[test]
fn doctor_names_an_unknown_profile_and_a_restart_beyond_its_window() {
    let sandbox = lean(Sandbox::new().without_claude());
    let finding = |key, value| {
        let report = json(&sandbox.clone().env(key, value), &["doctor"]);
        let check = report["checks"].as_array().unwrap().iter().find(|it| it["name"] == "settings").unwrap();
        ["status", "detail", "repair"].map(|field| check[field].as_str().unwrap_or("-")).join(": ")
    };
    assert_snapshot!(finding("TOKENSTILE_LEAD_RESTART", "160K"), @"ok: valid: -");
    assert_snapshot!(finding("TOKENSTILE_LEAD_RESTART", "250K"), @"warning: a lead compacts within its 200K window, so it never restarts at 250K: Set lead_window 50K above lead_restart.");
    assert_snapshot!(finding("TOKENSTILE_PROFILE", "thin"), @r#"problem: TOKENSTILE_PROFILE is "thin": expected one of standard, lean: Correct the value."#);
}
