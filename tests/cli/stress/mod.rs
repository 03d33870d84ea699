//! Fifty seats at once on one state folder, while hooks are killed, the disk fills, the clock jumps
//! and transcripts are replaced. The clients are played here; the hook is the real binary.
//!
//! `docs/storage.md` has the method, and the variables for a longer run.

mod crew;
mod findings;
mod lead;
mod storm;

use std::sync::atomic::{AtomicBool, Ordering};

use crew::Crew;
use lead::Lead;
use storm::{Faults, Storm};

use crate::support::knob;

const SEATS: usize = 50;
const CREWS: usize = 5;

/// A lead with a run of its own, which also drives an agent in a run that ten seats share.
struct Seat<'a> {
    lead: Lead<'a>,
    agent: crew::Agent<'a>,
}

fn all_at_once<'a>(seats: &mut [Seat<'a>], act: impl Fn(&mut Seat<'a>) + Sync) {
    std::thread::scope(|scope| seats.iter_mut().for_each(|seat| drop(scope.spawn(|| act(seat)))));
}

/// Sets its flag when it is dropped, so that a failed assertion ends the weather too.
struct Finished<'a>(&'a AtomicBool);

impl Drop for Finished<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn fifty_seats_in_a_storm_keep_every_cap_brief_and_notice() {
    let (seed, turns) = (knob("TOKENSTILE_TEST_SEED", 1), knob("TOKENSTILE_STRESS_TURNS", 14));
    let (storm, mut random) = (Storm::new(), fastrand::Rng::with_seed(seed));
    let crews: Vec<_> = (0..CREWS).map(|number| Crew::start(&storm, number)).collect();
    let seat = |number| Seat {
        lead: Lead::new(&storm, number, Faults::new(&storm, random.fork())),
        agent: crews[number % CREWS].agent(number, Faults::new(&storm, random.fork())),
    };
    let mut seats: Vec<_> = (0..SEATS).map(seat).collect();

    let finished = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _finished = Finished(&finished);
        scope.spawn(|| storm.blow(random.fork(), &finished));
        all_at_once(&mut seats, |seat| {
            seat.lead.start();
            seat.agent.ask_to_start();
        });
        all_at_once(&mut seats, |seat| {
            for _ in 0..turns {
                seat.lead.act();
                seat.agent.step();
            }
            while seat.agent.step() {}
        });
    });

    // The clock ends at its earliest, so that all which was put off lies in the future.
    for minutes in 0..4 {
        storm.calm(minutes);
        all_at_once(&mut seats, |seat| seat.lead.catch_up());
    }
    let faults: Vec<_> =
        crews.iter().flat_map(Crew::faults).chain(seats.iter().flat_map(|seat| seat.lead.faults())).collect();
    println!("seed {seed}: {:#?}", storm.counts());
    assert!(faults.is_empty(), "seed {seed}:\n{}", faults.join("\n"));
    for what in storm::MUST_HAPPEN {
        assert!(storm.counts().contains_key(what), "the storm had no {what}");
    }
}
