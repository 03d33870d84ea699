//! `tokenstile notice`.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::SyncSender;

use anyhow::{Context, Result};

use super::filter::{self, Input};

/// A longer line is passed on in pieces of this size, each too long to be held.
const LONGEST_LINE: u64 = 16 * 1024 * 1024;
const BUFFER: usize = 64 * 1024;
const LINES_AT_ONCE: usize = 1_024;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    filter: filter::Args,
    /// At the end of the input, leave a round that is not yet due on disk for the next call
    #[arg(long, requires = "name")]
    keep: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        filter::run(self.filter, self.keep, read_lines)
    }
}

/// Sends lines in batches, but never waits for input with one in hand.
fn read_lines(filter: &SyncSender<Input>) -> Result<()> {
    let mut input = BufReader::with_capacity(BUFFER, io::stdin());
    let (mut bytes, mut lines) = (Vec::new(), Vec::new());
    while (&mut input).take(LONGEST_LINE).read_until(b'\n', &mut bytes).context("cannot read stdin")? > 0 {
        let line = String::from_utf8_lossy(&bytes);
        let line = line.trim_start_matches('\u{feff}').trim_end();
        if !line.is_empty() {
            lines.push(line.to_owned());
        }
        bytes.clear();
        if lines.len() >= LINES_AT_ONCE || !input.buffer().contains(&b'\n') {
            filter.send(Input::Lines(std::mem::take(&mut lines))).ok();
        }
    }
    Ok(())
}
