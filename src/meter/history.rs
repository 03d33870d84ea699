//! Whole histories, for the ledger.
