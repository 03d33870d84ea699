//! Installing the bundle.
