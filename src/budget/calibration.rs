//! The priors in `skill/calibration.json`, which stand until the user's own runs replace them.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::amount::Tokens;

#[derive(Deserialize)]
pub struct Calibration {
    pub agents: Agents,
    pub capy: Observations,
}

#[derive(Deserialize)]
pub struct Observations {
    pub calls: Vec<Tokens>,
    pub dispatches: Vec<Tokens>,
    pub stops: Vec<Tokens>,
}

#[derive(Deserialize)]
pub struct Agents {
    /// The size of a fresh agent's first request.
    pub first_call: Tokens,
    /// How many times an agent re-reads the context that it starts with.
    pub calls: u64,
    pub totals: Vec<Tokens>,
}

pub static PRIORS: LazyLock<Calibration> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../skill/calibration.json"))
        .expect("the embedded calibration is tested")
});
