//! Filtering of notices, without a client.

mod classify;
mod pipe;
mod seat;
mod stream;
mod watch;
#[path = "../../benches/notice/week.rs"]
pub mod week;

use tokenstile::clock::Span;

const SETTLED: &str = "pane w1:p2 settled, status working, completion unverified";
const FAILED: &str = "pane w1:p3 failed: exit code 1";

#[test]
fn a_generated_week_has_about_half_the_wakes_and_no_urgent_notice_late() {
    for (burst, least_percent_fewer) in [(1, 47), (10, 50)] {
        let outcomes: Vec<_> = (0..3).map(|seed| week::replay(&week::generate(seed, burst))).collect();
        for outcome in &outcomes {
            assert_eq!((outcome.before, outcome.urgent_delayed), (1_326 + 368, 0));
            assert!(outcome.longest_hold <= Span::minutes(10), "{outcome:?}");
        }
        let spared: usize = outcomes.iter().map(|outcome| outcome.before - outcome.after).sum();
        assert!(spared * 100 >= least_percent_fewer * 3 * (1_326 + 368), "{outcomes:?}");
    }
}
