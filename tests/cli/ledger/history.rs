//! The history outlives the transcripts, and survives its own mishaps.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::{at, by, fixture, holding, prompt, report, spent};
use crate::support::{Message, Sandbox};

fn end_session(sandbox: &Sandbox, session: &str) {
    let output = sandbox.hook(&sandbox.payload(session, "SessionEnd", json!({"reason": "other"})));
    assert_eq!((output.code, &output.json), (Some(0), &None), "{output:?}");
}

fn delete_transcripts(sandbox: &Sandbox) {
    fs::remove_dir_all(sandbox.claude_config().join("projects")).unwrap();
}

#[test]
fn a_session_is_recorded_as_it_ends_and_none_of_its_text_is() {
    let sandbox = Sandbox::new();
    let main = sandbox.main_transcript("s");
    main.append_raw(prompt("s", 0, "SECRET words"));
    main.append(Message::new("one", 1_000, 1).tool("t", "Bash", json!({"command": "sleep 30; echo SECRET"})));
    sandbox.agent_transcript("s", "a").append(Message::new("two", 2_000, 2));
    end_session(&sandbox, "s");
    main.append(Message::new("resumed", 4_000, 4));
    end_session(&sandbox, "s");
    delete_transcripts(&sandbox);
    fs::remove_dir_all(sandbox.tokenstile_home().join("sessions")).unwrap();

    for _ in 0..2 {
        for file in walkdir::WalkDir::new(sandbox.tokenstile_home().join("ledger")).into_iter().flatten() {
            let text = String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default()).into_owned();
            assert!(!text.contains("SECRET"), "{file:?}");
            assert_eq!(file.path().metadata().unwrap().permissions().mode() & 0o077, 0, "{file:?}");
        }
        assert_eq!(spent(&sandbox), (3, 7_007));
    }
    assert!(by(&sandbox, "run", "calls").as_object().unwrap().keys().all(|run| run.starts_with("run-")));
}

#[test]
fn the_hook_and_a_report_may_each_see_part_of_a_session() {
    let sandbox = Sandbox::new();
    let main = sandbox.main_transcript("s");
    main.append(Message::new("one", 1_000, 0));
    end_session(&sandbox, "s");
    assert_eq!(spent(&sandbox), (1, 1_000));
    // As the client does when it drops earlier lines at a compaction.
    sandbox.write(&main.path, main.lines(&Message::new("two", 2_000, 0)));
    end_session(&sandbox, "s");
    sandbox.write(&main.path, main.lines(&Message::new("six", 4_000, 0)));
    assert_eq!(spent(&sandbox), (3, 7_000));
}

#[test]
fn an_account_that_a_hook_met_is_read_from_then_on() {
    let sandbox = Sandbox::new();
    sandbox.main_transcript("s").append(Message::new("one", 1_000, 0));
    end_session(&sandbox, "s");
    sandbox.main_transcript("killed").append(Message::new("two", 2_000, 0));
    assert_eq!(spent(&sandbox.without_env("CLAUDE_CONFIG_DIR")), (2, 3_000));
}

#[test]
fn unreadable_files_are_named_and_the_rest_is_reported() {
    let sandbox = holding("claude-transcripts/plain");
    let project = sandbox.claude_config().join("projects/p");
    fs::create_dir_all(project.join("folder.jsonl")).unwrap();
    std::os::unix::fs::symlink("nowhere", project.join("dangling.jsonl")).unwrap();
    assert!(sandbox.command("mkfifo").arg(project.join("pipe.jsonl")).status().unwrap().success());
    sandbox.write(project.join("garbage.jsonl"), b"\xff\xfe not json\n");
    sandbox.write(sandbox.home().join(".codex/sessions/rollout-bad.jsonl.zst"), "not zstd");
    for _ in 0..2 {
        let output = sandbox.tokenstile(&["usage", "--all"]).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        for name in ["folder.jsonl", "dangling.jsonl", "pipe.jsonl", "garbage.jsonl", "rollout-bad.jsonl.zst"]
        {
            assert!(stderr.contains(name), "{name} in {stderr}");
        }
        assert_eq!(spent(&sandbox), (3, 63_306));
    }
}

#[test]
fn damage_to_the_history_costs_only_the_damaged_part() {
    let sandbox = Sandbox::new();
    for session in ["a", "b", "c"] {
        sandbox.main_transcript(session).append(Message::new(session, 1_000, 0));
        report(&sandbox, &[]);
    }
    ["a", "c"].iter().for_each(|session| fs::remove_file(sandbox.transcript(session)).unwrap());
    let path = sandbox.tokenstile_home().join("ledger/history");
    let mut bytes = fs::read(&path).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&path, bytes).unwrap();
    let repaired = report(&sandbox, &[]);
    assert!(repaired["warnings"][0].as_str().unwrap().contains("history.damaged"));
    assert_eq!(repaired["total"], 3_000);
    assert_eq!(report(&sandbox, &[])["warnings"], json!([]));
}

#[test]
fn a_newer_history_is_left_alone_and_an_unwritable_one_is_said_so() {
    let sandbox = holding("claude-transcripts/plain");
    let path = sandbox.write("tokenstile/ledger/history", b"\xfftsbook\x03 later");
    let output = sandbox.tokenstile(&["usage"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("newer tokenstile") && !output.status.success());
    assert_eq!(fs::read(&path).unwrap(), b"\xfftsbook\x03 later");

    fs::remove_file(&path).unwrap();
    fs::remove_file(path.with_extension("lock")).unwrap();
    fs::create_dir(path.with_extension("lock")).unwrap();
    let report = report(&sandbox, &[]);
    assert!(report["warnings"][0].as_str().unwrap().starts_with("cannot save"));
    assert_eq!(report["total"], 63_306);
}

#[test]
fn the_history_does_not_grow_with_the_number_of_reports() {
    let sandbox = Sandbox::new();
    let main = sandbox.main_transcript("s");
    main.append_raw(
        (0..3_000)
            .map(|n| main.lines(&Message::new(&format!("m{n}"), 1_000, 0).at(&at(n))))
            .collect::<String>(),
    );
    let size = || fs::metadata(sandbox.tokenstile_home().join("ledger/history")).unwrap().len();
    report(&sandbox, &[]);
    let first = size();
    for n in 1..=12 {
        main.append(Message::new(&format!("later{n}"), 1_000, 0));
        assert_eq!(spent(&sandbox).0, 3_000 + n);
    }
    assert!(size() < first * 7, "{} against {first}", size());
}

#[test]
fn reports_at_the_same_time_agree() {
    let sandbox = holding("claude-transcripts/parallel_subagents");
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(spent(&sandbox), (13, 272_391)));
        }
    });
    delete_transcripts(&sandbox);
    assert_eq!(spent(&sandbox), (13, 272_391));
}

#[test]
fn another_folder_can_be_read_without_joining_the_history() {
    let sandbox = holding("claude-transcripts/plain");
    assert_eq!(
        report(&sandbox, &["--from", fixture("codex-rollouts/waits").to_str().unwrap()])["total"],
        348_360
    );
    assert_eq!(spent(&sandbox), (3, 63_306));
}

/// The format names no fields, so this fails if a stored type changes without a new version.
#[test]
fn a_history_in_format_1_still_reads() {
    let sandbox = Sandbox::new();
    sandbox.write("tokenstile/ledger/history", fs::read(fixture("ledger/history-1")).unwrap());
    assert_eq!(report(&sandbox, &[])["warnings"], json!([]));
    insta::assert_snapshot!(
        "format_1",
        super::stdout(&sandbox, &["usage", "--all", "--csv", "--by", "seat,agent,wake,model"])
    );
}
