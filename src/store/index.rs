//! A map from [`Key`] to a number, on disk, whose cost does not grow with its size.
//!
//! It is an open-addressed table of 16-byte slots behind a header of the same size. The caller
//! holds a journal's lock while using it. Each slot is written by one aligned `pwrite`, so a kill
//! leaves it old or new.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{open_private, write_private};
use crate::ids::Key;

const SLOT: u64 = 16;
const FORMAT: u64 = u64::from_le_bytes(*b"tsindex1");
const FIRST_SLOTS: u64 = 256;
/// A key lives within this many slots of its home, so one read finds it.
const REACH: u64 = 32;

pub struct Index {
    path: PathBuf,
    file: File,
    slots: u64,
}

impl Index {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = open_private(path, OpenOptions::new().read(true).write(true))?;
        let length = file.metadata()?.len();
        if length == 0 {
            return Self::create(path, FIRST_SLOTS, &[]);
        }
        let mut header = [0; SLOT as usize];
        match file.read_exact_at(&mut header, 0).map(|()| decode(&header)) {
            Ok((FORMAT, slots)) if slots > 0 && length == table_length(slots) => {
                Ok(Self { path: path.to_owned(), file, slots })
            }
            _ => Err(io::Error::new(io::ErrorKind::InvalidData, format!("{} is damaged", path.display()))),
        }
    }

    pub fn get(&self, key: Key) -> io::Result<Option<u64>> {
        Ok(self.locate(key)?.and_then(|(_, value)| value))
    }

    pub fn set(&mut self, key: Key, value: u64) -> io::Result<()> {
        loop {
            if let Some((offset, _)) = self.locate(key)? {
                return self.file.write_all_at(&encode(key.0, value), offset);
            }
            let table = std::fs::read(&self.path)?;
            *self = Self::create(&self.path, self.slots * 2, &table[SLOT as usize..])?;
        }
    }

    /// The slot that holds `key` or is free for it, and the value there.
    fn locate(&self, key: Key) -> io::Result<Option<(u64, Option<u64>)>> {
        let start = home_offset(key.0, self.slots);
        let mut window = [0; (REACH * SLOT) as usize];
        self.file.read_exact_at(&mut window, start)?;
        Ok(probe(&window, key.0).map(|(at, value)| (start + at as u64, value)))
    }

    fn create(path: &Path, slots: u64, old_slots: &[u8]) -> io::Result<Self> {
        let mut table = vec![0; table_length(slots) as usize];
        table[..SLOT as usize].copy_from_slice(&encode(FORMAT, slots));
        for slot in old_slots.as_chunks().0.iter().filter(|slot| decode(slot).0 != 0) {
            let key = decode(slot).0;
            let window = &mut table[home_offset(key, slots) as usize..][..(REACH * SLOT) as usize];
            let Some((at, _)) = probe(window, key) else { return Self::create(path, slots * 2, old_slots) };
            window[at..][..SLOT as usize].copy_from_slice(slot);
        }
        write_private(path, &table)?;
        Self::open(path)
    }
}

fn table_length(slots: u64) -> u64 {
    slots.saturating_add(1 + REACH).saturating_mul(SLOT)
}

fn home_offset(key: u64, slots: u64) -> u64 {
    (1 + key % slots) * SLOT
}

fn probe(window: &[u8], key: u64) -> Option<(usize, Option<u64>)> {
    window.as_chunks().0.iter().map(decode).enumerate().find_map(|(position, (held, value))| {
        (held == key || held == 0).then_some((position * SLOT as usize, (held == key).then_some(value)))
    })
}

fn encode(key: u64, value: u64) -> [u8; SLOT as usize] {
    (u128::from(value) << 64 | u128::from(key)).to_le_bytes()
}

fn decode(slot: &[u8; SLOT as usize]) -> (u64, u64) {
    let both = u128::from_le_bytes(*slot);
    (both as u64, (both >> 64) as u64)
}
