//! An invented working day of a small fleet, for trying `replay` where there is no history.

use std::collections::HashMap;

use crate::amount::Tokens;
use crate::clock::{Span, Time};
use crate::host::Host;
use crate::ids::Key;
use crate::ledger::archive::{Contents, Seating, Source};
use crate::ledger::book::{Book, Budgets};
use crate::meter::Usage;
use crate::meter::history::{Entry, History, Mark, Moment, Thread};
use crate::notice;
use crate::seat::Role;

const MORNING: Time = Time(1_792_483_200_000);
const FIRST_CONTEXT: Tokens = Tokens(50_000);
/// The mean growth and output of a call in public sessions.
const GROWTH: Tokens = Tokens(1_400);
const OUTPUT: Tokens = Tokens(650);
/// Where the client compacts by default, and what it leaves.
const COMPACTS: (Tokens, Tokens) = (Tokens(367_000), Tokens(60_000));

/// One conversation being written.
struct Script {
    thread: Thread,
    texts: HashMap<Key, String>,
    now: Time,
    context: Tokens,
}

impl Script {
    fn new(session: &str, agent: Option<String>, now: Time) -> Self {
        let thread = Thread { session: session.into(), agent, ..Thread::default() };
        Self { thread, texts: HashMap::new(), now, context: FIRST_CONTEXT }
    }

    fn key(&self) -> Key {
        let (thread, number) = (&self.thread, self.thread.calls.len() + self.thread.marks.len());
        Key::of(format!("{} {:?} {number}", thread.session, thread.agent))
    }

    fn mark(&mut self, moment: Moment, text: &str) {
        self.texts.insert(self.key(), text.into());
        self.thread.marks.push(Mark { key: self.key(), at: self.now, moment, copied: false });
    }

    fn work(&mut self, calls: u64) {
        for _ in 0..calls {
            if self.context >= COMPACTS.0 {
                self.context = COMPACTS.1;
            }
            (self.now, self.context) = (self.now + Span::seconds(12), self.context + GROWTH);
            let usage = Usage {
                cache_write: GROWTH,
                cache_read: self.context - GROWTH,
                output: OUTPUT,
                ..Usage::default()
            };
            self.thread.calls.push(Entry::new(self.key(), self.now, usage, 0));
        }
    }

    fn turn(&mut self, after_minutes: u64, prompt: &str, calls: u64) {
        self.now = self.now + Span::minutes(after_minutes);
        self.mark(Moment::Wake(notice::wake_source(prompt)), prompt);
        self.work(calls);
    }
}

fn message(from: &str, text: &str) -> String {
    format!("<cross-session-message from=\"{from}\">{text}</cross-session-message>")
}

pub fn book(budgets: Budgets) -> Book {
    let (mut lead, mut scripts) = (Script::new("lead", None, MORNING), Vec::new());
    for hour in 0..10 {
        if hour % 4 == 0 {
            lead.turn(2, "Where are we? Plan the next issues.", 14);
        }
        for report in 0..12 {
            lead.turn(
                2,
                &message(
                    ["api", "web"][report % 2],
                    &format!("[progress] step {hour}.{report} is under way"),
                ),
                1,
            );
        }
        lead.turn(3, &message("api", &format!("[outcome] change {hour} is ready for review")), 22);
        let mut reviewer = Script::new("lead", Some(format!("reviewer-{hour}")), lead.now);
        reviewer.work(12);
        scripts.push(reviewer);
        lead.turn(16, &message("web", &format!("[blocker] test {hour} fails on main")), 9);
    }
    for name in ["api", "web"] {
        let mut worker = Script::new(name, None, MORNING);
        for task in 0..8 {
            worker.turn(20, &message("lead", &format!("Take issue {task}.")), 55);
            for _ in 0..6 {
                worker.work(1);
                worker.mark(Moment::Sleep, "sleep 60; gh pr checks");
            }
            worker.work(3);
        }
        scripts.push(worker);
    }
    let (mut contents, mut history) = (Contents::default(), History::new(Host::Claude));
    history.findings.models.push("sample".into());
    for script in scripts.into_iter().chain([lead]) {
        let name = script.thread.session.clone();
        let (role, budget) =
            if name == "lead" { (Role::Lead, budgets.lead) } else { (Role::Worker, budgets.worker) };
        contents
            .seatings
            .insert(name.clone(), Seating { seat: Some((name, role, budget)), ..Seating::default() });
        history.findings.texts.get_or_insert_default().extend(script.texts);
        history.findings.threads.push(script.thread);
    }
    contents.sources.insert("sample".into(), Box::new(Source { folder: "sample".into(), history }));
    Book::new(contents, budgets, Vec::new())
}
