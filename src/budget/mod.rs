//! The cap: admission, reservations and projection. `docs/cap.md` is the user's view.

pub mod calibration;
pub mod dormant;
pub mod hook;
mod lane;
mod ledger;
pub mod owner;
mod projection;
pub mod protocol;
mod reading;
mod recovery;
pub mod rules;
mod run;
mod said;
mod settings;
mod standing;
mod words;

pub use lane::{Lane, LaneId, Recorded, Role};
pub use ledger::{Ledger, client_of, mode_of, standing};
pub use projection::Learned;
pub use recovery::run_holding;
pub use run::{Phase, Run, Terms};
pub use settings::{CAP, RESERVE, SETTINGS, configured_cap};
pub use standing::{Standing, State};
