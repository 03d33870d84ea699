//! One real client in its own terminal, with its own mock and model.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use serde_json::Value;

use crate::arm::Arm;
use crate::day::WAKES_A_PERIOD;
use crate::model::{Model, Purpose};
use crate::outcome::{Charge, SeatOutcome};
use crate::support::{Client, Kind, Mock, PATIENCE, Plugin, Sandbox, Tui, poll};

pub const LEAD: &str = "lead";

pub struct Seat {
    pub name: &'static str,
    pub tui: Tui,
    model: Arc<Mutex<Model>>,
    mock: Arc<Mock>,
    sandbox: Sandbox,
    status_file: OnceLock<PathBuf>,
}

impl Seat {
    /// All are set up before any starts, since a running client rewrites the files that they share.
    pub fn start_all(sandbox: &Sandbox, arm: &Arm, names: impl Iterator<Item = &'static str>) -> Vec<Self> {
        let set_up = |name| {
            let feeds = 0..if name == LEAD { WAKES_A_PERIOD } else { 1 };
            let feeds = feeds.map(|feed| sandbox.write(format!("{name}{feed}.feed"), "")).collect();
            let model = Arc::new(Mutex::new(Model::new(feeds, sandbox.project(), arm.guards_waits)));
            let mock = Arc::new_cyclic(|mock: &Weak<Mock>| {
                let (model, mock) = (model.clone(), mock.clone());
                Mock::start(move |request| model.lock().unwrap().answer(request, || last_summarised(&mock)))
            });
            (name, Client::new(sandbox, &mock, arm.plugin), model, mock)
        };
        let seats: Vec<_> = names.map(set_up).collect();
        let start = |(name, client, model, mock): (_, Client, _, _)| {
            let role = if name == LEAD { "lead" } else { "worker" };
            let program = match arm.plugin {
                Plugin::None => vec!["claude"],
                _ => vec!["tokenstile", "seat", "launch", "--role", role, "--name", name, "--"],
            };
            let tui =
                client.interactive_command(&[program, client.args(), vec!["Follow your inbox."]].concat());
            Self { name, tui, model, mock, sandbox: sandbox.clone(), status_file: OnceLock::new() }
        };
        seats.into_iter().map(start).collect()
    }

    pub fn model(&self) -> MutexGuard<'_, Model> {
        self.model.lock().unwrap()
    }

    /// Gives a line to one of the seat's Monitors.
    pub fn post(&self, feed: usize, line: &str) {
        let mut feed = OpenOptions::new().append(true).open(&self.model().feeds[feed]).unwrap();
        feed.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let held = poll(PATIENCE, || holds().then_some(())).is_some();
        assert!(
            held,
            "{}: timed out waiting for {what}\n{:#}\n{}",
            self.name,
            self.listing(),
            self.tui.screen()
        );
    }

    pub fn at_rest(&self) -> bool {
        let path = self
            .status_file
            .get_or_init(|| self.sandbox.claude_config().join(format!("sessions/{}.json", self.tui.pid())));
        let answered = !self.model().in_turn && self.mock.calls().iter().all(|call| call.finished);
        let status = || serde_json::from_slice::<Value>(&std::fs::read(path).ok()?).ok();
        answered && status().is_some_and(|state| state["status"] != "busy")
    }

    /// The seat as `tokenstile seat list` shows it.
    pub fn listing(&self) -> Value {
        let output = self.sandbox.tokenstile(&["seat", "list", "--json"]).output().unwrap();
        let listing: Value = serde_json::from_slice(&output.stdout).unwrap();
        let seats = listing["seats"].as_array().unwrap();
        seats.iter().find(|seat| seat["name"] == self.name).cloned().unwrap_or_default()
    }

    /// The mock's bill, with what each call was for.
    pub fn outcome(&self) -> SeatOutcome {
        let model = self.model();
        let mut purposes = model.purposes.iter();
        let charges = self.mock.calls().into_iter().map(|call| Charge {
            context: call.usage.context(),
            purpose: match call.kind {
                Kind::Turn => *purposes.next().unwrap(),
                Kind::Compaction => Purpose::Compaction,
                _ => Purpose::Other,
            },
        });
        SeatOutcome { name: self.name.into(), charges: charges.collect(), counts: model.counts }
    }
}

fn last_summarised(mock: &Weak<Mock>) -> String {
    let calls = mock.upgrade().map(|mock| mock.calls()).unwrap_or_default();
    let compaction = calls.iter().rfind(|call| call.kind == Kind::Compaction);
    compaction.expect("only a compaction shortens a conversation").newest_text()
}
