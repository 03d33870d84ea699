//! One line about the session at hand: its context, its run's spend and its account's limits.

use std::path::Path;

use serde_json::{Value, json};

use super::account::{self, AccountUse};
use super::book::Budgets;
use super::group::share;
use crate::amount::Tokens;
use crate::budget::{self, Standing, State};
use crate::clock::{Span, Time};
use crate::hook::session;
use crate::host::Host;
use crate::ids::SessionId;
use crate::meter::codex::Limit;
use crate::meter::scan::{Quoted, Scanner};
use crate::settings::Settings;
use crate::store::Home;
use crate::{env, meter, seat};

/// The share of a limit from which its figure is coloured.
const NEAR: f64 = 0.8;

pub struct Status {
    context: Option<Tokens>,
    budget: Tokens,
    standing: Option<Standing>,
    limits: Vec<Limit>,
}

impl Status {
    /// `None` unless `input` is a JSON object. Whatever it lacks is left out of the line.
    pub fn read(input: &[u8], home: &Home, now: Time) -> Option<Self> {
        let input = Some(Scanner::new(input)).filter(|input| { *input }.raw().starts_with(b"{"))?;
        let text = |path: &[&str]| input.text_at(path).map(Quoted::decode);
        let session = text(&["session_id"]).and_then(|id| id.parse::<SessionId>().ok());
        let budget =
            session.as_ref().and_then(|id| seat::describe(home, id)).map(|seat| seat.budget).unwrap_or_else(
                || {
                    let project =
                        text(&["workspace", "project_dir"]).or_else(|| text(&["cwd"])).unwrap_or_default();
                    Budgets::from(&Settings::for_project(Path::new(&*project))).lead
                },
            );
        let binding = session.and_then(|id| session::find(home, &id).ok().flatten());
        let usage = input
            .find(&["context_window", "current_usage"])
            .map(|mut usage| meter::claude::usage(&mut usage).0.context());
        let total = || input.find(&["context_window", "total_input_tokens"]).map(|mut total| total.tokens());
        // Older clients give no figure.
        let recorded = || meter::latest::latest(Path::new(&*text(&["transcript_path"])?)).context;
        let limits: Vec<_> = [("five_hour", Span::hours(5)), ("seven_day", Span::days(7))]
            .into_iter()
            .filter_map(|(name, window)| {
                let number = |field| input.find(&["rate_limits", name, field])?.number();
                let resets = number("resets_at").map(|seconds| Time((seconds * 1e3) as u64));
                Some(Limit { window, used_percent: number("used_percentage")?, resets })
            })
            .collect();
        if let Some(folder) = env::claude_config_dir().filter(|_| !limits.is_empty()) {
            let account = folder.to_string_lossy().into_owned();
            // The line matters more than the record of it.
            AccountUse { host: Host::Claude, account, at: now, limits: limits.clone() }.save(home).ok();
        }
        let standing = binding.and_then(|binding| budget::standing(home, &binding.run));
        Some(Self {
            context: usage.or_else(total).or_else(recorded).filter(|context| !context.is_zero()),
            budget,
            standing,
            limits,
        })
    }

    pub fn line(&self, colour: bool) -> String {
        let context = self.context.map_or("-".into(), Tokens::short);
        let mut parts = vec![(
            format!("context {context}/{}", self.budget.short()),
            share(self.context.unwrap_or_default(), self.budget),
        )];
        if let Some(standing) = &self.standing {
            let used = standing.used.short();
            parts.push(match (standing.admission_cap.0, standing.state) {
                (None, _) => (format!("run {used}"), 0.0),
                (Some(cap), State::Running) => {
                    (format!("run {used}/{}", cap.short()), share(standing.used, cap))
                }
                (Some(cap), state) => {
                    (format!("run {used}/{} {}", cap.short(), state.to_string().replace('_', " ")), 1.0)
                }
            });
        }
        parts.extend(self.limits.iter().map(|limit| (account::describe(limit), limit.used_percent / 100.0)));
        let painted = parts.into_iter().map(|(text, fill)| match fill {
            1.0.. if colour => format!("\x1b[31m{text}\x1b[0m"),
            NEAR.. if colour => format!("\x1b[33m{text}\x1b[0m"),
            _ => text,
        });
        painted.collect::<Vec<_>>().join(" · ")
    }

    pub fn json(&self) -> Value {
        let standing = self.standing.as_ref();
        json!({
            "context": self.context,
            "budget": self.budget,
            "used": standing.map(|standing| standing.used),
            "admission_cap": standing.map(|standing| standing.admission_cap),
            "state": standing.map(|standing| standing.state),
            "limits": self.limits.iter().map(account::limit_json).collect::<Vec<_>>(),
        })
    }
}
