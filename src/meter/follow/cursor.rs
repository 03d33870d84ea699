//! A place in a growing file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::ids::Key;

/// How much of the text before a cursor is checked for a rewrite in place.
const ANCHOR: u64 = 128;
const BUFFER: u64 = 64 * 1024;
/// No API message comes near this; a longer line is passed over.
const LONGEST_LINE: u64 = 256 * 1024 * 1024;

/// A place between two lines of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cursor {
    pub offset: u64,
    /// A digest of the inode and the bytes just before `offset`.
    pub anchor: u64,
}

impl Cursor {
    /// Hands over each new whole line until `each` breaks, and says whether the file exists.
    ///
    /// A file that was replaced, shrunk or rewritten is read again from the start, so the caller
    /// must count by key. A half-written last line is left for next time.
    pub fn advance(
        &mut self,
        path: &Path,
        mut each: impl FnMut(&[u8]) -> ControlFlow<()>,
    ) -> io::Result<bool> {
        // Opening a pipe would wait for ever.
        let Some(metadata) = path.metadata().ok().filter(|metadata| metadata.is_file()) else {
            return Ok(false);
        };
        let mut file = File::open(path)?;
        if self.offset > 0 && anchor(&file, metadata.ino(), self.offset).ok() != Some(self.anchor) {
            *self = Self::default();
        }
        let unread = metadata.len().saturating_sub(self.offset);
        if unread == 0 {
            return Ok(true);
        }
        file.seek(SeekFrom::Start(self.offset))?;
        let mut reader = BufReader::with_capacity(unread.min(BUFFER) as usize, (&file).take(unread));
        let (mut line, mut offset) = (Vec::new(), self.offset);
        loop {
            line.clear();
            let length = (&mut reader).take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64;
            if !line.ends_with(b"\n") && length < LONGEST_LINE {
                break;
            }
            offset += length;
            if each(line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line)).is_break() {
                break;
            }
        }
        // A file that has shrunk meanwhile is read from its start next time.
        *self = anchor(&file, metadata.ino(), offset)
            .map_or_else(|_| Self::default(), |anchor| Self { offset, anchor });
        Ok(true)
    }
}

fn anchor(file: &File, inode: u64, offset: u64) -> io::Result<u64> {
    let bytes = &mut [0; ANCHOR as usize][..offset.min(ANCHOR) as usize];
    file.read_exact_at(bytes, offset - bytes.len() as u64)?;
    Ok(Key(inode).and(bytes).0)
}
