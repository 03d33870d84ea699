//! The standing rule, as a marked block in a file of instructions that the user owns.

use std::ops::Range;

use anyhow::{Result, bail};

const BEGIN: &str = "<!-- tokenstile:begin -->";
const END: &str = "<!-- tokenstile:end -->";

fn newline(text: &str) -> &'static str {
    if text.contains("\r\n") { "\r\n" } else { "\n" }
}

fn find(text: &str) -> Result<Option<Range<usize>>> {
    let places = |marker| text.match_indices(marker).map(|(at, _)| at).collect::<Vec<_>>();
    match (&places(BEGIN)[..], &places(END)[..]) {
        ([], []) => Ok(None),
        (&[begin], &[end]) if begin < end => Ok(Some(begin..end + END.len())),
        _ => bail!("it needs one {BEGIN} and then one {END}, or neither"),
    }
}

pub fn add(text: &str, rule: &str) -> Result<String> {
    let newline = newline(text);
    let block = format!("{BEGIN}\n{rule}{END}").replace('\n', newline);
    Ok(match find(text)? {
        Some(old) => [&text[..old.start], &block, &text[old.end..]].concat(),
        None => [text, if text.is_empty() { "" } else { newline }, &block, newline].concat(),
    })
}

/// The text as it was before [`add`], or `None` if it has no rule.
pub fn remove(text: &str) -> Result<Option<String>> {
    let newline = newline(text);
    Ok(find(text)?.map(|block| {
        let (before, after) = (&text[..block.start], &text[block.end..]);
        let after = after.strip_prefix(newline).unwrap_or(after);
        // The line end before the block stays if it is all that parts the user's own lines.
        let shorter = before.strip_suffix(newline).filter(|rest| after.is_empty() || rest.ends_with('\n'));
        [shorter.unwrap_or(before), after].concat()
    }))
}
