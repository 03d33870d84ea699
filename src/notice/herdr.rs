//! Herdr watcher notices: paragraphs of which only some are observations. The recorded reason, the
//! pane's title, the worker's quoted words and the closing advice speak of failures whatever happened.

use super::Mark;
use super::classify::Content;

const OPENING: &str = "Herdr watcher notification";
const REASON: &str = "Reason you recorded:";

pub fn is_notice(text: &str) -> bool {
    text.trim_start().lines().next().is_some_and(|line| line.contains(OPENING))
}

pub(super) fn content(text: &str) -> Option<Content> {
    if !is_notice(text) {
        return None;
    }
    let (mut pane_and_state, mut reason, mut events, mut quoting) = (None, "", Vec::new(), false);
    for line in text.trim().lines().skip(1).map(str::trim).filter(|line| !line.is_empty()) {
        if quoting || line.starts_with("<seat-") {
            quoting = !line.contains("</seat-");
        } else if let Some(recorded) = line.strip_prefix(REASON) {
            reason = recorded.trim();
        } else if let Some(observed) = observation(line).filter(|_| pane_and_state.is_none()) {
            pane_and_state = Some(observed);
        } else {
            events.push(line.to_lowercase());
        }
    }
    events.pop_if(|last| last.contains("inspect "));
    let Some((pane, state)) = pane_and_state else {
        // With no status to report, the pane is gone or the watch broke.
        let judged = events.join("\n");
        return Some(Content {
            judged,
            shown: text.to_owned(),
            mark: Some(Mark::Blocker),
            ..Content::default()
        });
    };
    let events = events.join("\n");
    let mark = if super::words::raises_alarm(&events) {
        Some(Mark::Blocker)
    } else {
        (state != "working" || events.contains("turn completed")).then_some(Mark::Outcome)
    };
    let judged = format!("pane {pane} settled, status {state}, completion unverified").to_lowercase();
    Some(Content {
        shown: format!("{judged} (watched for: {reason})"),
        subject: Some(format!("pane {pane}").to_lowercase()),
        judged,
        mark,
        ..Content::default()
    })
}

/// From `… agent status working (w1:p2, claude, title)`.
fn observation(line: &str) -> Option<(&str, &str)> {
    let (state, rest) = line.split_once("agent status ")?.1.split_once(" (")?;
    Some((rest.split([',', ')']).next()?, state))
}
