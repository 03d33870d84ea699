//! How often a loop goes round, judged from its head.

use super::word::is_name_byte;
use super::{Rounds, Step};

/// `for name in words`.
pub fn of_words(words: &[String]) -> Rounds {
    match words {
        [only] => range(only).map_or(Rounds::PerItem, |bounds| Rounds::Counted(count(&bounds))),
        _ if words.is_empty() || words.iter().any(|word| word.contains(['*', '?', '$', '`', '{'])) => {
            Rounds::PerItem
        }
        _ => Rounds::Counted(Some(words.len() as u64)),
    }
}

/// The mean of a list of numbers, such as the pauses of a back-off.
pub fn mean(words: &[String]) -> Option<f64> {
    let total: f64 = words.iter().map(|word| word.parse::<f64>().ok()).sum::<Option<_>>()?;
    Some(total / words.len() as f64)
}

/// The operands of `{1..20}` or `$(seq 1 20)`, in the order that `seq` takes them.
fn range(word: &str) -> Option<Vec<&str>> {
    if let Some(operands) = word.strip_prefix("$(seq ").or_else(|| word.strip_prefix("`seq ")) {
        return Some(operands.trim_end_matches([')', '`']).split_whitespace().collect());
    }
    match word.strip_prefix('{')?.strip_suffix('}')?.split("..").collect::<Vec<_>>()[..] {
        [first, last] => Some(vec![first, last]),
        [first, last, step] => Some(vec![first, step, last]),
        _ => None,
    }
}

fn count(bounds: &[&str]) -> Option<u64> {
    let numbers: Vec<i64> = bounds.iter().map(|bound| bound.parse().ok()).collect::<Option<_>>()?;
    let (first, step, last) = match numbers[..] {
        [last] => (1, 1, last),
        [first, last] => (first, 1, last),
        [first, step, last] => (first, step, last),
        _ => return None,
    };
    Some(first.abs_diff(last).checked_div(step.unsigned_abs())?.saturating_add(1))
}

/// The counter and the limit of a test such as `i < 20`.
pub fn counter(expression: &str) -> Option<(String, Option<u64>)> {
    let (name, limit) = expression.split_once(['<', '>'])?;
    let name = name.trim_matches([' ', '$', '+', '-']);
    let limit = limit.trim_start_matches('=').trim().parse().ok();
    name.bytes().all(is_name_byte).then(|| (name.to_owned(), limit))
}

/// `while test` or `until test`, and the loop's variable if it has one. `start` gives the first
/// value of a variable that the loop counts with.
pub fn of_test(test: &Step, until: bool, start: impl Fn(&str) -> Option<u64>) -> (Rounds, Option<String>) {
    if test.runs(|name, arguments| match name {
        "read" | "getopts" => !until,
        "[" | "[[" | "((" | "test" => arguments.iter().any(|word| word.contains("$#") || word == "$1"),
        _ => false,
    }) {
        return (Rounds::PerItem, None);
    }
    let invocations = test.invocations();
    let [words] = &invocations[..] else { return (Rounds::Tested, None) };
    let counted = match (until, &words.iter().map(String::as_str).collect::<Vec<_>>()[..]) {
        (false, ["true" | ":"] | ["[", "1" | "true", "]"] | ["((", "1"]) | (true, ["false"]) => {
            return (Rounds::Forever, None);
        }
        (_, ["((", expression]) => counter(expression),
        (_, ["[" | "[[" | "test", name, "-lt" | "-le" | "-ge" | "-gt" | "-eq" | "-ne", limit, ..]) => {
            counter(&format!("{name}<{limit}"))
        }
        _ => None,
    };
    match counted.and_then(|(name, limit)| Some((start(&name)?, name, limit))) {
        Some((first, name, limit)) => (Rounds::Counted(limit.map(|it| it.abs_diff(first))), Some(name)),
        None => (Rounds::Tested, None),
    }
}
