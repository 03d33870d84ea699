//! Putting the bundle where a host loads it, taking it out again, and checking that it is live.

pub mod bundle;
