//! What the end of a transcript says of prompts on their way to the model.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use memchr::{memchr, memmem, memrchr};

use crate::clock::Time;
use crate::host::json::Object;

/// Inside a string these quotes would be escaped, so only the client's own records match.
const MAIN_REQUEST: &[u8] = br#""querySource":"repl_main_thread"#;
const ENQUEUE: &[u8] = br#""operation":"enqueue""#;
const FIRST_LOOK: u64 = 16 * 1024;
const FURTHEST_LOOK: u64 = 4 * 1024 * 1024;

/// The end of a transcript, back to the main thread's last request.
struct Tail {
    start: u64,
    bytes: Vec<u8>,
    request: Option<usize>,
}

impl Tail {
    fn read(transcript: &Path, floor: u64) -> Option<Self> {
        let (file, length) = open(transcript)?;
        let floor = if floor > length { 0 } else { floor };
        let mut look = FIRST_LOOK;
        loop {
            let start = length.saturating_sub(look).max(floor);
            let mut bytes = vec![0; (length - start) as usize];
            file.read_exact_at(&mut bytes, start).ok()?;
            let request = memmem::rfind(&bytes, MAIN_REQUEST);
            if request.is_some() || start == floor || look >= FURTHEST_LOOK {
                return Some(Self { start, bytes, request });
            }
            look *= 4;
        }
    }

    /// The bounds of the whole line around `at`.
    fn line(&self, at: usize) -> Option<(usize, usize)> {
        let start = memrchr(b'\n', &self.bytes[..at]).map_or(0, |newline| newline + 1);
        Some((start, at + memchr(b'\n', &self.bytes[at..])?))
    }
}

/// Where the record ends of the client having queued `prompt`, past `after` and since its last
/// request. What a person types reaches the hook before any such record.
pub fn enqueued(transcript: &Path, after: u64, prompt: &str) -> Option<u64> {
    let tail = Tail::read(transcript, after)?;
    let from = tail.request.unwrap_or(0);
    memmem::find_iter(&tail.bytes[from..], ENQUEUE).find_map(|at| {
        let (start, end) = tail.line(from + at)?;
        let record: Object = serde_json::from_slice(&tail.bytes[start..end]).ok()?;
        (record.text("content")?.trim() == prompt.trim()).then_some(tail.start + end as u64)
    })
}

/// When the main thread last sent a request, by the client's clock.
pub fn last_request(transcript: &Path) -> Option<Time> {
    let tail = Tail::read(transcript, 0)?;
    let (start, end) = tail.line(tail.request?)?;
    let record: Object = serde_json::from_slice(&tail.bytes[start..end]).ok()?;
    let sent: jiff::Timestamp = record.text("timestamp")?.parse().ok()?;
    Some(Time(sent.as_millisecond().try_into().ok()?))
}

pub fn length(transcript: &Path) -> u64 {
    transcript.metadata().map_or(0, |metadata| metadata.len())
}

/// Whether `text`, which JSON leaves as it is, was recorded soon after `offset`.
pub fn recorded(transcript: &Path, offset: u64, text: &str) -> bool {
    let read = |(file, length): (File, u64)| {
        let mut bytes = vec![0; length.checked_sub(offset)?.min(FURTHEST_LOOK) as usize];
        file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    };
    open(transcript).and_then(read).is_some_and(|bytes| memmem::find(&bytes, text.as_bytes()).is_some())
}

fn open(transcript: &Path) -> Option<(File, u64)> {
    // Opening a pipe would wait for ever.
    let metadata = transcript.metadata().ok().filter(|metadata| metadata.is_file())?;
    Some((File::open(transcript).ok()?, metadata.len()))
}
