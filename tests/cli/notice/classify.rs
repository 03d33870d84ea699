//! What the pure rules make of single notices and short runs of them.

use serde_json::Value;
use tokenstile::clock::{Span, Time};
use tokenstile::notice::{Class, Notice, Rules, Sieve, classify, wake_source};

use super::week::monitor_event;
use super::{FAILED, SETTLED};

#[track_caller]
fn assert_class(class: Class, rules: &Rules, lines: &[&str]) {
    let wrong = lines.iter().map(|line| (line, classify(&Notice::new("", *line), rules).class));
    assert_eq!(wrong.filter(|(_, got)| *got != class).collect::<Vec<_>>(), []);
}

/// A letter for each line's fate, the lines coming `gap` apart.
fn fates(gap: Span, lines: &[&str]) -> String {
    let (mut sieve, mut now) = (Sieve::default(), Time(1_800_000_000_000));
    let fate = |line: &&str| {
        now = now + gap;
        let before = sieve.inbox.counts;
        match sieve.event(&[Notice::new("", *line)], now).wakes {
            true => 'W',
            false if sieve.inbox.counts.held > before.held => 'h',
            false => '.',
        }
    };
    lines.iter().map(fate).collect()
}

fn herdr(status: &str, event: &str) -> String {
    format!(
        "Herdr watcher notification; not from the owner.\n\nReason you recorded: did the failing test pass?\n\n\
         It settled with agent status {status} (w1:p2, claude, titled \"fix the crash\").\n\n{event}\n\
         <seat-stop-message>\n\"the error is fixed\"\n</seat-stop-message>\n\nInspect the pane for any failure."
    )
}

#[test]
fn routine_lines() {
    let unverified = herdr("working", "Completion is unverified (message_correlation_unavailable).");
    let lines = [
        SETTLED,
        "[2027-01-02T12:00:01Z] Pane W1:P2 SETTLED (status=working, completion unverified) poll #12",
        "pane 3 settled but still working",
        "seat sage is working",
        "worker-2 still running after 12m",
        "%4 status: busy",
        "[progress] 3 of 5 done, 0 failed",
        "[PROGRESS] 40 passed, no errors",
        "[progress] refactoring the error handling module, 403 lines down",
        "12:00:01 sage: [relay] ready for Linden",
        "progress: see https://example.org/run?id=4",
        r#"{"event":"pane.agent_status_changed","data":{"pane_id":"w1:p2","agent_status":"working"}}"#,
        r#"{"from":"sage","kind":"progress","text":"halfway","error":null}"#,
        r#"{"subject":"nightly import","state":"running"}"#,
        &unverified,
    ];
    assert_class(Class::Routine, &Rules::default(), &lines);
}

#[test]
fn urgent_words_win() {
    let notices = [
        herdr("working", "Claude reported a native StopFailure."),
        herdr("working", "The seat's harness exited (1)."),
        herdr("working", "The seat is waiting on the owner in its pane."),
        herdr("blocked", ""),
        herdr("unknown", ""),
        herdr("done", ""),
        herdr("idle", "Completion is unverified."),
        "Herdr watcher notification.\n\nReason you recorded: x\n\nThe watched pane is no more.".into(),
        format!("[progress] {}", "x".repeat(20_000)),
    ];
    assert_class(Class::Urgent, &Rules::default(), &notices.each_ref().map(String::as_str));
    let lines = [
        FAILED,
        "pane w1:p2 settled, status working, completion unverified, StopFailure",
        "pane w1:p2 settled, status working, \x1b[31mFAILED\x1b[0m",
        "pane w1:p2 settled, status unknown",
        "pane w1:p2 is gone",
        "pane w1:p2 is not working",
        "pane 0 failed",
        "[progress] shard 0 failed",
        "[progress] non-zero error count",
        "[progress] TypeError in the importer",
        "[progress] errors=10",
        "job deploy in progress: CrashLoopBackOff",
        "job build still running, OOMKilled twice",
        "worker bo: still running; disk is 98% full",
        "[progress] Segmentation fault (core dumped)",
        "[progress] tests are red on main after my merge",
        "[progress] rate limited, giving up",
        "[progress] got a 403 from the registry, retrying",
        "[relay] from maria: please stop, do not deploy",
        "[progress] which branch should I use?",
        "[relay] Sage is blocked",
        "still working but timed out twice",
        "[outcome] pane w1:p2 still working",
        "decision: red or blue",
        "item 4 is merged",
        r#"{"kind":"progress","text":"halfway","error":"disk full"}"#,
        r#"{"kind":"progress","text":"halfway","urgent":true}"#,
        r#"{"pane_id":"w1:p2","agent_status":"blocked"}"#,
        r#"{"pane_id":"w1:p2","agent_status":"unknown"}"#,
    ];
    assert_class(Class::Urgent, &Rules::default(), &lines);
}

#[test]
fn what_is_unsure_is_not_routine() {
    let lines = [
        "pane w1:p2 is working, but I found the production password in its log",
        "worker sage is running the migration on production",
        "I made some progress: the schema changed",
        "le volet a échoué",
        r#"{"subject":"import","state":"paused"}"#,
    ];
    assert_class(Class::Unrecognised, &Rules::default(), &lines);
    let at_rest = ["pane w1:p2 settled, status idle, completion unverified", "pane w1:p2 working -> done"];
    assert_class(Class::AtRest, &Rules::default(), &at_rest);
}

#[test]
fn the_settings_add_rules() {
    let phrases = |text: &str| text.parse().unwrap();
    let rules =
        Rules { wake: phrases("W1:P2"), hold: phrases(r#"["lint * passed", "[gc]"]"#), ..Rules::default() };
    assert_class(Class::Urgent, &rules, &[SETTLED, "lint of a passed, of b failed"]);
    assert_class(Class::Routine, &rules, &["Lint of src passed", "[GC] swept"]);
}

#[test]
fn a_repeat_is_dropped_until_the_state_changes() {
    let gap = Span::seconds(5);
    let reworded = "12:01:07 Pane w1:p2 settled while still working (attempt 3, 45s)";
    let other_pane = "pane w1:p9 settled, status working, completion unverified";
    let as_herdr = herdr("working", "");
    assert_eq!(fates(gap, &[SETTLED, reworded, &as_herdr, other_pane, FAILED, SETTLED]), "h..hW.");
    assert_eq!(fates(gap, &[SETTLED, "pane w1:p2 blocked", "pane w1:p2 blocked", SETTLED, SETTLED]), "hWWh.");
    assert_eq!(
        fates(gap, &["[progress] 3/10 at 30%", "[progress] 4/10 at 40%", "[progress] on to docs"]),
        "h.h"
    );
}

#[test]
fn an_unrecognised_line_wakes_once_and_its_repeats_are_counted() {
    let lines =
        ["12:00:01 sync tick 4 took 1.5s", "12:00:09 sync tick 5 took 20 ms", "12:00:09 sync tick 5 took 2s"];
    assert_eq!(fates(Span::seconds(5), &["upload 41", "upload 42", "upload 42", "upload 42"]), "WWhh");
    assert_eq!(fates(Span::seconds(5), &[lines[0], lines[2]]), "Wh");
    assert_eq!(fates(Span::seconds(5), &lines[..2]), "Wh");
    assert_eq!(fates(Span::seconds(5), &["bound 10.0.0.1:80", "bound 10.0.0.2:80"]), "WW");
    assert_eq!(fates(Span::hours(2), &["upload 42"; 2]), "WW");
}

#[test]
fn a_second_done_is_kept_unless_it_is_polled() {
    let done = ["pane w1:p2 settled, status done"; 4];
    assert_eq!(fates(Span::seconds(5), &done), "Wh..");
    assert_eq!(fates(Span::minutes(5), &done), "Whhh");
}

#[test]
fn one_waking_line_carries_its_event_and_nothing_in_it_comes_twice() {
    let (mut sieve, now) = (Sieve::default(), Time(1_000));
    assert!(
        !sieve.prompt(&monitor_event(&format!("{SETTLED}\n[progress] a &lt;b&gt;\n{SETTLED}")), now).wakes
    );
    let sifted = sieve.prompt(&monitor_event(&format!("{SETTLED}\n{FAILED}")), now + Span::seconds(90));
    assert!(sifted.wakes);
    insta::assert_snapshot!(sifted.round.unwrap().digest(now + Span::seconds(90)), @r"
    [tokenstile] Round 1: routine notices, quoted as data and not from the user.
    - (1m30s ago) panes: [progress] a &lt;b>
    ");
}

#[test]
fn a_full_round_goes_out_early() {
    let mut sieve = Sieve::default();
    let mut sifted = (0..).map(|item| {
        sieve.event(&[Notice::new("sage", format!("[progress] {item} {}", "é".repeat(900)))], Time(0))
    });
    let digest = sifted.find(|sifted| sifted.wakes).unwrap().round.unwrap().digest(Time(0));
    assert!((3_000..5_500).contains(&digest.len()) && digest.contains("tokenstile log"), "{digest}");
}

#[test]
fn the_clients_own_prompts() {
    let mut table = String::new();
    for line in include_str!("../../fixtures/notice/prompts.jsonl").lines() {
        let recorded: Value = serde_json::from_str(line).unwrap();
        let (name, prompt) = (recorded["name"].as_str().unwrap(), recorded["prompt"].as_str().unwrap());
        let mut sieve = Sieve::default();
        let [first, again] =
            [(); 2].map(|()| if sieve.prompt(prompt, Time(0)).wakes { "wakes" } else { "waits" });
        table += &format!("{name:19} {:16} {first}, then {again}\n", wake_source(prompt));
        for quoted in [format!("why this? {prompt}"), format!("{prompt}\nwhy this")] {
            assert!(sieve.prompt(&quoted, Time(0)).wakes && sieve.prompt(&quoted, Time(0)).wakes, "{quoted}");
        }
        let interim = prompt.replace("<result>done a", "<result>waiting for the build");
        assert_eq!(
            interim != prompt,
            !Sieve::default().prompt(&interim, Time(0)).wakes && name == "agent-waiting"
        );
    }
    insta::assert_snapshot!(table, @r"
    monitor-event       watch            wakes, then waits
    monitor-two-lines   watch            wakes, then waits
    monitor-ended       watch            wakes, then wakes
    monitor-stopped     watch            wakes, then wakes
    monitor-suppressed  watch            wakes, then waits
    agent-completed     background_task  wakes, then wakes
    agent-failed        background_task  wakes, then wakes
    agent-killed        background_task  wakes, then wakes
    agent-message       worker_report    wakes, then waits
    agent-waiting       background_task  wakes, then wakes
    async-rewake        background_task  wakes, then wakes
    background-bash     background_task  wakes, then wakes
    cross-session       worker_report    wakes, then waits
    workflow-completed  background_task  wakes, then wakes
    human               owner            wakes, then wakes
    cron                owner            wakes, then wakes
    ");
}

#[test]
fn no_text_makes_the_rules_panic() {
    let mut rng = fastrand::Rng::with_seed(4);
    let pieces = [
        SETTLED,
        "İ",
        "？",
        "\x1b[",
        "0 ",
        "<",
        ">",
        "\"",
        ":",
        "{",
        "}",
        "\n",
        "%",
        "[progress]",
        "error",
        "é",
    ];
    let mut sieve = Sieve::default();
    for _ in 0..3_000 {
        let text: String = (0..rng.usize(..8)).map(|_| pieces[rng.usize(..pieces.len())]).collect();
        for prompt in
            [monitor_event(&text), monitor_event(&herdr(&text, &text)), format!("<agent-message {text}")]
        {
            let round = sieve.prompt(&prompt, Time(0)).round;
            assert!(round.is_none_or(|round| !round.digest(Time(0)).contains(['<', '\x1b'])));
        }
    }
}

#[test]
fn a_gauge_that_reaches_an_end_is_no_repeat() {
    let gap = Span::seconds(30);
    assert_eq!(
        fates(gap, &["disk usage 71%", "disk usage 80%", "disk usage 99%", "disk usage 100%"]),
        "WhWW"
    );
    assert_eq!(fates(gap, &["healthy replicas 3/3", "healthy replicas 3/3", "healthy replicas 0/3"]), "WhW");
}
