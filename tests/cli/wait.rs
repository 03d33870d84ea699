//! Waiting without polling, through the binaries.
