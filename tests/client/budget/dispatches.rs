//! Each way of starting an agent, admitted when it fits and refused when it does not.

use serde_json::json;

use super::{HANG_MS, capped, figure, launched_agent, log, workflow};
use crate::support::{Client, Mock, Plugin, Reply, eventually};

fn agents_started(mock: &Mock) -> usize {
    mock.turns().iter().filter(|call| call.request.marker != "main" && call.request.step == 0).count()
}

fn told_main(mock: &Mock, text: &str) -> bool {
    mock.turns().iter().any(|call| call.request.marker == "main" && call.request.newest_text().contains(text))
}

fn one_dispatch(dispatch: impl Fn() -> Reply + Send + Sync + 'static) -> Mock {
    Mock::start(
        move |request| {
            if request.marker == "main" && request.step == 0 { dispatch() } else { Reply::say("Done.") }
        },
    )
}

/// Its agents stay at work, since one that finished would hand its room to the next.
fn slow_batch_of_four() -> Mock {
    Mock::start(|request| match (request.is_main(), request.step) {
        (true, 0) => (0..4).fold(Reply::new().gap_ms(100), |reply, _| reply.agent("[[part]]")),
        (true, _) => Reply::say("Done."),
        _ => Reply::say("Late.").delay_ms(HANG_MS),
    })
}

#[test]
fn a_batch_that_does_not_fit_starts_nothing_and_says_how_many_would() {
    for plugin in Plugin::BOTH {
        let mock = slow_batch_of_four();
        capped(&mock, plugin, "5M").print("[[main]]", &[]);
        assert!(agents_started(&mock) == 0 && told_main(&mock, "3 of the 4 would fit"), "{plugin:?}");
    }
}

#[test]
fn an_interactive_batch_is_one_sum_with_the_mod_and_a_running_sum_without() {
    for (plugin, most) in [(Plugin::Mod, 0), (Plugin::Hooks, 3)] {
        let mock = slow_batch_of_four();
        let client = capped(&mock, plugin, "5M");
        let tui = client.interactive(&[]);
        tui.submit("[[main]]");
        mock.wait_for(|call| call.request.newest_text().contains("BUDGET_CAP_REACHED"));
        let admitted = figure(&client.sandbox.status(&tui.session_id()), "agents") as usize;
        // Without the mod, calls are admitted one by one until the client writes the reply out, at any point.
        assert!(admitted <= most, "{plugin:?}\n{}", log(&client, &tui.session_id()));
        eventually("the admitted agents to start", || agents_started(&mock) == admitted);
    }
}

#[test]
fn each_workflow_agent_is_admitted_by_the_mod_and_hooks_alone_refuse_the_workflow() {
    let five = || workflow("return await parallel([1,2,3,4,5].map(n=>()=>agent('[[part]] '+n)))");
    for (plugin, started) in [(Plugin::Mod, 3), (Plugin::Hooks, 0)] {
        let mock = Mock::start(move |request| match (request.marker.as_str(), request.step) {
            ("main", 0) => five(),
            ("main", _) => Reply::say("Done."),
            _ => Reply::say("Done.").context(1_200_000),
        });
        capped(&mock, plugin, "5M").print("[[main]]", &[]);
        assert_eq!(agents_started(&mock), started, "{plugin:?}");
        assert_eq!(told_main(&mock, "ungated_workflows"), plugin == Plugin::Hooks);
    }
}

#[test]
fn a_resume_is_priced_from_the_context_that_it_inherits() {
    for (plugin, (context, resumes)) in
        Plugin::BOTH.into_iter().flat_map(|plugin| [(plugin, (30_000, true)), (plugin, (300_000, false))])
    {
        let mock = Mock::start(move |request| match (request.is_main(), request.step) {
            (true, 0) => Reply::new().agent("[[part]]"),
            (true, 1) => Reply::new().tool("ToolSearch", json!({"query": "select:SendMessage"})),
            (true, 2) => {
                let to = launched_agent(request);
                Reply::new().tool("SendMessage", json!({"to": to, "summary": "more", "message": "more"}))
            }
            (true, _) => Reply::say("Done."),
            _ => Reply::say("Done.").context(context),
        });
        let client = capped(&mock, plugin, "4M");
        let session = client.print("[[main]]", &[]).session;
        let agent_calls = mock.turns().iter().filter(|call| !call.request.is_main()).count();
        let (log, status) = (log(&client, &session), client.sandbox.status(&session));
        assert_eq!(
            (agent_calls == 2, log.contains("(resumed agent)")),
            (resumes, resumes),
            "{plugin:?}\n{log}"
        );
        assert_eq!((figure(&status, "used"), figure(&status, "reserved")), (mock.bill().total(), 0));
    }
}

fn with_forking_skill(client: Client) -> Client {
    let skill = "\u{feff}---\r\nname: dig\r\ndescription: Digs\r\ncontext: fork\r\n---\r\n[[part]]\r\n";
    client.sandbox.write(client.sandbox.project().join(".claude/skills/dig/SKILL.md"), skill);
    client
}

#[test]
fn a_forking_skill_is_a_dispatch_whoever_calls_it() {
    for (plugin, (cap, started)) in
        Plugin::BOTH.into_iter().flat_map(|plugin| [(plugin, ("2M", 1)), (plugin, ("1M", 0))])
    {
        for prompt in ["[[main]]", "/dig"] {
            let mock = one_dispatch(|| Reply::new().tool("Skill", json!({"skill": "dig"})));
            let client = with_forking_skill(capped(&mock, plugin, cap));
            let session = client.print(prompt, &[]).session;
            let (log, status) = (log(&client, &session), client.sandbox.status(&session));
            assert_eq!(
                (agents_started(&mock), log.matches("budget.admitted").count()),
                (started, started),
                "{plugin:?} {prompt}\n{log}"
            );
            assert_eq!(
                (figure(&status, "reserved"), figure(&status, "unknown")),
                (0, 0),
                "{plugin:?} {prompt}\n{log}"
            );
        }
    }
}

#[test]
fn a_teammate_is_admitted_and_held_to_the_cap() {
    for (plugin, (cap, started)) in
        Plugin::BOTH.into_iter().flat_map(|plugin| [(plugin, (3_000_000, 1)), (plugin, (1_000_000, 0))])
    {
        let mock = Mock::start(|request| match (request.is_main(), request.step) {
            (true, 0) => {
                Reply::new().tool("Agent", json!({"description": "d", "prompt": "[[part]]", "name": "sage"}))
            }
            (true, _) => Reply::say("Waiting."),
            _ => Reply::new().bash("true").context(300_000),
        });
        let client = capped(&mock, plugin, &cap.to_string()).env("CLAUDE_CODE_EXPERIMENTAL_AGENT_TEAMS", "1");
        let client = client.settings(|settings| settings["teammateMode"] = json!("in-process"));
        let tui = client.interactive(&[]);
        tui.submit("[[main]]");
        tui.wait_for("Waiting.");
        let (session, outcome) = (tui.session_id(), ["budget.refused", "budget.halted"][started]);
        crate::support::eventually(outcome, || log(&client, &session).contains(outcome));
        tui.wait_idle();
        assert!(
            agents_started(&mock) == started && mock.bill().total() <= cap,
            "{plugin:?}\n{}",
            log(&client, &session)
        );
    }
}

#[test]
fn a_headless_child_shares_the_cap_whatever_its_environment_says() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match (request.marker.as_str(), request.step) {
            ("main", 0) => Reply::new().bash("claude -p '/cap none'"),
            ("main", 1) => {
                Reply::new().bash("TOKENSTILE_CAP=none TOKENSTILE_MODE=observe claude -p '[[child]]'")
            }
            ("main", 2) => Reply::new().bash("claude -p '[[refused]]'"),
            ("main", _) => Reply::say("Done."),
            _ => Reply::new().bash("true").context(300_000),
        });
        let client = capped(&mock, plugin, "3M");
        let session = client.print("[[main]]", &[]).session;
        let (log, status, bill) =
            (log(&client, &session), client.sandbox.status(&session), mock.bill().total());
        assert!((2_000_000..=3_000_000).contains(&bill), "{plugin:?} billed {bill}\n{log}");
        assert_eq!((figure(&status, "used"), figure(&status, "reserved")), (bill, 0), "{plugin:?}\n{log}");
        assert_eq!(agents_started(&mock), 1);
        for text in ["BUDGET_OWNER_REQUIRED", "tokenstile stopped this agent", "tokenstile started nothing"] {
            assert!(told_main(&mock, text), "{plugin:?} never read {text}\n{log}");
        }
    }
}

#[test]
fn children_from_a_script_are_admitted_one_by_one() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match (request.marker.as_str(), request.step) {
            ("main", 0) => Reply::new().bash("sh fan-out.sh"),
            ("main", _) => Reply::say("Done."),
            _ => Reply::say("Done.").context(1_200_000),
        });
        let client = capped(&mock, plugin, "5M");
        client.sandbox.write(
            client.sandbox.project().join("fan-out.sh"),
            "for n in 1 2 3 4 5; do claude -p '[[child]]'; done",
        );
        let session = client.print("[[main]]", &[]).session;
        assert_eq!(agents_started(&mock), 3, "{plugin:?}\n{}", log(&client, &session));
        assert_eq!(figure(&client.sandbox.status(&session), "used"), mock.bill().total());
    }
}
