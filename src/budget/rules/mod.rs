//! The cap's rules: plain functions of the run, what happened and the time. They touch no file.

pub mod cap;
pub mod dispatch;
pub mod lifecycle;
pub mod step;
