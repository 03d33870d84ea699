//! Time as a value. Rules are handed `now`; only the edges read the clock.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::env;

/// Milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub u64);

impl Time {
    /// The wall clock, moved forward by the span in the file that `TOKENSTILE_CLOCK` names, which
    /// lets a test age a live client.
    pub fn now() -> Self {
        let shift = env::path(env::CLOCK).and_then(|file| std::fs::read_to_string(file).ok()?.parse().ok());
        Self::from(SystemTime::now()) + shift.unwrap_or(Span::ZERO)
    }

    /// How far apart two readings are, whichever way the clock has gone between them.
    pub fn distance(self, other: Self) -> Span {
        Span(self.0.abs_diff(other.0))
    }

    /// Further ahead than a wait for a lock or a short deadline explains: the clock has been set back.
    pub fn is_far_ahead_of(self, now: Self) -> bool {
        self - now > Span::minutes(1)
    }

    /// Moves each time that is far ahead of this one back to it, and says whether any was.
    pub fn pull_back<'a>(self, times: impl Iterator<Item = &'a mut Self>) -> bool {
        times.filter(|time| time.is_far_ahead_of(self)).map(|time| *time = self).count() > 0
    }

    pub fn timestamp(self) -> jiff::Timestamp {
        i64::try_from(self.0)
            .ok()
            .and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok())
            .unwrap_or(jiff::Timestamp::MAX)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64)
    }
}

/// RFC 3339 in UTC, to the second.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.0}", self.timestamp())
    }
}

impl Add<Span> for Time {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

/// Zero when the clock has gone backwards.
impl Sub for Time {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span(self.0.saturating_sub(earlier.0))
    }
}

/// A length of time in milliseconds, typed as `90s`, `15m`, `1h30m`, `2d` or bare seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Span(pub u64);

impl Span {
    pub const ZERO: Self = Self(0);

    pub const fn seconds(count: u64) -> Self {
        Self(count * 1_000)
    }

    pub const fn minutes(count: u64) -> Self {
        Self::seconds(count * 60)
    }

    pub const fn hours(count: u64) -> Self {
        Self::minutes(count * 60)
    }

    pub const fn days(count: u64) -> Self {
        Self::hours(count * 24)
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("not a length of time; write one such as 30s, 15m or 12h")]
pub struct SpanError;

impl FromStr for Span {
    type Err = SpanError;

    fn from_str(text: &str) -> Result<Self, SpanError> {
        let mut text = text.trim().to_ascii_lowercase();
        if text.parse::<f64>().is_ok() {
            text.push('s');
        }
        let span: jiff::Span = text.parse().map_err(|_| SpanError)?;
        let duration = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).map_err(|_| SpanError)?;
        u64::try_from(duration.as_millis()).map(Self).map_err(|_| SpanError)
    }
}

/// The two largest units: `45s`, `15m`, `2h05m`, `3d4h`.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.0 / 1_000;
        let (minutes, hours) = (seconds / 60, seconds / 3_600);
        f.pad(&match seconds {
            0..60 => format!("{seconds}s"),
            60..3_600 if seconds.is_multiple_of(60) => format!("{minutes}m"),
            60..3_600 => format!("{minutes}m{:02}s", seconds % 60),
            3_600..86_400 if minutes.is_multiple_of(60) => format!("{hours}h"),
            3_600..86_400 => format!("{hours}h{:02}m", minutes % 60),
            _ => format!("{}d{}h", hours / 24, hours % 24),
        })
    }
}
