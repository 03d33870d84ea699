//! tokenstile.
