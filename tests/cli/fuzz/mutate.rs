//! Mutations. Most keep JSON well formed, since a parser turns the rest away at the door.

use std::ops::Range;

use fastrand::Rng;

#[rustfmt::skip]
const VALUES: &[&str] = &[
    "null", "true", "0", "-1", "1.5", "1e3", "1e999", "4294967296", "9223372036854775807", "18446744073709551615",
    "18446744073709551616", "[]", "{}", "[null,7]", r#"[{"type":"tool_use"}]"#, r#""""#, r#""7""#, r#""../x""#,
    r#""\ud83d""#, r#""\u0000\u001b[2J""#, r#""é😀İ""#, r#""1970-01-01T00:00:00Z""#, r#""0000-01-01T00:00:00Z""#,
    r#""9999-12-30T21:59:59.999Z""#, r#""2027-02-30T25:61:61Z""#,
];
#[rustfmt::skip]
const PIECES: &[&str] = &[
    "\n", "\r\n", "\0", " ", "\t", "\"", "\\", "\\u", "{", "}", "[", "]", ",", ":", "_", ".", "-", "=", "#", "**", "```",
    "0", "9", "000", "k", "M", "b", "é", "İ", "—", "😀", "\u{feff}", "\u{a0}", "<", "</", ">", "(", ")", "$(", "${", "`",
    "'", ";", "|", "&&", "<<", "$((", "((",
];

pub fn mutation(corpus: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut bytes = random.choice(corpus).unwrap().clone();
    for _ in 0..1 << random.u8(..4) {
        let other = random.choice(corpus).unwrap();
        let word = |words: &[&str], random: &mut Rng| random.choice(words).unwrap().as_bytes().to_vec();
        let (place, value) = (stretch(&bytes, random), json_value(&bytes, random));
        let at = place.start..place.start;
        let (range, with) = match (random.u8(..16), value) {
            (0..5, Some(value)) => (value, word(VALUES, random)),
            (5..8, Some(value)) => {
                (value, json_value(other, random).map_or(b"0".into(), |it| other[it].into()))
            }
            (8, _) => (place, Vec::new()),
            (9, _) => (at, other[stretch(other, random)].to_vec()),
            (10, _) => (at, bytes[place].repeat(1 << random.u8(..6))),
            (11, _) => (at, word(PIECES, random).repeat(1 << random.u8(..12))),
            (12, _) => (place.start..bytes.len().min(place.start + 1), vec![random.u8(..)]),
            (13, _) => (line(&bytes, random), other[line(other, random)].to_vec()),
            _ => (at, word(PIECES, random)),
        };
        bytes.splice(range, with);
    }
    bytes
}

fn stretch(bytes: &[u8], random: &mut Rng) -> Range<usize> {
    let (start, longest) = (random.usize(..=bytes.len()), 1 << random.u8(..8));
    start..bytes.len().min(start + random.usize(1..=longest))
}

fn line(bytes: &[u8], random: &mut Rng) -> Range<usize> {
    let (before, after) = bytes.split_at(random.usize(..=bytes.len()));
    let end = memchr::memchr(b'\n', after).map_or(bytes.len(), |newline| before.len() + newline + 1);
    memchr::memrchr(b'\n', before).map_or(0, |newline| newline + 1)..end
}

/// The value of some field. Counts and times decide the most, so they are picked half of the time.
fn json_value(bytes: &[u8], random: &mut Rng) -> Option<Range<usize>> {
    let ends =
        |key: &str| -> Vec<_> { memchr::memmem::find_iter(bytes, key).map(|at| at + key.len()).collect() };
    let key = random.choice(["tokens\":", "timestamp\":", "\":", "\":"])?;
    let start = random.choice(ends(key)).or_else(|| random.choice(ends("\":")))?;
    let mut values =
        serde_json::Deserializer::from_slice(&bytes[start..]).into_iter::<serde::de::IgnoredAny>();
    values.next()?.ok()?;
    Some(start..start + values.byte_offset())
}
