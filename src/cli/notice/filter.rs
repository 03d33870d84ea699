//! Lines in, wakes out: what `notice` and `watch` share.

use std::io::{self, IsTerminal, Write};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};

use anyhow::Result;
use serde_json::json;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::clock::{Span, Time};
use crate::hook::session::{self, Binding};
use crate::notice::{
    Counts, Desk, Fate, Inbox, Limits, Notice, Phrases, PipeName, Place, Reading, Rules, Subjects, TAG,
    classify, log_entry,
};
use crate::settings::Settings;
use crate::store::{Home, log};
use crate::{env, text};

/// The client cuts one Monitor event at 3,000 characters, and a waking line comes first.
const LIMITS: Limits = Limits { room: 2_300, awake: false };
/// How often a waiting filter looks at the clock, which can jump.
const TICK: Span = Span(250);

#[derive(clap::Args)]
#[group(id = "filter")]
pub struct Args {
    /// Keep held notices and known states on disk under this name, so that they survive a crash
    #[arg(long)]
    name: Option<PipeName>,
    /// The longest that a notice is held [default: the notice_round setting, or 10m]
    #[arg(long, value_name = "TIME")]
    round: Option<Span>,
    /// Always wake for lines with this phrase; * stands for any text
    #[arg(long, value_name = "PHRASE")]
    wake: Vec<Phrases>,
    /// Treat lines with this phrase as routine; * stands for any text
    #[arg(long, value_name = "PHRASE")]
    hold: Vec<Phrases>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Also report what was held or dropped, and why: on stderr, or with --json on stdout
    #[arg(long)]
    explain: bool,
}

pub enum Input {
    Lines(Vec<String>),
    End(Result<()>),
    Signal,
}

/// Runs `source` on a thread, and filters what it sends until it returns or a signal comes.
/// With `keep`, a round that is not due stays on disk at the end.
pub fn run(
    args: Args,
    keep: bool,
    source: impl FnOnce(&SyncSender<Input>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let mut filter = Filter::new(args)?;
    let (sender, inputs) = sync_channel(4);
    let (mut signals, on_signal) =
        (signal_hook::iterator::Signals::new([SIGHUP, SIGINT, SIGTERM])?, sender.clone());
    std::thread::spawn(move || signals.forever().next().map(|_| on_signal.send(Input::Signal)));
    std::thread::spawn(move || sender.send(Input::End(source(&sender))));
    filter.serve(&inputs, keep)
}

struct Filter {
    rules: Rules,
    home: Home,
    place: Option<Place>,
    /// These two stand in for the disk when there is no name.
    inbox: Inbox,
    subjects: Subjects,
    due: Option<Time>,
    /// The session whose shell we run in: its log and counts get what the model is spared.
    session: Option<Binding>,
    output: Output,
}

impl Filter {
    fn new(args: Args) -> Result<Self> {
        let mut rules = Rules::load(&Settings::here())?;
        rules.round = args.round.unwrap_or(rules.round);
        args.wake.into_iter().for_each(|phrases| rules.wake.add(phrases));
        args.hold.into_iter().for_each(|phrases| rules.hold.add(phrases));
        let home = Home::locate()?;
        Ok(Self {
            rules,
            place: args.name.map(|name| Place::of_pipe(&home, &name)),
            inbox: Inbox::default(),
            subjects: Subjects::default(),
            due: None,
            session: env::shell_session().and_then(|session| session::find(&home, &session).ok()?),
            home,
            output: Output { json: args.json, explain: args.explain, terminal: io::stdout().is_terminal() },
        })
    }

    fn serve(&mut self, inputs: &Receiver<Input>, keep: bool) -> Result<()> {
        // An earlier run under the same name may have left a round.
        self.sift(&[], false)?;
        loop {
            match inputs.recv_timeout(TICK.duration()) {
                Ok(Input::Lines(lines)) => self.sift(&lines, false)?,
                Ok(Input::End(result)) => return self.sift(&[], !keep || self.place.is_none()).and(result),
                // Whoever stops us may have stopped reading, so a round that can stay on disk does.
                Ok(Input::Signal) | Err(RecvTimeoutError::Disconnected) => {
                    return self.sift(&[], self.place.is_none());
                }
                Err(RecvTimeoutError::Timeout) if self.is_due(Time::now()) => self.sift(&[], false)?,
                Err(RecvTimeoutError::Timeout) => {}
            }
        }
    }

    /// A round that lies further ahead than it can be held shows that the clock was set back.
    fn is_due(&self, now: Time) -> bool {
        self.due.is_some_and(|due| due <= now || due.is_far_ahead_of(now + self.rules.round))
    }

    fn sift(&mut self, lines: &[String], flush: bool) -> Result<()> {
        let now = Time::now();
        let mut desk = self.place.as_ref().map(Desk::open).and_then(|desk| self.unless_disk_fails(desk));
        let mut inbox = std::mem::take(desk.as_mut().map_or(&mut self.inbox, |desk| &mut desk.state.inbox));
        inbox.rewind(now);
        let (mut printed, mut entries, mut spared) = (Vec::new(), Vec::new(), Counts::default());
        for line in lines {
            let notice = Notice::new("", line);
            let reading = classify(&notice, &self.rules);
            let judged = desk.as_mut().and_then(|desk| self.unless_disk_fails(desk.judge(&reading, now)));
            let fate = judged.unwrap_or_else(|| self.subjects.judge(&reading, now));
            let mut event = [(&reading, fate)];
            let wakes = inbox.receive(&mut event, LIMITS, now);
            let [(_, fate)] = event;
            self.output.line(&mut printed, line, &reading, fate)?;
            if wakes {
                self.output.round(&mut printed, &mut inbox, now)?;
            } else if let Some(binding) = &self.session {
                let (kind, text) = log_entry(&notice, &reading, fate);
                let mut entry = log::Entry::new(now, &kind, text);
                entry.session = Some(binding.session.clone());
                entries.push(entry);
                spared.count(fate);
            }
        }
        if inbox.due(self.rules.round).is_some_and(|due| flush || due <= now) {
            inbox.counts.rounds += 1;
            self.output.round(&mut printed, &mut inbox, now)?;
        }
        self.due = inbox.due(self.rules.round);
        // Printed before it is saved as delivered, so that a crash between the two loses nothing.
        io::stdout().write_all(&printed)?;
        if let Some(desk) = &mut desk {
            desk.state.inbox = inbox.clone();
            self.unless_disk_fails(desk.save());
        }
        self.inbox = inbox;
        // The session's records are a courtesy, which must not stop the pipe.
        self.tell_session(&entries, spared).ok();
        Ok(())
    }

    /// A pipe that ended here would lose every later notice, so it goes on from memory.
    fn unless_disk_fails<T>(&mut self, result: Result<T>) -> Option<T> {
        if let Err(error) = &result
            && self.place.take().is_some()
        {
            writeln!(io::stderr(), "tokenstile: {error:#}; held notices are kept in memory from here on.")
                .ok();
        }
        result.ok()
    }

    fn tell_session(&self, entries: &[log::Entry], spared: Counts) -> Result<()> {
        let Some(binding) = self.session.as_ref().filter(|_| !entries.is_empty()) else { return Ok(()) };
        log::append(&self.home, &binding.run, entries)?;
        let mut desk = Desk::open(&Place::of_session(&self.home, &binding.session, binding.mode))?;
        desk.state.inbox.counts += spared;
        desk.save()
    }
}

struct Output {
    json: bool,
    explain: bool,
    terminal: bool,
}

impl Output {
    fn line(&self, out: &mut Vec<u8>, line: &str, reading: &Reading, fate: Fate) -> io::Result<()> {
        let reason = reading.reason_for(fate);
        match fate {
            Fate::Held | Fate::Dropped if !self.explain => Ok(()),
            _ if self.json => writeln!(out, "{}", json!({"type": fate, "text": line, "reason": reason})),
            Fate::Woken if self.terminal => writeln!(out, "{}", text::printable(line)),
            Fate::Woken => writeln!(out, "{line}"),
            _ => writeln!(io::stderr(), "{fate} ({reason}): {}", text::printable(line)),
        }
    }

    fn round(&self, out: &mut Vec<u8>, inbox: &mut Inbox, now: Time) -> io::Result<()> {
        let Some(round) = inbox.take_round() else { return Ok(()) };
        let digest = format!("{TAG} Round: {}", round.listing(now));
        if !self.json {
            return writeln!(out, "{digest}");
        }
        let notices: Vec<_> = round
            .held
            .iter()
            .map(|held| json!({"text": held.line, "count": held.count, "since": held.since.to_string()}))
            .collect();
        writeln!(out, "{}", json!({"type": "round", "text": digest, "notices": notices}))
    }
}
