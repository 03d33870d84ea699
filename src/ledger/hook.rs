use anyhow::Result;

use crate::hook::Context;
use crate::host::{Answer, Event};

pub fn handle(_context: &Context, _event: &Event, _earlier: &Answer) -> Result<Answer> {
    Ok(Answer::default())
}
