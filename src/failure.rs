//! Result codes, and the error that carries one. `docs/result-codes.md` has an entry for each.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Code {
    BudgetCapReached,
    BudgetReadingMissing,
    BudgetReadingRejected,
    BudgetMeterUnavailable,
    BudgetLedgerInvalid,
    BudgetCheckSkipped,
    HandoffPinMoved,
    BudgetOwnerRequired,
    SettingInvalid,
    UsageInvalid,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What went wrong, with the offending value, and what to do about it.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{code}: {problem}. {repair}")]
pub struct Failure {
    pub code: Code,
    pub problem: String,
    pub repair: String,
}

impl Code {
    /// `problem` is a clause with no full stop; `repair` is one or more sentences.
    pub fn because(self, problem: impl Into<String>, repair: impl Into<String>) -> Failure {
        Failure { code: self, problem: problem.into(), repair: repair.into() }
    }
}
