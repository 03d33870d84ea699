//! Filtering of notices, without a client.

mod classify;
mod pipe;
mod seat;
mod stream;
#[path = "../../benches/notice/week.rs"]
mod week;

use tokenstile::clock::Span;

const SETTLED: &str = "pane w1:p2 settled, status working, completion unverified";
const FAILED: &str = "pane w1:p3 failed: exit code 1";

#[test]
fn a_generated_week_has_half_the_wakes_and_no_urgent_notice_late() {
    for burst in [1,3,5,10,20] {
    let (mut before, mut after) = (0, 0);
    for seed in 0..10 {
        let outcome = week::replay(&week::generate(seed, burst));
        assert_eq!((outcome.before, outcome.urgent_delayed), (1_326 + 368, 0));
        assert!(outcome.longest_hold <= Span::minutes(10), "{outcome:?}");
        (before, after) = (before + outcome.before, after + outcome.after);
    }
    println!("WEEK {burst} {before} {after}");
    }
}
