//! The hook protocol, through the binaries.
