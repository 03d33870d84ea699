//! The usage ledger, through the binaries.
