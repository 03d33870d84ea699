pub mod hook;

pub const SETTINGS: &[&dyn crate::settings::Checked] = &[];

pub fn run_holding(
    _home: &crate::store::Home,
    _session: &crate::ids::SessionId,
) -> Option<crate::ids::RunId> {
    None
}

pub fn mode_of(_home: &crate::store::Home, _run: &crate::ids::RunId) -> Option<crate::settings::Mode> {
    None
}

/// A run's figures as last saved. `Display` gives the BUDGET line.
pub struct Standing {
    pub used: crate::amount::Tokens,
    pub admission_cap: crate::amount::Cap,
    pub state: State,
}

impl std::fmt::Display for Standing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "BUDGET: used={} admission_cap={}", self.used, self.admission_cap)
    }
}

crate::word_enum!(State { Running = "running", WindingDown = "winding_down", Stopped = "stopped" });

/// Takes no lock and reads no transcript.
pub fn standing(_home: &crate::store::Home, _run: &crate::ids::RunId) -> Option<Standing> {
    None
}
