//! A session's latest state, from the end of its transcript.
