//! Sessions starting and ending, and where a new run's cap comes from.

use anyhow::Result;

use super::Visit;
use crate::budget::lane::{Ending, Stage};
use crate::budget::rules::cap::{self, Authority};
use crate::budget::rules::lifecycle;
use crate::budget::run::Doubt;
use crate::budget::{Ledger, RESERVE, Run, Standing, configured_cap, owner, words};
use crate::host::{self, Answer, Kind, Source};
use crate::ids::RunId;

impl Visit<'_> {
    /// Reads the settings when a run begins or is resumed, and for as long as they are wrong.
    pub(super) fn agree_terms(&self, ledger: &mut Ledger) -> Result<()> {
        let (binding, settings) = (&self.context.binding, self.context.settings);
        let resumed =
            matches!(self.event.kind, Kind::SessionStarted { source: Source::Resume | Source::Fork });
        let mending = matches!(ledger.run.terms.doubt, Some(Doubt::BadSetting(_)));
        let is_new = ledger.is_new();
        if !(is_new || (resumed || mending) && !binding.child) {
            return Ok(());
        }
        // History from before a cap is not charged to it. Without that sign, it is: a lost ledger frees nothing.
        if resumed || mending {
            ledger.read_everything()?;
        }
        let run = &mut ledger.run;
        let before =
            binding.cap_from.as_ref().filter(|_| is_new).and_then(|id| Run::peek(self.context.home, id));
        // A cap that was lifted is lifted for that run alone.
        if let Some(before) = before.filter(Run::is_capped) {
            (run.terms.reserve, run.terms.configured) = (before.terms.reserve, before.terms.configured);
            cap::set(run, before.terms.cap, Authority::Settings)?;
        }
        let configured = configured_cap(settings).and_then(|cap| Ok((cap, settings.get(&RESERVE)?)));
        let (cap, reserve) = match configured {
            Ok(configured) => configured,
            Err(failure) => {
                run.terms.doubt = Some(Doubt::BadSetting(failure.to_string()));
                return Ok(());
            }
        };
        run.terms.doubt.take_if(|doubt| matches!(doubt, Doubt::BadSetting(_)));
        run.terms.reserve = run.terms.reserve.or(reserve);
        if std::mem::replace(&mut run.terms.configured, cap) != cap && !cap.is_looser_than(run.terms.cap) {
            cap::set(run, cap, Authority::Settings)?;
        }
        if is_new {
            ledger.read_everything()?;
        }
        Ok(())
    }

    pub(super) fn session_started(&self, ledger: &mut Ledger, source: Source) -> Result<Answer> {
        let binding = &self.context.binding;
        if let Err(error) = host::shell::export_run(self.context.home, &binding.run) {
            self.context.log("fault", format!("{error:#}"));
        }
        ledger.read_lanes()?;
        if let (Some(before), Source::Clear | Source::Fork) = (&binding.cap_from, source) {
            self.leave(before).ok();
        }
        let run = &ledger.run;
        Ok(match source {
            _ if binding.child || !run.is_capped() => Answer::default(),
            _ if run.stop().is_some() => Answer::tell_user(words::stopped(run, self.attended())),
            Source::Clear | Source::Fork if binding.cap_from.is_some() => {
                let before = binding.cap_from.as_ref().and_then(|id| Run::peek(self.context.home, id));
                let which = if before.is_some_and(|before| before.terms.cap == run.terms.cap) {
                    "the same"
                } else {
                    "a"
                };
                Answer::tell_user(format!(
                    "tokenstile: this is a new run, with {which} cap of {}.",
                    run.terms.cap.short()
                ))
            }
            Source::Resume => Answer::tell_user(format!("tokenstile: {}.", Standing::of(run).summary())),
            _ => Answer::default(),
        })
    }

    /// This client's agents go on in the new run, so the one that it has left holds nothing for them.
    fn leave(&self, before: &RunId) -> Result<()> {
        let mut ledger =
            Ledger::open(self.context.home, before, self.context.binding.mode, self.context.now)?;
        ledger.read_lanes()?;
        let ours = |session: &&super::super::reading::Session| !session.open;
        for id in ledger.sessions.iter().filter(ours).map(|session| session.id.clone()).collect::<Vec<_>>() {
            for lane in ledger.run.lanes.iter_mut().filter(|lane| lane.session == id) {
                lane.cancel_flight();
            }
            lifecycle::session_gone(&mut ledger.run, &id, self.context.now);
        }
        ledger.tidy()?;
        ledger.commit().map(drop)
    }

    pub(super) fn session_ended(&self, ledger: &mut Ledger, cleared: bool) -> Result<Answer> {
        ledger.read_lanes()?;
        let halted = ledger.run.lane(&self.lane).is_some_and(|lane| lane.stage == Stage::Halted);
        if cleared {
            lifecycle::end(&mut ledger.run, &self.lane, Ending::Cut, self.context.now);
        } else {
            lifecycle::session_closed(&mut ledger.run, &self.event.session, self.context.now);
        }
        ledger.close_session(&self.event.session);
        if !self.context.binding.child && !cleared {
            crate::budget::rules::step::root_left(&mut ledger.run, self.context.now);
        }
        Ok(match owner::stop_lines(&ledger.run, false) {
            _ if self.attended() => Answer::default(),
            Some(_) => Answer::tell_user(words::stopped(&ledger.run, false)),
            None if halted => Answer::tell_user(words::agent_halted()),
            None => Answer::default(),
        })
    }
}
