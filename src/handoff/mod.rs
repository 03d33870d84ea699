//! Briefs, pins and returns.
