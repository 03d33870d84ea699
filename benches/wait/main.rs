//! The guard's cost to the hook, and `wait` and `heavy` beside the shell tools that they replace.

#[path = "../../tests/support/mod.rs"]
mod support;
#[path = "../support/mod.rs"]
mod timing;

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use support::Sandbox;
use timing::{Empty, race};
use tokenstile::wait::classify::classify;

const ORDINARY: &str = "cd crates/core && cargo test --release parser -- --nocapture 2>&1 | tail -n 40";
const LOOK_ALIKE: &str = "git ls-files | while read -r f; do grep -Hn 'sleep 30' \"$f\"; done";

fn hook_events(sandbox: &Sandbox) {
    let empty = Empty::build(sandbox);
    let call = |command: &str, round: usize| json!({"tool_name": "Bash", "tool_use_id": format!("t{round}"), "tool_input": {"command": command}});
    let commands = [
        ("An ordinary command", ORDINARY.to_owned()),
        ("A look-alike, parsed", LOOK_ALIKE.to_owned()),
        ("A refused sleep", "sleep 30; tail build.log".to_owned()),
        (
            "A 100 KB heredoc, parsed",
            format!("cat > a <<'E'\n{}E\nsleep 1", "some line (of code);\n".repeat(5_000)),
        ),
        ("A 1 MB command", format!("sleep 30; echo {}", "x".repeat(1 << 20))),
        ("20,000 nested subshells", format!("{}sleep 30{}", "( ".repeat(20_000), " )".repeat(20_000))),
    ];
    let report = |name: &str, event: &str, fields: &dyn Fn(usize) -> Value| {
        empty.compare(name, 500, sandbox, &|round| timing::hook(sandbox, "s1", event, fields(round)));
    };
    println!("{}", Empty::HEADER);
    for (name, command) in &commands {
        report(name, "PreToolUse", &|round| call(command, round));
    }
    report("A finished batch", "PostToolBatch", &|round| {
        let mut result = call(ORDINARY, round);
        result["tool_response"] = format!("{round} tests passed\n").repeat(100).into();
        json!({"tool_calls": [result]})
    });
}

fn classifier() {
    println!("\n| Classifier, in process | Time |\n|---|---|");
    for (name, command, rounds) in [("Ordinary", ORDINARY, 1_000_000), ("Parsed", LOOK_ALIKE, 10_000)] {
        let start = Instant::now();
        (0..rounds).for_each(|_| assert!(classify(black_box(command)).is_none()));
        println!("| {name}, {} bytes | {:.0?} |", command.len(), start.elapsed() / rounds);
    }
}

fn commands(sandbox: &Sandbox) {
    let line = "2027-01-02T10:00:00Z INFO compiling module number 1234 of many\n";
    sandbox.write("project/big.log", line.repeat(100_000_000 / line.len()) + "BUILD finished\n");
    let soon = |script: &str| format!("rm -f flag; (sleep 0.3; touch flag) & {script}");
    let fifty = |wrapper: &str| format!("for i in $(seq 50); do {wrapper} sleep 0.005 & done; wait");
    let rows = [
        (
            "A file that appears after 0.3 s",
            5,
            soon("tokenstile wait --file flag"),
            soon("until [ -f flag ]; do sleep 1; done"),
            "`until`, `sleep 1`",
        ),
        (
            "The last line of a 100 MB log",
            9,
            "tokenstile wait --log big.log --match 'BUILD (finished|failed)'".into(),
            "grep -qE 'BUILD (finished|failed)' big.log".into(),
            "`grep -qE`",
        ),
        ("One job, no queue", 100, "tokenstile heavy true".into(), "flock lock true".into(), "`flock`"),
        ("50 jobs of 5 ms, one slot", 5, fifty("tokenstile heavy"), fifty("flock lock"), "`flock`"),
    ];
    println!("\n| Work | tokenstile | Peer | Peer's time | Ratio |\n|---|---|---|---|---|");
    for (name, rounds, ours, theirs, peer) in rows {
        let shell = |script: &str| {
            let mut shell = sandbox.command("sh");
            shell.env("TOKENSTILE_HEAVY_SLOTS", "1").args(["-c", script]);
            shell
        };
        let times = race(rounds, &[&|_| shell(&ours), &|_| shell(&theirs)]);
        let [ours, theirs] = [0, 1].map(|arm| Duration::from_secs_f64(times[arm].median / 1e3));
        println!("| {name} | {ours:.1?} | {peer} | {theirs:.1?} | {:.2}× |", ours.div_duration_f64(theirs));
    }
}

fn main() {
    let sandbox = Sandbox::new().env("CLAUDE_CODE_SESSION_ATTENDED", "1");
    hook_events(&sandbox);
    classifier();
    commands(&sandbox);
}
