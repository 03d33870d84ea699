//! Filtering of notices, with the real client.
