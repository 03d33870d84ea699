//! A file's lines, straight from one reused buffer.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use ruzstd::decoding::StreamingDecoder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use serde::{Deserialize, Serialize};

use crate::clock::Time;
use crate::ids::Key;
use crate::meter::joined;
use crate::meter::scan::Scanner;

/// Small enough to stay in a core's cache between the copy and the scan.
const CHUNK: usize = 128 * 1024;
/// No API message comes near this.
const LONGEST_LINE: usize = 1024 * 1024 * 1024;
/// How much text before a position is checked for a rewrite in place.
const ANCHOR: u64 = 512;

#[derive(Default)]
pub struct Buffer(Vec<u8>);

/// Changes whenever a file does. The inode's change time cannot be set back, as `mtime` can.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    changed: (i64, i64),
    inode: u64,
    pub length: u64,
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        Self { changed: (file.ctime(), file.ctime_nsec()), inode: file.ino(), length: file.len() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The file as it was when it was last read to its end.
    pub stamp: Option<Stamp>,
    changed: (i64, i64),
    offset: u64,
    anchor: Option<Key>,
}

impl Position {
    pub fn is_after(&self, other: &Self) -> bool {
        (self.changed, self.offset) > (other.changed, other.offset)
    }
}

pub struct Open {
    file: File,
    stamp: Stamp,
    compressed: bool,
    pub modified: Time,
}

impl Open {
    pub fn new(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let compressed = path.extension().is_some_and(|end| end == "zst");
        let metadata = file.metadata()?;
        Ok(Self { stamp: Stamp::from(&metadata), file, compressed, modified: metadata.modified()?.into() })
    }

    /// Whether the file has only grown since `position`.
    pub fn continues(&self, position: &Position) -> bool {
        let grew = position.stamp.is_none_or(|then| self.stamp.length > then.length);
        *position == Position::default()
            || grew && position.anchor.is_some() && self.anchor(position.offset) == position.anchor
    }

    fn anchor(&self, offset: u64) -> Option<Key> {
        let bytes = &mut [0; ANCHOR as usize][..offset.min(ANCHOR) as usize];
        self.file.read_exact_at(bytes, offset - bytes.len() as u64).ok().filter(|()| !self.compressed)?;
        Some(Key(self.stamp.inode).and(bytes))
    }

    pub fn read(
        &self,
        position: &mut Position,
        buffer: &mut Buffer,
        mut progress: impl FnMut(u64) -> ControlFlow<()>,
        mut each: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let mut lines = Lines { buffer: &mut buffer.0, held: 0, offset: position.offset };
        let mut read_all = || {
            if self.compressed {
                // Frames may follow one another, and a line may span two.
                let mut frames = BufReader::new(&self.file);
                while !frames.fill_buf()?.is_empty() {
                    match StreamingDecoder::new(&mut frames) {
                        Ok(frame) => {
                            lines.pour(frame, &mut |_| ControlFlow::Continue(()), &mut each)?;
                        }
                        // Such as the sizes that `pzstd` writes, or a seek table.
                        Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                            length,
                            ..
                        })) => {
                            if io::copy(&mut (&mut frames).take(length.into()), &mut io::sink())?
                                < length.into()
                            {
                                return Err(io::Error::other("a skippable zstd frame is cut short"));
                            }
                        }
                        Err(error) => return Err(io::Error::other(error)),
                    }
                }
                let _ = progress(self.stamp.length);
            } else {
                if lines.offset > 0 {
                    (&self.file).seek(SeekFrom::Start(lines.offset))?;
                }
                let unread = (&self.file).take(self.stamp.length.saturating_sub(lines.offset));
                if !lines.pour(unread, &mut progress, &mut each)? {
                    return Ok(false);
                }
            }
            lines.finish(&mut each);
            Ok(true)
        };
        let ended: io::Result<bool> = read_all();
        let (stamp, offset) = (matches!(ended, Ok(true)).then_some(self.stamp), lines.offset);
        *position = Position { stamp, changed: self.stamp.changed, offset, anchor: self.anchor(offset) };
        if buffer.0.len() > CHUNK {
            *buffer = Buffer::default();
        }
        ended.map(drop)
    }
}

struct Lines<'a> {
    buffer: &'a mut Vec<u8>,
    /// The length of the unfinished line at the front of the buffer.
    held: usize,
    offset: u64,
}

impl Lines<'_> {
    /// Whether the input ended before `progress` stopped it.
    fn pour(
        &mut self,
        mut input: impl Read,
        progress: &mut impl FnMut(u64) -> ControlFlow<()>,
        each: &mut impl FnMut(&[u8]),
    ) -> io::Result<bool> {
        loop {
            if self.held > LONGEST_LINE {
                return Err(io::Error::other("a line is over the limit of 1 GiB"));
            }
            if self.buffer.len() < self.held + CHUNK / 2 {
                self.buffer.resize(self.held + CHUNK, 0);
            }
            let room = self.buffer.len().min(self.held + CHUNK);
            let gained = input.read(&mut self.buffer[self.held..room])?;
            if gained == 0 {
                return Ok(true);
            }
            let (end, mut start) = (self.held + gained, 0);
            for newline in memchr::memchr_iter(b'\n', &self.buffer[self.held..end]) {
                each(&self.buffer[start..self.held + newline]);
                start = self.held + newline + 1;
            }
            if start > 0 {
                self.buffer.copy_within(start..end, 0);
            }
            (self.held, self.offset) = (end - start, self.offset + start as u64);
            if progress(gained as u64).is_break() {
                return Ok(false);
            }
        }
    }

    /// Of a last line with no newline, what is whole counts and the rest is left for next time.
    fn finish(&mut self, each: &mut impl FnMut(&[u8])) {
        let mut last = &self.buffer[..self.held];
        while let Some(record) = joined::first_record(last) {
            // Anything but another record after it shows a stray bracket, in a line that may yet be read whole.
            if !matches!(Scanner::new(&last[record.len()..]).peek(), 0 | b'{') {
                break;
            }
            each(record);
            self.offset += record.len() as u64;
            last = &last[record.len()..];
        }
    }
}
