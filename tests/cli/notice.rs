//! Filtering of notices, through the binaries.
