//! Waiting without polling, with the real client.
