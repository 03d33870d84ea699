//! The run protocol: the cap as explicit commands, for hosts without hooks and for stepped workflows.
//! `docs/protocol.md` is the user's view.

mod checkpoint;
mod child_start;
mod children;
mod desk;
pub mod plan;
pub mod prices;
pub mod record;
pub mod rules;
mod start;
mod state;

pub use child_start::{launch, verify, verify_for_hook};
pub use children::HandoffRequest;
pub use desk::{Desk, Locator, Readings, Report};
pub use start::{MeterChoice, ResumeRequest, StartRequest, resume, start};
pub use state::{Delegation, MeterKind, Protocol, ReservationId};
