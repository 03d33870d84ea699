//! The wakes of a generated week, and the speed of the hook and the pipe. Prints Markdown tables.

#[path = "../../tests/support/mod.rs"]
mod support;
mod week;

use std::fs::File;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::json;

use support::{Message, Sandbox};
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
struct Lead {
    sandbox: Sandbox,
    prompts: usize,
}

impl Lead {
    fn new(subjects: usize) -> Self {
        let pid = std::process::id().to_string();
        let sandbox = Sandbox::new().env("CLAUDE_CODE_SESSION_ATTENDED", "1").env("TOKENSTILE_CAP", "1000B");
        let sandbox = sandbox.env("CLAUDE_PID", &pid);
        // With a client on record, the hook looks for each notice in the transcript's queue.
        sandbox.write(sandbox.claude_config().join(format!("sessions/{pid}.json")), "{}");
        sandbox.hook(&sandbox.payload(SESSION, "SessionStart", json!({"source": "startup"})));
        sandbox.main_transcript(SESSION).append(Message::new("m", 200_000, 100));
        let mut lead = Self { sandbox, prompts: 0 };
        for panes in (0..subjects).map(settled).collect::<Vec<_>>().chunks(100) {
            lead.prompt(&monitor_event(&format!("{}\nthe build failed", panes.join("\n"))), false);
        }
        lead
    }

    /// Times one prompt, and checks what became of it.
    fn prompt(&mut self, text: &str, blocked: bool) -> Duration {
        self.prompts += 1;
        let record = json!({"type": "queue-operation", "operation": "enqueue", "content": text});
        self.sandbox.main_transcript(SESSION).append_raw(format!("{record}\n"));
        let fields = json!({"prompt": text, "prompt_id": self.prompts.to_string()});
        let input = self
            .sandbox
            .write("input", self.sandbox.payload(SESSION, "UserPromptSubmit", fields).to_string());
        let (time, output) = timed(self.sandbox.hook_command().stdin(File::open(input).unwrap()));
        assert_eq!(output.contains(r#""decision":"block""#), blocked, "{text}: {output}");
        if !blocked {
            self.sandbox.hook(&self.sandbox.payload(
                SESSION,
                "Stop",
                json!({"prompt_id": self.prompts.to_string()}),
            ));
        }
        time
    }
}

fn hook() {
    let (mut small, mut large) = (Lead::new(10), Lead::new(SUBJECTS));
    let (source, empty) = (small.sandbox.write("empty.rs", "fn main() {}"), small.sandbox.path("empty"));
    assert!(Command::new("rustc").arg("-O").arg(source).arg("-o").arg(&empty).status().unwrap().success());
    let names = [
        "Empty Rust process",
        "A repeat is dropped, 10 subjects",
        "A repeat is dropped, 10,000 subjects",
        "A new notice is held, 10,000 subjects",
        "A failure wakes, 10,000 subjects",
        "A person's prompt, 10,000 subjects",
    ];
    let mut times = names.map(|_| Vec::new());
    let (mut arms, mut rng) = ([0, 1, 2, 3, 4, 5], fastrand::Rng::with_seed(0));
    for run in 0..RUNS {
        // In a fixed order, one arm can fall in step with the scheduler.
        rng.shuffle(&mut arms);
        for arm in arms {
            let time = match arm {
                0 => timed(&mut small.sandbox.command(&empty)).0,
                1 => small.prompt(&monitor_event(&settled(run % 10)), true),
                2 => large.prompt(&monitor_event(&settled(run * 7_919 % SUBJECTS)), true),
                3 => large.prompt(&monitor_event(&settled(SUBJECTS + run)), true),
                4 => large.prompt(&monitor_event("the build failed"), false),
                _ => large.prompt("what is left?", false),
            };
            times[arm].push(time.as_secs_f64() * 1e3);
        }
    }
    times.iter_mut().for_each(|times| times.sort_by(f64::total_cmp));
    println!("\n| Hook event | Median | Ratio | p99 | Ratio to the empty median |\n|---|---|---|---|---|");
    let floor = times[0][RUNS / 2];
    for (name, times) in names.iter().zip(&times) {
        let (median, p99) = (times[RUNS / 2], times[RUNS * 99 / 100]);
        println!("| {name} | {median:.2} ms | {:.2}× | {p99:.2} ms | {:.2}× |", median / floor, p99 / floor);
    }
}

/// Beside `awk`, which drops exact repeats and understands nothing.
fn pipe() {
    let sandbox = Sandbox::new();
    println!("\n| Lines | `tokenstile notice` | With `--name` | `awk '!seen[$0]++'` |\n|---|---|---|---|");
    for lines in [1, 1_000, 200_000] {
        let line = |at: usize| format!("12:{:02}:{:02} {}\n", at / 60 % 60, at % 60, settled(at % SUBJECTS));
        let input = sandbox.write("lines", (0..lines).map(line).collect::<String>());
        let mut awk = sandbox.command("awk");
        awk.arg("!seen[$0]++");
        let named = sandbox.tokenstile(&["notice", "--name", &lines.to_string()]);
        let [plain, named, awk] = [sandbox.tokenstile(&["notice"]), named, awk].map(|mut command| {
            let best = (0..3).map(|_| timed(command.stdin(File::open(&input).unwrap())).0).min();
            best.unwrap().as_secs_f64() * 1e3
        });
        println!("| {lines} | {plain:.1} ms | {named:.1} ms | {awk:.1} ms |");
    }
}

fn timed(command: &mut Command) -> (Duration, String) {
    let start = Instant::now();
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    let time = start.elapsed();
    assert!(output.status.success(), "{output:?}");
    (time, String::from_utf8_lossy(&output.stdout).into_owned())
}
