//! Reading only what a run's transcripts have gained since the last look.

mod cursor;
pub mod rollout;
mod tally;

pub use cursor::Cursor;
pub use tally::{Counted, Meter, Progress, Tally};
