use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use super::{SESSION, figure, session};
use crate::support::{Message, Sandbox};

#[test]
fn every_recorded_case_meters_to_its_recoverable_total() {
    let cases: Vec<_> =
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/claude-transcripts"))
            .unwrap()
            .map(|case| case.unwrap().path())
            .filter(|case| case.is_dir())
            .collect();
    assert_eq!(cases.len(), 9);
    for (case, hooked) in cases.iter().flat_map(|case| [(case, true), (case, false)]) {
        let truth: Value = serde_json::from_slice(&fs::read(case.join("truth.json")).unwrap()).unwrap();
        let sandbox = Sandbox::new().env("CLAUDE_CONFIG_DIR", case);
        let used = truth["billed_by_session"].as_object().unwrap().keys().map(|session| {
            let transcript = Path::new(case).join(format!("projects/-home-user-project/{session}.jsonl"));
            if hooked {
                sandbox.hook(&sandbox.payload(session, "Stop", json!({"transcript_path": transcript})));
            }
            sandbox.status(session)["used"].as_u64().unwrap()
        });
        assert_eq!(json!(used.sum::<u64>()), truth["recoverable"]["total"], "{}", case.display());
    }
}

#[test]
fn a_transcript_that_arrives_in_pieces_counts_each_call_once() {
    let sandbox = session("none");
    let transcript = sandbox.main_transcript(SESSION);
    let reply = |n: u64| {
        Message::new(&format!("m{n}"), 1_000 * n, 5).tool("a", "Bash", json!({})).tool(
            "b",
            "Bash",
            json!("é"),
        )
    };
    let bytes = (1..=6).map(|n| transcript.lines(&reply(n))).collect::<String>().into_bytes();
    let (mut random, mut rest, mut seen) = (fastrand::Rng::with_seed(3), &bytes[..], 0);
    while !rest.is_empty() {
        let piece = rest.split_off(..random.usize(1..=rest.len().min(600))).unwrap();
        transcript.append_raw(piece);
        let used = figure(&sandbox, "used");
        assert!(used >= seen);
        seen = used;
    }
    assert_eq!(seen, 20_100 + 21_030);
}

#[test]
fn a_torn_line_or_a_lost_newline_hides_no_call() {
    let sandbox = session("none");
    let transcript = sandbox.main_transcript(SESSION);
    let line = |id: &str| transcript.lines(&Message::new(id, 10_000, 0));
    let torn_result = r#"{"message":{"role":"user","content":[{"tool_use_id":"t","content":"ha"#;
    transcript.append_raw(&line("torn")[..200]).append_raw(line("m1"));
    transcript.append_raw(line("m2").trim_end()).append_raw(line("m3"));
    transcript.append_raw(torn_result).append_raw(line("m4"));
    assert_eq!(figure(&sandbox, "used"), 60_100);
}

#[test]
fn a_replaced_shrunk_or_deleted_transcript_keeps_what_was_spent() {
    let sandbox = session("none");
    let transcript = sandbox.main_transcript(SESSION);
    let line = |id: &str| transcript.lines(&Message::new(id, 10_000, 0));
    transcript.append_raw(line("m1") + &line("m2"));
    assert_eq!(figure(&sandbox, "used"), 40_100);

    fs::rename(sandbox.write("next", line("m2") + &line("m3")), &transcript.path).unwrap();
    assert_eq!(figure(&sandbox, "used"), 50_100, "replaced");
    fs::write(&transcript.path, line("m4")).unwrap();
    assert_eq!(figure(&sandbox, "used"), 60_100, "shrunk");
    fs::write(&transcript.path, line("m5").replace("2.1.358", "2.1.359") + &line("m4")).unwrap();
    assert_eq!(figure(&sandbox, "used"), 70_100, "rewritten in place");
    fs::remove_file(&transcript.path).unwrap();
    assert_eq!(figure(&sandbox, "used"), 70_100, "deleted");
}

#[test]
fn a_long_history_is_read_in_bounded_pieces() {
    let sandbox = session("none");
    let transcript = sandbox.main_transcript(SESSION);
    let lines: String =
        (0..10_000).map(|n| transcript.lines(&Message::new(&format!("n{}", n % 5_000), 2_000, 1))).collect();
    transcript.append_raw(lines);
    assert_eq!(figure(&sandbox, "used"), 20_100 + 5_000 * 2_001);
}
