//! However an agent ends, its reservation is freed.

use serde_json::json;

use super::{HANG_MS, capped, figure, launched_agent};
use crate::support::{Client, Mock, Plugin, Reply, eventually};

fn reserved(client: &Client, session: &str) -> u64 {
    figure(&client.sandbox.status(session), "reserved")
}

#[test]
fn after_an_api_error() {
    for (plugin, background) in Plugin::BOTH.into_iter().flat_map(|plugin| [(plugin, false), (plugin, true)])
    {
        let mock = Mock::start(move |request| match (request.is_main(), request.step) {
            (true, 0) if background => Reply::new().background_agent("[[part]]"),
            (true, 0) => Reply::new().agent("[[part]]"),
            (true, _) if request.full_text().contains("API error") => Reply::say("Late.").delay_ms(HANG_MS),
            (true, _) => Reply::say("Waiting."),
            _ => Reply::new().status(400),
        });
        let client = capped(&mock, plugin, "5M");
        let _run = client.spawn_print("[[main]]", &[]);
        let told =
            mock.wait_for(|call| call.request.is_main() && call.request.full_text().contains("API error"));
        let status = client.sandbox.status(&told.request.session);
        assert_eq!((figure(&status, "agents"), figure(&status, "unknown")), (0, 0), "{plugin:?} {status}");
        assert!(figure(&status, "reserved") < 100_000, "only the root's own request is held: {status}");
    }
}

#[test]
fn after_task_stop() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(move |request| match (request.is_main(), request.step) {
            (true, 0) => Reply::new()
                .background_agent("[[part]]")
                .tool("ToolSearch", json!({"query": "select:TaskStop"})),
            (true, 1) => Reply::new().tool("TaskStop", json!({"task_id": launched_agent(request)})),
            _ => Reply::say("Late.").delay_ms(HANG_MS),
        });
        let client = capped(&mock, plugin, "5M");
        let _run = client.spawn_print("[[main]]", &[]);
        let after = mock.wait_for(|call| call.request.is_main() && call.request.step == 2);
        let status = client.sandbox.status(&after.request.session);
        assert!(
            figure(&status, "agents") == 0 && figure(&status, "reserved") < 100_000,
            "{plugin:?} {status}"
        );
    }
}

/// A forking skill is the one agent that the interactive client runs in the foreground.
#[test]
fn after_escape() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match request.is_main() {
            true => Reply::new().tool("Skill", json!({"skill": "dig"})),
            false => Reply::say("Late.").delay_ms(HANG_MS),
        });
        let client = capped(&mock, plugin, "5M");
        let skill = "---\nname: dig\ndescription: Digs\ncontext: fork\nbackground: false\n---\n[[part]]\n";
        client.sandbox.write(client.sandbox.project().join(".claude/skills/dig/SKILL.md"), skill);
        let tui = client.interactive(&[]);
        tui.submit("[[main]]");
        let session = mock.wait_for(|call| call.request.marker == "part").request.session.clone();
        assert!(reserved(&client, &session) > 1_400_000);
        tui.keys(&["Escape"]);
        eventually("the reservation to be freed", || reserved(&client, &session) == 0);
    }
}

#[test]
fn after_the_client_is_killed() {
    for plugin in Plugin::BOTH {
        let mock = Mock::start(|request| match request.is_main() {
            true => Reply::new().agent("[[part]]").agent("[[part]]"),
            false => Reply::say("Late.").delay_ms(HANG_MS),
        });
        let client = capped(&mock, plugin, "5M");
        let run = client.spawn_print("[[main]]", &[]);
        let calls = mock.wait_until(|calls| calls.len() == 3);
        let session = &calls[0].request.session;
        assert!(reserved(&client, session) > 2_800_000);
        run.kill();
        eventually("the reservations to be freed", || reserved(&client, session) == 0);
        // The two requests that were in flight are billed and will never be recorded.
        assert!(figure(&client.sandbox.status(session), "unknown") >= 68_000);
    }
}
