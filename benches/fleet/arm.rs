//! The set-ups that are compared.

use std::str::FromStr;

use tokenstile::seat::{Limits, Profile, Role};

use crate::support::Plugin;

pub const DEFAULT: [&str; 6] = ["1m", "400k", "standard", "seats", "filters", "lean"];

#[derive(Clone)]
pub struct Arm {
    pub name: String,
    pub plugin: Plugin,
    pub env: Vec<(&'static str, String)>,
    pub guards_waits: bool,
    /// The contexts from which the lead and a worker are given time to restart.
    pub restarts: Option<[u64; 2]>,
}

impl Arm {
    fn with(mut self, key: &'static str, value: impl ToString) -> Self {
        self.env.push((key, value.to_string()));
        self
    }
}

impl FromStr for Arm {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let name = name.to_ascii_lowercase();
        let bare = Self {
            name: name.clone(),
            plugin: Plugin::None,
            env: Vec::new(),
            guards_waits: false,
            restarts: None,
        };
        let ours = |restarts| Self {
            name: name.clone(),
            plugin: Plugin::Mod,
            env: Vec::new(),
            guards_waits: true,
            restarts,
        };
        let sizes =
            |profile| Some([Role::Lead, Role::Worker].map(|role| Limits::preset(profile, role).restart.0));
        let standard = sizes(Profile::Standard);
        let tried = name.strip_prefix("try-").and_then(|size| size.strip_suffix('k')?.parse::<u64>().ok());
        Ok(match (name.as_str(), tried) {
            ("1m", _) => bare.with("CLAUDE_CODE_AUTO_COMPACT_WINDOW", 1_000_000),
            ("400k", _) => bare,
            ("standard", _) => ours(standard),
            ("lean", _) => ours(sizes(Profile::Lean)).with("TOKENSTILE_PROFILE", "lean"),
            ("seats", _) => Self { guards_waits: false, ..ours(standard) }
                .with("TOKENSTILE_NOTICES", "off")
                .with("TOKENSTILE_WAIT_GUARD", "off"),
            ("filters", _) => ours(None)
                .with("TOKENSTILE_RESTARTS", "off")
                .with("TOKENSTILE_LEAD_WINDOW", "none")
                .with("TOKENSTILE_WORKER_WINDOW", "none")
                .with("TOKENSTILE_WORKER_FLAG", "1M"),
            (_, Some(thousands @ 75..=900)) => {
                let restart = thousands * 1_000;
                ours(Some([restart; 2]))
                    .with("TOKENSTILE_LEAD_RESTART", restart)
                    .with("TOKENSTILE_WORKER_RESTART", restart)
                    .with("TOKENSTILE_WORKER_FLAG", restart - 25_000)
                    .with("TOKENSTILE_LEAD_WINDOW", restart + 50_000)
                    .with("TOKENSTILE_WORKER_WINDOW", restart + 50_000)
            }
            _ => return Err(format!("expected {}, or try-75k to try-900k", DEFAULT.join(", "))),
        })
    }
}
