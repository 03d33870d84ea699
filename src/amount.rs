//! Token amounts and caps: how they are typed, added and shown.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A count of tokens. Arithmetic saturates, so an absurd figure cannot wrap into free room.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Tokens(pub u64);

impl Tokens {
    pub const ZERO: Self = Self(0);
    /// The largest amount that can be typed; JSON readers keep every digit below it.
    const LARGEST: u128 = 1_000_000_000_000_000;

    pub fn is_zero(&self) -> bool {
        self.0 == 0
    }

    pub fn round_up_to(self, step: u64) -> Self {
        Self(self.0.div_ceil(step).saturating_mul(step))
    }

    /// Three significant digits, for prose: `1.43M`.
    pub fn short(self) -> String {
        let (scale, suffix) = match self.0 {
            0..1_000 => return self.to_string(),
            1_000..999_500 => (1e3, "K"),
            999_500..999_500_000 => (1e6, "M"),
            _ => (1e9, "B"),
        };
        let value = self.0 as f64 / scale;
        let digits = if value >= 100.0 { 0 } else { 1 + usize::from(value < 10.0) };
        let rounded: f64 = format!("{value:.digits$}").parse().unwrap_or(value);
        format!("{rounded}{suffix}")
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}; write an amount such as 25M, 1.5m, 250K, 2B or 25,000,000")]
pub struct AmountError(&'static str);

impl FromStr for Tokens {
    type Err = AmountError;

    fn from_str(text: &str) -> Result<Self, AmountError> {
        const MALFORMED: AmountError = AmountError("not a number of tokens");
        let text = text.trim().to_ascii_lowercase();
        let (number, zeros) = [('k', 3), ('m', 6), ('b', 9)]
            .into_iter()
            .find_map(|(suffix, zeros)| Some((text.strip_suffix(suffix)?.trim_end(), zeros)))
            .unwrap_or((&text, 0));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        // "1,5M" means 1.5M in much of the world, so a comma must group thousands.
        if whole.split(',').skip(1).any(|group| group.len() != 3) || (zeros == 0 && number.contains('.')) {
            return Err(AmountError("ambiguous: a comma groups thousands and a point needs K, M or B"));
        }
        let digits = whole.replace([',', '_'], "") + fraction;
        if whole.starts_with([',', '_']) || digits.is_empty() || !digits.bytes().all(|b| b.is_ascii_digit()) {
            return Err(MALFORMED);
        }
        if digits.len() > 24 {
            return Err(AmountError("too many digits"));
        }
        let divisor = 10u128.pow(fraction.len() as u32);
        let scaled = digits.parse::<u128>().map_err(|_| MALFORMED)? * 10u128.pow(zeros);
        match (scaled + divisor / 2) / divisor {
            value @ ..=Self::LARGEST => Ok(Self(value as u64)),
            _ => Err(AmountError("larger than the limit of 1,000,000B")),
        }
    }
}

impl fmt::Display for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Add for Tokens {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Tokens {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Tokens {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl Mul<u64> for Tokens {
    type Output = Self;
    fn mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }
}

impl Div<u64> for Tokens {
    type Output = Self;
    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

impl Sum for Tokens {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

/// A limit, or `none`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Cap(pub Option<Tokens>);

impl Cap {
    pub const NONE: Self = Self(None);

    pub fn is_looser_than(self, other: Self) -> bool {
        match (self.0, other.0) {
            (_, None) => false,
            (None, Some(_)) => true,
            (Some(this), Some(other)) => this > other,
        }
    }

    pub fn short(self) -> String {
        self.0.map_or_else(|| "none".to_owned(), Tokens::short)
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}, or none")]
pub struct CapError(AmountError);

impl FromStr for Cap {
    type Err = CapError;

    fn from_str(text: &str) -> Result<Self, CapError> {
        if text.trim().eq_ignore_ascii_case("none") {
            Ok(Self::NONE)
        } else {
            Ok(Self(Some(text.parse().map_err(CapError)?)))
        }
    }
}

impl fmt::Display for Cap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(limit) => limit.fmt(f),
            None => f.write_str("none"),
        }
    }
}
