//! Random streams of notices through the real handler and its files, with crashes and restarts.

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};
use tokenstile::amount::Tokens;
use tokenstile::clock::{Span, Time};
use tokenstile::hook::{Context, session};
use tokenstile::host::{self, Answer, Event};
use tokenstile::notice::{self, Place};
use tokenstile::seat::{Role, SeatOfSession};
use tokenstile::settings::{Mode, Settings};
use tokenstile::store::{Home, Journal};

use super::week::monitor_event;

/// A round, and the wait before one that a crash swallowed is sent again.
const LATEST: Span = Span::seconds(10 * 60 + 45);

#[derive(Clone, Debug)]
struct Sent {
    at: Time,
    subject: usize,
    /// The line without its serial number.
    state: String,
    urgent: bool,
    /// It was held or dropped, and not lost with the client before the hook answered.
    blocked: bool,
}

/// The client: it records what reaches the model, and dies now and then.
struct World {
    dir: tempfile::TempDir,
    home: Home,
    rng: Rng,
    now: Time,
    session: usize,
    prompts: usize,
    sent: Vec<Sent>,
    /// When the model read which serial number, and for how many arrivals it stood.
    read: Vec<(Time, usize, usize)>,
    /// Each may cost one more delivery.
    forgettings: usize,
}

impl World {
    fn new(seed: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (home, rng, now) =
            (Home::at(dir.path().join("state")), Rng::with_seed(seed), Time(1_800_000_000_000));
        let mut world =
            Self { dir, home, rng, now, session: 0, prompts: 0, sent: vec![], read: vec![], forgettings: 0 };
        world.restart();
        world
    }

    fn restart(&mut self) {
        self.session += 1;
        let seat =
            SeatOfSession { name: "lead".into(), role: Role::Lead, restarted: true, budget: Tokens(250_000) };
        let path = self.home.join(format!("sessions/s{}/seat.jsonl", self.session));
        Journal::lock(&path).unwrap().save(&seat).unwrap();
    }

    fn transcript(&self) -> std::path::PathBuf {
        self.dir.path().join(format!("s{}.jsonl", self.session))
    }

    fn event<R>(&self, name: &str, prompt: &str, act: impl FnOnce(&Context, &Event) -> R) -> R {
        let payload: Value = json!({"hook_event_name": name, "session_id": format!("s{}", self.session),
            "transcript_path": self.transcript(), "prompt_id": self.prompts.to_string(), "prompt": prompt});
        let payload = payload.to_string();
        let decoded = host::decode(payload.as_bytes()).unwrap().unwrap();
        let event = Event { attended: Some(true), client_pid: None, ..decoded };
        let binding = session::Binding {
            session: event.session.clone(),
            host: event.host,
            run: "run".parse().unwrap(),
            mode: Mode::Enforce,
            child: false,
            cap_from: None,
            transcript: None,
            started: self.now,
        };
        let settings = Settings::for_project(self.dir.path());
        act(&Context { home: &self.home, settings: &settings, now: self.now, binding }, &event)
    }

    fn hook(&self, name: &str, prompt: &str) -> Answer {
        self.event(name, prompt, |context, event| notice::hook::handle(context, event, &Answer::default()))
            .unwrap()
    }

    /// Returns whether the prompt passed. Only one with no notice of its own is lost in a crash,
    /// since the client's own queue is not ours to keep.
    fn submit(&mut self, prompt: &str, may_crash: bool) -> bool {
        self.prompts += 1;
        let answer = self.hook("UserPromptSubmit", prompt);
        if !answer.passes() {
            return false;
        }
        if may_crash && self.rng.u8(..4) == 0 {
            self.restart();
            return true;
        }
        let text = format!("{prompt}\n{}\n", answer.to_model.join("\n"));
        append(&self.transcript(), &text);
        for line in text.lines() {
            let number = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
            let times = line.split_once(" ago, ").and_then(|(_, rest)| number(rest)).unwrap_or(1);
            self.read
                .extend(line.split_once("seq=").and_then(|(_, rest)| Some((self.now, number(rest)?, times))));
        }
        // A turn may end with no event, or with the client.
        match self.rng.u8(..8) {
            0 => self.restart(),
            1 => {}
            _ => drop(self.hook("Stop", "")),
        }
        true
    }

    fn pass_time(&mut self, span: Span, may_crash: bool) {
        let end = self.now + span;
        let deadline =
            |world: &Self| world.event("Stop", "", |context, _| notice::timer::next_deadline(context));
        while let Some(at) = deadline(self).unwrap().filter(|at| *at <= end) {
            self.now = self.now.max(at);
            if let [bell] = &self.event("Stop", "", notice::timer::on_deadline).unwrap().to_model[..] {
                let bell = format!(
                    "<task-notification></task-notification><system-reminder>{bell}</system-reminder>"
                );
                // One crash at a time, or no bound on the delay could hold.
                let fresh = self.place().peek().unwrap().inbox.due(Span::minutes(10)) == Some(self.now);
                self.submit(&bell, may_crash && fresh);
            }
        }
        self.now = end;
    }

    fn place(&self) -> Place {
        Place::of_session(&self.home, &format!("s{}", self.session).parse().unwrap(), Mode::Enforce)
    }

    fn notices(&mut self) {
        let first = self.sent.len();
        let mut lines = Vec::new();
        for _ in 0..[1, 1, 1, 2, 3][self.rng.usize(..5)] {
            let subject = self.rng.usize(..4);
            let (state, urgent) = match self.rng.u8(..12) {
                0 => ("failed", true),
                1 => ("settled, status working, which branch?", true),
                2 => ("settled, status idle", false),
                3 => ("zorbled", false),
                4 | 5 => ("[progress] on to docs", false),
                6 => ("status working", false),
                _ => ("settled, status working, completion unverified", false),
            };
            let state = format!("pane w1:p{subject} {state}");
            lines.push(format!("{state} seq={}", self.sent.len()));
            self.sent.push(Sent { at: self.now, subject, state, urgent, blocked: false });
        }
        let subjects = self.home.join("seats/lead/notices/inbox.subjects");
        let remembered = (self.rng.u8(..15) == 0).then(|| std::fs::read(&subjects).ok()).flatten();
        let passed = self.submit(&monitor_event(&lines.join("\n")), false);
        self.sent[first..].iter_mut().for_each(|sent| sent.blocked = !passed);
        // The hook died after it saved the round and before it saved the subjects.
        if let Some(earlier) = remembered.filter(|_| !passed) {
            std::fs::write(subjects, earlier).unwrap();
            self.forgettings += 1;
        }
    }
}

fn append(path: &Path, text: &str) {
    OpenOptions::new().append(true).create(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

#[test]
fn urgent_notices_wake_at_once_and_the_rest_arrive_once_or_are_counted() {
    let mut seen_in_all = notice::Counts::default();
    for seed in 0..30 {
        let mut world = World::new(seed);
        world.notices();
        for _ in 0..80 {
            match world.rng.u8(..20) {
                0 => world.restart(),
                1 => assert!(world.submit("a person's words", true)),
                2 => {
                    append(&world.home.join("seats/lead/notices/inbox.jsonl"), "\n{\"v\":1,\"state\":{\"inb")
                }
                _ => world.notices(),
            }
            let gap = [1, 5, 60, 400][world.rng.usize(..4)];
            world.pass_time(Span::seconds(gap), true);
        }
        world.pass_time(Span::hours(1), false);
        check(&world, seed);
        seen_in_all += world.place().peek().unwrap().inbox.counts;
    }
    let notice::Counts { woken, held, dropped, rounds, .. } = seen_in_all;
    assert!([woken, held, dropped, rounds].iter().all(|count| *count > 20), "{seen_in_all:?}");
}

fn check(world: &World, seed: u64) {
    let (sent, read, state) = (&world.sent, &world.read, world.place().peek().unwrap());
    let counts = state.inbox.counts;
    assert_eq!(
        (counts.woken + counts.held + counts.dropped, state.waiting()),
        (sent.len() as u64, 0),
        "{seed}"
    );
    let serials: HashSet<_> = read.iter().map(|(_, serial, _)| *serial).collect();
    assert_eq!(serials.len(), read.len(), "seed {seed}: a notice was delivered twice");
    assert!(read.iter().map(|(.., times)| times).sum::<usize>() <= sent.len(), "{seed}");
    let mut repeats_delivered = 0;
    for (serial, notice) in sent.iter().enumerate() {
        assert!(!notice.urgent || !notice.blocked, "seed {seed}: {notice:?} was delayed");
        // The unbroken run of this state that the notice belongs to.
        let mut earlier =
            sent[..serial].iter().enumerate().rev().filter(|(_, other)| other.subject == notice.subject);
        let run_start = earlier.find(|(_, other)| other.state != notice.state).map_or(0, |(at, _)| at + 1);
        let run_start = if world.forgettings > 0 { 0 } else { run_start };
        let copies =
            || read.iter().filter(|(_, other, _)| *other >= run_start && sent[*other].state == notice.state);
        assert!(
            copies().any(|(at, ..)| *at <= notice.at + LATEST),
            "seed {seed}: {serial} {notice:?} was lost"
        );
        let routine = notice.state.contains("working") || notice.state.contains("progress");
        let previous = sent[..serial].iter().rfind(|other| other.subject == notice.subject);
        let already_read = previous.filter(|previous| previous.state == notice.state && !previous.blocked);
        repeats_delivered +=
            usize::from(routine && notice.blocked && already_read.is_some() && serials.contains(&serial));
    }
    assert!(
        repeats_delivered <= world.forgettings,
        "seed {seed}: {repeats_delivered} repeats were delivered"
    );
}
