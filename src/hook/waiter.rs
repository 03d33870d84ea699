//! The one timer of an attended session.

use crate::host::Reply;

pub fn wait(_input: impl std::io::Read) -> Reply {
    Reply::default()
}
