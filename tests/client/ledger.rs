//! The usage ledger, with the real client.
