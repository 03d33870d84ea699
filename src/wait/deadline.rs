//! Bounded polling.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::clock::Span;

/// Short of the ten minutes for which Claude Code lets a command block.
pub const DEFAULT_TIMEOUT: Span = Span::minutes(9);

/// When to give up, if ever.
#[derive(Clone, Copy)]
pub struct Deadline {
    started: Instant,
    limit: Duration,
}

impl Deadline {
    pub fn after(limit: Option<Span>) -> Self {
        Self { started: Instant::now(), limit: limit.map_or(Duration::MAX, Span::duration) }
    }

    pub fn elapsed(self) -> Span {
        Span(self.started.elapsed().as_millis() as u64)
    }

    pub fn left(self) -> Duration {
        self.limit.saturating_sub(self.started.elapsed())
    }

    /// Tries until `attempt` gives a value, and once more at the deadline. The pauses grow from a
    /// millisecond to `slowest`, so the delay is small beside the wait itself.
    pub fn poll<T>(self, slowest: Span, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<Option<T>> {
        let began = Instant::now();
        loop {
            let is_last = self.left().is_zero();
            let found = attempt()?;
            if found.is_some() || is_last {
                return Ok(found);
            }
            let pause = (began.elapsed() / 20).max(Duration::from_millis(1));
            std::thread::sleep(pause.min(slowest.duration()).min(self.left()));
        }
    }
}
