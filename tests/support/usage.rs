//! Token counts, kept apart from the crate's own type so that they can check it.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub input: u64,
    pub cache_write: u64,
    pub cache_read: u64,
    pub output: u64,
}

impl Usage {
    /// Splits `context` as a warm cache would, so that a reader that drops a field is caught.
    pub fn new(context: u64, output: u64) -> Self {
        let input = context.min(3);
        let cache_write = (context - input).min(900);
        Self { input, cache_write, cache_read: context - input - cache_write, output }
    }

    pub fn context(self) -> u64 {
        self.input + self.cache_write + self.cache_read
    }

    pub fn total(self) -> u64 {
        self.context() + self.output
    }

    /// As the Messages API spells it.
    pub fn to_json(self) -> Value {
        json!({
            "input_tokens": self.input,
            "cache_creation_input_tokens": self.cache_write,
            "cache_read_input_tokens": self.cache_read,
            "output_tokens": self.output,
            "cache_creation": {"ephemeral_1h_input_tokens": 0, "ephemeral_5m_input_tokens": self.cache_write},
            "service_tier": "standard",
        })
    }
}

impl std::iter::Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            input: a.input + b.input,
            cache_write: a.cache_write + b.cache_write,
            cache_read: a.cache_read + b.cache_read,
            output: a.output + b.output,
        })
    }
}
