//! The run protocol: the cap as explicit commands, for hosts without hooks and for stepped workflows.
//! `docs/protocol.md` is the user's view.

mod checkpoint;
mod child_start;
mod children;
mod desk;
pub mod mirror;
pub mod plan;
pub mod prices;
pub mod record;
mod resume;
pub mod rules;
mod start;
mod state;

pub use child_start::{launch, verify, verify_for_hook};
pub use children::HandoffRequest;
pub use desk::{Desk, Locator, Readings, Report, issuer};
pub use resume::{ResumeRequest, resume};
pub use start::{MeterChoice, StartRequest, start};
pub use state::{Delegation, MeterKind, Protocol, ReservationId};
