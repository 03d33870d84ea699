//! Notices that are queued behind the current one.
