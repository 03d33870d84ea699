//! A capped run whose agents race each other for its room, and ignore every request to report.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde_json::{Value, json};

use super::storm::{Faults, Shared, Storm};
use crate::budget::AGENT;
use crate::support::{HookOutput, Message, Sandbox};

const ROOT_CALL: u64 = 20_000;
const FITTING: u64 = 6;
/// One token short of another agent. There is no tail reserve to hide a lost update in.
const CAP: u64 = 3 * ROOT_CALL + (FITTING + 1) * AGENT - 1;
const CALL: u64 = 120_000;

pub struct Crew<'a> {
    storm: &'a Storm,
    sandbox: Sandbox,
    session: String,
    admitted: AtomicU64,
    spent: AtomicU64,
}

impl<'a> Crew<'a> {
    pub fn start(storm: &'a Storm, number: usize) -> Self {
        let sandbox = (storm.sandbox.clone().env("CLAUDE_PID", std::process::id().to_string()))
            .env("TOKENSTILE_RESERVE", "0");
        let session = format!("crew{number}");
        // Only the run knows its cap from here on.
        let capped = sandbox.clone().env("TOKENSTILE_CAP", CAP.to_string());
        capped.hook(&sandbox.payload(&session, "SessionStart", json!({"source": "startup"})));
        let transcript = storm.expose(sandbox.main_transcript(&session));
        transcript.lock().unwrap().append(Message::new(&session, ROOT_CALL, 0));
        assert_eq!(sandbox.status(&session)["used"], ROOT_CALL);
        Self { storm, sandbox, session, admitted: 0.into(), spent: ROOT_CALL.into() }
    }

    pub fn agent(&'a self, number: usize, faults: Faults<'a>) -> Agent<'a> {
        Agent { crew: self, faults, id: format!("a{number}"), transcript: None, calls: 0 }
    }

    pub fn faults(&self) -> Vec<String> {
        let (admitted, spent) = (self.admitted.load(Relaxed), self.spent.load(Relaxed));
        let used = &self.sandbox.status(&self.session)["used"];
        println!("{}: spent {spent} of {CAP}", self.session);
        if spent > CAP / 10 * 9 {
            self.storm.count("runs within a tenth of their cap");
        }
        let checks = [
            (admitted == FITTING, format!("{admitted} agents were admitted where {FITTING} fit")),
            (spent <= CAP, format!("spent {spent} under a cap of {CAP}")),
            (*used == spent, format!("spent {spent}, and {used} was counted")),
        ];
        checks
            .iter()
            .filter(|(holds, _)| !holds)
            .map(|(_, what)| format!("{}: {what}", self.session))
            .collect()
    }
}

/// A killed hook's event is sent again, so that every request and dispatch was admitted by an answer.
pub struct Agent<'a> {
    crew: &'a Crew<'a>,
    faults: Faults<'a>,
    id: String,
    /// While it runs.
    transcript: Option<Shared>,
    calls: u64,
}

impl Agent<'_> {
    fn send(&mut self, event: &str, mut fields: Value) -> HookOutput {
        if self.transcript.is_some() {
            (fields["agent_id"], fields["agent_type"]) = (json!(self.id), json!("general-purpose"));
        }
        let Crew { sandbox, session, .. } = self.crew;
        self.faults.answer(sandbox, &sandbox.payload(session, event, fields))
    }

    pub fn ask_to_start(&mut self) {
        let call = json!({"tool_name": "Agent", "tool_input": {"prompt": "work"}, "tool_use_id": self.id});
        loop {
            match self.send("PreToolUse", call.clone()).denial() {
                None => break,
                Some(refusal) if refusal.starts_with("BUDGET_CAP_REACHED") => return,
                Some(refusal) => assert!(refusal.starts_with("BUDGET_LEDGER_INVALID"), "{refusal}"),
            }
        }
        let Crew { storm, sandbox, session, admitted, .. } = self.crew;
        admitted.fetch_add(1, Relaxed);
        self.transcript = Some(storm.expose(sandbox.agent_transcript(session, &self.id)));
    }

    /// Makes one request and runs its tool, if the agent is running.
    pub fn step(&mut self) -> bool {
        let Some(transcript) = self.transcript.clone() else { return false };
        let Crew { storm, sandbox, session, spent, .. } = self.crew;
        if self.calls == 0 {
            self.send("SubagentStart", json!({}));
        }
        self.calls += 1;
        let (tool, size) = (format!("{}-{}", self.id, self.calls), CALL + 1_000 * self.calls);
        transcript.lock().unwrap().append(Message::new(&tool, size, 0).tool(&tool, "Bash", json!({})));
        assert!(spent.fetch_add(size, Relaxed) < 2 * CAP, "{session} ran away");
        self.faults.ordinary_tool(sandbox, session, json!({"agent_id": self.id, "tool_use_id": tool}));
        let result =
            json!({"tool_name": "Bash", "tool_input": {}, "tool_use_id": tool, "tool_response": "ok"});
        if self.send("PostToolBatch", json!({"tool_calls": [result]})).blocks() {
            storm.count("agents halted");
            self.transcript = None;
        }
        true
    }
}
