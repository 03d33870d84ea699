use std::fs;
use std::ops::ControlFlow;
use std::path::Path;

use tokenstile::amount::Tokens;
use tokenstile::host::{Host, ToolCall};
use tokenstile::meter::follow::{Meter, Progress, Tally, rollout};
use tokenstile::meter::history::{Buffer, Findings, History};
use tokenstile::meter::{latest, queue};

use super::{fixtures, fuzz};
use crate::support::Sandbox;

/// The recorded files of one host, each cut to its first line and a dozen more, so that mutations meet.
fn corpus(host: Host) -> Vec<Vec<u8>> {
    let mut corpus = Vec::new();
    for file in walkdir::WalkDir::new(fixtures()).min_depth(4).sort_by_file_name().into_iter().flatten() {
        let name = file.file_name().to_string_lossy();
        if name.contains(".jsonl") && name.starts_with("rollout-") == (host == Host::Codex) {
            let bytes = fs::read(file.path()).unwrap();
            let lines: Vec<_> = bytes.split_inclusive(|byte| *byte == b'\n').collect();
            corpus.extend(lines[1..].chunks(12).map(|chunk| [lines[0], &chunk.concat()].concat()));
        }
    }
    corpus
}

/// What the hooks' meter and the ledger's reader make of a file that grows through `versions`.
pub fn read(host: Host, file: &Path, versions: &[&[u8]]) -> (Tokens, Findings) {
    let mut meter = Meter::open(&file.with_file_name("index"), Tally::default()).unwrap();
    let (mut history, mut counted) = (History::new(host), Vec::new());
    for version in versions {
        fs::write(file, version).unwrap();
        // The findings hold the file's time.
        fs::File::open(file).and_then(|file| file.set_modified(std::time::UNIX_EPOCH)).unwrap();
        assert_eq!(meter.read(file, |call: &ToolCall| call.key(), &mut counted).unwrap(), Progress::CaughtUp);
        history.update(file, &mut Buffer::default(), |_| ControlFlow::Continue(())).unwrap();
    }
    (counted.iter().map(|call| call.charge).sum(), history.findings)
}

fn readers_agree_with_themselves(host: Host, name: &str) {
    let dir = tempfile::tempdir().unwrap();
    let (file, mut charged) = (dir.path().join(name), 0);
    fuzz(&format!("{host}-transcripts"), 400, &corpus(host), |input, random| {
        // Both readers must end where they would have if the file had been there whole.
        let input = [input, b"\n"].concat();
        let (first, rest) = input.split_at(random.usize(..input.len()));
        // A last line that is whole JSON is rightly read, although junk may yet follow it.
        let first = if first.trim_ascii_end().ends_with(b"}") && rest[0] != b'\n' { b"" } else { first };
        let mut in_pieces = read(host, &file, &[first, &input]);
        let whole = read(host, &file, &[&input]);
        // A malformed line may be passed over whole, and yet be counted as damaged when it comes in two.
        let line_start = memchr::memrchr(b'\n', first).map_or(0, |newline| newline + 1);
        let cut_line = input[line_start..].split(|byte| *byte == b'\n').next().unwrap();
        if serde_json::from_slice::<serde::de::IgnoredAny>(cut_line).is_err() {
            in_pieces.1.damaged_lines = whole.1.damaged_lines;
        }
        assert_eq!(in_pieces, whole);
        let stored = postcard::to_stdvec(&whole.1).unwrap();
        assert_eq!(postcard::from_bytes::<Findings>(&stored).unwrap(), whole.1);
        charged += u32::from(!whole.0.is_zero());

        let _ = (latest::latest(&file), latest::last_words(&file), latest::first_context(&file));
        let _ = (latest::was_told(&file, "work"), latest::prompts_despite_blocks(&file));
        let _ = (queue::last_request(&file), queue::enqueued(&file, 0, "work"));
        let _ = (rollout::thread(&file), rollout::permissions(&file), rollout::running_commands(&file));
        let _ = (rollout::is_idle(&file), rollout::reply_holding(&file, "call_1", |call| call.key()));
    });
    assert!(charged > 100, "{charged}");
}

#[test]
fn a_claude_transcript_reads_the_same_in_pieces() {
    readers_agree_with_themselves(Host::Claude, "session.jsonl");
}

#[test]
fn a_codex_rollout_reads_the_same_in_pieces() {
    readers_agree_with_themselves(Host::Codex, "rollout-a.jsonl");
}

/// Every report over the sandbox's transcripts succeeds.
pub fn assert_reports(sandbox: &Sandbox) {
    for report in [
        "usage --all --json --by week,month,wake,agent",
        "usage --all",
        "usage --success",
        "usage --all --html page.html",
        "replay --all --cap 1M",
    ] {
        let output = sandbox.tokenstile(&report.split(' ').collect::<Vec<_>>()).output().unwrap();
        assert!(output.status.success(), "{report}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn reports_add_up_whatever_the_readers_found() {
    for (host, place) in
        [(Host::Claude, "claude/projects/p/#.jsonl"), (Host::Codex, "home/.codex/sessions/rollout-#.jsonl")]
    {
        let corpus = corpus(host);
        fuzz(&format!("{host}-reports"), 3, &corpus, |input, random| {
            let sandbox = Sandbox::new();
            sandbox.write(place.replace('#', "first"), input);
            for number in 0..40 {
                sandbox
                    .write(place.replace('#', &number.to_string()), super::mutate::mutation(&corpus, random));
            }
            assert_reports(&sandbox);
        });
    }
}
