//! Readings of a counter, and changes of meter.

use crate::amount::Tokens;
use crate::budget::Run;
use crate::budget::protocol::{MeterKind, Readings};
use crate::failure::{Code, Failure};

/// Takes in a reading, or changes nothing. `needed` if the command decides something by it.
pub fn read(run: &mut Run, readings: Readings, needed: bool) -> Result<(), Failure> {
    let rejected = |problem, repair| Err(Code::BudgetReadingRejected.because(problem, repair));
    let (meter, last) = (run.protocol.meter, run.protocol.reading);
    match (readings.reading, readings.prior_reading) {
        (Some(reading), _) if meter != MeterKind::Capy => rejected(
            format!("--reading {reading} was given, but this run's meter is {meter}"),
            "Leave it out, or change the meter with `resume --meter capy --reading N`.",
        ),
        (None, _) if meter == MeterKind::Capy && needed && run.is_capped() => Err(missing()),
        (None, Some(prior)) => {
            rejected(format!("--prior-reading {prior} was given alone"), "Pass --reading with it.")
        }
        (None, None) => Ok(()),
        (Some(reading), _) if Some(reading) < last => rejected(
            format!("the reading {reading} is below the last one, {}", last.unwrap_or_default()),
            "Pass this run's own counter. In a new thread, run `resume --meter capy --reading N` first.",
        ),
        (Some(reading), Some(prior)) if prior > reading => rejected(
            format!("the prior reading {prior} is above the reading {reading}"),
            "Pass the earlier one as --prior-reading.",
        ),
        (Some(reading), prior) => {
            advance(run, reading);
            // A prior from before the last reading spans more than one call.
            let call =
                prior.filter(|prior| Some(*prior) >= last && *prior < reading).map(|prior| reading - prior);
            if needed || call.is_some() {
                run.protocol.call = call;
            }
            run.protocol.prices.calls.add(call.unwrap_or_default());
            Ok(())
        }
    }
}

pub fn missing() -> Failure {
    let repair = "Read the thread's cost.tokens in the same program, and pass it as --reading.";
    Code::BudgetReadingMissing.because("the capy meter was given no --reading", repair)
}

/// The first reading of an epoch is its baseline.
pub fn advance(run: &mut Run, reading: Tokens) {
    let last = run.protocol.reading.unwrap_or(reading);
    run.carried += reading - last;
    run.protocol.reading = Some(reading.max(last));
}

/// What was used carries over at face value. What was measured does not, being in another unit.
pub fn new_epoch(run: &mut Run, meter: MeterKind) {
    let protocol = &mut run.protocol;
    (protocol.meter, protocol.reading, protocol.call) = (meter, None, None);
    protocol.meter_changes += 1;
    let epoch = protocol.meter_changes + 1;
    run.log("budget.epoch", format!("epoch {epoch} began on the {meter} meter, with {} used", run.used()));
}
