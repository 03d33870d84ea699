use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tokenstile::ids::Key;
use tokenstile::store::{Index, Journal, Stored};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
struct Note(Vec<(f64, String, Option<bool>)>);

impl Stored for Note {
    const VERSION: u32 = 1;
}

#[test]
fn a_write_torn_at_any_byte_leaves_the_value_before_it() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("note");
    let grow = || {
        Journal::update(&path, |note: &mut Note| note.0.push((-1.5, "é\"\u{1}".into(), Some(true)))).unwrap()
    };
    grow();
    let first = std::fs::read(&path).unwrap().len();
    grow();
    let whole = std::fs::read(&path).unwrap();
    for cut in first..whole.len() {
        std::fs::write(&path, &whole[..cut]).unwrap();
        assert_eq!(Journal::<Note>::peek(&path).unwrap().unwrap().0.len(), 1, "cut at {cut}");
        grow();
        assert_eq!(Journal::<Note>::peek(&path).unwrap().unwrap().0.len(), 2, "cut at {cut}");
    }
}

#[test]
fn concurrent_updates_are_all_kept_across_rewrites() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("note");
    let update =
        || Journal::update(&path, |note: &mut Note| note.0.push((0.0, "x".repeat(200), None))).unwrap();
    std::thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| (0..25).for_each(|_| update())))));
    assert_eq!(Journal::<Note>::peek(&path).unwrap().unwrap().0.len(), 200);
    assert!(path.metadata().unwrap().len() < 700_000);
}

#[test]
fn the_index_agrees_with_a_map_as_it_grows() {
    let dir = tempfile::tempdir().unwrap();
    let (path, mut random, mut map) = (dir.path().join("index"), fastrand::Rng::with_seed(1), HashMap::new());
    for _ in 0..20 {
        let mut index = Index::open(&path).unwrap();
        for _ in 0..1_000 {
            let (key, value) = (Key::of(random.u16(..9_000).to_le_bytes()), random.u64(..));
            assert_eq!(index.get(key).unwrap(), map.insert(key, value));
            index.set(key, value).unwrap();
        }
    }
}
