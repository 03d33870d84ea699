//! Identifiers. Each is checked on the way in, so any of them is safe as a file name or a shell word.

use serde::{Deserialize, Serialize};

use crate::clock::Time;

#[derive(Debug, thiserror::Error)]
#[error(
    "{value:?} is not a valid {kind}; use up to 128 letters, digits and `_-.@`, starting with a letter or digit"
)]
pub struct IdError {
    kind: &'static str,
    value: String,
}

#[doc(hidden)]
pub fn check(kind: &'static str, value: String) -> Result<String, IdError> {
    let plain = value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.@".contains(&byte));
    if plain && value.len() <= 128 && value.starts_with(|first: char| first.is_ascii_alphanumeric()) {
        Ok(value)
    } else {
        Err(IdError { kind, value: crate::text::clip(&value, 80).into_owned() })
    }
}

/// Declares a checked identifier type.
#[macro_export]
macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident, $kind:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = $crate::ids::IdError;
            fn try_from(value: String) -> Result<Self, Self::Error> {
                $crate::ids::check($kind, value).map(Self)
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::ids::IdError;
            fn from_str(value: &str) -> Result<Self, Self::Err> {
                value.to_owned().try_into()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id_type!(
    /// A host's conversation.
    SessionId,
    "session id"
);
id_type!(
    /// A subagent, teammate or workflow agent.
    AgentId,
    "agent id"
);
id_type!(
    /// One budget.
    RunId,
    "run id"
);

impl RunId {
    /// `<prefix>-<UTC time>-<6 hex digits>`, so that a listing sorts by age.
    pub fn generate(prefix: &str, now: Time) -> Result<Self, IdError> {
        let random = uuid::Uuid::new_v4().simple().to_string();
        format!("{prefix}-{}-{}", now.timestamp().strftime("%Y%m%dT%H%M%S"), &random[..6]).try_into()
    }
}

/// A stable 64-bit digest of an id that is only ever compared. Never zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Key(pub u64);

impl Key {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(0).and(bytes)
    }

    /// The digest of this key followed by `bytes`.
    pub fn and(self, bytes: impl AsRef<[u8]>) -> Self {
        Self(xxhash_rust::xxh3::xxh3_64_with_seed(bytes.as_ref(), self.0).max(1))
    }
}
