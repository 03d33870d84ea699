//! The wakes of a generated week, and the speed of the hook and the pipe. Prints Markdown tables.

#[path = "../../tests/support/mod.rs"]
mod support;
#[path = "../support/mod.rs"]
mod timing;
mod week;

use std::fs::File;
use std::process::Command;

use serde_json::json;

use support::{Message, Sandbox};
use timing::{Empty, race};
use week::monitor_event;

const WEEKS: u64 = 20;
const RUNS: usize = 400;
const SUBJECTS: usize = 10_000;
const SESSION: &str = "lead";

fn main() {
    wakes();
    hook();
    pipe();
}

fn wakes() {
    println!("| Mean burst | Wakes before | After | Of them timed rounds | Fewer | Urgent notices delayed |");
    println!("|---|---|---|---|---|---|");
    for burst in [1, 5, 10, 20] {
        let weeks: Vec<_> = (0..WEEKS).map(|seed| week::replay(&week::generate(seed, burst))).collect();
        let mean =
            |of: fn(&week::Outcome) -> usize| weeks.iter().map(of).sum::<usize>() as f64 / WEEKS as f64;
        let (before, after, rounds) = (mean(|w| w.before), mean(|w| w.after), mean(|w| w.timed_rounds));
        let (fewer, delayed) = (100.0 * (1.0 - after / before), mean(|w| w.urgent_delayed));
        println!("| {burst} | {before:.0} | {after:.0} | {rounds:.0} | {fewer:.1}% | {delayed} |");
    }
}

fn settled(pane: usize) -> String {
    format!("pane w1:p{pane} settled, status working, completion unverified")
}

/// A capped, attended session that has heard of `subjects` panes.
fn lead(subjects: usize) -> Sandbox {
    let pid = std::process::id().to_string();
    let sandbox = Sandbox::new().env("CLAUDE_CODE_SESSION_ATTENDED", "1").env("TOKENSTILE_CAP", "1000B");
    let sandbox = sandbox.env("CLAUDE_PID", &pid);
    // With a client on record, the hook looks for each notice in the transcript's queue.
    sandbox.write(sandbox.claude_config().join(format!("sessions/{pid}.json")), "{}");
    sandbox.hook(&sandbox.payload(SESSION, "SessionStart", json!({"source": "startup"})));
    for (turn, panes) in (0..subjects).map(settled).collect::<Vec<_>>().chunks(100).enumerate() {
        let event = monitor_event(&format!("{}\nthe build failed", panes.join("\n")));
        prompt(&sandbox, turn, &event).output().unwrap();
    }
    sandbox
}

/// Ends the turn before with a reply, queues `text` as the client does, and gives the hook that will get it.
fn prompt(sandbox: &Sandbox, turn: usize, text: &str) -> Command {
    sandbox.main_transcript(SESSION).append(Message::new(&format!("m{turn}"), 200_000, 100));
    sandbox.hook(&sandbox.payload(SESSION, "Stop", json!({"prompt_id": turn.wrapping_sub(1).to_string()})));
    let record = json!({"type": "queue-operation", "operation": "enqueue", "content": text});
    sandbox.main_transcript(SESSION).append_raw(format!("{record}\n"));
    timing::hook(sandbox, SESSION, "UserPromptSubmit", json!({"prompt": text, "prompt_id": turn.to_string()}))
}

fn hook() {
    let tools = Sandbox::new();
    let empty = Empty::build(&tools);
    let row = |name: &str, subjects: usize, fate: &str, line: &dyn Fn(usize) -> String| {
        let sandbox = lead(subjects);
        let count = || sandbox.status(SESSION)["notices"][fate].as_u64().unwrap() as usize;
        let before = count();
        empty.compare(name, RUNS, &sandbox, &|run| {
            prompt(&sandbox, subjects + run, &monitor_event(&line(run)))
        });
        // A full round goes out early, so now and then one that would be held wakes.
        assert!(count() - before > RUNS * 9 / 10, "{name}: too few were {fate}");
    };
    println!("\n{}", Empty::HEADER);
    row("A repeat is dropped, 10 subjects", 10, "dropped", &|run| settled(run % 10));
    row("A repeat is dropped, 10,000 subjects", SUBJECTS, "dropped", &|run| settled(run * 7_919 % SUBJECTS));
    row("A notice is held, 10,000 subjects", SUBJECTS, "held", &|run| settled(SUBJECTS + run));
    row("A failure wakes, 10,000 subjects", SUBJECTS, "woken", &|run| format!("pane w1:p{run} failed"));
}

/// Beside `awk`, which drops exact repeats and understands nothing.
fn pipe() {
    let sandbox = Sandbox::new();
    println!("\n| Lines | `tokenstile notice` | With `--name` | `awk '!seen[$0]++'` |\n|---|---|---|---|");
    for lines in [1, 1_000, 200_000] {
        let line = |at: usize| format!("12:{:02}:{:02} {}\n", at / 60 % 60, at % 60, settled(at % SUBJECTS));
        let input = sandbox.write("lines", (0..lines).map(line).collect::<String>());
        let fed = |program: &str, args: &[&str]| {
            let mut command = sandbox.command(program);
            command.args(args).stdin(File::open(&input).unwrap());
            command
        };
        let plain = |_| fed("tokenstile", &["notice"]);
        let named = |run| fed("tokenstile", &["notice", "--name", &format!("{lines}-{run}")]);
        let times = race(3, &[&plain, &named, &|_| fed("awk", &["!seen[$0]++"])]);
        let cells: Vec<_> = times.iter().map(|time| format!("{:.1} ms", time.median)).collect();
        println!("| {lines} | {} |", cells.join(" | "));
    }
}
