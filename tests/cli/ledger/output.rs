//! What `usage` and `statusline` print.

use insta::assert_snapshot;
use serde_json::{Value, json};

use super::{at, by, holding, prompt, report, stdout};
use crate::support::{HookOutput, Message, Sandbox};

const DAY: u64 = 86_400;
const HOSTILE: &str = "=1+1,\"<script>alert(1)</script>\u{1b}[31m\u{202e}\nend";

fn seat(sandbox: &Sandbox, session: &str, name: &str, role: &str, restarted: bool) {
    let budget = if role == "lead" { 250_000 } else { 300_000 };
    let record =
        json!({"v": 1, "state": {"name": name, "role": role, "restarted": restarted, "budget": budget}});
    sandbox.write(format!("tokenstile/sessions/{session}/seat.jsonl"), record.to_string());
}

/// A lead that restarts once, with a subagent, and a worker that compacts, over two days.
fn fleet() -> Sandbox {
    let sandbox = Sandbox::new();
    let turn = |session: &str, second: u64, text: &str, contexts: &[u64]| {
        let main = sandbox.main_transcript(session);
        main.append_raw(prompt(session, second, text));
        for (step, context) in (second + 1..).zip(contexts) {
            let message = Message::new(&format!("{session}{step}"), *context, 500).at(&at(step));
            let message = if session == "w" {
                message.tool("t", "Bash", json!({"command": "sleep 30; make"}))
            } else {
                message
            };
            main.append_raw(main.lines(&message).replace(sandbox.project().to_str().unwrap(), "/srv/shop"));
        }
    };
    let notice = |summary| {
        format!("<task-notification><task-id>1</task-id><summary>{summary}</summary></task-notification>")
    };
    turn("l1", 0, "Plan the work.", &[200_000, 250_000]);
    turn("l1", 100, "<cross-session-message from=\"w\">Done.</cross-session-message>", &[250_001, 300_000]);
    sandbox
        .agent_transcript("l1", "a")
        .append(Message::new("agent", 30_000, 100).at(&at(150)).model("claude-haiku-5-5"));
    turn("l2", DAY, &notice("Monitor event: \"ci\""), &[50_000]);
    turn("l2", DAY + 100, &notice("Background command completed"), &[52_000]);
    let timer = prompt("l2", DAY + 200, "Check the build.").replacen(
        '{',
        r#"{"isMeta":true,"turnOrigin":"scheduled","#,
        1,
    );
    let skill = prompt("l2", DAY + 201, "A skill's text.").replacen('{', r#"{"isMeta":true,"#, 1);
    sandbox
        .main_transcript("l2")
        .append_raw(timer + &skill)
        .append(Message::new("timed", 54_000, 500).at(&at(DAY + 202)));
    turn("w", DAY, "Take the issue.", &[390_000, 410_000]);
    let boundary = json!({"type": "system", "subtype": "compact_boundary", "uuid": "c", "timestamp": at(DAY + 9), "sessionId": "w"});
    sandbox.main_transcript("w").append_raw(format!("{boundary}\n"));
    seat(&sandbox, "l1", "lead", "lead", false);
    seat(&sandbox, "l2", "lead", "lead", true);
    seat(&sandbox, "w", "checkout", "worker", false);
    sandbox
}

#[test]
fn the_table_fits_the_terminal() {
    let sandbox = fleet();
    assert_snapshot!("wide", stdout(&sandbox, &["usage", "--all"]));
    for columns in [40, 60, 80, 100] {
        let text = stdout(&sandbox.clone().env("COLUMNS", columns.to_string()), &["usage", "--all"]);
        assert!(text.lines().all(|line| line.chars().count() <= columns), "{columns}:\n{text}");
        if columns == 80 {
            assert_snapshot!("narrow", text);
        }
    }
}

#[test]
fn every_grouping_adds_up_to_the_total() {
    for sandbox in [fleet(), holding("claude-transcripts/interactive_side")] {
        for grouping in
            "day week month seat session run project model role agent wake account host seat,day".split(' ')
        {
            let report = report(&sandbox, &["--by", grouping]);
            let sum: u64 =
                report["groups"].as_array().unwrap().iter().map(|row| row["total"].as_u64().unwrap()).sum();
            assert_eq!(report["total"], sum, "{grouping}");
        }
    }
    assert_eq!(by(&fleet(), "week", "calls"), json!({"2026-10-19": 10}));
    assert_snapshot!("csv", stdout(&fleet(), &["usage", "--all", "--csv", "--by", "day,seat"]));
}

#[test]
fn wakes_and_the_tokens_that_followed() {
    assert_eq!(
        report(&fleet(), &[])["seats"][0]["woken_by"],
        json!({
            "owner": {"wakes": 1, "tokens": 451_000},
            "worker_report": {"wakes": 1, "tokens": 551_001},
            "watch": {"wakes": 1, "tokens": 50_500},
            "background_task": {"wakes": 1, "tokens": 52_500},
            "timer": {"wakes": 1, "tokens": 54_500},
        })
    );
}

#[test]
fn a_cold_cache_is_told_from_growth() {
    let sandbox = Sandbox::new();
    let main = sandbox.main_transcript("s");
    for (id, (read, written)) in
        ["a", "b", "c", "d"].into_iter().zip([(0, 20_000), (20_000, 60_000), (5_000, 76_000), (0, 30_000)])
    {
        let line = main.lines(&Message::new(id, 903, 0));
        main.append_raw(
            line.replace("read_input_tokens\":0", &format!("read_input_tokens\":{read}"))
                .replace(":900", &format!(":{written}")),
        );
    }
    let overall = &report(&sandbox, &[])["overall"];
    assert_eq!((&overall["cold_rewrites"], &overall["cold_rewrite_tokens"]), (&json!(1), &json!(75_003)));
}

#[test]
fn periods_are_local_days_with_both_ends_included() {
    let sandbox = holding("reader-cases/local-midnight");
    let total = |args: &str| {
        let args: Vec<_> = "usage --json".split(' ').chain(args.split_whitespace()).collect();
        serde_json::from_str::<Value>(&stdout(&sandbox, &args)).unwrap()["total"].clone()
    };
    assert_eq!(total("--since 2026-11-01 --until 20261101 --timezone america/los_angeles"), 20_662);
    assert_eq!(total("--until 2026-10-31 --timezone America/Los_Angeles"), 10_011);
    let today = jiff::Timestamp::now().as_second() / DAY as i64 * DAY as i64;
    for (id, second) in [("in", today - 5 * DAY as i64), ("out", today - 6 * DAY as i64 - 1)] {
        let time = jiff::Timestamp::from_second(second).unwrap().to_string();
        sandbox.main_transcript("s").append(Message::new(id, 1_000, 0).at(&time));
    }
    assert_eq!((total(""), total("--since 10d")), (json!(1_000), json!(2_000)));

    let refusals = [
        "--since soon",
        "--since 2026-11-01T10:00",
        "--since today --until yesterday",
        "--timezone Mars/Base",
    ]
    .map(|args| {
        let output = sandbox.tokenstile(&["usage"]).args(args.split(' ')).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        String::from_utf8(output.stderr).unwrap()
    });
    insta::with_settings!({filters => vec![(r"\d{4}-\d\d-\d\d\b", "[DAY]")]}, { assert_snapshot!("refusals", refusals.concat()) });
}

#[test]
fn this_period_against_an_earlier_one() {
    assert_snapshot!(
        "success",
        stdout(&fleet(), &["usage", "--success", "--since", "2026-10-21", "--until", "2026-10-21"])
    );
}

#[test]
fn other_peoples_text_stays_text() {
    let sandbox = Sandbox::new();
    let main = sandbox.main_transcript("s");
    let line = main
        .lines(&Message::new("m", 1_000, 0).model("<img src=x>"))
        .replace(&json!(sandbox.project()).to_string(), &json!(HOSTILE).to_string());
    main.append_raw(line);
    assert_eq!(report(&sandbox, &[])["seats"][0]["project"], HOSTILE);
    for args in ["", "--by model,project", "--csv --by project", "--csv --calls", "--html -"] {
        let text =
            stdout(&sandbox, &["usage"].into_iter().chain(args.split_whitespace()).collect::<Vec<_>>());
        assert!(!text.contains(['\u{1b}', '\u{202e}']) && text.contains("alert(1)"), "{args}: {text}");
        if args.contains("csv") {
            let mut rows = csv::Reader::from_reader(text.as_bytes());
            assert!(
                rows.records().next().unwrap().unwrap().iter().any(|cell| cell.starts_with("'=1+1,")),
                "{text}"
            );
        }
        assert!(!args.contains("html") || !text.contains("<script") && !text.contains("<img"), "{text}");
    }
}

#[test]
fn the_page_is_self_contained_and_marks_restarts_and_compactions() {
    let sandbox = fleet();
    assert_eq!(stdout(&sandbox, &["usage", "--all", "--html"]), "Wrote tokenstile-usage.html\n");
    let page = std::fs::read_to_string(sandbox.project().join("tokenstile-usage.html")).unwrap();
    assert!(!["src=", "href=", "url(", "//"].iter().any(|reference| page.contains(reference)));
    let drawn = ["line", "budget", "restart", "compaction"]
        .map(|class| page.matches(&format!("<path class=\"{class}\"")).count());
    assert_eq!(drawn, [2, 2, 1, 1]);
}

#[test]
fn the_documented_query_combines_machines_in_duckdb() {
    let (laptop, desktop) = (holding("claude-transcripts/resume_fork"), holding("codex-rollouts/waits"));
    // The desktop has a synced copy of one of the laptop's sessions, and a session of its own.
    for case in ["resume_fork", "side_calls"] {
        super::copy_tree(&super::fixture(&format!("claude-transcripts/{case}")), &desktop.claude_config());
    }
    for (name, machine) in [("laptop", &laptop), ("desktop", &desktop)] {
        laptop.write(format!("project/calls-{name}.jsonl"), stdout(machine, &["usage", "--all", "--calls"]));
    }
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let manual = std::fs::read_to_string(root.join("docs/usage.md")).unwrap();
    let query = manual.split("```sql\n").nth(1).unwrap().split("```").next().unwrap();
    let script = "require('@duckdb/node-api').DuckDBConnection.create()
        .then((duckdb) => duckdb.runAndReadAll(process.argv[1]))
        .then((result) => console.log(JSON.stringify(result.getRowObjectsJson())))";
    let mut node = laptop.command(which::which("node").unwrap());
    let output = node
        .env("NODE_PATH", root.join("tests/tools/node_modules"))
        .args(["-e", script, query])
        .output()
        .unwrap();
    let rows: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("run scripts/test: {output:?}"));
    assert_eq!(
        rows,
        json!([
            {"day": "2027-01-02", "host": "claude", "calls": "16", "tokens": (310_278 + 107_321).to_string()},
            {"day": "2027-01-02", "host": "codex", "calls": "8", "tokens": "348360"},
        ])
    );
}

#[test]
fn the_status_line_shows_what_is_known_and_usage_remembers_the_account() {
    let sandbox = Sandbox::new().env("NO_COLOR", "1").env("TOKENSTILE_CAP", "25M");
    let line = |sandbox: &Sandbox, input: Value| {
        let input = std::fs::File::open(sandbox.write("input", input.to_string())).unwrap();
        String::from_utf8(sandbox.tokenstile(&["statusline"]).stdin(input).output().unwrap().stdout).unwrap()
    };
    assert_eq!(
        line(&sandbox, json!({"context_window": {"current_usage": null}, "rate_limits": 7})),
        "context -/250K\n"
    );

    sandbox.hook(&sandbox.payload("s", "SessionStart", json!({"source": "startup"})));
    sandbox.main_transcript("s").append(Message::new("m", 1_500_000, 0));
    sandbox.hook(&sandbox.payload("s", "UserPromptSubmit", json!({"prompt": "go"})));
    seat(&sandbox, "s", "checkout", "worker", false);
    let limit = |used: f64, resets: u64| json!({"used_percentage": used, "resets_at": resets});
    let input = json!({
        "session_id": "s",
        "context_window": {"current_usage": {"input_tokens": 1_000, "cache_read_input_tokens": 309_000}},
        "rate_limits": {"five_hour": limit(23.4, 1), "seven_day": limit(85.0, 4_000_000_000)},
    });
    assert_eq!(line(&sandbox, input.clone()), "context 310K/300K · run 1.5M/25M · 5h 23% · week 85%\n");
    assert!(
        line(&sandbox.clone().without_env("NO_COLOR"), input)
            .starts_with("\u{1b}[31mcontext 310K/300K\u{1b}[0m · run")
    );

    let text = stdout(&sandbox, &["usage"]);
    assert!(text.contains("do not convert") && text.contains("claude: week 85% (resets in"), "{text}");
    let refused = HookOutput::of(&mut sandbox.tokenstile(&["statusline"]), "half a {");
    assert!(refused.code == Some(2) && refused.stderr.contains("settings.json"));
}
