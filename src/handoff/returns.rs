//! What a child hands back.

use std::path::Path;

use super::pins::Pins;
use crate::amount::Tokens;
use crate::failure::{Code, Failure};
use crate::text;

const MOST_LINES: usize = 40;
const LONGEST_LINE: usize = 800;

crate::word_enum!(Status {
    Complete = "complete",
    Incomplete = "incomplete",
    Refused = "refused",
    /// The child left no return.
    Interrupted = "interrupted",
});

#[derive(Debug)]
pub struct Return {
    /// Of the brief that it answers.
    pub hash: String,
    pub status: Status,
    pub steps: String,
    /// From its BUDGET line.
    pub used: Option<Tokens>,
}

impl Return {
    /// `None` for a file that is missing, cut short or over the limit: that is no return.
    pub fn read(path: &Path) -> Option<Self> {
        let small = path.metadata().ok()?.len() <= (MOST_LINES * LONGEST_LINE * 4) as u64;
        let text = text::read_file(Some(path).filter(|_| small)?).ok()?;
        let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let field = |line: &str, name| {
            line.split_whitespace()
                .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
                .map(str::to_owned)
        };
        let first = lines.first()?.strip_prefix("RETURN:").filter(|_| lines.len() <= MOST_LINES)?;
        lines.iter().find(|line| line.starts_with("GSTACK_RESULT:"))?;
        let used = lines.iter().find_map(|line| field(line.strip_prefix("BUDGET:")?, "used")?.parse().ok());
        Some(Self {
            hash: field(first, "handoff")?,
            status: field(first, "status")?.parse().ok()?,
            steps: field(first, "steps")?,
            used,
        })
    }

    /// Each line of the summary gets our prefix, so that it cannot pass for one of the `closing` lines.
    pub fn lines(
        &self,
        pins: Option<&Pins>,
        summary: &str,
        closing: Vec<String>,
    ) -> Result<Vec<String>, Failure> {
        let Self { hash, status, steps, .. } = self;
        let (head, tree) = pins.map_or(("none", "none"), |pins| (&pins.head, &pins.wtree));
        let changes: Vec<_> =
            summary.lines().filter(|line| !line.trim().is_empty()).map(text::printable).collect();
        let room = MOST_LINES - 1 - closing.len();
        if changes.len() > room || changes.iter().any(|line| line.len() > LONGEST_LINE) {
            let problem = format!(
                "the summary has {} lines, and a return has room for {room} of at most {LONGEST_LINE} bytes",
                changes.len()
            );
            return Err(Code::UsageInvalid.because(problem, "Shorten it, and put the detail in the record."));
        }
        let mut lines =
            vec![format!("RETURN: handoff={hash} status={status} steps={steps} head={head} tree={tree}")];
        lines.extend(
            changes
                .iter()
                .map(String::as_str)
                .chain(changes.is_empty().then_some("none"))
                .map(|line| format!("RECORD_CHANGED: {line}")),
        );
        Ok([lines, closing].concat())
    }
}
