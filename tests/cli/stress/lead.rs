//! An attended seat that takes notices and restarts. As in a real client, a killed hook holds nothing up.

use std::process::Child;

use serde_json::{Value, json};

use super::storm::{Faults, Shared, Storm};
use crate::notice::week::monitor_event;
use crate::support::{HookOutput, Message, Sandbox};

const CALL: u64 = 30_000;

pub struct Lead<'a> {
    storm: &'a Storm,
    faults: Faults<'a>,
    sandbox: Sandbox,
    /// Stands in for the client's process.
    client: Child,
    name: String,
    session: String,
    transcript: Shared,
    serial: u64,
    /// What has been sent and has not reached the model yet.
    notices: Vec<String>,
    notes: Option<String>,
    spent: u64,
}

impl<'a> Lead<'a> {
    pub fn new(storm: &'a Storm, number: usize, faults: Faults<'a>) -> Self {
        // It ends with its input, so it cannot outlive the test.
        let client = storm.sandbox.command("cat").stdin(std::process::Stdio::piped()).spawn().unwrap();
        let sandbox = (storm.sandbox.clone().env("CLAUDE_CODE_SESSION_ATTENDED", "1"))
            .env("CLAUDE_PID", client.id().to_string())
            .env("TOKENSTILE_CAP", "1B");
        let name = format!("w{number}");
        let (session, transcript) = (name.clone(), storm.expose(sandbox.main_transcript(&name)));
        let (notices, notes) = (Vec::new(), None);
        Self {
            storm,
            faults,
            sandbox,
            client,
            name,
            session,
            transcript,
            serial: 0,
            notices,
            notes,
            spent: 0,
        }
    }

    pub fn start(&mut self) {
        self.send("SessionStart", json!({"source": "startup"}));
    }

    pub fn act(&mut self) {
        match self.faults.random.u8(..10) {
            0..4 => self.notice("settled, status working, completion unverified"),
            4 => self.notice("failed: exit code 1"),
            5..8 if self.notes.is_none() => self.restart(),
            _ => drop(self.prompt("Carry on.")),
        }
    }

    pub fn catch_up(&mut self) {
        if !self.notices.is_empty() || self.notes.is_some() {
            self.prompt("Any news?");
        }
    }

    pub fn faults(&self) -> Vec<String> {
        let lost = self.notices.iter().chain(&self.notes).map(|text| format!("never saw {text:?}"));
        let used = &self.sandbox.status(&self.session)["used"];
        let miscounted =
            (*used != self.spent).then(|| format!("spent {}, and {used} was counted", self.spent));
        lost.chain(miscounted).map(|what| format!("{}: {what}", self.name)).collect()
    }

    fn unique(&mut self) -> String {
        self.serial += 1;
        format!("{}-{}", self.name, self.serial)
    }

    fn send(&mut self, event: &str, fields: Value) -> Option<HookOutput> {
        self.faults.hook(&self.sandbox, &self.sandbox.payload(&self.session, event, fields))
    }

    fn notice(&mut self, state: &str) {
        self.serial += 1;
        let line = format!("pane {}:p{} {state}", self.name, self.serial);
        self.notices.push(line.clone());
        let woke = self.prompt(&monitor_event(&line));
        assert!(woke || state.starts_with("settled"), "{line} was held");
        self.storm.count(if woke { "notices that woke" } else { "notices held" });
    }

    /// Says whether the prompt reached the model.
    fn prompt(&mut self, text: &str) -> bool {
        let id = self.unique();
        let output = self.send("UserPromptSubmit", json!({"prompt": text, "prompt_id": id}));
        if output.as_ref().is_some_and(HookOutput::blocks) {
            return false;
        }
        self.hear(text, output.as_ref().and_then(HookOutput::context).unwrap_or_default());
        self.faults.ordinary_tool(&self.sandbox, &self.session, json!({"tool_use_id": id}));
        self.reply(&id, "Done.");
        true
    }

    fn hear(&mut self, prompt: &str, attached: &str) {
        let user = json!({"type": "user", "message": {"role": "user", "content": prompt}});
        let attachment = json!({"type": "attachment", "attachment": {"content": [attached]}});
        self.transcript.lock().unwrap().append_raw(format!("{user}\n{attachment}\n"));
        self.notices.retain(|line| !prompt.contains(line) && !attached.contains(line));
        self.notes.take_if(|notes| attached.contains(&*notes));
    }

    fn reply(&mut self, id: &str, text: &str) -> Option<HookOutput> {
        self.transcript.lock().unwrap().append(Message::new(id, CALL, 0));
        self.spent += CALL;
        self.send("Stop", json!({"prompt_id": id, "last_assistant_message": text, "background_tasks": []}))
    }

    /// `/fresh`, and then `/clear` if the owner is told that the brief is saved.
    fn restart(&mut self) {
        let asked = self.send("UserPromptExpansion", json!({"command_name": "tokenstile:fresh"}));
        let Some(request) = asked.as_ref().filter(|asked| !asked.blocks()).and_then(HookOutput::context)
        else {
            return;
        };
        self.hear("/fresh", request);
        let id = self.unique();
        let notes = format!("The notes of turn {id}.");
        let told = self.reply(&id, &notes).and_then(|output| output.json);
        if !told.is_some_and(|told| told.to_string().contains("the brief is saved")) {
            return;
        }
        self.send("SessionEnd", json!({"reason": "clear"}));
        (self.session, self.notes) = (self.unique(), Some(notes));
        self.transcript = self.storm.expose(self.sandbox.main_transcript(&self.session));
        self.send("SessionStart", json!({"source": "clear"}));
        self.storm.count("restarts");
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        // Waiting closes its input.
        self.client.wait().ok();
    }
}
