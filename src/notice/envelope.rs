//! The wrappers in which the client hands over notices. A prompt that holds anything beside them is
//! someone's own words.

use std::borrow::Cow;

use super::{Mark, Notice, TAG, WakeSource, herdr, words};

/// What the waiter says to start a turn. The prompt's hook then adds the round itself.
pub const BELL: &str = "[tokenstile] Notices are waiting.";

const MESSAGE_TAGS: [&str; 4] = ["agent-message", "cross-session-message", "teammate-message", "channel"];
/// The lines that the client puts around teammates' messages in a transcript.
const PEER_OPENING: &str = "Another Claude session sent a message:";
const PEER_CLOSING: &str = "This came from another Claude session";
/// An interim result of more characters than this reads like a final one.
const SHORT_RESULT: usize = 300;

pub enum Envelope<'a> {
    /// Our waiter's call for a round.
    Bell,
    /// Any other text of ours.
    Ours,
    Notices {
        source: WakeSource,
        notices: Vec<Notice<'a>>,
    },
}

impl<'a> Envelope<'a> {
    pub fn open(prompt: &'a str) -> Option<Self> {
        let prompt = prompt.trim();
        if prompt.starts_with(TAG) {
            return Some(Self::Ours);
        }
        if let Some(Element { body, rest, .. }) = Element::at_start(prompt, "task-notification") {
            let said = rest
                .strip_prefix("<system-reminder>")
                .and_then(|rest| rest.strip_suffix("</system-reminder>"));
            return match said {
                Some(said) if !body.contains("<task-id>") => Some(Self::from_hook(said.trim())),
                _ => rest.is_empty().then(|| Self::from_task(body)),
            };
        }
        let mut rest = prompt.strip_prefix(PEER_OPENING).unwrap_or(prompt).trim_start();
        let mut notices = Vec::new();
        while let Some(message) = MESSAGE_TAGS.iter().find_map(|tag| Element::at_start(rest, tag)) {
            let sender = ["from-name", "teammate_id", "from", "source"]
                .iter()
                .find_map(|name| message.attribute(name));
            notices.push(Notice::new(sender.unwrap_or_default(), message.body));
            rest = message.rest;
        }
        let watched = notices.iter().any(|notice| herdr::is_notice(&notice.text));
        let source = if watched { WakeSource::Watch } else { WakeSource::WorkerReport };
        let whole = rest.is_empty() || prompt.starts_with(PEER_OPENING) && rest.starts_with(PEER_CLOSING);
        (whole && !notices.is_empty()).then_some(Self::Notices { source, notices })
    }

    /// A wake-up by a background hook, ours or another's.
    fn from_hook(said: &'a str) -> Self {
        match said.find(TAG).map(|at| &said[at..]) {
            Some(BELL) => Self::Bell,
            Some(_) => Self::Ours,
            None => {
                let notice = Notice { mark: Some(Mark::Outcome), ..Notice::new("hook", said) };
                Self::Notices { source: WakeSource::BackgroundTask, notices: vec![notice] }
            }
        }
    }

    fn from_task(body: &'a str) -> Self {
        let field =
            |name: &str| Some(Element::at_start(&body[body.find(&format!("<{name}>"))?..], name)?.body);
        let (summary, status) = (field("summary").unwrap_or_default(), field("status"));
        let monitor = summary.strip_prefix("Monitor ").map(|rest| rest.split('"').nth(1).unwrap_or(rest));
        let mut notices = Vec::new();
        if let (Some(monitor), Some(event)) = (monitor, field("event")) {
            let lines = if herdr::is_notice(event) { vec![event] } else { event.lines().collect() };
            notices.extend(lines.into_iter().filter(|line| !line.trim().is_empty()).map(|line| {
                // The client stopped the Monitor or cut its output, so something went unseen.
                let unseen = line.starts_with("[Monitor ") || line.ends_with("...(truncated)");
                Notice {
                    mark: unseen.then_some(Mark::Blocker),
                    ..Notice::new(unescape(monitor), unescape(line))
                }
            }));
        }
        if status.is_some() || notices.is_empty() {
            let result = field("result").unwrap_or_default();
            let interim = summary.ends_with("is waiting on its own background work")
                && result.len() <= SHORT_RESULT
                && words::results(&result.to_lowercase()).next().is_none();
            let mark = match status {
                Some("completed") => interim.then_some(Mark::Progress),
                _ => Some(Mark::Blocker),
            };
            let text = unescape(format!("{summary}. {result}").trim_end()).into_owned();
            notices.push(Notice {
                mark,
                ends_task: true,
                ..Notice::new(field("task-id").unwrap_or_default(), text)
            });
        }
        let source = if monitor.is_some() { WakeSource::Watch } else { WakeSource::BackgroundTask };
        Self::Notices { source, notices }
    }
}

/// Whether this is the client's warning that it is suppressing a Monitor's lines, or has stopped it for them.
pub fn is_rate_warning(notice: &Notice) -> bool {
    notice.text.starts_with('[') && notice.text.contains(" suppressed")
}

struct Element<'a> {
    attributes: &'a str,
    body: &'a str,
    /// What follows the closing tag.
    rest: &'a str,
}

impl<'a> Element<'a> {
    fn at_start(text: &'a str, tag: &str) -> Option<Self> {
        let opened = text.strip_prefix('<')?.strip_prefix(tag).filter(|rest| rest.starts_with(['>', ' ']))?;
        let (attributes, inside) = opened.split_once('>')?;
        let (body, rest) = inside.split_once(&format!("</{tag}>"))?;
        Some(Self { attributes, body: body.trim(), rest: rest.trim_start() })
    }

    fn attribute(&self, name: &str) -> Option<&'a str> {
        self.attributes.split_once(&format!(" {name}=\""))?.1.split('"').next()
    }
}

fn unescape(text: &str) -> Cow<'_, str> {
    if !text.contains('&') {
        return text.into();
    }
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&").into()
}
