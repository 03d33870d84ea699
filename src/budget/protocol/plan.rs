//! A workflow as data: its steps, roles and the segments that may go to a fresh child.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use crate::amount::Tokens;
use crate::failure::{Code, Failure};
use crate::{id_type, text};

id_type!(StepId, "step");
id_type!(RoleId, "role");
id_type!(PlanName, "plan name");

const VERSION: u32 = 1;
const MOST_STEPS: usize = 500;
const LARGEST_FILE: u64 = 1024 * 1024;

pub static SHIP: LazyLock<Plan> = LazyLock::new(|| {
    toml::from_str(include_str!("../../../skill/plans/ship.toml")).expect("the embedded plan is tested")
});

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    version: u32,
    pub name: PlanName,
    pub steps: Vec<StepId>,
    #[serde(default)]
    pub roles: Vec<RoleId>,
    #[serde(default)]
    pub external_roles: Vec<RoleId>,
    calls: u64,
    #[serde(default)]
    work: BTreeMap<StepId, Work>,
    #[serde(default)]
    pub segments: Vec<Segment>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Work {
    calls: Option<u64>,
    dispatches: u64,
    reviewers: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Segment {
    pub from: StepId,
    pub to: StepId,
    pub at: Tokens,
    #[serde(default)]
    pub when_unknown: bool,
}

/// What one model call and one dispatch are expected to cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub call: Tokens,
    pub dispatch: Tokens,
}

impl Plan {
    pub fn read(path: &Path) -> Result<Self, Failure> {
        let invalid = |problem: String| {
            let repair = "Correct it; skill/plans/ship.toml in `tokenstile bundle` is the model.";
            Code::UsageInvalid.because(format!("the plan {} {problem}", path.display()), repair)
        };
        if path.metadata().is_ok_and(|file| file.len() > LARGEST_FILE) {
            return Err(invalid("is over the limit of 1 MiB".to_owned()));
        }
        let source = text::read_file(path).map_err(|error| invalid(format!("cannot be read ({error})")))?;
        let plan: Self = toml::from_str(&source)
            .map_err(|error| invalid(format!("is not valid: {}", error.to_string().trim_end())))?;
        plan.fault().map_or(Ok(plan), |fault| Err(invalid(fault)))
    }

    fn fault(&self) -> Option<String> {
        if self.version != VERSION {
            return Some(format!("has version {}, and this release reads version {VERSION}", self.version));
        }
        if !(1..=MOST_STEPS).contains(&self.steps.len()) {
            return Some(format!("has {} steps, and needs 1 to {MOST_STEPS}", self.steps.len()));
        }
        let repeated = self.steps.iter().enumerate().find(|(at, step)| self.steps[..*at].contains(step));
        let unlisted = self.work.keys().find(|step| !self.steps.contains(step));
        let stray_role = self.external_roles.iter().find(|role| !self.roles.contains(role));
        let bad_segment = self.segments.iter().find(|segment| self.span(&segment.from, &segment.to).is_err());
        (repeated.map(|(_, step)| format!("lists step {step} twice")))
            .or(unlisted.map(|step| format!("has work for step {step}, which is not in `steps`")))
            .or(stray_role.map(|role| format!("has the external role {role}, which is not in `roles`")))
            .or(bad_segment.map(|segment| {
                format!("has a segment {}-{} that is not a range of `steps`", segment.from, segment.to)
            }))
    }

    pub fn position(&self, step: &StepId) -> Result<usize, Failure> {
        self.steps
            .iter()
            .position(|known| known == step)
            .ok_or_else(|| self.unknown("step", step.as_str(), &self.steps))
    }

    pub fn role(&self, name: &str) -> Result<RoleId, Failure> {
        let known = self.roles.iter().find(|role| role.as_str().eq_ignore_ascii_case(name.trim()));
        known.cloned().ok_or_else(|| self.unknown("role", name, &self.roles))
    }

    fn unknown(&self, kind: &str, name: &str, known: &[impl ToString]) -> Failure {
        let known: Vec<_> = known.iter().map(ToString::to_string).collect();
        let problem = format!("{:?} is not a {kind} of the {} plan", text::clip(name, 80), self.name);
        Code::UsageInvalid.because(problem, format!("Use one of: {}.", known.join(" ")))
    }

    pub fn span(&self, from: &StepId, to: &StepId) -> Result<&[StepId], Failure> {
        let backwards = || {
            Code::UsageInvalid.because(format!("step {to} comes before step {from}"), "Swap --from and --to.")
        };
        self.steps
            .get(self.position(from)?..=self.position(to)?)
            .filter(|steps| !steps.is_empty())
            .ok_or_else(backwards)
    }

    /// The segment that `start` decides on.
    pub fn opening_segment(&self) -> Option<&Segment> {
        self.segments.iter().find(|segment| segment.from == self.steps[0])
    }

    pub fn later_segments(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.from != self.steps[0])
    }

    pub fn price(&self, step: &StepId, rates: Rates) -> Tokens {
        let work = self.work.get(step).copied().unwrap_or_default();
        rates.call * work.calls.unwrap_or(self.calls) + rates.dispatch * work.dispatches
    }

    /// These steps with their usual reviewers.
    pub fn estimate(&self, steps: &[StepId], rates: Rates) -> Tokens {
        let reviewers = |step| self.work.get(step).map_or(0, |work| work.reviewers);
        steps.iter().map(|step| self.price(step, rates) + rates.dispatch * reviewers(step)).sum()
    }
}
