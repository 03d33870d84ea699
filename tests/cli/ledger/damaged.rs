//! Files that are torn, cut, repeated or missing.

use std::fs;
use std::time::{Duration, UNIX_EPOCH};

use ruzstd::encoding::{CompressionLevel, compress_to_vec};
use serde_json::{Value, json};

use super::exact::{FORK, PARENT, all_fixtures, transcripts};
use super::{at, by, holding, prompt, report, settled, spent};
use crate::support::{Message, Sandbox};

fn rewrite(sandbox: &Sandbox, change: impl Fn(&[u8]) -> Vec<u8>) {
    transcripts(sandbox).iter().for_each(|path| fs::write(path, change(&fs::read(path).unwrap())).unwrap());
}

fn lines(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    bytes.split_inclusive(|byte| *byte == b'\n')
}

#[test]
fn a_fork_does_not_pay_again_for_what_is_left_of_its_parent() {
    let project = |sandbox: &Sandbox| sandbox.claude_config().join("projects/-home-user-project");
    let case = || holding("claude-transcripts/resume_fork");
    let parent = |sandbox: &Sandbox| project(sandbox).join(format!("{PARENT}.jsonl"));
    let sandbox = case();
    let whole = fs::read_to_string(parent(&sandbox)).unwrap();
    fs::remove_file(parent(&sandbox)).unwrap();
    assert_eq!(settled(&sandbox), (12, 310_278));

    // A side call of the fork's own still shows.
    let fork = project(&sandbox).join(format!("{FORK}.jsonl"));
    let text = fs::read_to_string(&fork).unwrap();
    let models = r#""modelUsage":{"#;
    fs::write(&fork, text.replace(models, &format!(r#"{models}"title":{{"inputTokens":70}},"#))).unwrap();
    fs::remove_dir_all(sandbox.tokenstile_home()).unwrap();
    assert_eq!(settled(&sandbox), (12, 310_348));

    // The parent's file ends at any point before the fork.
    let all: Vec<_> = whole.split_inclusive('\n').collect();
    let counted = |line: &str| line.contains("\"usage\"") || line.contains("cost-state");
    let ends: Vec<_> = (0..all.len()).filter(|end| counted(all[*end])).collect();
    let after_fork = all.iter().rposition(|line| line.contains("\"output_tokens\"")).unwrap();
    for end in ends.into_iter().filter(|end| *end < after_fork) {
        let sandbox = case();
        fs::write(parent(&sandbox), all[..=end].concat()).unwrap();
        let report = report(&sandbox, &[]);
        assert_eq!(report["unitemised"], 0, "cut after line {end}");
        assert!(report["total"].as_u64() >= Some(310_278), "cut after line {end}");
    }
}

#[test]
fn totals_copied_into_a_fork_are_its_parents() {
    let sandbox = holding("claude-transcripts/resume_fork");
    let path = |id| sandbox.claude_config().join(format!("projects/-home-user-project/{id}.jsonl"));
    let [parent, fork] = [PARENT, FORK].map(|id| fs::read_to_string(path(id)).unwrap());
    let totals: String = parent.split_inclusive('\n').filter(|line| line.contains("cost-state")).collect();
    fs::write(path(FORK), totals.replace(PARENT, FORK) + &fork).unwrap();
    assert_eq!(by(&sandbox, "session", "total"), json!({PARENT: 249_055, FORK: 61_223}));
}

#[test]
fn a_file_that_repeats_itself_adds_nothing() {
    for name in all_fixtures() {
        let sandbox = holding(&name);
        let once = report(&holding(&name), &[]);
        rewrite(&sandbox, |bytes| [bytes, b"\n", bytes].concat());
        assert_eq!(report(&sandbox, &[])["days"], once["days"], "{name}");
    }
}

#[test]
fn a_torn_line_or_a_lost_newline_costs_no_whole_record() {
    let counts = |line: &[u8]| String::from_utf8_lossy(line).contains("okens\"");
    for name in all_fixtures() {
        let clean = spent(&holding(&name));
        for seed in 0..3 {
            // Each record with counts follows a torn copy of some line, or a line that lost its newline.
            let sandbox = holding(&name);
            rewrite(&sandbox, |bytes| {
                let (mut random, all) = (fastrand::Rng::with_seed(seed), lines(bytes).collect::<Vec<_>>());
                let mut damaged = Vec::new();
                for line in &all {
                    if counts(line) && seed == 0 {
                        damaged.pop();
                    } else if counts(line) {
                        let torn = random.choice(&all).unwrap();
                        damaged.extend(&torn[..random.usize(..torn.len() - 1)]);
                    }
                    damaged.extend(*line);
                }
                damaged
            });
            assert_eq!(spent(&sandbox), clean, "{name}, seed {seed}");
        }
    }
}

#[test]
fn a_response_torn_at_any_byte_lends_nothing_to_the_next() {
    let sandbox = Sandbox::new();
    let main = sandbox.main_transcript("s");
    let decoy = json!({"type": "assistant", "message": {"usage": {"input_tokens": 5_000_000}}});
    let torn = main.lines(&Message::new("torn", 7_000_000, 0).tool("t", "Write", decoy));
    let cuts = torn.len() as u64 - 2;
    for cut in 1..=cuts {
        let whole = Message::new(&format!("m{cut}"), 1_000, 0).tool("a", "Read", json!({}));
        let torn = &torn[..cut as usize];
        main.append_raw(torn).append(whole.tool("b", "Read", json!({}))).append_raw(format!("{torn}\n"));
    }
    assert_eq!(settled(&sandbox), (cuts, cuts * 1_000));
}

#[test]
fn a_fork_whose_first_line_is_torn_is_not_taken_for_its_parent() {
    let sandbox = holding("codex-rollouts/legacy-replay");
    rewrite(&sandbox, |bytes| [&bytes[..50], b"\n", &bytes[lines(bytes).next().unwrap().len()..]].concat());
    assert_eq!(settled(&sandbox), (8, 100_850));
}

#[test]
fn a_last_line_with_no_newline_counts_what_is_whole() {
    let sandbox = Sandbox::new();
    let main = sandbox.main_transcript("s");
    let line = |id| main.lines(&Message::new(id, 1_000, 0));
    assert_eq!(spent(&sandbox), (0, 0));
    main.append_raw(line("a").trim_end()).append_raw(line("b").trim_end()).append_raw(&line("c")[..90]);
    assert_eq!(settled(&sandbox), (2, 2_000));
    main.append_raw(line("d"));
    assert_eq!(settled(&sandbox), (3, 3_000));
    assert!(report(&sandbox, &[])["warnings"][0].as_str().unwrap().contains("1 damaged line"));
}

#[test]
fn skippable_zstd_frames_are_skipped() {
    let sandbox = holding("codex-rollouts/resume-fork");
    let skip =
        |kind: u8| [&[0x50 + kind, 0x2a, 0x4d, 0x18, kind, 0, 0, 0][..], &vec![7; kind.into()]].concat();
    for path in transcripts(&sandbox) {
        let bytes = fs::read(&path).unwrap();
        let pack = |part| compress_to_vec(part, CompressionLevel::Fastest);
        let frames = [skip(4), pack(&bytes[..999]), skip(0), pack(&bytes[999..]), skip(15)];
        fs::write(path.with_extension("jsonl.zst"), frames.concat()).unwrap();
        fs::remove_file(path).unwrap();
    }
    assert_eq!(settled(&sandbox), (6, 135_450));
    assert_eq!(report(&sandbox, &[])["warnings"], json!([]));
}

#[test]
fn a_call_with_no_time_takes_the_nearest_in_its_file_or_else_the_files_own() {
    let sandbox = Sandbox::new();
    let main = sandbox.main_transcript("s");
    let days = || {
        let report = report(&sandbox, &[]);
        let days = report["days"].as_array().unwrap().iter();
        Value::from_iter(days.map(|day| (day["date"].as_str().unwrap(), day["total"].clone())))
    };
    let undated = main.lines(&Message::new("a", 1_000, 0).at("?")).replace("\"?\"", "null");
    let closing = json!({"type": "cost-state", "modelUsage": {"m": {"inputTokens": 1_050}}});
    main.append_raw(format!("{undated}{closing}\n"));
    let written = UNIX_EPOCH + Duration::from_secs(1_792_454_400 + 3 * 86_400);
    fs::File::open(&main.path).unwrap().set_modified(written).unwrap();
    assert_eq!(days(), json!({"2026-10-23": 1_050}));

    main.append_raw(prompt("s", 0, "go")).append(Message::new("b", 2_000, 0).at(&at(1)));
    let record = json!({"type": "token_usage_record", "payload": {"usage": {"input_tokens": 400}}});
    let later = json!({"timestamp": at(86_400), "type": "world_state", "payload": Value::Null});
    sandbox.write(sandbox.home().join(".codex/sessions/rollout-a.jsonl"), format!("{record}\n{later}\n"));
    assert_eq!(days(), json!({"2026-10-20": 3_050, "2026-10-21": 400}));
    assert_eq!(settled(&sandbox), (3, 3_450));
}
