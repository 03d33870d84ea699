//! `/cap`, `/budget`, and `--token-cap` on any other slash command.

use anyhow::Result;

use super::Visit;
use crate::budget::rules::cap::{self, Authority};
use crate::budget::settings::SHIP_CAP;
use crate::budget::{Ledger, owner};
use crate::host::{Answer, Dispatch};
use crate::ids::Key;
use crate::{env, settings};

const COMMANDS: [&str; 2] = ["cap", "budget"];
const PLUGIN_PREFIX: &str = "tokenstile:";

impl Visit<'_> {
    /// A model can type a slash command too, into a client that it starts from its shell.
    fn typist(&self) -> Authority<'static> {
        let from_run_shell = !self.attended() && env::text(env::RUN).is_some();
        if self.context.binding.child || from_run_shell { Authority::Agent(None) } else { Authority::Owner }
    }

    /// Refusing the command is what keeps it from the model; the reason is what the owner reads.
    pub(super) fn own_command(&self, ledger: &mut Ledger, name: &str, arguments: &str) -> Result<Answer> {
        if !COMMANDS.contains(&name) {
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

    /// The mod runs our commands itself: a refused one would be put back into the input box.
    pub(super) fn relayed_command(&self, ledger: &mut Ledger) -> Result<Answer> {
        let text = |name| self.event.payload.text(name).unwrap_or_default();
        if !matches!(&*text("origin"), "composer" | "bridge" | "sdk") {
            return Ok(Answer::default());
        }
        self.own_command(ledger, text("command").trim_start_matches(PLUGIN_PREFIX), &text("arguments"))
    }

    pub(super) fn other_command(
        &self,
        ledger: &mut Ledger,
        name: &str,
        arguments: &str,
        forks: &[Dispatch],
    ) -> Result<Answer> {
        let mut answer = self.token_cap(ledger, name, arguments, self.typist())?;
        if answer.passes() && !forks.is_empty() {
            // The mod names a spawn that has no tool call by the empty id, so it will find this admitted.
            answer.merge(self.gate_now(ledger, Key::of(""), forks)?);
        }
        Ok(answer)
    }

    /// The interactive client submits a slash command as a prompt before it expands it. `Some` if
    /// that prompt must not be admitted as a step.
    pub(super) fn command_in_prompt(
        &self,
        ledger: &mut Ledger,
        text: &str,
        from_owner: bool,
    ) -> Result<Option<Answer>> {
        let Some(command) = text.trim_start().strip_prefix('/') else { return Ok(None) };
        let (name, arguments) = command.split_once(char::is_whitespace).unwrap_or((command, ""));
        if from_owner && COMMANDS.contains(&name.trim_start_matches(PLUGIN_PREFIX)) {
            return Ok(Some(Answer::default()));
        }
        if name.contains('/') {
            return Ok(None);
        }
        let authority = if from_owner { self.typist() } else { Authority::Agent(None) };
        Ok(Some(self.token_cap(ledger, name, arguments, authority)?).filter(|answer| !answer.passes()))
    }

    fn token_cap(
        &self,
        ledger: &mut Ledger,
        name: &str,
        arguments: &str,
        typist: Authority,
    ) -> Result<Answer> {
        let is_ship = name.rsplit(':').next() == Some("ship");
        let goes_on = arguments.split_whitespace().any(|word| matches!(word, "--resume" | "--continue"));
        let ship_cap = || {
            env::text(SHIP_CAP).filter(|_| is_ship && !goes_on).map(|value| settings::parse(&value, SHIP_CAP))
        };
        let Some(cap) = owner::token_cap_flag(arguments).or_else(ship_cap) else {
            return Ok(Answer::default());
        };
        ledger.read_everything()?;
        ledger.run.terms.shipping = is_ship;
        let authority = if ledger.run.timer_sets_cap { Authority::Agent(None) } else { typist };
        let apply = if goes_on { cap::set } else { cap::start_afresh };
        Ok(match cap.and_then(|cap| apply(&mut ledger.run, cap, authority)) {
            Ok(()) => {
                Answer::tell_user(format!("tokenstile: this run's cap is {}.", ledger.run.terms.cap.short()))
            }
            Err(failure) => Answer::refuse(failure.to_string()),
        })
    }
}
