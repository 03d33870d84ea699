//! Bringing a run up to date with its transcripts and its clients.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::lane::{Ending, Lane, LaneId, Recorded, Role, Stage};
use super::rules::{lifecycle, step};
use super::{Ledger, Run, recovery};
use crate::amount::Tokens;
use crate::host::{Dispatch, ToolCall};
use crate::ids::{AgentId, Key, SessionId};
use crate::meter::follow::Progress;
use crate::meter::latest::latest;
use crate::meter::layout;
use crate::process::Process;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Session {
    pub id: SessionId,
    pub transcript: Option<PathBuf>,
    pub project_dir: PathBuf,
    pub client: Option<Process>,
    pub open: bool,
}

fn context_key(address: &str) -> Key {
    Key::of("context of").and(address)
}

fn address(id: &LaneId) -> &str {
    match id {
        LaneId::Main(session) => session.as_str(),
        LaneId::Agent(agent) => agent.as_str(),
    }
}

impl Ledger<'_> {
    /// Takes note of where a session's files are and which process runs it.
    pub fn join(
        &mut self,
        id: &SessionId,
        transcript: Option<&Path>,
        project_dir: &Path,
        pid: Option<i32>,
    ) -> Result<()> {
        let known = self.sessions.iter().position(|session| session.id == *id);
        if let Some(session) = known.map(|at| &self.sessions[at]) {
            let same_client = pid.is_none() || session.client.is_none_or(|client| Some(client.pid) == pid);
            if session.open
                && same_client
                && (transcript.is_none() || session.transcript.as_deref() == transcript)
            {
                return Ok(());
            }
            if session.client.is_some_and(|client| !client.is_alive()) {
                lifecycle::session_gone(&mut self.run, id, self.now);
            }
        }
        let before = known.map(|at| self.sessions.remove(at)).and_then(|session| session.transcript);
        let session = Session {
            id: id.clone(),
            transcript: transcript.map(Path::to_owned).or(before.clone()),
            project_dir: project_dir.to_owned(),
            client: pid.and_then(Process::find),
            open: true,
        };
        if known.is_none() || session.transcript != before {
            self.entries.push(recovery::note_joined(&session, self.now)?);
        }
        self.sessions.push(session);
        Ok(())
    }

    /// Charges the run for a child's transcript, whether or not our hooks run in it.
    pub fn adopt(&mut self, id: &SessionId) -> Result<()> {
        let Some(transcript) = layout::find_session(id).filter(|_| self.session(id).is_none()) else {
            return Ok(());
        };
        self.join(id, Some(&transcript), Path::new(""), None)?;
        self.close_session(id);
        layout::session_files(&transcript).try_for_each(|file| self.read(&file, None).map(drop))
    }

    /// A Codex agent is a thread with a file of its own, so it is kept as a session that is never open.
    pub fn attach(&mut self, agent: &AgentId, rollout: &Path) -> Result<()> {
        let id = agent.as_str().parse()?;
        if self.session(&id).is_none() {
            self.join(&id, Some(rollout), Path::new(""), None)?;
            self.close_session(&id);
        }
        Ok(())
    }

    /// Reads every file of a session that our hooks do not report on.
    pub fn follow(&mut self, id: &SessionId) -> Result<()> {
        let known = self.session(id).and_then(|session| session.transcript.clone());
        let Some(transcript) = known.or_else(|| layout::find_session(id)) else { return Ok(()) };
        let main = LaneId::Main(id.clone());
        self.join(id, Some(&transcript), Path::new(""), None)?;
        self.open_lane(&main, id, Role::Root)?;
        self.read_lane(&main)?;
        layout::session_files(&transcript).skip(1).try_for_each(|file| self.read(&file, None).map(drop))
    }

    pub fn close_session(&mut self, id: &SessionId) {
        self.sessions.iter_mut().filter(|session| session.id == *id).for_each(|session| session.open = false);
    }

    fn session(&self, id: &SessionId) -> Option<&Session> {
        self.sessions.iter().find(|session| session.id == *id)
    }

    /// The run, beside a way to look up the size that a lane had when it was retired.
    pub fn run_and_resting_contexts(&mut self) -> (&mut Run, impl Fn(&str) -> Option<Tokens>) {
        (&mut self.run, |address: &str| self.meter.recall(context_key(address)).ok()?.map(Tokens))
    }

    /// Makes sure that the run has this lane, in this session.
    pub fn open_lane(&mut self, id: &LaneId, session: &SessionId, role: Role) -> Result<()> {
        match self.run.lane(id) {
            Some(lane) if lane.session == *session => {}
            // An agent that runs on across a restart goes on in a new file.
            Some(_) => {
                self.read_lane(id)?;
                self.run.change_lane(id, |lane| lane.session = session.clone());
            }
            None => {
                let mut lane = Lane::new(id.clone(), session.clone(), role);
                lane.size = self.run_and_resting_contexts().1(address(id)).unwrap_or_default();
                lane.end(Ending::Failed, self.now);
                self.run.lanes.push(lane);
            }
        }
        Ok(())
    }

    /// The lane's own transcript, if it exists yet.
    pub fn lane_file(&self, id: &LaneId) -> Option<PathBuf> {
        let transcript = self.session(&self.run.lane(id)?.session)?.transcript.as_ref()?;
        match id {
            LaneId::Main(_) => Some(transcript.clone()),
            LaneId::Agent(agent) if layout::is_rollout(transcript) => {
                self.sessions.iter().find(|own| own.id.as_str() == agent.as_str())?.transcript.clone()
            }
            LaneId::Agent(agent) => layout::find_agent(transcript, agent),
        }
    }

    /// Reads one lane's new calls and its session's compactions, and says whether it has a transcript.
    pub fn read_lane(&mut self, id: &LaneId) -> Result<bool> {
        let session = self.run.lane(id).and_then(|lane| self.session(&lane.session));
        let transcript = session.and_then(|session| session.transcript.as_deref());
        if let Some(record) =
            transcript.filter(|file| !layout::is_rollout(file)).map(layout::compaction_record)
        {
            self.read(&record, None)?;
        }
        self.lane_file(id).map_or(Ok(false), |file| self.read(&file, Some(id)))
    }

    /// Whether the other lanes must be read before this one's next request is admitted.
    pub(super) fn needs_fresh_figures(&self, id: &LaneId, added: Tokens) -> bool {
        self.is_behind && self.run.is_capped()
            || self.run.lane(id).is_some_and(|lane| step::is_close(&self.run, lane, added))
    }

    /// Reads every lane, and ends those whose client has died. The cost is that of the agents at work.
    pub fn read_lanes(&mut self) -> Result<()> {
        self.read_where(|_| true)?;
        let died = |session: &&Session| session.client.is_some_and(|client| !client.is_alive());
        for id in self.sessions.iter().filter(died).map(|session| session.id.clone()).collect::<Vec<_>>() {
            lifecycle::session_gone(&mut self.run, &id, self.now);
            self.close_session(&id);
        }
        Ok(())
    }

    /// Reads every file that the run has ever had. Its cost grows with the run, so no step calls it.
    pub fn read_everything(&mut self) -> Result<()> {
        self.read_lanes()?;
        let sessions = recovery::sessions(self.home, &self.run.id).into_iter().chain(self.sessions.clone());
        let transcripts: std::collections::BTreeSet<_> =
            sessions.filter_map(|session| session.transcript).collect();
        for file in transcripts.iter().flat_map(|transcript| layout::session_files(transcript)) {
            let owner = self
                .run
                .lanes
                .iter()
                .map(|lane| &lane.id)
                .find(|id| self.lane_file(id).as_ref() == Some(&file));
            self.read(&file, owner.cloned().as_ref())?;
        }
        self.tidy()
    }

    /// After a recount no lane is left to say how large a session's next request will be.
    pub(super) fn remember_contexts(&mut self) {
        for session in recovery::sessions(self.home, &self.run.id) {
            if let Some(context) = session.transcript.and_then(|transcript| latest(&transcript).context) {
                self.meter.remember(context_key(session.id.as_str()), context.0);
            }
        }
    }

    /// Collects the last records of lanes that have ended, and retires them.
    pub fn tidy(&mut self) -> Result<()> {
        self.read_where(|lane| lane.rest.is_some() && !lane.unrecorded().is_zero())?;
        let is_open = |id: &SessionId| self.sessions.iter().any(|session| session.id == *id && session.open);
        for lane in lifecycle::retire(&mut self.run, is_open, self.now) {
            for address in [address(&lane.id)].into_iter().chain(lane.origin.name.as_deref()) {
                self.meter.remember(context_key(address), lane.size.0);
            }
            // An agent that was cut short says only that its type costs at least this much.
            let whole =
                lane.stage == Stage::Working && lane.rest.is_some_and(|rest| rest.ending == Ending::Finished);
            let overran = !lane.reservation.is_zero() && lane.spent > lane.reservation;
            if lane.origin.fresh && !lane.spent.is_zero() && (whole || overran) {
                self.finished_agents.push((lane.origin.agent_type, lane.spent));
            }
        }
        let needs = |lane: &Lane, id: &SessionId| lane.session == *id || address(&lane.id) == id.as_str();
        self.sessions
            .retain(|session| session.open || self.run.lanes.iter().any(|lane| needs(lane, &session.id)));
        Ok(())
    }

    fn read_where(&mut self, wanted: impl Fn(&Lane) -> bool) -> Result<()> {
        let ids: Vec<_> =
            self.run.lanes.iter().filter(|lane| wanted(lane)).map(|lane| lane.id.clone()).collect();
        ids.iter().try_for_each(|id| self.read_lane(id).map(drop))
    }

    fn read(&mut self, file: &Path, lane: Option<&LaneId>) -> Result<bool> {
        let session =
            lane.and_then(|id| self.session(&self.run.lane(id)?.session)).filter(|_| self.run.is_capped());
        let project_dir = session.map(|session| session.project_dir.clone());
        let describe = |call: &ToolCall| {
            (call.key(), project_dir.iter().flat_map(|dir| Dispatch::in_call(call, dir)).collect())
        };
        loop {
            let mut counted = Vec::new();
            let progress = self.meter.read(file, describe, &mut counted);
            let progress = progress.with_context(|| format!("cannot meter {}", file.display()))?;
            self.is_behind |= counted.iter().filter(|call| call.is_new).count() > 1;
            for call in counted {
                self.run.record(
                    lane,
                    Recorded { charge: call.charge, is_new: call.is_new, size: call.size, tools: call.tools },
                );
            }
            if progress != Progress::More {
                return Ok(progress == Progress::CaughtUp);
            }
            self.save()?;
            self.meter.saved()?;
        }
    }
}
