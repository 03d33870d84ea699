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
