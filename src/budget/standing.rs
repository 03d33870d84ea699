//! A run's figures: the BUDGET line, and the same as JSON.

use std::fmt;

use serde::Serialize;

use super::protocol::MeterKind;
use super::{Phase, Run};
use crate::amount::{Cap, Tokens};
use crate::ids::RunId;
use crate::settings::Mode;

crate::word_enum!(State { Running = "running", WindingDown = "winding_down", Stopped = "stopped" });

crate::word_enum!(Verdict { Continue = "continue", Delegate = "delegate", Stop = "stop" });

/// `Display` gives the BUDGET line.
#[derive(Clone, Debug, Serialize)]
pub struct Standing {
    pub run: RunId,
    pub used: Tokens,
    pub reserved: Tokens,
    pub unknown: Tokens,
    pub admission_cap: Cap,
    pub tail: Tokens,
    pub unit: &'static str,
    pub meter: String,
    pub epoch: u32,
    pub call: Option<Tokens>,
    pub next: String,
    pub projected: Tokens,
    pub verdict: Verdict,
    /// In observe mode always `running`, and `verdict` says what would have happened.
    pub state: State,
    pub mode: Mode,
    /// The largest dispatch that would be admitted now.
    pub free: Option<Tokens>,
    pub agents: usize,
}

impl Standing {
    pub fn of(run: &Run) -> Self {
        let state = match run.terms.phase {
            _ if run.terms.mode == Mode::Observe => State::Running,
            _ if run.terms.gate.is_some() => State::Stopped,
            Phase::Running => State::Running,
            Phase::WindingDown | Phase::LastCall => State::WindingDown,
            Phase::Stopped(_) => State::Stopped,
        };
        let rollouts = run.on_codex && run.protocol.meter == MeterKind::Claude;
        let tail = run.protocol.tail.filter(|_| run.is_capped()).unwrap_or_else(|| run.tail());
        Self {
            run: run.id.clone(),
            used: run.used(),
            reserved: run.reserved(),
            unknown: run.unknown(),
            admission_cap: run.terms.cap,
            tail,
            unit: if rollouts { "codex-usage-tokens" } else { run.protocol.meter.unit() },
            meter: if rollouts { "codex".to_owned() } else { run.protocol.meter.to_string() },
            epoch: run.protocol.meter_changes + 1,
            call: run.call(),
            next: run.any_stop().map_or("step", |stop| &stop.next).to_owned(),
            projected: run.any_stop().map_or(run.root_call, |stop| stop.projected),
            verdict: if run.any_stop().is_some() { Verdict::Stop } else { Verdict::Continue },
            state,
            mode: run.terms.mode,
            free: run.terms.cap.0.map(|cap| cap - run.used() - run.reserved() - run.unknown() - tail),
            agents: run.dispatches_open(),
        }
    }

    /// The same in a sentence.
    pub fn summary(&self) -> String {
        let mut parts = vec![match self.admission_cap.0 {
            Some(cap) => format!("{} of {} used", self.used.short(), cap.short()),
            None => format!("{} used, no cap", self.used.short()),
        }];
        for (tokens, label) in
            [(self.reserved, "reserved"), (self.unknown, "unknown"), (self.tail, "kept for stopping")]
        {
            parts.extend((!tokens.is_zero()).then(|| format!("{} {label}", tokens.short())));
        }
        parts.extend(self.free.map(|free| format!("{} free", free.short())));
        parts.extend((self.agents > 0).then(|| format!("{} running", super::words::agents(self.agents))));
        parts.extend(match (self.mode, self.state, self.verdict) {
            (Mode::Observe, _, Verdict::Stop) => Some("observe mode: would have stopped".to_owned()),
            (Mode::Observe, ..) => Some("observe mode".to_owned()),
            (_, State::WindingDown, _) => Some("winding down".to_owned()),
            (_, State::Stopped, _) => Some("stopped".to_owned()),
            (_, State::Running, _) => None,
        });
        parts.join(", ")
    }
}

impl fmt::Display for Standing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            used,
            reserved,
            unknown,
            admission_cap,
            tail,
            unit,
            meter,
            epoch,
            next,
            projected,
            verdict,
            ..
        } = self;
        let call = self.call.map_or("unknown".to_owned(), |call| call.to_string());
        write!(
            f,
            "BUDGET: used={used} reserved={reserved} unknown={unknown} admission_cap={admission_cap} tail={tail} \
             unit={unit} meter={meter} epoch={epoch} call={call} next={next} projected={projected} verdict={verdict}"
        )
    }
}
