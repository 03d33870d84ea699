//! Seeded mutation fuzzing of every parser that reads another program's or a person's text.
//!
//! `docs/storage.md` has the method, and the variables for a longer run.

mod amounts;
mod findings;
mod mutate;
mod payloads;
mod records;
mod transcripts;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::Instant;

use fastrand::Rng;

use crate::support::knob;

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures")
}

/// Gives `check` mutations of `corpus`, `cases` times the scale. An input that fails is kept in a file.
fn fuzz(name: &str, cases: u64, corpus: &[Vec<u8>], mut check: impl FnMut(&[u8], &mut Rng)) {
    let (seed, cases) = (knob("TOKENSTILE_TEST_SEED", 1), cases * knob("TOKENSTILE_FUZZ_SCALE", 1));
    let (mut random, start) = (Rng::with_seed(seed), Instant::now());
    for case in 0..cases {
        let input = mutate::mutation(corpus, &mut random);
        if catch_unwind(AssertUnwindSafe(|| check(&input, &mut random.fork()))).is_err() {
            let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("fuzz-{name}-{seed}-{case}"));
            std::fs::write(&kept, &input).unwrap();
            panic!("case {case} of seed {seed} failed; its input is in {}", kept.display());
        }
    }
    println!("{name}: {cases} cases in {:.0?}", start.elapsed());
}
