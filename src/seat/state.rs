//! What is remembered about a seat, and how its session's events change that.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::briefing::BRIEF_MARK;
use super::delivery::Delivery;
use super::refusal::{Reason, Refusals};
use super::route::{Activity, Route};
use super::work::Work;
use super::{Role, SeatName, client, codex};
use crate::amount::Tokens;
use crate::clock::{Span, Time};
use crate::host::Host;
use crate::ids::{Key, RunId, SessionId};
use crate::meter::follow::rollout;
use crate::meter::latest::{Latest, latest, was_told};
use crate::process::Process;
use crate::store::Stored;

/// Lets the client finish a turn and start the next one, if one is queued.
pub const SETTLE: Span = Span(400);
/// How long a line may take to reach the transcript, on a loaded machine.
pub const TRANSCRIPT_LAG: Span = Span::seconds(3);
/// Notes that more turns than this have followed are asked for again.
const TURNS_NOTES_LAST: u32 = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seat {
    pub name: SeatName,
    pub role: Role,
    /// The role was given, so the seat works on from its brief without being prompted.
    pub assigned: bool,
    pub project: PathBuf,
    pub launch: Option<Launch>,
    pub work: Work,
    pub retired: bool,
    pub restarts: u32,
    pub owner_wrote: Option<Time>,
    /// Background tasks and timers as of the last turn's end. They belong to the client process.
    pub background: Background,
    /// The largest context that the model takes, as the client last gave it.
    pub model_size: Option<Tokens>,
    pub session: Session,
    /// The brief that the session was restarted with.
    pub delivery: Option<Delivery>,
    /// Lines for the owner, kept until an event that can show them.
    pub to_owner: Vec<String>,
}

impl Stored for Seat {
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub wrapper: Process,
    pub lead: Option<SeatName>,
    /// The compaction window that the wrapper passed, where the user had none.
    pub window: Option<Tokens>,
    /// The command line holds a prompt that has not reached our hook yet.
    pub prompt_pending: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Background {
    pub tasks: Vec<String>,
    pub timers: Vec<String>,
    pub timer_prompts: Vec<Key>,
}

/// The default is a seat that was launched and has had no session yet.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Session {
    pub host: Host,
    pub id: Option<SessionId>,
    pub run: Option<RunId>,
    pub client: Option<Process>,
    pub transcript: Option<PathBuf>,
    pub attended: bool,
    pub started: Time,
    pub restarted: bool,
    pub ended: bool,
    pub turn_began: Option<Time>,
    pub turn_ended: Time,
    pub turns: u32,
    pub last_turn_failed: bool,
    /// The client was seen idle after its last turn, so the next prompt was not queued.
    pub at_rest: bool,
    /// Tells a repeated event from a new turn.
    pub last_turn: Option<Key>,
    /// Something has happened since the last brief was written.
    pub unwritten: bool,
    pub permission_mode: Option<String>,
    pub first_model: Option<String>,
    pub model: Option<String>,
    pub relay: Relay,
    pub restart: Restart,
}

/// Whether the mod is there to look at the seat. While it is, the waiter stands back.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relay {
    #[default]
    Absent,
    Present,
    /// It missed a deadline at this time.
    Late(Time),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Restart {
    pub stage: Stage,
    pub order: Option<Order>,
    /// When notes were last asked for.
    pub asked: Option<Time>,
    /// Turns that have ended since, the answer among them.
    pub turns_since_asked: u32,
    pub deadline: Option<Time>,
    pub refusals: Refusals,
    pub suggested_fresh: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Working,
    Asked,
    /// The request for notes has reached the model.
    Answering,
    Briefed,
    /// Written before the client is touched. With no route, the owner has been told to clear.
    Clearing {
        route: Option<Route>,
        at: Time,
    },
}

/// A restart or a retirement that someone asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub retire: bool,
    pub by_owner: bool,
}

/// What the end of a turn means for the brief.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Ordinary,
    Notes,
    /// The brief was written before this turn, and must take it in.
    AfterNotes,
}

impl Seat {
    pub fn new(name: SeatName, role: Option<Role>, project: PathBuf) -> Self {
        Self {
            name,
            role: role.unwrap_or(Role::Lead),
            assigned: role.is_some(),
            project,
            launch: None,
            work: Work::default(),
            retired: false,
            restarts: 0,
            owner_wrote: None,
            background: Background::default(),
            model_size: None,
            session: Session::default(),
            delivery: None,
            to_owner: Vec::new(),
        }
    }

    pub fn is_live(&self) -> bool {
        let between_sessions = matches!(self.session.restart.stage, Stage::Clearing { .. });
        (!self.session.ended || between_sessions) && self.session.client.is_some_and(Process::is_alive)
    }

    pub fn wrapper(&self) -> Option<Process> {
        self.launch.as_ref().map(|launch| launch.wrapper).filter(|wrapper| wrapper.is_alive())
    }
}

impl Session {
    /// `None` where the client does not say.
    pub fn activity(&self) -> Option<Activity> {
        match self.host {
            Host::Claude => client::activity(self.client?),
            Host::Codex if rollout::is_idle(self.transcript.as_deref()?) => Some(Activity::Idle),
            Host::Codex => Some(Activity::Busy),
        }
    }

    /// A line of ours, with its commands as they are typed in this session.
    pub fn spell(&self, line: String) -> String {
        if self.host == Host::Codex { codex::respell(&line) } else { line }
    }

    pub fn latest(&self) -> Latest {
        self.transcript.as_deref().map(latest).unwrap_or_default()
    }

    /// Our prompt hook runs before the request, so the transcript has the last word.
    pub fn heard_brief(&self) -> bool {
        self.turns > 0 || self.transcript.as_ref().is_some_and(|path| was_told(path, BRIEF_MARK))
    }

    pub fn begin_turn(&mut self, now: Time) {
        (self.turn_began, self.last_turn) = (Some(now), None);
        (self.unwritten, self.at_rest) = (true, false);
    }

    pub fn end_turn(&mut self, replied: bool, now: Time) -> Ending {
        (self.turn_began, self.turn_ended, self.turns) = (None, now, self.turns + 1);
        self.last_turn_failed = false;
        let restart = &mut self.restart;
        restart.deadline = self.attended.then_some(now + SETTLE);
        restart.turns_since_asked += 1;
        match restart.stage {
            Stage::Working | Stage::Asked => Ending::Ordinary,
            Stage::Answering if replied => {
                (restart.stage, restart.turns_since_asked) = (Stage::Briefed, 1);
                Ending::Notes
            }
            Stage::Answering => {
                restart.give_up();
                restart.refusals.record(Reason::NoBrief, "", now);
                restart.deadline = None;
                Ending::Ordinary
            }
            Stage::Briefed if restart.turns_since_asked > 1 + TURNS_NOTES_LAST => {
                restart.give_up();
                Ending::Ordinary
            }
            Stage::Briefed | Stage::Clearing { .. } => Ending::AfterNotes,
        }
    }
}

impl Restart {
    pub fn ask(&mut self, now: Time) {
        (self.stage, self.asked, self.turns_since_asked) = (Stage::Asked, Some(now), 0);
    }

    /// An order is good for one request for notes, so that asking never loops.
    pub fn give_up(&mut self) {
        (self.stage, self.order) = (Stage::Working, None);
    }
}
