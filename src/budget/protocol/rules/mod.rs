//! The protocol's rules: plain functions of the run, the command and the time.

pub mod admit;
pub mod gate;
pub mod meter;
