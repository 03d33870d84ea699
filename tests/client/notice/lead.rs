//! An interactive lead for the notice tests.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Call, Client, Mock, Plugin, Reply, Request, Sandbox, Tui, eventually, poll, process};

/// The requests that it takes to arm the Monitor.
pub const ARMING: usize = 3;

/// An interactive lead whose Monitor follows a file.
pub struct Lead {
    pub tui: Tui,
    pub mock: Mock,
    pub sandbox: Sandbox,
    /// While it is set, the mock does not answer.
    thinking: Arc<AtomicBool>,
}

impl Lead {
    pub fn start(plugin: Plugin) -> Self {
        Self::with(plugin, "", |client| client, |_| None)
    }

    pub fn with(
        plugin: Plugin,
        pipe: &str,
        set_up: impl FnOnce(Client) -> Client,
        script: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static,
    ) -> Self {
        let sandbox = Sandbox::new();
        let sandbox = sandbox.clone().env("TOKENSTILE_CLOCK", sandbox.write("clock", "0s"));
        let command = format!("tail -n +1 -f {} {pipe}", sandbox.write("feed", "").display());
        let thinking = Arc::new(AtomicBool::new(false));
        let gate = thinking.clone();
        let mock = Mock::start(move |request| {
            poll(Duration::from_secs(100), || (!gate.load(Ordering::SeqCst)).then_some(()));
            let monitor = json!({"command": command, "description": "panes", "timeout_ms": 900_000});
            match (request.is_main(), request.step) {
                (true, 0) => Reply::new().tool("ToolSearch", json!({"query": "select:Monitor"})),
                (true, 1) => Reply::new().tool("Monitor", monitor),
                _ => script(request).unwrap_or_else(|| Reply::say("noted")),
            }
        });
        let tui = set_up(Client::new(&sandbox, &mock, plugin)).interactive(&[]);
        let lead = Self { tui, mock, sandbox, thinking };
        lead.tui.submit("watch the panes");
        lead.wake(0);
        lead
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.sandbox.path(name)
    }

    pub fn print(&self, line: &str) {
        let mut feed = OpenOptions::new().append(true).open(self.path("feed")).unwrap();
        feed.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    /// Prints a line and waits until the client has queued it, so that it is an event of its own.
    pub fn send(&self, line: &str) {
        let queued = || self.transcript().matches(r#""operation":"enqueue""#).count();
        let before = queued();
        self.print(line);
        eventually("the line to be queued", || queued() > before);
    }

    pub fn transcript(&self) -> String {
        std::fs::read_to_string(self.sandbox.transcript(&self.tui.session_id())).unwrap_or_default()
    }

    /// The main thread's requests since the Monitor was armed.
    pub fn wakes(&self) -> Vec<Call> {
        self.mock.turns().into_iter().filter(|call| call.is_main()).skip(ARMING).collect()
    }

    /// Waits for this many wakes and for the client to rest, and returns the newest text of the last.
    #[track_caller]
    pub fn wake(&self, count: usize) -> String {
        let main = |calls: Vec<Call>| calls.into_iter().filter(|call| call.is_main()).collect::<Vec<_>>();
        let reached =
            poll(Duration::from_secs(60), || main(self.mock.turns()).get(ARMING + count - 1).cloned());
        let call = reached.unwrap_or_else(|| panic!("no wake {count}\n{}", self.tui.screen()));
        let mut restful_looks = 0;
        eventually("the turn to end", || {
            std::thread::sleep(Duration::from_millis(50));
            restful_looks = if self.tui.state().unwrap()["status"] == "busy" { 0 } else { restful_looks + 1 };
            restful_looks > 5
        });
        call.newest_text()
    }

    /// Proves that nothing else woke the model, by a prompt that must be the next request.
    #[track_caller]
    pub fn assert_wakes(&self, count: usize) {
        // Long enough for the waiter to ring, were it going to.
        std::thread::sleep(Duration::from_millis(1_600));
        self.tui.submit("anything else");
        let text = self.wake(count + 1);
        assert!(text.contains("anything else") && !text.contains("[tokenstile] Round"), "{text}");
        assert_eq!(self.wakes().len(), count + 1);
    }

    pub fn counts(&self) -> Value {
        self.sandbox.status(&self.tui.session_id())["notices"].clone()
    }

    #[track_caller]
    pub fn wait_count(&self, field: &str, count: u64) {
        let reached = poll(Duration::from_secs(60), || (self.counts()[field] == count).then_some(()));
        assert!(reached.is_some(), "{field} is not {count}: {}\n{}", self.counts(), self.tui.screen());
    }

    /// Submits what is in the input box.
    pub fn enter(&self) {
        let before = self.wakes().len();
        eventually("the prompt to be sent", || {
            std::thread::sleep(Duration::from_millis(400));
            self.tui.keys(&["Enter"]);
            poll(Duration::from_secs(5), || (self.wakes().len() > before).then_some(())).is_some()
        });
    }

    pub fn seat(&self) -> String {
        self.sandbox.status(&self.tui.session_id())["seats"][0]["name"].as_str().unwrap().to_owned()
    }

    pub fn cap(&self, amount: &str) {
        let output =
            self.sandbox.tokenstile(&["cap", amount, "--session", &self.tui.session_id()]).output().unwrap();
        assert!(matches!(output.status.code(), Some(0 | 3)), "{output:?}");
    }

    pub fn think(&self, thinking: bool) {
        self.thinking.store(thinking, Ordering::SeqCst);
    }

    pub fn advance(&self, span: &str) {
        std::fs::rename(self.sandbox.write("next-clock", span), self.path("clock")).unwrap();
    }

    pub fn waiters(&self) -> usize {
        let is_waiter = |pid: &u32| {
            let listing = self.sandbox.command("ps").args(["-o", "args=", "-p", &pid.to_string()]).output();
            String::from_utf8_lossy(&listing.unwrap().stdout).trim_end().ends_with("tokenstile-hook --wait")
        };
        process::tree(self.tui.pid()).into_iter().filter(is_waiter).count()
    }
}
