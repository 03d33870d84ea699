//! Prices where a running child cannot be stopped: the largest observation, and half as much again.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::MeterKind;
use super::plan::Rates;
use crate::amount::Tokens;
use crate::budget::Run;
use crate::budget::calibration::PRIORS;
use crate::store::{Home, Journal, JournalError, Stored};

/// How many of a run's latest measurements set its prices.
const RECENT: usize = 5;

/// The spec's rule. `None` with no observations.
pub fn fit(observations: &[Tokens]) -> Option<Tokens> {
    observations.iter().max().map(|largest| ((*largest * 3 + Tokens(1)) / 2).round_up_to(10_000))
}

/// How many observations the constant fitted to all the others would have covered.
pub fn leave_one_out(observations: &[Tokens]) -> usize {
    let mut sorted = observations.to_vec();
    sorted.sort_unstable();
    // Leaving out any but the largest changes nothing.
    let Some((largest, rest)) = sorted.split_last() else { return 0 };
    rest.len() + usize::from(fit(rest).is_some_and(|constant| *largest <= constant))
}

pub fn stop_overhead() -> Tokens {
    fit(&PRIORS.capy.stops).unwrap_or_default()
}

/// A run's clean measurements of one kind of work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    recent: Vec<Tokens>,
    largest: Option<Tokens>,
}

impl Measured {
    pub fn add(&mut self, charge: Tokens) {
        if !charge.is_zero() {
            self.recent.push(charge);
            self.recent.drain(..self.recent.len().saturating_sub(RECENT));
            self.largest = self.largest.max(Some(charge));
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Prices {
    pub prior: Rates,
    pub calls: Measured,
    pub dispatches: Measured,
}

impl Prices {
    /// The user's own fit where there is one, and else the shipped priors.
    pub fn for_meter(home: &Home, meter: MeterKind) -> Self {
        let own = Journal::<Fitted>::peek(&path(home)).ok().flatten().unwrap_or_default();
        let own = own.meters.into_iter().find(|fitted| fitted.meter == meter);
        let constant =
            |own: Option<Tokens>, shipped: &[Tokens]| own.or_else(|| fit(shipped)).unwrap_or_default();
        let call = constant(own.as_ref().and_then(|own| own.call.constant), &PRIORS.capy.calls);
        let dispatch = constant(own.and_then(|own| own.dispatch.constant), &PRIORS.capy.dispatches);
        Self { prior: Rates { call, dispatch }, ..Self::default() }
    }

    pub fn rates(&self) -> Rates {
        let call = fit(&self.calls.recent).unwrap_or(self.prior.call);
        Rates { call, dispatch: fit(&self.dispatches.recent).unwrap_or(self.prior.dispatch) }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Fitted {
    pub meters: Vec<MeterFit>,
}

impl Stored for Fitted {
    const VERSION: u32 = 1;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MeterFit {
    pub meter: MeterKind,
    pub call: Constant,
    pub dispatch: Constant,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Constant {
    pub constant: Option<Tokens>,
    /// The largest clean measurement of each finished run.
    pub observations: Vec<Tokens>,
    pub covered_when_left_out: usize,
}

/// Refits from every closed run, for the runs that start afterwards. With no closed run, an earlier fit stands.
pub fn calibrate(home: &Home) -> Result<Fitted, JournalError> {
    let runs = home.list("runs").into_iter().filter_map(|id| Run::peek(home, &id));
    let closed: Vec<_> = runs.map(|run| run.protocol).filter(|protocol| protocol.closed.is_some()).collect();
    let constant = |meter, measured: fn(&Prices) -> &Measured| {
        let of_meter = closed.iter().filter(|protocol| protocol.meter == meter);
        let observations: Vec<_> =
            of_meter.filter_map(|protocol| measured(&protocol.prices).largest).collect();
        Constant {
            constant: fit(&observations),
            covered_when_left_out: leave_one_out(&observations),
            observations,
        }
    };
    let meters = [MeterKind::Capy, MeterKind::Claude, MeterKind::Estimate].map(|meter| MeterFit {
        meter,
        call: constant(meter, |prices| &prices.calls),
        dispatch: constant(meter, |prices| &prices.dispatches),
    });
    let fitted = Fitted {
        meters: meters
            .into_iter()
            .filter(|fit| fit.call.constant.or(fit.dispatch.constant).is_some())
            .collect(),
    };
    if !fitted.meters.is_empty() {
        Journal::lock(&path(home))?.save(&fitted)?;
    }
    Ok(fitted)
}

fn path(home: &Home) -> PathBuf {
    home.join("calibration.jsonl")
}
