//! One event as a whole process, beside an empty one.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Message, Sandbox};
use crate::timing::{self, Empty};

const SESSION: &str = "bench";
const ROUNDS: usize = 1_000;

fn hook(sandbox: &Sandbox, event: &str, fields: Value) -> Command {
    timing::hook(sandbox, SESSION, event, fields)
}

/// Appends one call and its tool result: about 10 KB, as in public sessions.
fn append_call(sandbox: &Sandbox, id: &str) {
    let transcript = sandbox.main_transcript(SESSION);
    let call = Message::new(id, 150_000, 300).tool(
        id,
        "Edit",
        json!({"new_string": "let x = \"y\";\n".repeat(220)}),
    );
    let result = json!({"type": "user", "message": {"content": "a line of output\n".repeat(330)}});
    transcript.append_raw(format!("{}{result}\n", transcript.lines(&call)));
}

/// A step whose own call reaches the disk one step late, as it does in the client.
fn step(sandbox: &Sandbox, round: usize) -> Command {
    append_call(sandbox, &format!("step{round}"));
    let id = format!("step{}", round + 1);
    let call = json!({"tool_name": "Edit", "tool_input": {}, "tool_use_id": id, "tool_response": "ok\n".repeat(300)});
    hook(sandbox, "PostToolBatch", json!({"tool_calls": [call]}))
}

fn session(megabytes: u64, finished_agents: usize) -> Sandbox {
    let sandbox =
        Sandbox::new().env("TOKENSTILE_CAP", "900B").env("CLAUDE_PID", std::process::id().to_string());
    let fire = |event, fields| assert!(hook(&sandbox, event, fields).output().unwrap().status.success());
    fire("SessionStart", json!({"source": "startup"}));
    let is_short = |_: &usize| {
        sandbox.transcript(SESSION).metadata().map_or(0, |file| file.len()) <= megabytes * 1_000_000
    };
    (0..).take_while(is_short).for_each(|n| append_call(&sandbox, &format!("old{n}")));
    for id in (0..finished_agents).map(|n| format!("a{n}")) {
        let agent = json!({"agent_id": id, "agent_type": "general-purpose"});
        fire("PreToolUse", json!({"tool_name": "Agent", "tool_input": {}, "tool_use_id": id}));
        fire("SubagentStart", agent.clone());
        sandbox.agent_transcript(SESSION, &id).append(Message::new(&id, 50_000, 300));
        fire("SubagentStop", agent);
    }
    // Writing out the set-up is not the hook's work.
    rustix::fs::sync();
    sandbox
}

/// Seconds and megabytes, by GNU time, for the event that [`step`] has just prepared.
fn time_and_memory(sandbox: &Sandbox, prepared: &Command) -> (f64, f64) {
    let mut time = sandbox.command("/usr/bin/time");
    time.args(["-f", "%e %M"]).arg(prepared.get_program());
    let output =
        time.stdin(std::fs::File::open(sandbox.path("payload.json")).unwrap()).output().expect("GNU time");
    let report = String::from_utf8(output.stderr).unwrap();
    let (seconds, kilobytes) = report.trim().split_once(' ').unwrap();
    (seconds.parse().unwrap(), kilobytes.parse::<f64>().unwrap() / 1_024.0)
}

pub fn report() {
    let tools = Sandbox::new();
    let empty = Empty::build(&tools);
    let mut notes = Vec::new();
    println!("{}", Empty::HEADER);
    for (name, megabytes, agents) in [
        ("a new transcript", 0, 0),
        ("85 MB", 85, 0),
        ("850 MB", 850, 0),
        ("85 MB and 500 finished subagents", 85, 500),
    ] {
        let sandbox = session(megabytes, agents);
        let (seconds, first) = time_and_memory(&sandbox, &step(&sandbox, 0));
        empty.compare(&format!("A capped step beside {name}"), ROUNDS, &sandbox, &|round| {
            step(&sandbox, round + 1)
        });
        let (_, later) = time_and_memory(&sandbox, &step(&sandbox, ROUNDS + 1));
        notes.push(format!("{name}: {later:.1} MB a step; the first step, reading what is new, {seconds:.2} s and {first:.1} MB"));
        assert!(sandbox.status(SESSION)["used"].as_u64().unwrap() > ROUNDS as u64 * 150_000);
    }
    other_events(&empty);
    println!("\n{}", notes.join("\n"));
}

fn other_events(empty: &Empty) {
    let sandbox = session(85, 0).env("CLAUDE_CODE_SESSION_ATTENDED", "1");
    let compare = |name, rounds, work: &dyn Fn(usize) -> Command| {
        work(0).output().unwrap();
        empty.compare(name, rounds, &sandbox, &|round| work(round + 1));
    };
    compare("A prompt", 300, &|n| {
        hook(&sandbox, "UserPromptSubmit", json!({"prompt": format!("Now do part {n}.")}))
    });
    compare("Stop, with no restart near", 300, &|n| {
        hook(&sandbox, "UserPromptSubmit", json!({"prompt": "Go on."})).output().unwrap();
        sandbox.main_transcript(SESSION).append(Message::new(&format!("end{n}"), 150_000, 300));
        hook(&sandbox, "Stop", json!({"last_assistant_message": "Done.", "background_tasks": []}))
    });
    compare("A dispatch, synced to disk", 300, &|n| {
        step(&sandbox, n).output().unwrap();
        hook(
            &sandbox,
            "PreToolUse",
            json!({"tool_name": "Agent", "tool_input": {}, "tool_use_id": format!("d{n}")}),
        )
    });
    compare("`status --session`", 100, &|_| sandbox.tokenstile(&["status", "--session", SESSION]));

    let outside = sandbox.clone().env("GSTACK_SHIP_BUDGET_CHECKPOINT_DIR", sandbox.path("drive"));
    for (name, sandbox) in
        [("`check`, 2,000 times in one run", &sandbox), ("The same with a checkpoint", &outside)]
    {
        let record = sandbox.fresh_dir("run").join("record.md").to_str().unwrap().to_owned();
        sandbox
            .tokenstile(&["start", "--record", &record, "--token-cap", "900B", "--reading", "0"])
            .output()
            .unwrap();
        empty.compare(name, 2_000, sandbox, &|n| {
            sandbox.tokenstile(&[
                "check",
                "--record",
                &record,
                "--step",
                "4",
                "--next",
                "5",
                "--reading",
                &(n * 1_000).to_string(),
            ])
        });
    }
}
