//! Records that share a line, because a crash or a full disk tore the one before or lost its newline.

use std::sync::LazyLock;

use memchr::memmem::Finder;

use super::scan::Scanner;

/// Both hosts write a record's counts within this many bytes of its end.
pub const TAIL: usize = 1536;

/// Whether a line that was passed over on its first bytes ends in another record, one with counts.
pub fn hides_counts(line: &[u8]) -> bool {
    // As in `output_tokens` and `outputTokens`. Inside a string the quote would be escaped.
    static COUNT: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"okens\""));
    COUNT.find(&line[line.len().saturating_sub(TAIL)..]).is_some()
        && first_record(line).is_none_or(|record| !Scanner::new(&line[record.len()..]).finished())
}

/// Hands `read` the line or, if it calls that damaged, each record in it. Returns how many stay damaged.
#[inline]
pub fn read(line: &[u8], mut read: impl FnMut(&[u8]) -> Result<(), Damaged>) -> u64 {
    if read(line).is_ok() {
        return 0;
    }
    match &split(line)[..] {
        [_] => 1,
        pieces => pieces.iter().filter(|piece| read(piece).is_err()).count() as u64,
    }
}

/// The text is not one whole record, and nothing was taken from it.
pub struct Damaged;

/// The whole records at either end of a line, and whatever lies between them, in order.
#[cold]
fn split(mut line: &[u8]) -> Vec<&[u8]> {
    let (mut front, mut back) = (Vec::new(), Vec::new());
    while let Some(start) = last_record(line) {
        back.push(&line[start..]);
        line = &line[..start];
    }
    while let Some(record) = first_record(line) {
        front.push(record);
        line = &line[record.len()..];
    }
    front.extend((!Scanner::new(line).finished()).then_some(line));
    front.extend(back.into_iter().rev());
    front
}

/// The text up to the end of the object that opens it.
pub fn first_record(text: &[u8]) -> Option<&[u8]> {
    let mut json = Scanner::new(text);
    (json.peek() == b'{' && !json.raw().is_empty()).then(|| &text[..text.len() - json.rest().len()])
}

/// Where the record that ends `text` starts. A tear hides what is inside a string, so this walks backwards.
fn last_record(text: &[u8]) -> Option<usize> {
    let last_sign = |text: &[u8]| text.iter().rposition(|byte| *byte > b' ');
    let escaped = |at: usize| text[..at].iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
    let end = last_sign(text).filter(|end| text[*end] == b'}')?;
    let (mut depth, mut in_string) = (0usize, false);
    let start = (0..=end).rev().find(|&at| {
        match text[at] {
            b'"' if !(in_string && escaped(at)) => in_string = !in_string,
            b'}' if !in_string => depth += 1,
            b'{' if !in_string => depth -= 1,
            _ => {}
        }
        depth == 0
    })?;
    let object = Scanner::new(&text[start..]);
    // A torn record may itself end on a value, such as an echoed response or a tool's input.
    let in_place_of_value =
        last_sign(&text[..start]).is_some_and(|at| matches!(text[at], b':' | b',' | b'['));
    let names = |key| object.find(&[key]).is_some();
    (names("type") && (!in_place_of_value || names("sessionId") || names("payload"))).then_some(start)
}
