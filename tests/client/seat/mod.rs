//! Seat budgets and fresh restarts, with the real client.

mod guards;
mod kills;
mod restarts;
mod window;

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Call, Client, Mock, PATIENCE, Plugin, Reply, Request, Sandbox, Tui, poll};

const ASKED: &str = "Write your handoff notes now";
const BRIEF: &str = "# Brief of seat";
const NOTES: &str = "The parser is half ported.";
const ANSWER: &str = "Here is the long answer.";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    Mod,
    Tmux,
    Wrapper,
    None,
}

/// A prompt such as `grow 255` gets a reply at that many thousand tokens of context.
fn script(request: &Request) -> Reply {
    let newest = request.newest_text();
    let after_brief = newest.rsplit("## Your last reply").next().unwrap();
    let size = |text: &str| text.split("grow ").nth(1)?.get(..3)?.parse::<u64>().ok();
    match size(after_brief).or(size(newest.split(BRIEF).next().unwrap())) {
        _ if newest.contains(ASKED) => Reply::say(NOTES),
        Some(thousands) => Reply::say(ANSWER).context(thousands * 1_000),
        None => Reply::say("Carrying on."),
    }
}

/// A client whose owner counts as away at once, with a clock that the test can move.
struct Desk {
    mock: Mock,
    client: Client,
    route: Route,
    clock: PathBuf,
}

impl Desk {
    fn new(route: Route) -> Self {
        Self::scripted(route, script)
    }

    fn scripted(route: Route, script: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let (mock, sandbox) = (Mock::start(script).max_requests(80), Sandbox::new());
        let clock = sandbox.write("clock", "0s");
        let client =
            Client::new(&sandbox, &mock, if route == Route::Mod { Plugin::Mod } else { Plugin::Hooks });
        let client = client.env("TOKENSTILE_OWNER_QUIET", "0s").env("TOKENSTILE_CLOCK", &clock);
        Self { mock, client: if route == Route::Tmux { client } else { client.without_tmux() }, route, clock }
    }

    fn env(self, key: &str, value: &str) -> Self {
        Self { client: self.client.env(key, value), ..self }
    }

    /// A seat with a role, started as its route needs.
    fn seat(&self, role: &str) -> Tui {
        if self.route == Route::Wrapper {
            return self.launch(&["--role", role, "--name", "ada"], &[]);
        }
        self.start(&["env", &format!("TOKENSTILE_ROLE={role}"), "claude"], &[])
    }

    fn plain(&self) -> Tui {
        self.start(&["claude"], &[])
    }

    fn launch(&self, options: &[&str], arguments: &[&str]) -> Tui {
        self.start(&[&["tokenstile", "seat", "launch"], options, &["--"]].concat(), arguments)
    }

    fn start(&self, program: &[&str], arguments: &[&str]) -> Tui {
        let tui = self.client.interactive_command(&[program, &self.client.args(), arguments].concat());
        tui.wait_ready();
        tui
    }

    fn set_clock(&self, ahead: &str) {
        let next = self.client.sandbox.write("clock.next", ahead);
        std::fs::rename(next, &self.clock).unwrap();
    }

    fn run(&self, arguments: &[&str]) -> String {
        let output = self.client.sandbox.tokenstile(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// The first live seat in `status`, once it satisfies `holds`.
    #[track_caller]
    fn seat_when(&self, tui: &Tui, holds: impl Fn(&Value) -> bool) -> Value {
        let seat = || {
            serde_json::from_str::<Value>(&self.run(&["seat", "list", "--json"])).unwrap()["seats"][0].clone()
        };
        let Some(found) = poll(PATIENCE, || Some(seat()).filter(&holds)) else {
            panic!("timed out with {:#}\n{}", seat(), tui.screen());
        };
        found
    }

    #[track_caller]
    fn refused(&self, tui: &Tui, reason: &str) {
        let seat = self.seat_when(tui, |seat| seat["refusals"][0]["reason"] == reason);
        assert!(seat["refusals"][0]["count"].as_u64() >= Some(1) && seat["refusals"][0]["last"].is_string());
        let status = self.client.sandbox.tokenstile(&["status"]).output().unwrap();
        assert!(String::from_utf8_lossy(&status.stdout).contains(&format!("restart refused: {reason} x")));
    }

    /// Waits for the seat's `count`th restart, and then for the first request of that session.
    #[track_caller]
    fn successor(&self, tui: &Tui, count: u64) -> Call {
        let seat = self.seat_when(tui, |seat| seat["restarts"] == count);
        let first = || self.mock.turns().into_iter().find(|call| seat["session"] == call.session);
        poll(PATIENCE, first).unwrap_or_else(|| panic!("the successor made no request\n{}", tui.screen()))
    }

    /// How many times the model has been sent `text` anew.
    fn sent(&self, text: &str) -> usize {
        self.mock.turns().iter().map(|call| call.newest_text().matches(text).count()).sum()
    }
}
