use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::seat::state::Order;
use crate::seat::{Profile, Role};

const START: Time = Time(1_000_000_000);
const LARGE: Tokens = Tokens(255_000);

fn seat() -> Seat {
    let mut seat = Seat::new("ada".parse().unwrap(), Some(Role::Lead), "/project".into());
    (seat.session.attended, seat.session.started) = (true, START);
    seat.session.end_turn(true, START);
    seat
}

fn clear_sight() -> Sight {
    Sight {
        run_stopped: false,
        started_at: None,
        route: Some(Route::Tmux),
        untrusted: false,
        activity: Some(Activity::Idle),
        turn_over: true,
        held: Vec::new(),
        cache_life: Span::hours(1),
        input: Input::Empty,
    }
}

fn look(seat: &mut Seat, sight: &Sight, now: Time) -> Step {
    advance(seat, &Limits::preset(Profile::Standard, Role::Lead), Cause::Size(LARGE), sight, now)
}

fn answer(seat: &mut Seat, replied: bool, now: Time) {
    seat.session.restart.stage = Stage::Answering;
    seat.session.end_turn(replied, now);
}

#[test]
fn thresholds_are_inclusive_and_an_unknown_context_is_not_small() {
    let due = |role, context: Option<u64>, hours, assigned| {
        Limits::preset(Profile::Standard, role)
            .due(context.map(Tokens), Span::hours(hours), assigned)
            .is_some()
    };
    assert!(due(Role::Lead, Some(250_000), 0, false) && !due(Role::Lead, Some(249_999), 11, true));
    assert!(due(Role::Worker, Some(450_000), 0, true) && !due(Role::Worker, Some(449_999), 99, true));
    assert!(due(Role::Lead, None, 12, true) && due(Role::Lead, Some(100_001), 12, false));
    assert!(!due(Role::Lead, Some(100_000), 12, false));
    assert_eq!(
        Limits { restarts: false, ..Limits::preset(Profile::Standard, Role::Lead) }.due(
            Some(LARGE),
            Span::days(1),
            true
        ),
        None
    );
}

#[test]
fn each_guard_refuses_before_the_notes_and_again_before_the_clear() {
    let wrapper = Sight { route: Some(Route::Wrapper), ..clear_sight() };
    let cases = [
        (Reason::BudgetStopped, Sight { run_stopped: true, ..clear_sight() }),
        (Reason::NoGain, Sight { started_at: Some(Tokens(240_000)), ..clear_sight() }),
        (Reason::NoRoute, Sight { route: None, ..clear_sight() }),
        (Reason::TrustRequired, Sight { untrusted: true, ..wrapper.clone() }),
        (Reason::BackgroundTasks, wrapper),
        (Reason::Busy, Sight { activity: Some(Activity::Busy), turn_over: false, ..clear_sight() }),
        (Reason::Dialog, Sight { activity: Some(Activity::Waiting), ..clear_sight() }),
        (Reason::Dialog, Sight { input: Input::Dialog, ..clear_sight() }),
        (Reason::ResourceHeld, Sight { held: vec!["a permit".into()], ..clear_sight() }),
        (Reason::Draft, Sight { input: Input::Draft, ..clear_sight() }),
        (Reason::DraftUnknown, Sight { input: Input::Unknown, ..clear_sight() }),
    ];
    for (reason, sight) in cases {
        let mut seat = seat();
        seat.background.tasks.push("a build".into());
        assert_eq!(look(&mut seat, &sight, START), Step::Refused(reason));
        assert_eq!(look(&mut seat, &clear_sight(), START), Step::Ask);
        answer(&mut seat, true, START);
        assert_eq!(look(&mut seat, &sight, START), Step::Refused(reason));
        assert_eq!(look(&mut seat, &clear_sight(), START), Step::Clear(Route::Tmux));
        assert_eq!(seat.session.restart.refusals.by_reason[&reason].count, 2);
    }
}

#[test]
fn only_the_owners_order_passes_an_active_owner_and_any_order_passes_a_cold_cache() {
    let now = START + Span::hours(1);
    let step = |wrote, order: Option<bool>| {
        let mut seat = Seat { owner_wrote: Some(wrote), ..seat() };
        seat.session.restart.order = order.map(|by_owner| Order { retire: false, by_owner });
        look(&mut seat, &clear_sight(), now)
    };
    assert_eq!([step(START, None), step(START, Some(false))], [Step::Refused(Reason::CacheCold), Step::Ask]);
    assert_eq!(
        [step(now, Some(false)), step(now, Some(true))],
        [Step::Refused(Reason::OwnerActive), Step::Ask]
    );
}

#[test]
fn an_unconfirmed_clear_is_not_repeated_until_a_turn_shows_that_it_failed() {
    let mut seat = seat();
    answer(&mut seat, true, START);
    assert_eq!(look(&mut seat, &clear_sight(), START), Step::Clear(Route::Tmux));
    let after = |seconds| START + Span::seconds(seconds);
    let steps = [29, 30, 600].map(|seconds| look(&mut seat, &clear_sight(), after(seconds)));
    assert_eq!(steps, [Step::Wait, Step::Refused(Reason::Unconfirmed), Step::Refused(Reason::Unconfirmed)]);
    seat.session.end_turn(true, after(700));
    let steps = [701, 730].map(|seconds| look(&mut seat, &clear_sight(), after(seconds)));
    assert_eq!(steps, [Step::Wait, Step::Clear(Route::Tmux)]);
}

#[test]
fn the_owner_is_told_once_after_two_hours() {
    let (mut seat, sight) = (seat(), Sight { route: None, ..clear_sight() });
    look(&mut seat, &sight, START);
    assert_eq!(seat.session.restart.deadline, Some(START + Span::hours(2)));
    let told = [119, 120, 300].map(|minutes| {
        look(&mut seat, &sight, START + Span::minutes(minutes));
        seat.to_owner.len()
    });
    assert_eq!((told, seat.session.restart.deadline), ([0, 1, 1], None));
    assert!(seat.to_owner[0].contains("no_route"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), ..Default::default() })]

    /// Whatever the client does, notes are asked for at most once an hour and only after new work, and a
    /// look never leaves its deadline in the past.
    #[test]
    fn asking_never_loops(moves in prop::collection::vec((0..5u8, 0..2_400u64), 0..120)) {
        let (mut seat, mut now) = (seat(), START);
        let (mut last_ask, mut worked) = (None, true);
        for (kind, seconds) in moves {
            now = now + Span::seconds(seconds);
            let asked = seat.session.restart.stage == Stage::Asked;
            match kind {
                0 => {
                    seat.session.end_turn(true, now);
                    worked = true;
                }
                1 | 2 if asked => answer(&mut seat, kind == 1, now),
                _ => {
                    let input = if kind == 3 { Input::Draft } else { Input::Empty };
                    if look(&mut seat, &Sight { input, ..clear_sight() }, now) == Step::Ask {
                        prop_assert!(worked && last_ask.is_none_or(|last| now >= last + ASK_AGAIN));
                        (last_ask, worked) = (Some(now), false);
                    }
                    prop_assert!(seat.session.restart.deadline.is_none_or(|deadline| deadline > now));
                }
            }
        }
    }
}
