//! One billed model request.

use serde::Deserialize;

use crate::amount::Tokens;
use crate::ids::Key;

/// Deserializes from the Messages API's `usage` object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Usage {
    #[serde(rename = "input_tokens", deserialize_with = "null_is_zero")]
    pub input: Tokens,
    #[serde(rename = "cache_creation_input_tokens", deserialize_with = "null_is_zero")]
    pub cache_write: Tokens,
    #[serde(rename = "cache_read_input_tokens", deserialize_with = "null_is_zero")]
    pub cache_read: Tokens,
    #[serde(rename = "output_tokens", deserialize_with = "null_is_zero")]
    pub output: Tokens,
}

impl Usage {
    pub fn context(&self) -> Tokens {
        self.input + self.cache_write + self.cache_read
    }

    pub fn charge(&self) -> Tokens {
        self.context() + self.output
    }

    /// Applies `combine` to each kind of token.
    pub fn zip(self, other: Self, combine: impl Fn(Tokens, Tokens) -> Tokens) -> Self {
        Self {
            input: combine(self.input, other.input),
            cache_write: combine(self.cache_write, other.cache_write),
            cache_read: combine(self.cache_read, other.cache_read),
            output: combine(self.output, other.output),
        }
    }

    /// `key` followed by the prompt's three counts, which every line of a response shares.
    pub fn prompt_key(&self, key: Key) -> Key {
        [self.input, self.cache_write, self.cache_read].iter().fold(key, |key, n| key.and(n.0.to_le_bytes()))
    }
}

fn null_is_zero<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Tokens, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call {
    /// The same on every line, in every file, that repeats this call.
    pub key: Key,
    pub usage: Usage,
}
