//! Sifting the prompts of an attended session.

use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;

use super::desk::Sent;
use super::envelope::{Envelope, is_rate_warning};
use super::inbox::Limits;
use super::origin::{remember_timers, sent_by_person};
use super::sieve::DIGEST_ROOM;
use super::turn::Handled;
use super::watch::{Condition, Look};
use super::{Desk, Fate, Mark, Notice, Place, Reading, Rules, TAG, classify, timer};
use crate::amount::Tokens;
use crate::clock::Time;
use crate::hook::Context;
use crate::host::json::Object;
use crate::host::{Answer, Event, Kind};
use crate::ids::{Key, RunId};
use crate::meter::latest::latest;
use crate::meter::queue;
use crate::settings::Switch;
use crate::store::Home;
use crate::{budget, env};

/// The client writes its transcript about 100 ms late. Only a person's prompt sits this out.
const QUEUE_RECORD_WAIT: Duration = Duration::from_secs(2);
const QUEUE_RECORD_POLL: Duration = Duration::from_millis(10);

pub fn handle(context: &Context, event: &Event, _earlier: &Answer) -> Result<Answer> {
    if event.agent.is_some() {
        return Ok(Answer::default());
    }
    if let Kind::TurnEnded { timers, .. } = &event.kind {
        remember_timers(context.home, &event.session, timers)?;
    }
    // A blocked prompt would replace the result of a `-p` run, and no timer could deliver its round.
    if event.attended != Some(true) {
        return Ok(Answer::default());
    }
    match &event.kind {
        Kind::Prompt { text } => Visit::begin(context, event)?.prompt(text),
        Kind::Relayed { name } if name == "notice.teammate" => Visit::begin(context, event)?.teammate(),
        Kind::TurnEnded { .. } | Kind::TurnFailed | Kind::Interrupted => {
            Visit::begin(context, event)?.end_turn()
        }
        _ => Ok(Answer::default()),
    }
}

pub(super) fn place(context: &Context) -> Place {
    Place::of_session(context.home, &context.binding.session, context.binding.mode)
}

pub(super) fn rules(context: &Context) -> Rules {
    Rules::load(context.settings).map_err(|failure| context.settings.pass_over(failure)).unwrap_or_default()
}

pub(super) fn is_stopped(context: &Context) -> bool {
    run_is_stopped(context.home, &context.binding.run)
}

pub fn run_is_stopped(home: &Home, run: &RunId) -> bool {
    budget::standing(home, run).is_some_and(|run| run.state == budget::State::Stopped)
}

/// One event at the seat's desk.
struct Visit<'a> {
    context: &'a Context<'a>,
    event: &'a Event<'a>,
    desk: Desk,
    prompt_id: Option<Key>,
    mid_turn: bool,
}

impl<'a> Visit<'a> {
    fn begin(context: &'a Context<'a>, event: &'a Event<'a>) -> Result<Self> {
        let mut desk = Desk::open(&place(context))?;
        desk.state.turn.enter(Key::of(event.session.as_str()));
        let prompt_id = event.payload.text("prompt_id").map(|id| Key::of(id.as_bytes()));
        Ok(Self { context, event, mid_turn: desk.state.turn.is_running(prompt_id), desk, prompt_id })
    }

    fn finish(mut self, answer: Answer) -> Result<Answer> {
        self.desk.save()?;
        Ok(if self.context.observing() { Answer::default() } else { answer })
    }

    fn end_turn(mut self) -> Result<Answer> {
        let ending = match &self.event.kind {
            Kind::TurnEnded { reply, tasks, .. } => {
                self.desk.state.end_turn_of(self.prompt_id);
                Look::after_reply(reply, tasks.iter().flatten().any(|task| task.kind != "monitor"))
            }
            Kind::TurnFailed => Look::new(
                Condition::Failed,
                &self.event.payload.text("last_assistant_message").unwrap_or_default(),
            ),
            _ => Look::new(Condition::Blocked, "its turn was interrupted"),
        };
        self.desk.state.turn.end(Look { at: Some(self.context.now), ..ending });
        self.finish(Answer::default())
    }

    fn prompt(mut self, text: &str) -> Result<Answer> {
        let registration = Key::of(env::text("CLAUDE_PLUGIN_ROOT").unwrap_or_default());
        let prompt = self.prompt_id.map(|id| id.and(text));
        if let Some(last) = prompt.and_then(|prompt| self.desk.state.turn.repeats(prompt, registration)) {
            let answer = if last.blocked { self.refusal() } else { Answer::default() };
            return self.finish(answer);
        }
        self.catch_up();
        let envelope = Envelope::open(text).filter(|_| sent_by_person(self.event) != Some(true));
        let answer = match &envelope {
            Some(Envelope::Notices { notices, .. }) => self.notices(notices, Some(text))?,
            Some(Envelope::Bell) => self.bell(text),
            // Such as the request for a brief, which is no time to take in news.
            Some(Envelope::Ours) => Answer::default(),
            // This hook runs before a slash command does, and many of them make no request.
            None if text.starts_with('/') => Answer::default(),
            None => self.round(),
        };
        let (turn, mid_turn) = (&mut self.desk.state.turn, self.mid_turn);
        turn.last =
            prompt.map(|prompt| Handled { prompt, registration, mid_turn, blocked: !answer.passes() });
        if answer.passes() {
            let typed =
                envelope.is_none() && super::origin(self.context.home, self.event) == super::Origin::Owner;
            turn.pass(self.prompt_id, !typed, self.context.now, Time::from(SystemTime::now()));
        }
        self.finish(answer)
    }

    /// The mod sees these before the client queues them, so they can strand nothing.
    fn teammate(mut self) -> Result<Answer> {
        self.catch_up();
        let field = |name| self.event.payload.text(name).unwrap_or_default();
        let mut notice = Notice::new(field("from"), field("text"));
        // The client's own messages say that a teammate has finished, or ask for something.
        if serde_json::from_str::<Object>(&notice.text).is_ok_and(|message| message.raw("type").is_some()) {
            notice.mark = Some(Mark::Outcome);
        }
        let answer = self.notices(&[notice], None)?;
        self.finish(answer)
    }

    /// Does what the waiter would have done by now.
    fn catch_up(&mut self) {
        let (state, now) = (&mut self.desk.state, self.context.now);
        state.check_deliveries(now);
        if self.context.observing()
            && state.inbox.due(rules(self.context).round).is_some_and(|due| due <= now)
        {
            self.count_round();
            self.round();
        }
    }

    fn notices(&mut self, notices: &[Notice], prompt: Option<&str>) -> Result<Answer> {
        // A session that missed its start takes a seat after this, and would leave what it held behind.
        let unseated = crate::seat::name_of(self.context.home, &self.event.session).is_none();
        if unseated || self.context.settings.get_or(&super::rules::NOTICES, Switch::On) == Switch::Off {
            return Ok(self.round());
        }
        let (rules, now) = (rules(self.context), self.context.now);
        let readings: Vec<_> = notices.iter().map(|notice| classify(notice, &rules)).collect();
        let judged = readings.iter().map(|reading| Ok((reading, self.desk.judge(reading, now)?)));
        let mut fates = judged.collect::<Result<Vec<_>>>()?;
        let mut inbox = self.desk.state.inbox.clone();
        let wakes = inbox.receive(&mut fates, Limits { room: DIGEST_ROOM, awake: self.mid_turn }, now);
        if !wakes && prompt.is_some_and(|prompt| !self.came_from_queue(prompt)) {
            self.desk.unjudge();
            return Ok(self.round());
        }
        self.desk.state.inbox = inbox;
        self.log(notices, &fates);
        if !wakes {
            if !self.mid_turn && self.desk.state.turn.block(now) {
                let context = self.context_size();
                self.desk.state.inbox.counts.spared_tokens += context;
            }
            return Ok(self.refusal());
        }
        let mut answer = self.round();
        if notices.iter().any(is_rate_warning)
            && !std::mem::replace(&mut self.desk.state.turn.told_to_pipe, true)
        {
            answer.to_model.push(format!(
                "{TAG} The client stops a Monitor that prints this fast, even when its lines wake nobody. Start it \
                 again as `{{ COMMAND; }} 2>&1 | tokenstile notice --name NAME`, with any short NAME: failures, \
                 results and questions come through at once, and repeats do not."
            ));
        }
        Ok(answer)
    }

    /// The waiter rang. What it rang for may have gone out since, with another prompt.
    fn bell(&mut self, prompt: &str) -> Answer {
        let (state, now) = (&mut self.desk.state, self.context.now);
        timer::check_stranded(state, self.event.transcript.as_deref());
        state.turn.stranded.take_if(|_| self.mid_turn);
        state.turn.rung = None;
        let due = state.inbox.due(rules(self.context).round).is_some_and(|due| due <= now || self.mid_turn);
        let needed = (due || state.turn.stranded.is_some()) && !is_stopped(self.context);
        if !needed && self.came_from_queue(prompt) {
            if !self.mid_turn {
                self.desk.state.turn.block(now);
            }
            return Answer::refuse("tokenstile: nothing is waiting any more.");
        }
        self.desk.state.turn.stranded = None;
        if needed && !self.mid_turn {
            self.count_round();
        }
        self.round()
    }

    fn count_round(&mut self) {
        let context = self.context_size();
        let counts = &mut self.desk.state.inbox.counts;
        counts.rounds += 1;
        counts.round_tokens += context;
    }

    /// Attaches the held notices to a prompt that passes.
    fn round(&mut self) -> Answer {
        if self.desk.state.waiting() == 0 || is_stopped(self.context) {
            return Answer::default();
        }
        let Some(round) = self.desk.state.inbox.take_round() else { return Answer::default() };
        let (at, transcript) = (self.context.now, self.event.transcript.clone());
        let digest = round.digest(at);
        self.context.log("notice.round", &digest);
        self.desk.state.turn.rung = None;
        if !self.context.observing() {
            let offset = transcript.as_deref().map_or(0, queue::length);
            let prompt = self.prompt_id.filter(|_| !self.mid_turn);
            self.desk.state.sent.push(Sent { round, at, prompt, transcript, offset });
        }
        Answer::tell_model(digest)
    }

    fn refusal(&self) -> Answer {
        Answer::refuse(match self.desk.state.waiting() {
            0 => "tokenstile: dropped a repeat.".to_owned(),
            waiting => format!("tokenstile: a routine notice; {waiting} waiting for the next round."),
        })
    }

    /// A person can type a notice letter for letter, so a prompt is blocked only on the word of the
    /// mod or of the client's own queue. With no client on record there is no keyboard either.
    fn came_from_queue(&mut self, prompt: &str) -> bool {
        if let Some(person) = sent_by_person(self.event) {
            return !person;
        }
        let client_record = |pid| Some(env::claude_config_dir()?.join(format!("sessions/{pid}.json")));
        if self.context.observing()
            || !self.event.client_pid.and_then(client_record).is_some_and(|path| path.exists())
        {
            return true;
        }
        let Some(transcript) = self.event.transcript.as_deref().filter(|path| path.exists()) else {
            return false;
        };
        let (offset, start) = (&mut self.desk.state.turn.queue_offset, Instant::now());
        while start.elapsed() < QUEUE_RECORD_WAIT {
            if let Some(end) = queue::enqueued(transcript, *offset, prompt) {
                *offset = end;
                return true;
            }
            std::thread::sleep(QUEUE_RECORD_POLL);
        }
        false
    }

    fn context_size(&mut self) -> Tokens {
        let known = &mut self.desk.state.turn.context;
        *known = known.or_else(|| latest(self.event.transcript.as_deref()?).context);
        known.unwrap_or_default()
    }

    fn log(&self, notices: &[Notice], fates: &[(&Reading, Fate)]) {
        for (notice, (reading, fate)) in notices.iter().zip(fates) {
            let (kind, text) = super::log_entry(notice, reading, *fate);
            self.context.log(&kind, text);
        }
    }
}
