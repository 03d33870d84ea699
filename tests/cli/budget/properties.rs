//! Amounts, and the rules against a model of a client whose transcript lags.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokenstile::amount::{Cap, Tokens};
use tokenstile::budget::rules::cap::{self, Authority};
use tokenstile::budget::rules::dispatch::{self, Evidence};
use tokenstile::budget::rules::{lifecycle, step};
use tokenstile::budget::{Lane, LaneId, Learned, Recorded, Role, Run};
use tokenstile::clock::Time;
use tokenstile::host::Dispatch;
use tokenstile::ids::Key;
use tokenstile::settings::Mode;

#[test]
fn amounts_as_people_type_them() {
    for text in
        ["25M", "25m", " 25 M ", "25_000_000", "25,000,000", "25000K", "0.025B", "25,000k", "24.9999999M"]
    {
        assert_eq!(text.parse(), Ok(Tokens(25_000_000)), "{text}");
    }
    for text in
        ["", "M", "-5", "1,5M", "25.000", "25.000.000", "1e6", "25MB", "1.2.3M", "٢٥", ",000", "99999999999B"]
    {
        assert!(text.parse::<Cap>().is_err(), "{text}");
    }
    assert_eq!("NONE".parse(), Ok(Cap::NONE));
    assert_eq!(
        [999, 1_000, 20_100, 999_499, 999_500, 1_426_157].map(|n| Tokens(n).short()),
        ["999", "1K", "20.1K", "999K", "1M", "1.43M"]
    );
}

/// One conversation of the model client.
struct Speaker {
    id: LaneId,
    size: u64,
    asking: bool,
    unwritten: Vec<Recorded>,
}

struct World {
    run: Run,
    speakers: Vec<Speaker>,
    bill: u64,
}

impl World {
    fn begin(&mut self, id: LaneId, role: Role, size: u64) {
        self.run.lanes.push(Lane::new(id.clone(), "s".parse().unwrap(), role));
        assert!(role == Role::Root || lifecycle::start(&mut self.run, &id, "worker"));
        self.speakers.push(Speaker { id, size, asking: false, unwritten: Vec::new() });
        self.ask(self.speakers.len() - 1, 0);
    }

    fn ask(&mut self, at: usize, added: u64) {
        let step = step::Step { added: Tokens(added), attended: false, echoed: false, now: Time(0) };
        self.speakers[at].asking = step::admit(&mut self.run, &self.speakers[at].id, step).passes();
    }

    fn write(&mut self, at: usize) {
        let speaker = &mut self.speakers[at];
        speaker.unwritten.drain(..).for_each(|call| self.run.record(Some(&speaker.id), call));
    }

    /// The reply comes, its tool runs, and the next request is put to the rules.
    fn reply(&mut self, at: usize, output: u64, added: u64) {
        self.write(at);
        let speaker = &mut self.speakers[at];
        let (id, charge, first) = (
            speaker.id.clone(),
            Tokens(speaker.size + output),
            self.run.lane(&speaker.id).unwrap().size.is_zero(),
        );
        (self.bill, speaker.size) = (self.bill + charge.0, charge.0 + added);
        let tool = Key(self.bill);
        speaker.unwritten.push(Recorded {
            charge,
            is_new: true,
            size: charge,
            tools: vec![(tool, Vec::new())],
        });
        self.run.change_lane(&id, |lane| lane.ran_tools(&[tool]));
        // As the hook does, wait for the record when the lane is new or close to the end of its room.
        if first || step::is_close(&self.run, self.run.lane(&id).unwrap(), Tokens(added)) {
            self.write(at);
        }
        self.ask(at, added);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 300, ..ProptestConfig::default() })]

    #[test]
    fn an_amount_reads_back_as_it_prints(count in 0..1_000_000_000_000u64) {
        prop_assert_eq!(Tokens(count).to_string().parse(), Ok(Tokens(count)));
        prop_assert!(Tokens(count).short().parse::<Tokens>().unwrap().0.abs_diff(count) <= count / 200);
    }

    #[test]
    fn no_text_panics_the_amount_parser(text in "[0-9_,.kKmMbB -]{0,40}|\\PC*") {
        prop_assert!(text.parse::<Tokens>().map_or(true, |tokens| tokens.0 <= 1_000_000_000_000_000));
    }

    #[test]
    fn a_runaway_ends_under_its_cap_with_every_token_counted(limit in 1_000_000..40_000_000u64, seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut world = World { run: Run::new("r".parse().unwrap(), Mode::Enforce), speakers: Vec::new(), bill: 0 };
        world.run.terms.reserve = Some(Tokens(random.u64(0..limit / 5)));
        cap::set(&mut world.run, Cap(Some(Tokens(limit))), Authority::Owner).unwrap();
        world.begin(LaneId::Main("s".parse().unwrap()), Role::Root, random.u64(20_000..200_000));
        let evidence = Evidence { learned: &Learned::default(), resting_context: &|_| None, ungated_workflows: false };
        while let Some(at) = random.choice((0..world.speakers.len()).filter(|at| world.speakers[*at].asking).collect::<Vec<_>>()) {
            let batch = vec![Dispatch::Agent("worker".into()); random.usize(1..=8)];
            if random.u8(0..8) == 0 && dispatch::reserve(&mut world.run, &world.speakers[at].id, &batch, &evidence, None).is_ok() {
                for _ in batch {
                    let id = LaneId::Agent(format!("a{}", world.speakers.len()).parse().unwrap());
                    world.begin(id, Role::Background, random.u64(10_000..400_000));
                }
            }
            world.reply(at, random.u64(0..2_000), random.u64(0..12_000));
            prop_assert!(world.bill <= limit, "billed {} of {limit}", world.bill);
        }
        (0..world.speakers.len()).for_each(|at| world.write(at));
        prop_assert_eq!((world.run.used(), world.run.reserved()), (Tokens(world.bill), Tokens::ZERO));
    }
}
