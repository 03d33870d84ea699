//! The scripted model of one seat. It acts on what its requests hold, and its context falls only when
//! the client has really cleared or compacted the conversation.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::day::{LOOKS, Notice, Part, SCALE, STEPS, Wait};
use crate::support::{Reply, Request};

const FRESH_CONTEXT: u64 = 50_000;
const OUTPUT: u64 = 550;
/// The 1,000 words that a request for notes allows.
const NOTES_WORDS: usize = 1_000;
const ASKED: &str = "Write your handoff notes now";
const JOB_RESULT: &str = "verdict=green";

static FLAG: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"Worker (\w+) is flagged").unwrap());

/// What a call was for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Purpose {
    Work,
    Waiting,
    Notes,
    ColdStart,
    Flag,
    Compaction,
    /// Arming the Monitor, and the client's other side calls.
    Other,
}

impl Purpose {
    /// Restarts and compactions are as frequent as in the full day. Work is not.
    pub fn weight(self) -> u64 {
        if matches!(self, Self::Work | Self::Waiting) { SCALE } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub parts_done: usize,
    pub restarts: usize,
    pub compactions: usize,
    pub foreground_sleeps: usize,
    pub refused_sleeps: usize,
    pub detached_loops: usize,
}

/// What the last reply asked for.
#[derive(Clone, Copy, Debug)]
enum Awaiting {
    Step(usize),
    Look(usize),
    Loop,
    Blocked,
    Completion,
}

#[derive(Default)]
pub struct Model {
    pub feeds: Vec<PathBuf>,
    project: PathBuf,
    guards_waits: bool,
    /// Sent to the lead, and not yet in a request.
    pub unread: Vec<Notice>,
    /// Which of the seat's calls first held each notice.
    pub read_in: BTreeMap<String, usize>,
    pub part: Option<Part>,
    /// The workers that this lead has told to restart.
    pub ordered: Vec<String>,
    pub session: String,
    pub context: u64,
    pub in_turn: bool,
    pub purposes: Vec<Purpose>,
    pub counts: Counts,
    awaiting: Option<Awaiting>,
    messages: usize,
    giving_order: bool,
}

impl Model {
    pub fn new(feeds: Vec<PathBuf>, project: PathBuf, guards_waits: bool) -> Self {
        Self { feeds, project, guards_waits, ..Self::default() }
    }

    /// `summarised` gives the newest text of the last compaction, which a real summary would carry on.
    pub fn answer(&mut self, request: &Request, summarised: impl FnOnce() -> String) -> Reply {
        let messages = request.body["messages"].as_array().map_or(0, Vec::len);
        let mut seen = request.newest_text();
        let restarted = request.session != self.session && !self.session.is_empty();
        let compacted = request.session == self.session && messages < self.messages;
        if request.session != self.session || compacted {
            self.context = FRESH_CONTEXT;
        }
        // Briefs, rounds and refusals are paid for like any other text.
        self.context += seen.len() as u64 / 4;
        if compacted {
            seen += &summarised();
        }
        self.counts.restarts += usize::from(restarted);
        self.counts.compactions += usize::from(compacted);
        (self.session, self.messages) = (request.session.clone(), messages);

        self.in_turn = true;
        let idle = if restarted { Purpose::ColdStart } else { Purpose::Work };
        let (purpose, reply) = self.act(&seen).unwrap_or_else(|| (idle, self.say("Nothing to do yet.")));
        self.purposes.push(purpose);
        reply.context(self.context).output(OUTPUT)
    }

    fn act(&mut self, seen: &str) -> Option<(Purpose, Reply)> {
        let follow = |reply: Reply, feed: &PathBuf| {
            let command = format!("tail -n +1 -f {}", feed.display());
            reply
                .tool("Monitor", json!({"command": command, "description": "inbox", "timeout_ms": 1_800_000}))
        };
        Some(match self.purposes.len() {
            0 => (Purpose::Other, Reply::new().tool("ToolSearch", json!({"query": "select:Monitor"}))),
            1 => (Purpose::Other, self.feeds.iter().fold(Reply::new(), follow)),
            2 => (Purpose::Other, self.say("Ready.")),
            _ if seen.contains(ASKED) => (Purpose::Notes, self.say(&"notes ".repeat(NOTES_WORDS))),
            _ => return self.lead(seen).or_else(|| self.work(seen)),
        })
    }

    fn say(&mut self, text: &str) -> Reply {
        self.in_turn = false;
        Reply::say(text)
    }

    /// A notice that comes in a round grows the context as much as one that comes alone.
    fn lead(&mut self, seen: &str) -> Option<(Purpose, Reply)> {
        let read: Vec<_> = self.unread.extract_if(.., |notice| seen.contains(&notice.tag)).collect();
        for notice in &read {
            self.context += notice.growth;
            self.read_in.insert(notice.tag.clone(), self.purposes.len());
        }
        let flagged: Vec<_> = FLAG.captures_iter(seen).map(|found| found[1].to_owned()).collect();
        let gave_order = std::mem::replace(&mut self.giving_order, !flagged.is_empty());
        let purpose = if gave_order && read.is_empty() { Purpose::Flag } else { Purpose::Work };
        if flagged.is_empty() {
            return (gave_order || !read.is_empty()).then(|| (purpose, self.say("Dealt with.")));
        }
        let orders: Vec<_> = flagged.iter().map(|name| format!("tokenstile seat restart {name}")).collect();
        self.ordered.extend(flagged);
        Some((purpose, Reply::new().bash(&orders.join("; "))))
    }

    fn work(&mut self, seen: &str) -> Option<(Purpose, Reply)> {
        let part = self.part.clone()?;
        let log = format!("{}.log", part.tag);
        let job_done = seen.contains(JOB_RESULT);
        Some(match (self.awaiting, part.wait) {
            (None, _) if seen.contains(&part.tag) => self.step(&part, 0),
            (None, _) => return None,
            (Some(Awaiting::Step(step)), wait) => {
                assert!(seen.contains(&format!("{}-{step}-ok", part.tag)), "a step failed: {seen}");
                match wait.filter(|_| step == 0) {
                    None => self.step(&part, step + 1),
                    Some(Wait::Polled) => self.look(&log, 1),
                    Some(Wait::Looped) => {
                        // The job outlasts the guard's patience. With no guard, its length changes nothing.
                        self.write_log(&log, !self.guards_waits);
                        let command = format!("until grep -q verdict {log}; do sleep 10; done; cat {log}");
                        self.wait(Awaiting::Loop, &command)
                    }
                }
            }
            (Some(Awaiting::Look(_)), _) if seen.contains("nothing in this command ran") => {
                self.counts.refused_sleeps += 1;
                self.write_log(&log, true);
                let advised = seen.split('`').find(|part| part.starts_with("tokenstile wait --log"));
                let command = advised.expect("the refusal names a command").replace("REGEX", "verdict");
                self.wait(Awaiting::Blocked, &command)
            }
            (Some(Awaiting::Look(looks)), _) if !job_done => {
                assert!(seen.contains("compiling"), "a look failed: {seen}");
                self.counts.foreground_sleeps += 1;
                self.look(&log, looks + 1)
            }
            (Some(Awaiting::Loop), _) if seen.contains("was moved to the background") => {
                self.counts.detached_loops += 1;
                self.awaiting = Some(Awaiting::Completion);
                (Purpose::Waiting, self.say("I will wait for its notice."))
            }
            (Some(Awaiting::Completion), _) if !seen.contains("<status>completed") => return None,
            (Some(Awaiting::Completion), _) => self.step(&part, 1),
            (Some(awaiting), _) => {
                assert!(job_done, "a wait failed: {seen}");
                self.counts.foreground_sleeps += usize::from(!matches!(awaiting, Awaiting::Blocked));
                self.step(&part, 1)
            }
        })
    }

    fn step(&mut self, part: &Part, step: usize) -> (Purpose, Reply) {
        self.context += part.growth[step];
        if step + 1 < STEPS {
            self.awaiting = Some(Awaiting::Step(step));
            return (Purpose::Work, Reply::new().bash(&format!("printf '%s-{step}-ok' {}", part.tag)));
        }
        (self.part, self.awaiting) = (None, None);
        self.counts.parts_done += 1;
        (Purpose::Work, self.say("That part is done."))
    }

    fn look(&mut self, log: &str, number: usize) -> (Purpose, Reply) {
        self.write_log(log, number == LOOKS);
        self.wait(Awaiting::Look(number), &format!("sleep 30; tail -n 5 {log}"))
    }

    fn wait(&mut self, awaiting: Awaiting, command: &str) -> (Purpose, Reply) {
        self.awaiting = Some(awaiting);
        (Purpose::Waiting, Reply::new().tool("Bash", json!({"command": command, "timeout": 600_000})))
    }

    pub fn has_just_written_notes(&self) -> bool {
        self.purposes.last() == Some(&Purpose::Notes)
    }

    /// Ends the job that a worker at rest is waiting for, if there is one.
    pub fn end_background_job(&self) {
        if let (Some(part), Some(Awaiting::Completion)) = (&self.part, self.awaiting) {
            self.write_log(&format!("{}.log", part.tag), true);
        }
    }

    fn write_log(&self, log: &str, ended: bool) {
        let text = if ended { JOB_RESULT } else { "compiling" };
        std::fs::write(self.project.join(log), format!("{text}\n")).unwrap();
    }
}
