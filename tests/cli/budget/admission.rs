use serde_json::json;

use super::{AGENT, SESSION, agent_call, cap_for, dispatch, figure, fire, run_to_the_stop, session, step};
use crate::support::{Message, Sandbox};

#[test]
fn exactly_at_the_cap_is_admitted_and_one_token_over_is_not() {
    assert_eq!(dispatch(&session(&cap_for(1).to_string()), "a").json, None);
    let refusal = dispatch(&session(&(cap_for(1) - 1).to_string()), "a");
    insta::assert_snapshot!(refusal.denial().unwrap());
}

#[test]
fn sixty_four_concurrent_hooks_with_room_for_five_admit_five() {
    let sandbox = session(&(cap_for(6) - 1).to_string());
    let admitted = std::thread::scope(|scope| {
        let sandbox = &sandbox;
        let hooks: Vec<_> =
            (0..64).map(|n| scope.spawn(move || dispatch(sandbox, &format!("t{n}")))).collect();
        hooks.into_iter().map(|hook| hook.join().unwrap()).filter(|output| output.denial().is_none()).count()
    });
    assert_eq!((admitted, figure(&sandbox, "reserved")), (5, 5 * AGENT));
}

#[test]
fn a_batch_in_the_transcript_is_one_sum_and_a_repeated_event_reserves_once() {
    for (room, reserved) in [(3, 3 * AGENT), (2, 0)] {
        let sandbox = session(&(cap_for(room) + 20_100).to_string());
        let batch = ["a", "b", "c"]
            .iter()
            .fold(Message::new("m1", 20_000, 100), |m, id| m.tool(id, "Agent", json!({})));
        sandbox.main_transcript(SESSION).append(batch);
        for id in ["b", "a", "b", "c", "c"] {
            let refused =
                dispatch(&sandbox, id).denial().is_some_and(|text| text.contains("2 of the 3 would fit"));
            assert_eq!((refused, figure(&sandbox, "reserved")), (reserved == 0, reserved));
        }
    }
}

fn finish_agent(sandbox: &Sandbox, id: &str, total: u64) {
    let agent = json!({"agent_id": id, "agent_type": "general-purpose"});
    assert_eq!(dispatch(sandbox, id).json, None);
    fire(sandbox, "SubagentStart", agent.clone());
    sandbox.agent_transcript(SESSION, id).append(Message::new(id, total - 100, 100));
    fire(sandbox, "SubagentStop", agent);
}

#[test]
fn projections_follow_the_agents_that_have_finished() {
    let sandbox = session("900M");
    (0..5).for_each(|n| finish_agent(&sandbox, &format!("cheap{n}"), 100_000 + n * 10_000));
    dispatch(&sandbox, "next");
    assert_eq!(figure(&sandbox, "reserved"), 140_000);

    // One costly agent is evidence enough to project higher.
    let sandbox = session("900M");
    finish_agent(&sandbox, "costly", 3_000_000);
    dispatch(&sandbox, "next");
    assert_eq!(figure(&sandbox, "reserved"), 3_000_000);
}

#[test]
fn a_fork_is_priced_from_its_parents_context() {
    let sandbox = session("900M");
    sandbox
        .main_transcript(SESSION)
        .append(Message::new("m1", 20_900, 100))
        .append(Message::new("m2", 231_900, 100));
    let mut fork = agent_call("f");
    fork["tool_input"]["subagent_type"] = json!("fork");
    fire(&sandbox, "PreToolUse", fork);
    assert_eq!(figure(&sandbox, "reserved"), AGENT + 12 * (232_000 + 33_000 - 34_000));
}

#[test]
fn a_dispatch_that_never_starts_gives_its_room_back() {
    let sandbox = session(&(cap_for(1) + 100_000).to_string());
    assert_eq!(dispatch(&sandbox, "a").json, None);
    assert!(dispatch(&sandbox, "b").denial().is_some());
    sandbox.main_transcript(SESSION).append(Message::new("m1", 20_000, 100).tool("x", "Edit", json!({})));
    step(&sandbox, "x");
    assert_eq!(figure(&sandbox, "agents"), 0);
}

#[test]
fn the_root_winds_down_and_stays_stopped() {
    let sandbox = session("1M");
    let _filters = sandbox.filters();
    let answers: Vec<_> = run_to_the_stop(&sandbox).iter().map(|answer| answer.to_string()).collect();
    insta::assert_snapshot!(answers.join("\n"));
    assert_eq!(
        fire(&sandbox, "UserPromptSubmit", json!({"prompt": "go on"})).json.unwrap()["decision"],
        "block"
    );
    let notice = json!({"prompt": "<task-notification>\n<status>failed</status>\n</task-notification>"});
    assert_eq!(fire(&sandbox, "UserPromptSubmit", notice).json.unwrap()["continue"], false);
    assert!(dispatch(&sandbox, "a").denial().is_some());
}

#[test]
fn a_child_that_would_run_no_hooks_is_refused_only_under_a_cap() {
    let call = json!({"tool_name": "Bash", "tool_use_id": "a", "tool_input": {"command": "cd x && claude --bare -p hi"}});
    assert!(
        fire(&session("25M"), "PreToolUse", call.clone())
            .denial()
            .unwrap()
            .starts_with("BUDGET_METER_UNAVAILABLE")
    );
    assert_eq!(fire(&session("none"), "PreToolUse", call).json, None);
}

#[test]
fn calls_that_no_transcript_shows_are_charged_as_unknown() {
    let sandbox = session("25M")
        .env("CLAUDE_CODE_SESSION_ATTENDED", "1")
        .env("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "1");
    fire(&sandbox, "UserPromptSubmit", json!({"prompt": "search"}));
    sandbox.main_transcript(SESSION).append(Message::new("m1", 30_000, 0).tool("w", "WebSearch", json!({})));
    fire(&sandbox, "PostToolBatch", json!({"tool_calls": [{"tool_name": "WebSearch", "tool_use_id": "w"}]}));
    sandbox.main_transcript(SESSION).append(Message::new("m2", 40_000, 0));
    fire(&sandbox, "Stop", json!({}));
    fire(&sandbox, "Stop", json!({}));
    assert_eq!(figure(&sandbox, "unknown"), 25_000 + 40_000);
}
