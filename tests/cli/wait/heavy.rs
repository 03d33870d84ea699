use std::fs;

use rustix::process::Signal;

use super::{listed, outcome, start};
use crate::support::{PrintRun, Sandbox, eventually, process};

fn with_slots(slots: usize) -> Sandbox {
    Sandbox::new().env("TOKENSTILE_HEAVY_SLOTS", slots.to_string())
}

fn heavy(sandbox: &Sandbox, script: &str) -> PrintRun {
    start(sandbox, &["heavy", "--", "sh", "-c", script])
}

#[test]
fn the_job_keeps_its_status_streams_and_signals() {
    let sandbox = with_slots(1);
    let run = |script| outcome(sandbox.command("sh").args(["-c", script]));
    assert_eq!(run("echo in | tokenstile heavy -- sh -c 'cat; echo err >&2; exit 7'"), "7: in\nerr");
    assert_eq!(run("tokenstile heavy echo --timeout x"), "0: --timeout x");
    assert!(run("tokenstile heavy -- no-such-program").starts_with("127: tokenstile: cannot run"));
    assert!(
        run("TOKENSTILE_HEAVY_SLOTS=0 tokenstile heavy true").contains("TOKENSTILE_HEAVY_SLOTS is \"0\"")
    );

    let job = heavy(&sandbox, "trap 'exit 42' TERM; touch started; while :; do sleep 0.05; done");
    eventually("the job to start", || sandbox.path("project/started").exists());
    assert!(run("tokenstile heavy --timeout 0.1 -- touch ran").starts_with("124: "));
    assert!(!sandbox.path("project/ran").exists());
    process::signal(job.pid(), Signal::TERM);
    assert_eq!(job.wait().code, Some(42));
}

#[test]
fn a_nested_job_shares_its_permit_and_a_stale_one_does_not() {
    let sandbox = with_slots(1);
    let nested = heavy(&sandbox, "tokenstile heavy -- tokenstile heavy -- printenv TOKENSTILE_PERMIT").wait();
    assert_eq!((nested.code, &*nested.stderr), (Some(0), ""));
    let _holder = heavy(&sandbox, "exec sleep 600");
    eventually("the permit to be held", || listed(&sandbox, "permits") == ["sh held"]);
    let stale = sandbox.clone().env("TOKENSTILE_PERMIT", nested.stdout.trim());
    assert_eq!(start(&stale, &["heavy", "--timeout", "0", "true"]).wait().code, Some(124));
}

#[test]
fn the_permit_is_the_jobs_and_not_its_descriptors() {
    let sandbox = with_slots(1);
    let closes = "exec 100>&-; touch closed; exec sleep 600";
    let job = start(&sandbox, &["heavy", "bash", "-c", closes]);
    eventually("the descriptor to close", || sandbox.path("project/closed").exists());
    assert_eq!(listed(&sandbox, "permits"), ["bash held"]);
    job.kill();

    let daemon = heavy(&sandbox, "sleep 600 & echo $!").wait().stdout.trim().parse().unwrap();
    let left = listed(&sandbox, "permits");
    process::signal(daemon, Signal::KILL);
    assert_eq!(left, [""; 0]);
}

/// Every job runs until the test ends it, so at each step exactly one more may start.
#[test]
fn fifty_callers_some_killed_keep_to_the_slots_and_to_their_order() {
    const SLOTS: usize = 3;
    let sandbox = with_slots(SLOTS);
    let started = || -> Vec<usize> {
        let text = fs::read_to_string(sandbox.path("project/started")).unwrap_or_default();
        text.lines().map(|line| line.parse().unwrap()).collect()
    };
    let mut callers = Vec::new();
    for number in 0..50 {
        let script = format!("echo {number} >> started; exec sleep 600");
        callers.push((number, heavy(&sandbox, &script)));
        eventually("a caller to join", || listed(&sandbox, "permits").len() == number + 1);
        eventually("a free slot to be taken", || started().len() == SLOTS.min(number + 1));
    }
    let mut expected: Vec<usize> = (0..SLOTS).collect();
    let mut random = fastrand::Rng::with_seed(50);
    while !callers.is_empty() {
        // A running job two times in three, and otherwise anyone.
        let among = if random.u8(..3) == 0 { callers.len() } else { callers.len().min(SLOTS) };
        let position = random.usize(..among);
        let (_, caller) = callers.remove(position);
        process::signal(caller.pid(), if random.bool() { Signal::KILL } else { Signal::TERM });
        assert_eq!(caller.wait().code, None);
        expected.extend(callers.get(SLOTS - 1).filter(|_| position < SLOTS).map(|(number, _)| *number));
        eventually("the next job to start", || started().len() >= expected.len());
        assert_eq!(started(), expected);
        let held = listed(&sandbox, "permits").iter().filter(|row| row.ends_with("held")).count();
        assert_eq!(held, callers.len().min(SLOTS));
    }
    assert!(expected.len() < 50, "some were killed in the queue");
    assert_eq!(listed(&sandbox, "permits"), [""; 0]);
    assert_eq!(fs::read_dir(sandbox.tokenstile_home().join("permits")).unwrap().count(), 1, "only the lock");
}

#[test]
fn fifty_callers_at_once_never_overlap_beyond_the_slots() {
    let sandbox = with_slots(2);
    let script = |number| {
        let end = if number % 5 == 0 { "kill -9 $$" } else { "" };
        format!("echo 1 >> steps; sleep 0.02; echo -1 >> steps; {end}")
    };
    let callers: Vec<_> = (0..50).map(|number| heavy(&sandbox, &script(number))).collect();
    assert_eq!(callers.into_iter().map(PrintRun::wait).filter(|end| end.code == Some(0)).count(), 40);
    let mut running = 0;
    for step in fs::read_to_string(sandbox.path("project/steps")).unwrap().lines() {
        running += step.parse::<i32>().unwrap();
        assert!(running <= 2);
    }
    assert_eq!(listed(&sandbox, "permits"), [""; 0]);
}
