//! The smallest form of each input that fuzzing has found a fault with.

use tokenstile::host::Host;

use super::transcripts::read;

#[test]
fn a_half_written_line_that_opens_with_a_whole_object_is_one_line() {
    let dir = tempfile::tempdir().unwrap();
    let line = b"{\"type\":\"assistant\"},\"message\":{\"usage\":{}}}\n";
    for (host, name) in [(Host::Claude, "a.jsonl"), (Host::Codex, "rollout-a.jsonl")] {
        let file = dir.path().join(name);
        assert_eq!(read(host, &file, &[&line[..25], line]), read(host, &file, &[line]));
    }
}

#[test]
fn a_stray_bracket_in_a_half_written_line_does_not_lose_its_call() {
    let file = tempfile::tempdir().unwrap();
    let file = file.path().join("a.jsonl");
    let head = r#"{"message":{"id":"m","role":"assistant","content":[{"text":}}}]junk"#;
    let tail = r#"],"stop_reason":"end_turn","usage":{"input_tokens":7}},"type":"assistant"}"#;
    let line = format!("{head}{tail}\n");
    let whole = read(Host::Claude, &file, &[line.as_bytes()]);
    assert_eq!(whole.1.threads[0].calls.len(), 1);
    assert_eq!(read(Host::Claude, &file, &[head.as_bytes(), line.as_bytes()]), whole);
}
