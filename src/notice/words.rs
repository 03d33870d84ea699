//! What the words of a notice say. Everything here takes text that is already in lower case.

use crate::ids::Key;

/// Words that name what a status line is about.
const SUBJECT_NOUNS: [&str; 8] = ["pane", "seat", "worker", "agent", "teammate", "session", "job", "task"];

#[rustfmt::skip]
fn is_alarm(word: &str) -> bool {
    matches!(word,
        "fail" | "fails" | "failed" | "failing" | "fatal" | "critical" | "broke" | "broken" | "traceback"
        | "panic" | "panicked" | "crash" | "crashed" | "crashing" | "segfault" | "oom" | "aborted" | "err"
        | "errored" | "gone" | "exited" | "killed" | "died" | "dead" | "terminated" | "vanished" | "lost"
        | "disconnected" | "unreachable" | "unresponsive" | "hung" | "stalled" | "stuck" | "deadlock"
        | "blocked" | "blocker" | "blockers" | "denied" | "refused" | "rejected" | "conflict" | "conflicts"
        | "timeout" | "cannot" | "unable" | "asking" | "asks" | "question" | "questions" | "decide"
        | "decision" | "approve" | "approval" | "permission" | "help" | "urgent" | "alert" | "attention"
        | "oomkilled" | "evicted" | "unhealthy" | "degraded" | "outage" | "offline" | "forbidden"
        | "unauthorized" | "corrupt" | "corrupted" | "regression" | "regressed" | "exceeded" | "exhausted"
        | "expired" | "cancelled" | "canceled" | "sigkill" | "sigsegv" | "sigabrt" | "enospc" | "econnrefused")
        || ["error", "errors", "failure", "failures", "exception", "backoff"].iter().any(|end| word.ends_with(end))
}

#[rustfmt::skip]
const ALARM_PHRASES: &[&str] = &[
    "timed out", "can't", "can’t", "couldn't", "could not", "status unknown", "not working", "stopped working",
    "not responding", "needs input", "need input", "for input", "need you", "needs you", "for you ", "on you ",
    "on the owner", "control ended", "control released", "out of memory", "segmentation fault", "core dumped",
    "giving up", "gave up", "rate limited", "rate limit reached", "please stop", "do not ", "don't ", "don’t ",
    "no space left", "disk full", "% full", "is full",
];

/// Whether it tells of a failure, a block or a question.
pub fn raises_alarm(text: &str) -> bool {
    let asks = text.match_indices(['?', '？']).any(|(at, mark)| {
        // In a URL a query follows.
        !text[at + mark.len()..].starts_with(|next: char| next.is_ascii_alphanumeric())
    });
    asks || text.contains(['❌', '✗', '✘'])
        || words(text)
            .any(|(at, word)| is_alarm(word) && !is_ruled_out(&text[..at], &text[at + word.len()..]))
        || ALARM_PHRASES.iter().any(|phrase| text.contains(phrase))
        || words(text).zip(words(text).skip(1)).any(|((_, before), (_, word))| is_alarm_after(before, word))
}

/// Words that are harmless elsewhere: `tests are red`, `got a 403`.
fn is_alarm_after(before: &str, word: &str) -> bool {
    let is_http_error = word.len() == 3 && word.starts_with(['4', '5']) && is_number(word);
    matches!(word, "red" | "down") && matches!(before, "is" | "are" | "went" | "still")
        || is_http_error && matches!(before, "a" | "http" | "status" | "returned" | "returns" | "code")
}

/// `no errors`, `3 passed, 0 failed`, `"error": null`; but not `shard 0 failed`.
fn is_ruled_out(before: &str, after: &str) -> bool {
    let ends_with_word =
        |text: &str, word| text.strip_suffix(word).is_some_and(|rest: &str| !rest.ends_with(is_letter));
    let counted_zero = before.strip_suffix("0 ").map(str::trim_end).is_some_and(|rest| {
        rest.is_empty() || rest.ends_with([',', ';', '(', ']']) || rest.ends_with("passed")
    });
    let value = after.trim_start_matches('"').strip_prefix([':', '=']).map(str::trim_start);
    let empty_value = value.and_then(|value| value.split([' ', ',', ';', ')', '}']).next());
    ["no ", "without ", "zero "].iter().any(|word| ends_with_word(before, word))
        && !before.ends_with("-zero ")
        || counted_zero
        || after.starts_with(" handling")
        || matches!(empty_value, Some("0" | "null" | "none" | "false"))
}

/// Its words that tell of finished work.
pub fn results(text: &str) -> impl Iterator<Item = &str> {
    const RESULTS: [&str; 11] = [
        "done",
        "finished",
        "completed",
        "complete",
        "passed",
        "succeeded",
        "success",
        "merged",
        "landed",
        "deployed",
        "ready",
    ];
    words(text).map(|(_, word)| word).filter(|word| RESULTS.contains(word))
}

/// Whether it says that its subject is at work.
pub fn says_working(text: &str) -> bool {
    has_any(text, &["working", "running", "busy"]) && !has_any(text, &["not", "longer", "stopped", "was"])
}

/// Whether it says only that work goes on.
pub fn is_heartbeat(text: &str) -> bool {
    ["still working", "still running", "in progress", "heartbeat", "no change"]
        .iter()
        .any(|phrase| text.contains(phrase))
}

pub fn has_any(text: &str, wanted: &[&str]) -> bool {
    words(text).any(|(_, word)| wanted.contains(&word))
}

#[rustfmt::skip]
fn is_status_word(word: &str) -> bool {
    SUBJECT_NOUNS.contains(&word) || is_counter_name(word) || is_unit(word) || matches!(word,
        "settled" | "status" | "state" | "working" | "running" | "busy" | "idle" | "done" | "completion"
        | "unverified" | "unconfirmed" | "still" | "is" | "has" | "but" | "while" | "with" | "and" | "the" | "a"
        | "for" | "at" | "now" | "of" | "ago" | "after" | "watch" | "watched" | "herdr" | "info" | "in"
        | "progress" | "heartbeat" | "no" | "change" | "id" | "event" | "data" | "changed" | "workspace")
}

/// How many of its words a bare status line would not have.
pub fn other_words(text: &str) -> usize {
    words(text)
        .filter(|(_, word)| !word.contains(|c: char| c.is_ascii_digit()) && !is_status_word(word))
        .count()
}

/// The pane, seat or job that a line is about.
pub fn subject(text: &str) -> Option<String> {
    // `%3` is a tmux pane and `w1:p2` a Herdr one, with or without a noun before it.
    let is_pane = |token: &&str| {
        let numbered =
            |part: &str, letter| part.starts_with(letter) && part.contains(|c: char| c.is_ascii_digit());
        let id = token.rsplit('/').next().unwrap_or(token);
        numbered(id, '%')
            || id.split_once(':').is_some_and(|(left, right)| numbered(left, 'w') && numbered(right, 'p'))
    };
    let named = || {
        let mut pairs = tokens(text).zip(tokens(text).skip(1));
        pairs.find(|(noun, name)| SUBJECT_NOUNS.contains(noun) && !is_status_word(name) && !is_alarm(name))
    };
    match tokens(text).find(is_pane) {
        Some(pane) => Some(format!("pane {pane}")),
        None => named().map(|(noun, name)| format!("{noun} {name}")),
    }
}

/// The same for two texts that differ only in clocks, counters, spacing and punctuation. A bare
/// number is kept, since `build 41` and `build 42` are two things.
pub fn gist(text: &str) -> Key {
    let (mut key, mut previous) = (Key::of(""), "");
    let mut tokens = tokens(text).peekable();
    while let Some(token) = tokens.next() {
        let number = is_number(token.trim_start_matches('#'));
        let counted =
            number && (is_counter_name(previous) || tokens.peek().is_some_and(|next| is_unit(next)));
        let unit = is_number(previous) && is_unit(token);
        if !counted && !unit {
            key = if is_reading(token) {
                extreme(token).map_or(key, |end| key.and(end))
            } else {
                key.and(token)
            };
        }
        previous = token;
    }
    key
}

/// A gauge at one of its ends is news, whatever it read before: `0/3` healthy, a disk at `99%`.
fn extreme(reading: &str) -> Option<&'static str> {
    let (part, whole) = reading.split_once('/').or_else(|| Some((reading.strip_suffix('%')?, "100")))?;
    match part.parse::<f64>().ok()? / whole.parse::<f64>().ok()? {
        0.0 => Some("none of it"),
        1.0.. => Some("all of it"),
        0.95.. if reading.ends_with('%') => Some("nearly all of it"),
        _ => None,
    }
}

#[rustfmt::skip]
fn is_counter_name(word: &str) -> bool {
    matches!(word,
        "attempt" | "try" | "retry" | "poll" | "check" | "tick" | "seq" | "count" | "counter" | "iteration"
        | "repeat" | "heartbeat" | "elapsed" | "uptime" | "age" | "ts" | "time" | "timestamp" | "t" | "n")
}

#[rustfmt::skip]
fn is_unit(word: &str) -> bool {
    matches!(word,
        "%" | "ms" | "s" | "sec" | "secs" | "second" | "seconds" | "m" | "min" | "mins" | "minute" | "minutes"
        | "h" | "hour" | "hours" | "times" | "x" | "events" | "tokens" | "polls" | "checks")
}

/// A time, a date, a duration, a percentage or `3/10`.
fn is_reading(token: &str) -> bool {
    let shaped = |shape: &str| {
        let fits = |(want, got): (u8, u8)| if want == b'0' { got.is_ascii_digit() } else { want == got };
        token.len() >= shape.len() && shape.bytes().zip(token.bytes()).all(fits)
    };
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let only_time = || token.chars().all(|c| is_digit(c) || "-:+tzamp".contains(c));
    let has_units =
        || !is_number(token) && token.split(is_digit).all(|part| part.is_empty() || is_unit(part));
    token.strip_prefix(['x', '×']).is_some_and(is_number)
        || shaped("0")
            && (["0:00", "00:00", "0000-00-00"].into_iter().any(shaped) && only_time()
                || token.split_once('/').is_some_and(|(part, whole)| is_number(part) && is_number(whole))
                || !token.ends_with(is_digit) && has_units()
                // Seconds or milliseconds since 1970.
                || matches!(token.len(), 10 | 13) && token.starts_with('1') && is_number(token))
}

fn is_number(token: &str) -> bool {
    !token.is_empty() && token.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
}

fn is_letter(c: char) -> bool {
    c.is_alphanumeric()
}

/// Runs of letters and digits, each with its offset.
fn words(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let words = text.split(|c| !is_letter(c)).filter(|word| !word.is_empty());
    words.map(move |word| (word.as_ptr().addr() - text.as_ptr().addr(), word))
}

/// Words with their inner punctuation, such as `w1:p2` and `12:00:01`.
fn tokens(text: &str) -> impl Iterator<Item = &str> {
    let pieces = text.split(|c: char| {
        c.is_whitespace()
            || matches!(c, ',' | ';' | '(' | ')' | '[' | ']' | '{' | '}' | '"' | '=' | '|' | '`')
    });
    pieces.map(|piece| piece.trim_matches([':', '.', '\''])).filter(|token| !token.is_empty())
}
