//! Every fixture against its bill, and each kind of input that has misled a reader.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{at, by, copy_tree, fixture, holding, prompt, report, spent};
use crate::support::{Message, Sandbox};

pub const PARENT: &str = "c3ff819d-a408-425d-ba09-be34e729d849";
pub const FORK: &str = "a4350d0b-d10c-443d-bb03-b3be13ffb8b8";

fn cases(folder: &str, answer: &str) -> Vec<(String, Value)> {
    let cases = fs::read_dir(fixture(folder)).unwrap().flatten().map(|case| {
        let truth = serde_json::from_slice(&fs::read(case.path().join(answer)).unwrap()).unwrap();
        (format!("{folder}/{}", case.file_name().display()), truth)
    });
    let cases: Vec<_> = cases.collect();
    assert!(cases.len() >= 4);
    cases
}

fn totals(truth: &Value) -> Value {
    Value::from_iter(
        ["calls", "input", "cache_write", "cache_read", "output"].map(|name| (name, truth[name].clone())),
    )
}

pub fn transcripts(sandbox: &Sandbox) -> Vec<PathBuf> {
    let files =
        walkdir::WalkDir::new(sandbox.root()).into_iter().flatten().map(|entry| entry.path().to_owned());
    let mut files: Vec<_> = files.filter(|path| path.to_string_lossy().contains(".jsonl")).collect();
    files.sort();
    files
}

pub fn all_fixtures() -> Vec<String> {
    let folders = [
        ("claude-transcripts", "truth.json"),
        ("codex-rollouts", "truth.json"),
        ("reader-cases", "expected.json"),
    ];
    folders.into_iter().flat_map(|(folder, answer)| cases(folder, answer)).map(|(name, _)| name).collect()
}

#[test]
fn claude_transcripts_match_the_bill() {
    for (name, truth) in cases("claude-transcripts", "truth.json") {
        let (report, known) = (report(&holding(&name), &[]), &truth["recoverable"]);
        let expected = json!({
            "calls": known["calls"],
            "input": known["input_tokens"],
            "cache_write": known["cache_creation_input_tokens"],
            "cache_read": known["cache_read_input_tokens"],
            "output": known["output_tokens"],
        });
        assert_eq!(report["totals"], expected, "{name}");
        // The client's closing total misses the streams that the server cut.
        let closing = || truth["last_cost_state_total"].as_object().unwrap().values().next().unwrap();
        let bill = if name.ends_with("errors_retry") { closing() } else { &truth["billed"]["total"] };
        let (total, bill) = (report["total"].as_u64().unwrap(), bill.as_u64().unwrap());
        assert!(total.abs_diff(bill) * 10_000 <= bill, "{name}: {total} against {bill}");
        assert_eq!(report["days"][0]["total"], total, "{name}");
        assert_eq!(report["warnings"], json!([]), "{name}");
    }
}

#[test]
fn codex_rollouts_and_reader_cases_are_exact() {
    for (name, truth) in
        [cases("codex-rollouts", "truth.json"), cases("reader-cases", "expected.json")].concat()
    {
        let sandbox = holding(&name).env("TZ", truth["tz"].as_str().unwrap_or("UTC"));
        let first = report(&sandbox, &[]);
        assert_eq!((&first["totals"], &first["unitemised"]), (&totals(&truth), &json!(0)), "{name}");
        if let Some(expected) = truth.get("total_by_day") {
            let days = first["days"].as_array().unwrap().iter();
            assert_eq!(
                &Value::from_iter(days.map(|day| (day["date"].as_str().unwrap(), day["total"].clone()))),
                expected
            );
        }
        for path in truth["delete_then_reread"].as_array().into_iter().flatten() {
            fs::remove_file(sandbox.path(path.as_str().unwrap())).unwrap();
        }
        assert_eq!(report(&sandbox, &[]), first, "{name}");
    }
}

#[test]
fn files_as_people_save_them_give_the_same_report() {
    type Resave = fn(&[u8]) -> Vec<u8>;
    let resaves: [Resave; 2] = [
        |bytes| {
            [
                b"\xef\xbb\xbf",
                &bytes.split(|byte| *byte == b'\n').collect::<Vec<_>>().join(&b"\r\n\r\n"[..])[..],
            ]
            .concat()
        },
        // Keys sorted, spaces added, and no last newline.
        |bytes| {
            let respell = |line: &[u8]| match serde_json::from_slice::<Value>(line) {
                Ok(record) => format!("{record:#}").replace('\n', " ").into_bytes(),
                Err(_) => line.to_vec(),
            };
            bytes.trim_ascii_end().split(|byte| *byte == b'\n').map(respell).collect::<Vec<_>>().join(&b'\n')
        },
    ];
    for name in all_fixtures() {
        let clean = report(&holding(&name), &[]);
        for resave in resaves {
            let sandbox = holding(&name);
            transcripts(&sandbox)
                .iter()
                .for_each(|path| fs::write(path, resave(&fs::read(path).unwrap())).unwrap());
            assert_eq!(report(&sandbox, &[])["seats"], clean["seats"], "{name}");
        }
    }
}

#[test]
fn reading_files_as_they_grow_gives_the_same_report() {
    let mut random = fastrand::Rng::with_seed(7);
    for name in all_fixtures() {
        let sandbox = holding(&name);
        let files: Vec<_> =
            transcripts(&sandbox).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
        for third in 0..3 {
            for (bytes, path) in &files {
                fs::write(path, &bytes[..(bytes.len() * third + random.usize(..bytes.len())) / 3]).unwrap();
            }
            report(&sandbox, &[]);
        }
        files.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
        let grown = report(&sandbox, &["--by", "model,agent,wake"]);
        fs::remove_dir_all(sandbox.tokenstile_home()).unwrap();
        assert_eq!(grown, report(&sandbox, &["--by", "model,agent,wake"]), "{name}");
    }
}

#[test]
fn a_backup_in_a_second_account_adds_nothing() {
    for name in all_fixtures() {
        let sandbox = holding(&name);
        let once = report(&sandbox, &[]);
        copy_tree(&sandbox.claude_config(), &sandbox.home().join(".claude-backup"));
        copy_tree(&sandbox.home().join(".codex"), &sandbox.home().join(".codex-backup"));
        assert_eq!(report(&sandbox, &[])["seats"], once["seats"], "{name}");
    }
}

#[test]
fn a_fork_pays_for_its_own_calls_whatever_became_of_its_parent() {
    let case = || holding("claude-transcripts/resume_fork");
    assert_eq!(by(&case(), "session", "total"), json!({PARENT: 249_055, FORK: 61_223}));

    let sandbox = case();
    let project = sandbox.claude_config().join("projects/-home-user-project");
    fs::remove_dir_all(project.join(PARENT)).unwrap();
    fs::remove_file(project.join(format!("{PARENT}.jsonl"))).unwrap();
    assert_eq!(spent(&sandbox).1, 310_278);
    let twin = fs::read_to_string(project.join(format!("{FORK}.jsonl"))).unwrap().replace(FORK, "twin");
    let own = |line: &str| {
        if line.contains("requestSessionId") {
            line.to_owned()
        } else {
            line.replace("msg_", "msg_2").replace("req_", "req_2")
        }
    };
    fs::write(project.join("twin.jsonl"), twin.lines().map(own).collect::<Vec<_>>().join("\n")).unwrap();
    assert_eq!(spent(&sandbox).1, 310_278 + 61_223);
}

#[test]
fn closing_totals_add_only_what_no_call_explains() {
    let sandbox = Sandbox::new();
    let main = sandbox.main_transcript("s");
    let close = |started: u64, total: u64| {
        let usage = json!({"m": {"inputTokens": total}});
        main.append_raw(
            json!({"type": "cost-state", "sessionId": "s", "startTime": started, "modelUsage": usage})
                .to_string()
                + "\n",
        );
    };
    let call = |id, second| {
        main.append_raw(prompt("s", second, "go")).append(Message::new(id, 900, 100).at(&at(second + 1)))
    };
    call("first", 0);
    sandbox.agent_transcript("s", "late").append(Message::new("after-the-last-line", 900, 100).at(&at(9)));
    close(1, 2_050);
    call("resumed", 86_400);
    assert_eq!(spent(&sandbox), (3, 3_050));
    close(1, 3_057);
    call("count-lost", 2 * 86_400);
    close(2, 1_300);
    let days = report(&sandbox, &[])["days"]
        .as_array()
        .unwrap()
        .iter()
        .map(|day| day["unitemised"].clone())
        .collect::<Value>();
    assert_eq!(days, json!([50, 7, 300]));
}

#[test]
fn a_side_question_replays_messages_under_new_request_ids() {
    let sandbox = Sandbox::new();
    let (main, aside) = (sandbox.main_transcript("s"), sandbox.agent_transcript("s", "aside"));
    let history = [Message::new("one", 1_000, 10), Message::new("two", 2_000, 20)];
    for message in history {
        aside.append_raw(aside.lines(&message).replace("req_", "req_again_"));
        main.append(message);
    }
    aside.append(Message::new("answer", 3_000, 30));
    assert_eq!(by(&sandbox, "role", "total"), json!({"lead": 3_030, "subagent": 3_030}));
}

#[test]
fn a_gateway_that_reuses_one_id_or_corrects_its_estimate() {
    let sandbox = Sandbox::new();
    let (main, agent) = (sandbox.main_transcript("s"), sandbox.agent_transcript("s", "a"));
    for (file, request, context) in [(&main, "1", 1_000), (&main, "2", 2_000), (&agent, "3", 4_000)] {
        file.append_raw(file.lines(&Message::new("same", context, 0)).replace("req_same", request));
    }
    assert_eq!(spent(&sandbox), (3, 7_000));
    for (context, output) in [(9_000, 0), (8_000, 50)] {
        main.append_raw(main.lines(&Message::new("bare", context, output)).replace("requestId", "other"));
    }
    assert_eq!(spent(&sandbox), (4, 15_050));
}

#[test]
fn a_gateways_one_id_in_subagents() {
    // Each call's agent and context. All have the same message id, and a request id of their own.
    let total = |calls: &[(&str, u64)]| {
        let sandbox = Sandbox::new();
        for (request, (agent, context)) in (0..).zip(calls) {
            let file = if agent.is_empty() {
                sandbox.main_transcript("s")
            } else {
                sandbox.agent_transcript("s", agent)
            };
            let lines = file.lines(&Message::new("same", *context, 0).at(&at(request)));
            file.append_raw(lines.replace("req_same", &format!("req_{request}")));
        }
        spent(&sandbox).1
    };
    assert_eq!(total(&[("", 1_000), ("a", 2_000), ("a", 3_000), ("a", 4_000)]), 10_000);
    assert_eq!(total(&[("", 1_000), ("a", 2_000)]), 3_000);
    assert_eq!(total(&[("", 1_000), ("a", 5_000), ("b", 5_000), ("c", 5_000)]), 16_000);
    assert_eq!(total(&[("", 1_000), ("", 2_000), ("a", 5_000), ("b", 5_000), ("c", 5_000)]), 18_000);
    assert_eq!(
        total(&[("", 1_000), ("", 2_000), ("aside", 1_000), ("aside", 2_000), ("aside", 2_500)]),
        5_500
    );
}

#[test]
fn a_side_questions_replay_may_carry_other_counts() {
    let sandbox = Sandbox::new();
    let (main, aside) = (sandbox.main_transcript("s"), sandbox.agent_transcript("s", "aside"));
    main.append(Message::new("one", 1_000, 10));
    aside.append_raw(aside.lines(&Message::new("one", 50_000, 1)).replace("req_", "req_again_"));
    aside.append(Message::new("answer", 3_000, 30));
    assert_eq!(spent(&sandbox), (2, 4_040));
}

#[test]
fn a_subagent_that_survives_only_as_echoes() {
    let sandbox = holding("reader-cases/subagent-layouts");
    let whole = spent(&sandbox);
    fs::remove_dir_all(sandbox.tokenstile_home()).unwrap();
    fs::remove_file(
        transcripts(&sandbox).iter().find(|path| path.ends_with("agent-a0000000000000001.jsonl")).unwrap(),
    )
    .unwrap();
    assert_eq!(spent(&sandbox), whole);
    assert_eq!(by(&sandbox, "role", "calls"), json!({"lead": 2, "subagent": 3}));
}

#[test]
fn odd_inputs_and_lines_of_many_megabytes() {
    let sandbox = Sandbox::new();
    let main = sandbox.main_transcript("s");
    let decoy = json!({"a": [], "stop_reason": 1, "usage": {"input_tokens": 5_000_000}, "model": null});
    let inputs = [
        Value::Null,
        json!([1]),
        json!({"command": 7, "run_in_background": "no"}),
        decoy,
        json!({"command": "\"x\n".repeat(3_000_000)}),
    ];
    for (index, input) in inputs.into_iter().enumerate() {
        main.append(Message::new(&format!("m{index}"), 1_000, 1).tool("t", "Bash", input));
    }
    main.append_raw(prompt("s", 0, &"y".repeat(20_000_000)))
        .append_raw("null\n[1]\n\0\0\0")
        .append(Message::new("last", 1_000, 1));
    assert_eq!(spent(&sandbox), (6, 6_006));
}

#[test]
fn every_account_is_found_and_links_are_followed_once() {
    let sandbox = Sandbox::new().env("TOKENSTILE_CLAUDE_DIRS", "~/listed");
    let lines = |id| sandbox.main_transcript(id).lines(&Message::new(id, 1_000, 0));
    for (folder, id) in [(".claude", "a"), (".claude-work", "b"), (".config/claude", "c"), ("listed", "d")] {
        sandbox.write(sandbox.home().join(folder).join("projects/p/s.jsonl"), lines(id));
    }
    let (elsewhere, projects) =
        (sandbox.write("elsewhere/s.jsonl", lines("e")), sandbox.home().join(".claude/projects"));
    for (name, target) in
        [("linked", elsewhere.parent().unwrap()), ("again", elsewhere.parent().unwrap()), ("loop", &projects)]
    {
        std::os::unix::fs::symlink(target, projects.join(name)).unwrap();
    }
    assert_eq!(spent(&sandbox), (5, 5_000));
    assert_eq!(by(&sandbox, "account", "calls").as_object().unwrap().len(), 4);
}

#[test]
fn compressed_rollouts_count_once() {
    let sandbox = holding("codex-rollouts/resume-fork");
    for (index, path) in transcripts(&sandbox).iter().enumerate() {
        let bytes = fs::read(path).unwrap();
        let frames = bytes
            .chunks(7_000)
            .map(|part| ruzstd::encoding::compress_to_vec(part, ruzstd::encoding::CompressionLevel::Fastest));
        fs::write(path.with_extension("jsonl.zst"), frames.collect::<Vec<_>>().concat()).unwrap();
        if index == 0 {
            fs::remove_file(path).unwrap();
        }
    }
    assert_eq!(spent(&sandbox), (6, 135_450));
}

#[test]
fn older_rollouts_that_have_only_counters() {
    let without = |name: &str, field: &str| {
        let sandbox = holding(name);
        for path in transcripts(&sandbox) {
            let text = fs::read_to_string(&path).unwrap().replace(field, "unknown");
            fs::write(path, text).unwrap();
        }
        spent(&sandbox)
    };
    for (name, bill) in
        [("legacy-replay", (8, 100_850)), ("resume-fork", (6, 135_450)), ("waits", (8, 348_360))]
    {
        assert_eq!(without(&format!("codex-rollouts/{name}"), "token_usage_record"), bill, "{name}");
    }
    assert_eq!(without("reader-cases/codex-fork-replay", "turn_id"), (4, 55_020));
    assert_eq!(without("reader-cases/codex-fork-replay", "forked_from_id"), (4, 55_020));
}

#[test]
fn compactions_sleeps_and_subagent_types() {
    let overall = |name, figure: &str| report(&holding(name), &[])["overall"][figure].clone();
    assert_eq!(overall("claude-transcripts/auto_compact", "compactions"), 1);
    assert_eq!(overall("codex-rollouts/remote-compaction", "compactions"), 1);
    assert_eq!(overall("codex-rollouts/waits", "foreground_sleeps"), 4);
    let types = by(&holding("claude-transcripts/background_fork"), "agent_type", "calls");
    assert_eq!(types, json!({"(main)": 4, "fork": 3, "general-purpose": 3}));
    assert_eq!(
        by(&holding("reader-cases/advisor-iterations"), "model", "total"),
        json!({"claude-sonnet-4-6": 126_842, "claude-opus-4-7": 66_500})
    );
}
