//! Codex's running totals, which forks and reverts inherit and the client sends again.

use serde_json::{Value, json};

use super::settled;
use crate::support::Sandbox;

fn line(millisecond: i64, kind: &str, payload: Value) -> String {
    let time = jiff::Timestamp::from_millisecond(1_792_454_400_000 + millisecond).unwrap().to_string();
    format!("{{\"timestamp\":\"{time}\",\"type\":\"{kind}\",\"payload\":{payload}}}\n")
}

fn meta(at: i64, payload: Value) -> String {
    line(at, "session_meta", payload)
}

fn counter(at: i64, total: u64, last: u64) -> String {
    let info =
        json!({"total_token_usage": {"input_tokens": total}, "last_token_usage": {"input_tokens": last}});
    line(at, "event_msg", json!({"type": "token_count", "info": info}))
}

fn record(at: i64, thread: &str, tokens: u64) -> String {
    let payload =
        json!({"thread_id": thread, "response_id": format!("r{at}"), "usage": {"input_tokens": tokens}});
    line(at, "token_usage_record", payload)
}

/// The total, which must be the same whichever file is read first.
#[track_caller]
fn total(rollouts: &[&[String]]) -> u64 {
    let [forward, backward] = [false, true].map(|reversed| {
        let sandbox = Sandbox::new();
        for (index, lines) in rollouts.iter().enumerate() {
            let name = format!(".codex/sessions/rollout-{}.jsonl", if reversed { 9 - index } else { index });
            sandbox.write(sandbox.home().join(name), lines.concat());
        }
        settled(&sandbox).1
    });
    assert_eq!(forward, backward);
    forward
}

/// Thread `a`, which spends 1,000 and then 2,000.
fn parent(with_records: bool) -> Vec<String> {
    let record = |at, tokens| if with_records { record(at, "a", tokens) } else { String::new() };
    let (first, second) = (counter(5_000, 1_000, 1_000), counter(9_000, 3_000, 2_000));
    vec![meta(0, json!({"id": "a"})), record(4_000, 1_000), first, record(8_000, 2_000), second]
}

fn fork() -> String {
    meta(50_000, json!({"id": "b", "forked_from_id": "a"}))
}

#[test]
fn a_fork_or_a_revert_may_open_by_repeating_the_count_it_inherits() {
    let revert = meta(50_000, json!({"id": "a"}));
    for (opening, thread) in [(fork(), "b"), (revert, "a")] {
        for (reached, last) in [(1_000, 1_000), (3_000, 2_000)] {
            let (repeat, own) = (counter(55_000, reached, last), counter(59_000, reached + 4_000, 4_000));
            let recorded = [opening.clone(), repeat.clone(), record(58_000, thread, 4_000), own.clone()];
            assert_eq!(total(&[&parent(true), &recorded]), 7_000);
            assert_eq!(total(&[&parent(true), &recorded[..2]]), 3_000, "no call ever finished");
            assert_eq!(total(&[&parent(false), &[opening.clone(), repeat, own]]), 7_000);
        }
    }
    let orphan =
        [fork(), counter(55_000, 3_000, 2_000), record(58_000, "b", 2_000), counter(59_000, 5_000, 2_000)];
    assert_eq!(total(&[&orphan]), 2_000);
    let after_compaction = [fork(), counter(55_000, 3_000, 0), counter(59_000, 7_000, 4_000)];
    assert_eq!(total(&[&after_compaction]), 4_000);
}

#[test]
fn a_forks_own_counters_count() {
    let same_size = [fork(), counter(55_000, 5_000, 2_000), counter(59_000, 7_000, 2_000)];
    assert_eq!(total(&[&parent(false), &same_size]), 7_000);
    let upgraded = [&same_size[..], &[record(90_000, "b", 500), counter(91_000, 7_500, 500)]].concat();
    assert_eq!(total(&[&parent(false), &upgraded]), 7_500);
    let unrelated = [meta(50_000, json!({"id": "c"})), counter(55_000, 1_000, 1_000)];
    assert_eq!(total(&[&parent(false), &unrelated]), 4_000);
}

#[test]
fn a_replay_may_stall() {
    let replayed = meta(50_000, json!({"id": "a"}));
    for (first, second) in [(50_000, 51_200), (53_000, 56_000)] {
        let counters =
            [counter(first, 1_000, 1_000), counter(second, 3_000, 2_000), counter(85_000, 7_000, 4_000)];
        assert_eq!(total(&[&parent(false), &[&[fork(), replayed.clone()], &counters[..]].concat()]), 7_000);
    }
    // With the parent gone, the age of a turn's id still tells whose it is.
    let id = |age: u8| format!("01a1592e-c60{age}-7000-8000-000000000000");
    let turn = |at, age| line(at, "turn_context", json!({"turn_id": id(age)}));
    let opening = meta(0, json!({"id": id(2), "forked_from_id": id(0)}));
    let orphan =
        [opening, turn(2_000, 1), counter(4_000, 1_000, 1_000), turn(4_001, 3), counter(4_002, 5_000, 4_000)];
    assert_eq!(total(&[&orphan]), 4_000);
}

#[test]
fn a_subagent_with_no_history_keeps_its_quick_first_calls() {
    let spawned = json!({"thread_spawn": {"parent_thread_id": "a"}});
    let subagent = |kind: &Value, first: i64| {
        let opening = meta(0, json!({"id": "b", "source": {"subagent": kind}}));
        total(&[&[opening, counter(first, 1_000, 1_000), counter(first + 800, 3_000, 2_000)]])
    };
    assert_eq!(subagent(&json!("review"), 20), 3_000);
    assert_eq!(subagent(&spawned, 300), 3_000);
    assert_eq!(subagent(&spawned, 1), 2_000, "written with the first line, so replayed");
}
