//! What a Codex step costs: each event as a whole process, and all of them in the real client.

#[path = "../../tests/client/codex/client.rs"]
#[allow(dead_code)]
mod client;
#[path = "../../tests/client/codex/mock.rs"]
#[allow(dead_code)]
mod mock;

use std::io::Write;
use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::timing::{self, Empty, Timing};

const ROUNDS: usize = 400;
const STEP: [&str; 4] = ["PreModelRequest", "PostModelRequest", "PreToolUse", "PostToolUse"];

pub fn report() {
    processes();
    in_client();
}

fn hook(sandbox: &Sandbox, event: &str, round: usize) -> Command {
    let fields = json!({
        "transcript_path": sandbox.path("rollout-bench.jsonl"),
        "token_usage": {"input_tokens": 150_000, "output_tokens": 300},
        "tool_name": "Bash",
        "tool_input": {"command": format!("cargo test case{round}")},
        "tool_use_id": format!("call{round}"),
        "tool_response": "ok\n".repeat(300),
    });
    timing::hook(sandbox, "bench", event, fields)
}

/// One call and its tool output: about 10 KB.
fn append_call(sandbox: &Sandbox, id: &str) {
    let item = |payload: Value| format!(r#"{{"type":"response_item","payload":{payload}}}"#);
    let usage = json!({"input_tokens": 150_000, "output_tokens": 300});
    let record = json!({"thread_id": "bench", "response_id": id, "usage": usage});
    let lines = [
        item(json!({"type": "custom_tool_call", "name": "exec", "input": "let x = \"y\";\n".repeat(220)})),
        format!(r#"{{"type":"token_usage_record","payload":{record}}}"#),
        item(json!({"type": "custom_tool_call_output", "output": "a line of output\n".repeat(330)})),
    ];
    let file = std::fs::File::options().append(true).create(true).open(sandbox.path("rollout-bench.jsonl"));
    file.unwrap().write_all((lines.join("\n") + "\n").as_bytes()).unwrap();
}

fn processes() {
    let tools = Sandbox::new();
    let empty = Empty::build(&tools);
    println!("{}", Empty::HEADER);
    let sandbox = Sandbox::new().env("TOKENSTILE_CAP", "900B");
    (0..9_000).for_each(|n| append_call(&sandbox, &format!("old{n}")));
    let fire = |event, round| assert!(hook(&sandbox, event, round).output().unwrap().status.success());
    fire("SessionStart", 0);
    rustix::fs::sync();
    for (position, timed) in STEP.into_iter().enumerate() {
        empty.compare(&format!("{timed}, capped, beside 85 MB"), ROUNDS, &sandbox, &|round| {
            // Everything since the last round's timed event, in the client's order.
            for event in (1..=STEP.len()).map(|ahead| STEP[(position + ahead) % STEP.len()]) {
                if event == "PreToolUse" {
                    append_call(&sandbox, &format!("{timed}{round}"));
                }
                if event != timed {
                    fire(event, round);
                }
            }
            hook(&sandbox, timed, round)
        });
    }
}

fn in_client() {
    const STEPS: u64 = 30;
    let mock = mock::Mock::start(|request| match request.step {
        ..=STEPS => mock::Reply::shell(&format!("echo {}", request.step)),
        _ => mock::Reply::text("Done."),
    });
    let arms = [client::Codex::new(&mock), client::Codex::installed(&mock).env("TOKENSTILE_CAP", "900B")];
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..7 {
        for (codex, times) in arms.iter().zip(&mut times) {
            let start = Instant::now();
            codex.exec(&["Work."]);
            times.push(start.elapsed().as_secs_f64() * 1e3 / STEPS as f64);
        }
    }
    let [without, with] = times.map(|times| Timing::of(times).median);
    println!(
        "\nA step of `codex exec`: {without:.0} ms without the hooks, {with:.0} ms with them under a cap."
    );
}
