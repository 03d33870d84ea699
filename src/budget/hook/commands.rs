//! `/cap`, `/budget`, and `--token-cap` on any other slash command.

use anyhow::Result;

use super::Visit;
use crate::budget::rules::cap::{self, Authority};
use crate::budget::{Ledger, owner};
use crate::host::{Answer, Dispatch};
use crate::ids::Key;
use crate::{env, settings};

pub const SHIP_CAP: &str = "GSTACK_SHIP_TOKEN_CAP";

impl Visit<'_> {
    /// A model can type a slash command too, into a client that it starts from its shell.
    fn typist(&self) -> Authority<'static> {
        let from_run_shell = !self.attended() && env::text(env::RUN).is_some();
        if self.context.binding.child || from_run_shell { Authority::Agent(None) } else { Authority::Owner }
    }

    /// Refusing the command is what keeps it from the model; the reason is what the owner reads.
    pub(super) fn own_command(&self, ledger: &mut Ledger, name: &str, arguments: &str) -> Result<Answer> {
        if !matches!(name, "cap" | "budget") {
            return Ok(Answer::default());
        }
        ledger.read_everything()?;
        if name == "budget" || arguments.trim().is_empty() {
            return Ok(Answer::refuse(owner::report(&ledger.run, self.attended())));
        }
        let set = settings::parse(arguments, "the cap")
            .and_then(|cap| owner::set_cap(&mut ledger.run, cap, self.typist()));
        Ok(Answer::refuse(set.unwrap_or_else(|failure| format!("{failure} The cap has not changed."))))
    }

    pub(super) fn other_command(
        &self,
        ledger: &mut Ledger,
        name: &str,
        arguments: &str,
        forks: &[Dispatch],
    ) -> Result<Answer> {
        let is_ship = name.rsplit(':').next() == Some("ship");
        let goes_on = arguments.split_whitespace().any(|word| matches!(word, "--resume" | "--continue"));
        let ship_cap = || {
            env::text(SHIP_CAP).filter(|_| is_ship && !goes_on).map(|value| settings::parse(&value, SHIP_CAP))
        };
        let mut answer = Answer::default();
        if let Some(cap) = owner::token_cap_flag(arguments).or_else(ship_cap) {
            ledger.read_everything()?;
            let authority = if ledger.run.timer_sets_cap { Authority::Agent(None) } else { self.typist() };
            let apply = if goes_on { cap::set } else { cap::start_afresh };
            if let Err(failure) = cap.and_then(|cap| apply(&mut ledger.run, cap, authority)) {
                return Ok(Answer::refuse(failure.to_string()));
            }
            answer =
                Answer::tell_user(format!("tokenstile: this run's cap is {}.", ledger.run.terms.cap.short()));
        }
        if let [fork] = forks {
            // The mod names a spawn that has no tool call by the empty id, so it will find this admitted.
            answer.merge(self.gate_now(ledger, Key::of(""), std::slice::from_ref(fork))?);
        }
        Ok(answer)
    }

    /// A command that the client does not know reaches us only as text, which proves no owner.
    pub(super) fn cap_in_prompt(&self, ledger: &mut Ledger, text: &str) -> Result<Answer> {
        let Some(cap) = text.starts_with('/').then(|| owner::token_cap_flag(text)).flatten() else {
            return Ok(Answer::default());
        };
        ledger.read_everything()?;
        let set = cap.and_then(|cap| cap::set(&mut ledger.run, cap, Authority::Agent(None)));
        Ok(set.map_or_else(|failure| Answer::refuse(failure.to_string()), |()| Answer::default()))
    }
}
