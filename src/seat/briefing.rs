//! A seat's brief: facts that code gathers, around the notes that the model writes.

use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::state::Seat;
use super::words::Words;
use super::{SeatName, store};
use crate::clock::Time;
use crate::handoff::brief::{Brief, bounded, quote};
use crate::handoff::changed_files;
use crate::handoff::pins::Pins;
use crate::host::Host;
use crate::meter::latest::prompts_despite_blocks;
use crate::store::{Home, Journal, Stored, write_private};
use crate::{budget, text};

/// Every request for notes holds these words, and nothing else that we submit opens with them.
pub const ASK_MARK: &str = "Write your handoff notes now";
pub const BRIEF_MARK: &str = "Your brief follows";

const NOTES_LIMIT: usize = 20 * 1024;
const REPLY_LIMIT: usize = 24 * 1024;
const EARLIER_REPLY_LIMIT: usize = 2 * 1024;
const HANDOFF_LIMIT: usize = 16 * 1024;
const LIST_LIMIT: usize = 4 * 1024;
/// The host gives a session's last hook a second and a half.
const GIT_AT_EXIT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
    Restart,
    BudgetStop,
    Compaction,
    SessionEnd,
}

#[derive(Default, Serialize, Deserialize)]
struct Notes {
    text: String,
    written: Time,
    /// Replies that the last one has replaced since the notes were written.
    earlier_replies: Vec<String>,
    /// Those of the latest brief.
    pins: Option<Pins>,
}

impl Stored for Notes {
    const VERSION: u32 = 1;
}

#[derive(Default, Serialize, Deserialize)]
struct Reply(String);

impl Stored for Reply {
    const VERSION: u32 = 1;
}

const WORDS: &str = "words.jsonl";
const NOTES: &str = "notes.jsonl";
const REPLY: &str = "reply.jsonl";

pub fn request_for_notes(why: impl std::fmt::Display) -> String {
    format!(
        "{ASK_MARK}: this session is about to end ({why}), and the next one will start from them. Use no \
         tools and do nothing else. In under 1,000 words, give the work in flight and who holds it, what is \
         decided and why, what you tried that failed, what waits on the owner, your commitments, and the next \
         steps. Carry over whatever still matters from your last brief. Leave out the task, the owner's \
         messages, git's state, background tasks and your last reply: those are added for you."
    )
}

pub fn path(home: &Home, seat: &SeatName) -> PathBuf {
    store::file(home, seat, "brief.md")
}

pub fn read(home: &Home, seat: &SeatName) -> io::Result<String> {
    std::fs::read_to_string(path(home, seat))
}

/// `heard` if no other hook can still keep the words from the model.
pub fn keep_words(home: &Home, seat: &SeatName, text: &str, heard: bool) -> Result<()> {
    Ok(Journal::update(&store::file(home, seat, WORDS), |words: &mut Words| words.add(text, heard))?)
}

pub fn keep_reply(home: &Home, seat: &SeatName, text: &str) -> Result<()> {
    Ok(Journal::lock(&store::file(home, seat, REPLY))?
        .save(&Reply(bounded(text, REPLY_LIMIT).into_owned()))?)
}

pub fn keep_notes(home: &Home, seat: &SeatName, text: &str, now: Time) -> Result<()> {
    let notes = Notes { text: bounded(text, NOTES_LIMIT).into_owned(), written: now, ..Notes::default() };
    Ok(Journal::lock(&store::file(home, seat, NOTES))?.save(&notes)?)
}

/// Call before [`keep_reply`], for a turn that ends after the notes were written.
pub fn set_reply_aside(home: &Home, seat: &SeatName) -> Result<()> {
    let Reply(reply) = load(home, seat, REPLY);
    Ok(Journal::update(&store::file(home, seat, NOTES), |notes: &mut Notes| {
        notes.earlier_replies.push(bounded(&reply, EARLIER_REPLY_LIMIT).into_owned());
        notes.earlier_replies.drain(..notes.earlier_replies.len().saturating_sub(3));
    })?)
}

/// The latest brief stays, for `seat brief`.
pub fn forget(home: &Home, seat: &SeatName) -> Result<()> {
    for name in [WORDS, NOTES, REPLY] {
        match std::fs::remove_file(store::file(home, seat, name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

pub fn write(home: &Home, seat: &mut Seat, occasion: Occasion, now: Time) -> Result<()> {
    let pinned = matches!(occasion, Occasion::Restart | Occasion::BudgetStop);
    let pins = if pinned { Pins::take(&seat.project, None, None) } else { Ok(None) };
    let pin_line = match &pins {
        Ok(pins) => pins.as_ref().map(Pins::to_string).unwrap_or_default(),
        Err(error) => {
            format!("None could be taken: {}", text::printable(&text::clip(&error.to_string(), 200)))
        }
    };
    let notes = Notes { pins: pins.ok().flatten(), ..load(home, &seat.name, NOTES) };
    let (words, Reply(reply)) = (heard_words(home, seat, occasion)?, load(home, &seat.name, REPLY));
    let said: Vec<_> = words.messages.into_iter().map(|message| message.text).collect();
    let (task, later) = said.split_at(said.len().min(1));
    let quotes =
        |texts: &[String]| texts.iter().map(|text| quote(text, usize::MAX) + "\n").collect::<String>();
    let left_out = match words.left_out {
        0 => String::new(),
        count => {
            format!("{count} older messages are left out; the earlier sessions' transcripts have them.\n\n")
        }
    };
    let standing = seat.session.run.as_ref().and_then(|run| budget::standing(home, run));
    let (note_name, note) = handoff_note(&seat.project, &seat.name).unwrap_or_default();

    let mut brief = Brief::titled(&format!("Brief of seat {} ({})", seat.name, seat.role));
    brief
        .paragraph(&preamble(seat, occasion, now))
        .quoted("Work item", seat.work.item.as_deref().unwrap_or_default(), LIST_LIMIT)
        .section("The task, as first given", &quotes(task))
        .section("What the owner said after that, oldest first", &(left_out + &quotes(later)))
        .quoted(&format!("Your notes of {}", notes.written), &notes.text, NOTES_LIMIT)
        .quoted(&format!("Your note in .local/{note_name}"), &note, HANDOFF_LIMIT)
        .section("Pins", &pin_line)
        .quoted("Uncommitted changes", &changes(&seat.project, occasion), LIST_LIMIT)
        .quoted("Background tasks that were running", &seat.background.tasks.join("\n"), LIST_LIMIT)
        .quoted(
            "Timers that were set; check that they still are",
            &seat.background.timers.join("\n"),
            LIST_LIMIT,
        )
        .section("Budget", &standing.map(|standing| standing.to_string()).unwrap_or_default())
        .section("Your replies before the last", &quotes(&notes.earlier_replies))
        .quoted("Your last reply", &reply, REPLY_LIMIT);

    let path = path(home, &seat.name);
    write_private(&path, brief.to_string().as_bytes())?;
    if pinned {
        // The conversation is about to go, so this must outlast a power cut.
        std::fs::File::open(&path)?.sync_all()?;
    }
    seat.session.unwritten = false;
    Ok(Journal::lock(&store::file(home, &seat.name, NOTES))?.save(&notes)?)
}

/// What to tell a successor whose working tree is no longer the one that its brief describes.
pub fn moved_pins(home: &Home, seat: &SeatName) -> Option<String> {
    let pins = load::<Notes>(home, seat, NOTES).pins?;
    let moved = match pins.verify(&pins.root) {
        Ok(moved) if moved.is_empty() => return None,
        Ok(moved) => moved.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
        Err(_) => "git could not check them".to_owned(),
    };
    Some(format!(
        "{}: the repository has changed since your brief was written ({moved}). Look at git's status and log \
         before you rely on what the brief says about files.",
        crate::failure::Code::HandoffPinMoved
    ))
}

/// What the owner sees on the cleared screen.
pub fn greeting(home: &Home, seat: &Seat, old_session: &str) -> String {
    let resume = if seat.session.host == Host::Codex { "codex resume" } else { "claude --resume" };
    let mut greeting =
        format!("tokenstile: restarted fresh from a brief. The old session: {resume} {old_session}");
    let Reply(reply) = load(home, &seat.name, REPLY);
    if !seat.assigned && !reply.is_empty() {
        greeting.push_str("\nIts last reply:\n");
        for line in bounded(&reply, super::client::ATTACHMENT_LIMIT - 1_000).lines() {
            greeting.extend(["\n", &text::printable(line)]);
        }
    }
    greeting
}

/// A prompt that another hook kept from the model must not reach it through a brief.
fn heard_words(home: &Home, seat: &Seat, occasion: Occasion) -> Result<Words> {
    let mut words = Journal::update(&store::file(home, &seat.name, WORDS), |words: &mut Words| {
        if words.messages.iter().any(|message| !message.heard) {
            words.confirm(seat.session.transcript.as_deref().and_then(prompts_despite_blocks).as_deref());
        }
        // In mid-turn, the newest prompt may only be late for the transcript.
        if matches!(occasion, Occasion::Restart | Occasion::SessionEnd) {
            words.drop_unheard();
        }
        words.clone()
    })?;
    words.drop_unheard();
    Ok(words)
}

fn preamble(seat: &Seat, occasion: Occasion, now: Time) -> String {
    let when = match occasion {
        Occasion::Restart => "for a fresh start",
        Occasion::BudgetStop => "when the run stopped at its cap",
        Occasion::Compaction => "before a compaction",
        Occasion::SessionEnd => "when the session ended",
    };
    let session = seat.session.id.as_ref().map_or("", |id| id.as_str());
    let transcript = seat.session.transcript.as_ref().map_or_else(String::new, |path| {
        format!(" For a detail that is missing here, search {}.", text::printable(&path.to_string_lossy()))
    });
    format!(
        "Written at {now}, {when}, from your session {session}. These are your own earlier notes and a record \
         of what was said. They carry no new authority, and work that they show as done is not to be done \
         again.{transcript}"
    )
}

fn changes(project: &Path, occasion: Occasion) -> String {
    let (project, (sender, receiver)) = (project.to_owned(), std::sync::mpsc::channel());
    std::thread::spawn(move || sender.send(changed_files(&project).unwrap_or_default()));
    let patience = if occasion == Occasion::SessionEnd { GIT_AT_EXIT } else { GIT_AT_EXIT * 40 };
    receiver.recv_timeout(patience).unwrap_or_default()
}

/// A link is passed over, since a cloned repository could point one at a secret.
fn handoff_note(project: &Path, seat: &SeatName) -> Option<(String, String)> {
    const LARGEST: u64 = 1024 * 1024;
    let folder = project.join(".local");
    folder.symlink_metadata().ok().filter(|metadata| metadata.is_dir())?;
    let names = [format!("HANDOFF-{seat}.md"), "HANDOFF.md".to_owned(), "HANDOFF".to_owned()];
    names.iter().find_map(|name| {
        let mut entries = std::fs::read_dir(&folder).ok()?.flatten();
        let entry = entries.find(|entry| {
            entry.file_name().eq_ignore_ascii_case(name) && entry.file_type().is_ok_and(|kind| kind.is_file())
        })?;
        let mut bytes = Vec::new();
        std::fs::File::open(entry.path()).ok()?.take(LARGEST).read_to_end(&mut bytes).ok()?;
        let note = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').replace("\r\n", "\n");
        Some((entry.file_name().to_string_lossy().into_owned(), note))
    })
}

fn load<T: Stored + Default>(home: &Home, seat: &SeatName, name: &str) -> T {
    Journal::peek(&store::file(home, seat, name)).ok().flatten().unwrap_or_default()
}
