//! The local days that a report covers.

use std::ops::Range;

use jiff::ToSpan;
use jiff::civil::Date;
use jiff::tz::TimeZone;

use crate::clock::Time;

#[derive(Clone, Debug)]
pub struct Period {
    pub zone: TimeZone,
    /// Both days are included. `None` leaves that end open.
    pub since: Option<Date>,
    pub until: Option<Date>,
}

impl Period {
    pub fn times(&self) -> Range<Time> {
        let end = self.until.map_or(Time(u64::MAX), |day| self.end_of(day));
        self.since.map_or(Time(0), |day| self.start_of(day))..end
    }

    pub fn date(&self, at: Time) -> Date {
        self.zone.to_datetime(at.timestamp()).date()
    }

    pub fn start_of(&self, day: Date) -> Time {
        let start = self.zone.to_timestamp(day.into()).map(|start| start.as_millisecond().max(0) as u64);
        Time(start.unwrap_or(if day.year() < 0 { 0 } else { u64::MAX }))
    }

    pub fn end_of(&self, day: Date) -> Time {
        day.tomorrow().map_or(Time(u64::MAX), |next| self.start_of(next))
    }

    /// `None` if an end is open.
    pub fn length_in_days(&self) -> Option<i32> {
        Some((self.until? - self.since?).get_days() + 1)
    }

    /// A period of the same length that starts on `since`, or that ends just before this one.
    pub fn earlier(&self, since: Option<Date>) -> Option<Self> {
        let days = self.length_in_days()?;
        let since = since.unwrap_or(self.since?.saturating_sub(days.days()));
        Some(Self {
            zone: self.zone.clone(),
            since: Some(since),
            until: Some(since.saturating_add((days - 1).days())),
        })
    }

    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("local time")
    }
}

impl std::fmt::Display for Period {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.since, self.until) {
            (Some(since), Some(until)) => write!(f, "{since} to {until}"),
            (Some(since), None) => write!(f, "since {since}"),
            (None, Some(until)) => write!(f, "until {until}"),
            (None, None) => f.write_str("all history"),
        }
    }
}
