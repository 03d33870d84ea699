//! The hook protocol, with the real client.
