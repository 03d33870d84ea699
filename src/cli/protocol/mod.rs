//! The run protocol's commands. Exit 0 lets the work go ahead, 3 stops it, and 2 is a usage error.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use super::{EXIT_STOPPED, say, say_json};
use crate::amount::Tokens;
use crate::budget::owner::Claim;
use crate::budget::protocol::prices::{self, Constant};
use crate::budget::protocol::rules::gate::Charge;
use crate::budget::protocol::{
    self, Desk, HandoffRequest, Locator, MeterKind, Readings, Report, ReservationId, ResumeRequest,
    StartRequest,
};
use crate::handoff::launch::Permissions;
use crate::handoff::returns::Status;
use crate::store::Home;

/// The run that a command is about, and the counter's reading.
#[derive(clap::Args)]
pub struct On {
    #[command(flatten)]
    locator: Locator,
    #[command(flatten)]
    readings: Readings,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Begin a stepped run, or attach to the open one that the record names
    Start(StartRequest),
    /// Admit the next step or batch; exits 3 if it must not start
    Check {
        #[command(flatten)]
        on: On,
        /// The step that the run is at
        #[arg(long)]
        step: Option<String>,
        /// A step, or dispatch:ROLE,ROLE
        #[arg(long)]
        next: String,
        /// Replaces the calibrated projection
        #[arg(long, value_name = "AMOUNT")]
        projected: Option<Tokens>,
    },
    /// End a reservation whose work has run
    Settle {
        #[command(flatten)]
        on: On,
        #[arg(long, value_name = "ID")]
        reservation: ReservationId,
        /// The meter could not see the work: charge its reservation as unknown
        #[arg(long, conflicts_with = "actual")]
        unknown: bool,
        /// Under the estimate meter: what the work really cost
        #[arg(long, value_name = "AMOUNT")]
        actual: Option<Tokens>,
    },
    /// End a reservation whose work never ran
    Release {
        #[command(flatten)]
        on: On,
        #[arg(long, value_name = "ID")]
        reservation: ReservationId,
    },
    /// Spend a reservation on a dispatch and print its token, or finish one
    #[command(group = clap::ArgGroup::new("end").required(true))]
    Dispatch {
        #[command(flatten)]
        on: On,
        /// A role of the reservation; any other name, such as `review`, spends all of it
        #[arg(long, value_name = "ROLE", group = "end")]
        start: Option<String>,
        /// From `check --next dispatch:ROLE`
        #[arg(long, value_name = "ID", conflicts_with = "finish")]
        reservation: Option<ReservationId>,
        /// The token that --start printed
        #[arg(long, value_name = "TOKEN", group = "end")]
        finish: Option<String>,
    },
    /// Write the brief for a fresh child, and reserve its sub-cap
    Handoff {
        #[command(flatten)]
        on: On,
        #[command(flatten)]
        request: HandoffRequest,
    },
    /// Start a handoff's child as a background `claude -p`
    Launch {
        /// The brief
        #[arg(long = "in", value_name = "PATH")]
        brief: PathBuf,
        #[command(flatten)]
        permissions: Permissions,
    },
    /// In a child: check the brief and its pins; exits 3 if one has moved
    VerifyHandoff {
        /// The brief
        #[arg(long = "in", value_name = "PATH")]
        brief: PathBuf,
        /// Accepted and not needed: the child counts from the reading at the handoff
        #[arg(long, hide = true)]
        reading: Option<Tokens>,
    },
    /// In a child: write and print its return
    Return {
        #[command(flatten)]
        on: On,
        /// complete, incomplete or refused [default: incomplete if the child has stopped]
        #[arg(long)]
        status: Option<Status>,
        /// The last step that was done [default: the segment's last, if complete]
        #[arg(long)]
        step: Option<String>,
        /// What changed in the record
        #[arg(long, default_value = "", hide_default_value = true, allow_hyphen_values = true)]
        summary: String,
    },
    /// Take in a child's return and its spend, once; exits 3 unless it completed
    Reconcile {
        #[command(flatten)]
        on: On,
        /// The return [default: the one that the latest brief names]
        #[arg(long = "return", value_name = "PATH")]
        file: Option<PathBuf>,
    },
    /// Go on with a stopped run: raise its cap, change its meter, or restore its ledger
    Resume(ResumeRequest),
    /// End a run, auditing the dispatches that had no reservation
    Close {
        #[command(flatten)]
        on: On,
        #[command(flatten)]
        claim: Claim,
    },
    /// Refit the projections of later runs from your closed ones
    Calibrate {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

impl On {
    /// `decides` if the command needs a fresh reading under a cap.
    fn open<'a>(&self, home: &'a Home, decides: bool) -> Result<Desk<'a>> {
        Desk::open(home, &self.locator.resolve()?)?.read(self.readings, decides)
    }

    /// A reservation or a token names its run, if nothing else does.
    fn or_issuer_of(mut self, id: Option<&str>) -> Self {
        if self.locator.record.is_none() {
            self.locator.run = self.locator.run.or_else(|| protocol::issuer(id?));
        }
        self
    }

    /// Only a meter that was read just now says what the work cost.
    fn charge(&self, desk: &Desk) -> Charge {
        let is_fresh = self.readings.reading.is_some() || desk.run().protocol.meter == MeterKind::Claude;
        if is_fresh { Charge::Measured } else { Charge::Metered }
    }
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let Report { lines, stopped } = self.report(&Home::locate()?)?;
        let said = lines.iter().try_for_each(say);
        // A reader that has hung up must not turn a stop into a go-ahead.
        if stopped { Ok(ExitCode::from(EXIT_STOPPED)) } else { said.map(|()| ExitCode::SUCCESS) }
    }

    fn report(self, home: &Home) -> Result<Report> {
        match self {
            Self::Start(request) => protocol::start(home, &request),
            Self::Check { on, step, next, projected } => {
                on.open(home, true)?.check(step.as_deref(), &next, projected)
            }
            Self::Settle { on, reservation, unknown, actual } => {
                let on = on.or_issuer_of(Some(reservation.as_str()));
                let desk = on.open(home, false)?;
                let charge =
                    if unknown { Charge::Unknown } else { actual.map_or(on.charge(&desk), Charge::Actual) };
                desk.settle(&reservation, charge)
            }
            Self::Release { on, reservation } => on
                .or_issuer_of(Some(reservation.as_str()))
                .open(home, false)?
                .settle(&reservation, Charge::Nothing),
            Self::Dispatch { on, finish: Some(token), .. } => {
                let on = on.or_issuer_of(Some(&token));
                let desk = on.open(home, false)?;
                let charge = on.charge(&desk);
                desk.finish_dispatch(&token, charge)
            }
            Self::Dispatch { on, start, reservation, .. } => {
                let on = on.or_issuer_of(reservation.as_ref().map(ReservationId::as_str));
                on.open(home, false)?.start_dispatch(&start.unwrap_or_default(), reservation.as_ref())
            }
            Self::Handoff { on, request } => on.open(home, true)?.hand_off(&request),
            Self::Launch { brief, permissions } => protocol::launch(home, &brief, &permissions),
            Self::VerifyHandoff { brief, .. } => protocol::verify(home, &brief),
            Self::Return { on, status, step, summary } => {
                on.open(home, false)?.write_return(status, step.as_deref(), &summary)
            }
            Self::Reconcile { on, file } => Desk::open_parent(home, &on.locator.resolve()?)?
                .read(on.readings, true)?
                .reconcile(file.as_deref()),
            Self::Resume(request) => protocol::resume(home, &request),
            Self::Close { on, claim } => {
                let desk = on.open(home, false)?;
                let authority = claim.authority(home, desk.run());
                desk.close(authority)
            }
            Self::Calibrate { json } => calibrate(home, json),
        }
    }
}

fn calibrate(home: &Home, json: bool) -> Result<Report> {
    let fitted = prices::calibrate(home)?;
    if json {
        return say_json(&fitted).map(|()| Report::default());
    }
    let line = |meter, work, Constant { constant, observations, covered_when_left_out }: &Constant| {
        let runs = observations.len();
        Some(format!(
            "{meter}: {} per {work}, from {runs} runs; left out in turn, {covered_when_left_out} of {runs} were covered",
            (*constant)?
        ))
    };
    let each = fitted
        .meters
        .iter()
        .flat_map(|fit| [line(fit.meter, "call", &fit.call), line(fit.meter, "dispatch", &fit.dispatch)]);
    let mut lines: Vec<_> = each.flatten().collect();
    if lines.is_empty() {
        lines.push("No closed run has a clean measurement, so nothing was refitted.".to_owned());
    }
    Ok(Report { lines, stopped: false })
}
