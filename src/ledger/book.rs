//! One account of everything that was read, in which each call stands once.

use std::collections::{BTreeMap, HashMap};

use super::account::AccountUse;
use super::archive::{Contents, Seating};
use super::repeats::{self, Sieve};
use super::{counters, unitemised};
use crate::amount::Tokens;
use crate::clock::Time;
use crate::host::Host;
use crate::ids::Key;
use crate::meter::history::{Closing, Entry, Mark, Thread};
use crate::seat::{Limits, Role};
use crate::settings::Settings;

/// The context budgets of sessions that sat in no seat, and of subagents.
#[derive(Clone, Copy)]
pub struct Budgets {
    pub lead: Tokens,
    pub worker: Tokens,
}

impl Budgets {
    pub fn from(settings: &Settings) -> Self {
        let [lead, worker] = [Role::Lead, Role::Worker].map(|role| Limits::of(role, settings).budget());
        Self { lead, worker }
    }
}

pub struct Session {
    pub id: String,
    pub host: Host,
    /// The config folder or Codex home.
    pub account: String,
    pub project: String,
    seating: Seating,
    pub(super) branched: bool,
    pub(super) closings: Vec<Closing>,
    /// The session that this one was forked from, going by the last call that they share.
    pub(super) parent: Option<(Time, usize)>,
}

impl Session {
    /// A session that sat in no seat is a seat of its own.
    pub fn seat(&self) -> &str {
        self.seating.seat.as_ref().map_or(&self.id, |(name, ..)| name)
    }

    pub fn role(&self) -> Role {
        self.seating.seat.as_ref().map_or(Role::Lead, |(_, role, _)| *role)
    }

    /// A session from before the install is a run of its own.
    pub fn run(&self) -> &str {
        self.seating.run.as_ref().unwrap_or(&self.id)
    }

    /// Whether it began by one of our restarts.
    pub fn restarted(&self) -> bool {
        self.seating.restarted
    }
}

/// What a closing total shows beyond the calls on record.
#[derive(Clone, Copy, Debug)]
pub struct Unitemised {
    pub key: Key,
    pub at: Time,
    pub tokens: Tokens,
}

/// A session's main conversation, or one of its subagents. Its lists are in time order.
#[derive(Default)]
pub struct Track {
    /// An index into [`Book::sessions`].
    pub session: usize,
    pub agent: Option<String>,
    pub agent_type: Option<String>,
    /// The sessions or threads whose history it began with.
    pub(super) origins: Vec<String>,
    pub calls: Vec<Entry>,
    pub marks: Vec<Mark>,
    pub unitemised: Vec<Unitemised>,
}

pub struct Book {
    pub sessions: Vec<Session>,
    /// Each session's main conversation is at the session's own index; subagents follow.
    pub tracks: Vec<Track>,
    pub models: Vec<String>,
    pub budgets: Budgets,
    /// What Codex's rollouts say of its accounts.
    pub accounts: Vec<AccountUse>,
    /// The prompts and commands behind the marks, if the scan gathered them.
    pub texts: HashMap<Key, String>,
    pub warnings: Vec<String>,
}

impl Book {
    /// Sources come in path order, and nothing here depends on when or how they were read.
    pub(super) fn new(mut contents: Contents, budgets: Budgets, warnings: Vec<String>) -> Self {
        let (sessions, tracks, models, accounts, texts) = Default::default();
        let mut book = Self { sessions, tracks, models, budgets, accounts, texts, warnings };
        let (mut session_index, mut agents) = (HashMap::new(), BTreeMap::<_, Track>::new());
        let threads = contents.sources.values().flat_map(|source| &source.history.findings.threads);
        let mut messages = Sieve::new(threads.map(|thread| thread.calls.len()).sum());
        for source in contents.sources.into_values() {
            let (host, account) = (source.history.host(), source.folder);
            let (began, findings) = (source.history.findings.began(), source.history.findings);
            let models: Vec<u32> = findings.models.into_iter().map(|name| book.model_index(name)).collect();
            book.texts.extend(findings.texts.into_iter().flatten());
            if let Some((at, limits)) = findings.limits {
                AccountUse { host, account: account.clone(), at, limits }.add_to(&mut book.accounts);
            }
            for mut thread in findings.threads {
                thread.calls.iter_mut().for_each(|call| call.model = models[call.model as usize]);
                // Each pass is made while the calls are still in the processor's cache.
                thread.date_undated(began);
                thread.calls.sort_by_key(|call| call.at);
                messages.extend(thread.calls.iter().map(|call| call.message));
                let id = std::mem::take(&mut thread.session);
                let index = *session_index.entry(id).or_insert_with_key(|id: &String| {
                    book.add_session(id, host, &account, contents.seatings.remove(id).unwrap_or_default())
                });
                let session = &mut book.sessions[index];
                if session.project.is_empty()
                    || thread.agent.is_none()
                        && book.tracks[index].calls.is_empty()
                        && !thread.project.is_empty()
                {
                    session.project = std::mem::take(&mut thread.project);
                }
                session.branched |= thread.branched;
                session.closings.append(&mut thread.closings);
                let track = match thread.agent.clone() {
                    None => &mut book.tracks[index],
                    agent => agents.entry((index, agent)).or_default(),
                };
                track.take_in(index, thread);
            }
        }
        book.tracks.extend(agents.into_values());
        for track in &mut book.tracks {
            track.marks.sort_by_key(|mark| mark.at);
        }
        repeats::remove(&mut book, &messages);
        counters::remove_inherited(&mut book);
        unitemised::find(&mut book);
        book
    }

    fn add_session(&mut self, id: &str, host: Host, account: &str, seating: Seating) -> usize {
        let (session, (project, branched, closings, parent)) = (self.sessions.len(), Default::default());
        let (id, account) = (id.to_owned(), account.to_owned());
        self.sessions.push(Session { id, host, account, project, seating, branched, closings, parent });
        self.tracks.push(Track { session, ..Track::default() });
        session
    }

    fn model_index(&mut self, name: String) -> u32 {
        let index = self.models.iter().position(|model| *model == name).unwrap_or_else(|| {
            self.models.push(name);
            self.models.len() - 1
        });
        index as u32
    }

    pub fn session(&self, track: &Track) -> &Session {
        &self.sessions[track.session]
    }

    /// The host's id for a track's conversation.
    pub(super) fn thread<'a>(&'a self, track: &'a Track) -> &'a str {
        track.agent.as_ref().unwrap_or(&self.session(track).id)
    }

    /// `lead`, `worker` or `subagent`.
    pub fn role(&self, track: &Track) -> &'static str {
        match (&track.agent, self.session(track).role()) {
            (Some(_), _) => "subagent",
            (None, Role::Lead) => "lead",
            (None, Role::Worker) => "worker",
        }
    }

    pub fn budget(&self, track: &Track) -> Tokens {
        match (&track.agent, &self.session(track).seating.seat) {
            (Some(_), _) => self.budgets.worker,
            (None, Some((_, _, budget))) => *budget,
            (None, None) => self.budgets.lead,
        }
    }
}

impl Track {
    fn take_in(&mut self, session: usize, mut thread: Thread) {
        (self.session, self.agent) = (session, thread.agent);
        self.agent_type = self.agent_type.take().or(thread.agent_type);
        self.marks.append(&mut thread.marks);
        self.origins.append(&mut thread.origins);
        if self.calls.is_empty() {
            self.calls = thread.calls;
        } else {
            self.calls.append(&mut thread.calls);
            self.calls.sort_by_key(|call| call.at);
        }
    }
}
