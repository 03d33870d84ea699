use anyhow::Result;

use crate::hook::Context;
use crate::host::{Answer, Event, Kind};

pub fn handle(context: &Context, event: &Event, _earlier: &Answer) -> Result<Answer> {
    if let (Kind::TurnEnded { timers, .. }, None) = (&event.kind, &event.agent) {
        super::origin::remember_timers(context.home, &event.session, timers)?;
    }
    Ok(Answer::default())
}
