//! Seat budgets and fresh restarts, with the real client.
