//! A forgiving walk over one line of JSON.
//!
//! A transcript is mostly text that no count needs, and that text may hold invalid UTF-8 or half a
//! surrogate pair. So strings are passed over unchecked, a value of an unexpected type reads as
//! missing, and a caller may stop as soon as it knows enough. A syntax error ends the walk, which
//! [`Scanner::finished`] reports.

use std::borrow::Cow;

use wide::{u8x16, u8x32};

use crate::amount::Tokens;
use crate::clock::Time;

/// A position past the end of any line.
const BROKEN: usize = usize::MAX / 2;

#[derive(Clone, Copy, Debug)]
pub struct Scanner<'a> {
    line: &'a [u8],
    at: usize,
}

/// A JSON string as it was written, with its quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quoted<'a>(&'a [u8]);

impl<'a> Quoted<'a> {
    /// With escapes left in: for ids and keywords.
    pub fn bytes(self) -> &'a [u8] {
        &self.0[1..self.0.len() - 1]
    }

    pub fn decode(self) -> Cow<'a, str> {
        if let (None, Ok(plain)) = (memchr::memchr(b'\\', self.0), str::from_utf8(self.bytes())) {
            return Cow::Borrowed(plain);
        }
        serde_json::from_slice(self.0).map_or(Cow::Borrowed(""), |text: crate::host::json::Text| text.0)
    }

    pub fn time(self) -> Option<Time> {
        let time = jiff::fmt::temporal::DateTimeParser::new().parse_timestamp(self.bytes()).ok()?;
        time.as_millisecond().try_into().ok().map(Time)
    }
}

/// The bytes of a string that may be missing.
pub fn word(text: Option<Quoted<'_>>) -> &[u8] {
    text.map_or(b"", Quoted::bytes)
}

impl<'a> Scanner<'a> {
    pub fn new(line: &'a [u8]) -> Self {
        Self { line: line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line), at: 0 }
    }

    /// The first byte of the next value, or 0 at the end. A crash can leave NULs, which count as space.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        while let Some(&byte) = self.line.get(self.at) {
            if byte > b' ' {
                return byte;
            }
            self.at += 1;
        }
        0
    }

    /// Whether the walk met no error and used the line up.
    pub fn finished(mut self) -> bool {
        self.peek() == 0 && self.at < BROKEN
    }

    /// Steps into an object, to be read with [`Self::key`]. Any other value is passed over.
    #[inline(always)]
    pub fn object(&mut self) -> bool {
        self.enter(b'{')
    }

    /// Steps into an array, to be read with [`Self::item`]. Any other value is passed over.
    pub fn array(&mut self) -> bool {
        self.enter(b'[')
    }

    /// The next key, whose value the caller must read or skip. `None` steps out of the object.
    #[inline(always)]
    pub fn key(&mut self) -> Option<&'a [u8]> {
        let mut next = self.peek();
        if next == b',' {
            self.at += 1;
            next = self.peek();
        }
        if next == b'"' {
            let key = self.string()?;
            if self.peek() == b':' {
                self.at += 1;
                return Some(key.bytes());
            }
        }
        self.at = if next == b'}' { self.at + 1 } else { BROKEN };
        None
    }

    /// Whether the array has another value. `false` steps out of it.
    pub fn item(&mut self) -> bool {
        let next = self.peek();
        self.at = match next {
            b',' | b']' => self.at + 1,
            0 | b'}' => BROKEN,
            _ => self.at,
        };
        !matches!(next, 0 | b']' | b'}')
    }

    #[inline(always)]
    pub fn text(&mut self) -> Option<Quoted<'a>> {
        if self.peek() == b'"' {
            return self.string().filter(|text| text.0.len() > 2);
        }
        self.skip();
        None
    }

    pub fn flag(&mut self) -> bool {
        self.raw() == b"true"
    }

    /// Gateways also write `12.0` and `"12"`.
    pub fn number(&mut self) -> Option<f64> {
        str::from_utf8(self.raw()).ok()?.trim_matches('"').parse().ok().filter(|n: &f64| n.is_finite())
    }

    /// Zero for anything but a count.
    #[inline(always)]
    pub fn tokens(&mut self) -> Tokens {
        let (mut at, mut count) = (self.at, 0u64);
        while let Some(digit @ b'0'..=b'9') = self.line.get(at) {
            count = count.saturating_mul(10).saturating_add(u64::from(digit - b'0'));
            at += 1;
        }
        if at > self.at && matches!(self.line.get(at), Some(b',' | b'}')) {
            self.at = at;
            return Tokens(count);
        }
        Tokens(self.number().unwrap_or_default() as u64)
    }

    /// The next value as it was written.
    pub fn raw(&mut self) -> &'a [u8] {
        self.peek();
        let start = self.at;
        self.skip();
        self.line.get(start..self.at).unwrap_or_default()
    }

    /// Takes the next `length` bytes as one value, on the caller's word.
    pub fn take(&mut self, length: usize) -> &'a [u8] {
        self.at += length;
        &self.line[self.at - length..self.at]
    }

    pub fn rest(&self) -> &'a [u8] {
        self.line.get(self.at..).unwrap_or_default()
    }

    /// The value at a path of keys below the next value.
    pub fn find(mut self, path: &[&str]) -> Option<Self> {
        for name in path {
            self.object().then_some(())?;
            while self.key()? != name.as_bytes() {
                self.skip();
            }
        }
        Some(self)
    }

    pub fn text_at(self, path: &[&str]) -> Option<Quoted<'a>> {
        self.find(path)?.text()
    }

    /// A scanner at each value of the array that comes next.
    pub fn items(mut self) -> impl Iterator<Item = Self> {
        let mut more = self.peek() == b'[' && self.array();
        std::iter::from_fn(move || {
            more = more && self.item();
            more.then(|| Self::new(self.raw()))
        })
    }

    #[inline(always)]
    pub fn skip(&mut self) {
        match self.peek() {
            b'"' => drop(self.string()),
            b'{' | b'[' => self.skip_nested(),
            0 | b',' | b'}' | b']' => self.at = BROKEN,
            _ => {
                while !matches!(self.line.get(self.at), None | Some(b',' | b'}' | b']' | ..=b' ')) {
                    self.at += 1;
                }
            }
        }
    }

    #[inline(always)]
    fn enter(&mut self, bracket: u8) -> bool {
        let found = self.peek() == bracket;
        match found {
            true => self.at += 1,
            false => self.skip(),
        }
        found
    }

    /// Counts brackets, so no depth of nesting can overflow the stack. A mask has a bit for each byte of a block.
    fn skip_nested(&mut self) {
        let (mut depth, mut in_string) = (0usize, false);
        while let Some(rest @ [_, ..]) = self.line.get(self.at..) {
            let block = u8x32::new(rest.first_chunk().copied().unwrap_or_else(|| padded(rest)));
            let mask = |block: u8x32, byte| block.simd_eq(u8x32::splat(byte)).to_bitmask();
            let (quotes, backslashes) = (mask(block, b'"'), mask(block, b'\\'));
            // Up to the first backslash, a byte is in a string if an odd number of quotes lead to it.
            let plain = backslashes.wrapping_sub(1) & !backslashes;
            let odd = [1, 2, 4, 8, 16].iter().fold(quotes & plain, |odd, shift| odd ^ odd << shift);
            let strings = if in_string { !odd } else { odd };
            // One bit tells square brackets from curly ones.
            let curly = block | u8x32::splat(b'[' ^ b'{');
            let opening = mask(curly, b'{');
            let mut brackets = (opening | mask(curly, b'}')) & plain & !strings;
            while brackets != 0 {
                let bit = brackets.trailing_zeros();
                depth = if opening >> bit & 1 == 1 { depth + 1 } else { depth - 1 };
                if depth == 0 {
                    self.at += bit as usize + 1;
                    return;
                }
                brackets &= brackets - 1;
            }
            in_string = strings >> 31 == 1;
            let length = backslashes.trailing_zeros() as usize;
            if in_string && (quotes == 0 || backslashes != 0) {
                (self.at, in_string) =
                    (long_string_end(self.line, self.line.len().min(self.at + length)), false);
            } else {
                self.at += length.max(1);
            }
        }
        self.at = BROKEN;
    }

    #[inline(always)]
    fn string(&mut self) -> Option<Quoted<'a>> {
        let start = self.at;
        self.at = string_end(self.line, start + 1);
        self.line.get(start..self.at).map(Quoted)
    }
}

#[cold]
fn padded(end: &[u8]) -> [u8; 32] {
    let mut block = [0; 32];
    block[..end.len()].copy_from_slice(end);
    block
}

/// Most strings are keys and ids, which end before a call to `memchr` would pay for itself.
#[inline(always)]
fn string_end(line: &[u8], start: usize) -> usize {
    let mut at = start;
    while at < start + 64
        && let Some(bytes) = line.get(at..).and_then(<[u8]>::first_chunk)
    {
        let quotes = u8x16::new(*bytes).simd_eq(u8x16::splat(b'"')).to_bitmask();
        if quotes != 0 {
            at += quotes.trailing_zeros() as usize;
            if line[at - 1] != b'\\' {
                return at + 1;
            }
            break;
        }
        at += 16;
    }
    long_string_end(line, at)
}

/// The string's opening quote comes before `from`, and stops the count of backslashes.
fn long_string_end(line: &[u8], from: usize) -> usize {
    let escaped =
        |quote: usize| line[..quote].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    let mut quotes = memchr::memchr_iter(b'"', &line[from..]).map(|quote| from + quote);
    quotes.find(|quote| !escaped(*quote)).map_or(BROKEN, |quote| quote + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use super::*;

    fn any_json() -> impl Strategy<Value = Value> {
        let text = r#"[a"\\{}\[\],:\n é]{0,70}"#;
        let leaf =
            prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), text.prop_map(Value::from)];
        leaf.prop_recursive(3, 16, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text, inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_value_is_passed_over_and_any_cut_is_noticed(value in any_json(), cut in any::<prop::sample::Index>()) {
            let record = json!({"a": value, "z": 7});
            for line in [record.to_string(), format!("{record:#}")] {
                let scanner = Scanner::new(line.as_bytes());
                prop_assert_eq!(scanner.find(&["z"]).map(|mut z| z.tokens()), Some(Tokens(7)));
                let text = scanner.text_at(&["a"]).map(Quoted::decode);
                prop_assert_eq!(text.as_deref(), value.as_str().filter(|text| !text.is_empty()));
                let mut torn = Scanner::new(&line.as_bytes()[..cut.index(line.len())]);
                torn.skip();
                prop_assert!(!torn.finished());
            }
        }
    }

    #[test]
    fn counts_of_odd_types() {
        for (written, count) in
            [("12", 12), ("12.0", 12), ("\"12\"", 12), ("1e3", 1000), ("-5", 0), ("null", 0), ("{}", 0)]
        {
            assert_eq!(Scanner::new(format!("{written},").as_bytes()).tokens(), Tokens(count), "{written}");
        }
    }
}
