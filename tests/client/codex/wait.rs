//! The wait guard, and whether its advice works on Codex.

use serde_json::json;

use super::client::Codex;
use super::mock::{Mock, Reply};

#[test]
fn sleeps_are_denied_and_the_advised_wait_costs_one_request() {
    let mock = Mock::start(|request| match request.step {
        1 => Reply::shell("sleep 60; touch slept"),
        2 => Reply::call("clock.sleep", json!({"duration_ms": 60_000})),
        // Longer than the 10 s after which a command yields.
        3 => Reply::in_one_cell("tokenstile wait --delay 12s && echo over-$((6 * 7))"),
        _ => Reply::text("Done."),
    });
    let codex = Codex::installed(&mock);
    codex.edit_config(|config| config.replace("danger-full-access", "workspace-write"));
    codex.exec(&["Wait."]);
    let requests = mock.requests();
    for refusal in &requests[1..3] {
        assert!(refusal.hears("It waits 1m") && refusal.hears("in one exec cell"), "{}", refusal.news());
        assert!(!refusal.hears("notice wakes you"));
    }
    assert!(requests[3].hears("over-42"), "{}", requests[3].news());
    assert_eq!(requests.len(), 4);
    assert!(!codex.sandbox.project().join("slept").exists());
}

#[test]
fn the_third_identical_look_is_named_as_polling() {
    let mock =
        Mock::start(
            |request| if request.step > 3 { Reply::text("Done.") } else { Reply::shell("tail build.log") },
        );
    Codex::installed(&mock).exec(&["Watch."]);
    let told: Vec<_> = mock.requests().iter().map(|request| request.hears("the same look 3 times")).collect();
    assert_eq!(told, [false, false, false, true]);
}

#[test]
fn inside_the_sandbox_a_lease_lasts_and_other_holders_are_not_taken_for_dead() {
    let mock = Mock::start(|request| match request.step {
        1 => Reply::shell("tokenstile lease acquire simulator"),
        2 => Reply::shell("tokenstile heavy true && tokenstile heavy --timeout 5s tokenstile status"),
        _ => Reply::text("Done."),
    });
    let codex = Codex::installed(&mock);
    assert!(codex.run(&["lease", "acquire", "printer"]).status.success());
    let roots = format!("sandbox_workspace_write.writable_roots = [{:?}]\n", codex.sandbox.tokenstile_home());
    codex.edit_config(|config| config.replace("danger-full-access", "workspace-write") + &roots);
    codex.exec(&["Work."]);
    let status = &mock.requests()[2];
    assert!(
        ["Lease simulator", "Lease printer", " live "].iter().all(|it| status.hears(it)),
        "{}",
        status.news()
    );
    let after = codex.says(&["lease", "list"]);
    assert!(after.contains("printer") && !after.contains("simulator"), "{after}");
}
