//! Seat budgets and fresh restarts, through the binaries.
