//! A Claude Code transcript's lines, to findings.

use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Closing, Entry, Findings, Mark, Moment, Purpose, Thread, Witness, sleeps};
use crate::clock::Time;
use crate::ids::Key;
use crate::meter::claude::{self, Kind, Record};
use crate::meter::joined::Damaged;
use crate::meter::scan::{Quoted, Scanner, word};
use crate::notice::{self, WakeSource};

/// The `agentId` on every line of the compaction record, whichever thread was compacted.
const RECORD_AGENT: &[u8] = b"model-calls";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reader {
    latest: Time,
    /// The message of the last response, until a user's line ends it.
    streaming: Option<Key>,
    /// The model and the agent of the compaction under way.
    compacting: (String, Option<String>),
    /// The session and id of each agent that has been echoed and has not yet returned.
    echoed: Vec<(String, String)>,
}

impl Reader {
    pub fn read(&mut self, line: &[u8], file_session: &str, findings: &mut Findings) -> Result<(), Damaged> {
        let mut record = Record::default();
        let kind = record.read(line);
        let session = record.session.map_or(file_session.as_bytes(), Quoted::bytes);
        match kind {
            Kind::Other => {}
            Kind::Damaged => return Err(Damaged),
            Kind::Response | Kind::Echo => self.response(&record, kind, session, findings),
            Kind::CompactionSent => {
                let agent = record.id.filter(|agent| agent.bytes() != RECORD_AGENT);
                let text = |text: Quoted| text.decode().into_owned();
                self.compacting = (record.model.map(text).unwrap_or_default(), agent.map(text));
            }
            Kind::CompactionCame => {
                let (model, agent) = self.compacting.clone();
                let (call, model) = (record.call(), findings.model(model.as_bytes()));
                let entry = Entry::new(call.key, self.time(record.timestamp), call.usage, model);
                let thread = findings.thread(session, agent.as_deref().map(str::as_bytes));
                thread.calls.push(Entry { purpose: Purpose::Compaction, ..entry });
            }
            Kind::Compacted => drop(self.mark(&record, Moment::Compaction, session, findings)),
            Kind::Prompt => {
                self.streaming = None;
                // Skills, reminders and hook feedback are added to a turn that is already running.
                if agent_of(&record).is_none() && (!record.meta || record.turn_origin.is_some()) {
                    let text = record.prompt();
                    let key =
                        self.mark(&record, Moment::Wake(wake_source(&record, &text)), session, findings);
                    findings.note_text(key, &text);
                }
            }
            Kind::ToolResult => {
                self.streaming = None;
                if !self.echoed.is_empty() {
                    self.agent_result(line, findings);
                }
            }
            Kind::Closing => {
                let closing =
                    claude::closing(line).map(|(count, total)| Closing { at: self.latest, count, total });
                findings.thread(session, None).closings.extend(closing);
            }
        }
        Ok(())
    }

    /// A line with no time of its own takes the last one seen.
    fn time(&mut self, timestamp: Option<Quoted>) -> Time {
        let at = timestamp.and_then(Quoted::time).unwrap_or(self.latest);
        self.latest = self.latest.max(at);
        at
    }

    fn response(&mut self, record: &Record, kind: Kind, session: &[u8], findings: &mut Findings) {
        let (call, message) = (record.call(), record.message_key());
        let witness = match kind {
            _ if record.copied() => Witness::Copy,
            Kind::Echo => Witness::Echo,
            _ => Witness::Own,
        };
        let repeated = thread_of(record, session, findings).calls.last().filter(|last| last.key == call.key);
        let at = repeated.map(|last| last.at).unwrap_or_else(|| self.time(record.timestamp));
        let entry = Entry::new(call.key, at, call.usage, findings.model(word(record.model)));
        let mut entry = Entry { message, has_request_id: record.request.is_some(), witness, ..entry };
        let mut extras = Vec::new();
        let size = record.iterate(call.key, |extra, model| {
            let purpose = if model.is_some() { Purpose::Advisor } else { Purpose::Compaction };
            let model = model.map_or(entry.model, |model| findings.model(model.bytes()));
            extras.push(Entry { purpose, witness, ..Entry::new(extra.key, at, extra.usage, model) });
        });
        entry.context = size.context();
        record.foreground_commands(|key, command| {
            if sleeps(command) {
                let sleep = Mark { key, at, moment: Moment::Sleep, copied: record.copied() };
                thread_of(record, session, findings).marks.push(sleep);
                findings.note_text(key, command);
            }
        });

        let thread = thread_of(record, session, findings);
        let continues = self.streaming.replace(message) == Some(message) && kind == Kind::Response;
        match thread.calls.last_mut() {
            Some(last) if last.key == entry.key => last.raise(&entry),
            // A gateway may open a stream with an estimate of the prompt and correct it at the end.
            Some(last)
                if continues && last.message == message && !last.has_request_id && !entry.has_request_id =>
            {
                *last = Entry { at: last.at, ..entry };
            }
            _ => thread.calls.push(entry),
        }
        thread.calls.append(&mut extras);
        if let (Kind::Echo, Some(agent)) = (kind, &thread.agent)
            && !self.echoed.iter().any(|(_, echoed)| echoed == agent)
        {
            self.echoed.push((thread.session.clone(), agent.clone()));
        }
    }

    /// Only calls that used a tool are echoed, so an agent's last one survives in its result alone.
    fn agent_result(&mut self, line: &[u8], findings: &mut Findings) -> Option<()> {
        let result = claude::agent_result(line)?;
        let position = self.echoed.iter().position(|(_, agent)| agent.as_bytes() == result.agent.bytes())?;
        let (session, agent) = self.echoed.remove(position);
        let thread = findings.thread(session.as_bytes(), Some(agent.as_bytes()));
        thread.agent_type = result.agent_type.map(|name| name.decode().into_owned());
        let (key, model) = (result.last_call.prompt_key(Key::of(agent)), thread.calls.last()?.model);
        let entry = Entry::new(key, self.time(result.timestamp), result.last_call, model);
        (!entry.usage.charge().is_zero())
            .then(|| thread.calls.push(Entry { witness: Witness::AgentResult, ..entry }))
    }

    fn mark(&mut self, record: &Record, moment: Moment, session: &[u8], findings: &mut Findings) -> Key {
        let at = self.time(record.timestamp);
        let key = Key::of(record.uuid.map_or(session, Quoted::bytes)).and(at.0.to_le_bytes());
        thread_of(record, session, findings).marks.push(Mark { key, at, moment, copied: record.copied() });
        key
    }
}

/// The oldest clients kept subagents in the main file, with no id.
fn agent_of<'a>(record: &Record<'a>) -> Option<&'a [u8]> {
    record.agent.map(Quoted::bytes).or(record.sidechain.then_some(b"sidechain"))
}

fn thread_of<'f>(record: &Record, session: &[u8], findings: &'f mut Findings) -> &'f mut Thread {
    let thread = findings.thread(session, agent_of(record));
    if let (true, Some(cwd)) = (thread.project.is_empty(), record.cwd) {
        thread.project = cwd.decode().into_owned();
    }
    thread.branched |= record.branched;
    if let Some(origin) = record.paid_by.filter(|origin| origin.bytes() != session) {
        thread.descends_from(origin.bytes());
    }
    thread
}

/// A timer's prompt reads like a person's, but newer clients say where a turn came from.
fn wake_source(record: &Record, text: &str) -> WakeSource {
    match (notice::wake_source(text), word(record.turn_origin)) {
        (WakeSource::Owner, b"scheduled") => WakeSource::Timer,
        (WakeSource::Owner, b"peer") => WakeSource::WorkerReport,
        (WakeSource::Owner, b"task_notification") => WakeSource::BackgroundTask,
        (source, _) => source,
    }
}

/// For lines that name no session.
pub fn session_of(path: &Path) -> String {
    let subagents = path.ancestors().find(|dir| dir.ends_with("subagents"));
    subagents
        .and_then(Path::parent)
        .unwrap_or(path)
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// An agent's type is in a file beside its transcript.
pub fn name_agent(path: &Path, findings: &mut Findings) -> Option<()> {
    let id = path.file_stem()?.to_str()?.strip_prefix("agent-")?;
    let thread = findings.threads.iter_mut().find(|thread| thread.agent.as_deref() == Some(id))?;
    let meta = std::fs::read(path.with_extension("meta.json")).ok()?;
    thread.agent_type = Some(Scanner::new(&meta).text_at(&["agentType"])?.decode().into_owned());
    Some(())
}
