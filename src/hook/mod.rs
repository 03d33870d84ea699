//! The hot path: one event in, one answer out.

mod fault;
pub mod session;
pub mod waiter;

use std::io::Read;
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::{Result, anyhow, ensure};

use crate::clock::Time;
use crate::host::{self, Answer, Event, Kind, Reply, Source};
use crate::settings::{Mode, Settings};
use crate::store::{Home, log};
use crate::{budget, install, ledger, notice, prune, seat, wait};
use session::Binding;

/// Far above the largest batch of tool results that a model could read.
const LARGEST_PAYLOAD: u64 = 64 * 1024 * 1024;

/// What every part is given beside the event.
pub struct Context<'a> {
    pub home: &'a Home,
    pub settings: &'a Settings,
    pub now: Time,
    /// The session's place in its run.
    pub binding: Binding,
}

impl<'a> Context<'a> {
    pub fn new(home: &'a Home, settings: &'a Settings, event: &Event) -> Result<Self> {
        let now = Time::now();
        Ok(Self { home, settings, now, binding: session::bind(home, settings, event, now)? })
    }

    /// In observe mode a part logs its decision and neither acts nor answers.
    pub fn observing(&self) -> bool {
        self.binding.mode == Mode::Observe
    }

    /// Records a decision for `tokenstile log`. A full disk must not undo the decision, so this cannot fail.
    pub fn log(&self, kind: &str, text: impl Into<String>) {
        let mut entry = log::Entry::new(self.now, kind, text);
        (entry.session, entry.observed) = (Some(self.binding.session.clone()), self.observing());
        log::append(self.home, &self.binding.run, &[entry]).ok();
    }
}

/// A part's rules. It also sees what the parts before it answered.
type Handler = fn(&Context, &Event, &Answer) -> Result<Answer>;

/// Notices are sifted first, so that one which wakes nobody is not admitted as a step.
const HANDLERS: [Handler; 6] = [
    notice::hook::handle,
    budget::hook::handle,
    seat::hook::handle,
    wait::hook::handle,
    ledger::hook::handle,
    prune::handle,
];

pub fn read_payload(input: impl Read) -> Result<Vec<u8>> {
    let mut payload = Vec::with_capacity(8 * 1024);
    input.take(LARGEST_PAYLOAD + 1).read_to_end(&mut payload)?;
    ensure!(payload.len() as u64 <= LARGEST_PAYLOAD, "the hook's input is over the limit of 64 MiB");
    Ok(payload)
}

/// Never fails: a fault of ours is reported and the host's work goes on.
pub fn respond(input: impl Read) -> Reply {
    let reply = read_payload(input).and_then(|payload| {
        Ok(host::decode(&payload)?.map_or_else(Reply::default, |event| host::encode(&event, answer(&event))))
    });
    reply.unwrap_or_else(|error| fault::undecodable(&error))
}

fn answer(event: &Event) -> Answer {
    let settings = Settings::for_project(&event.project_dir);
    let run_handlers = |home: Home| {
        let context = Context::new(&home, &settings, event)?;
        // A fault here comes up again in the seat's handler, and is reported there.
        if let Ok(Some(answer)) = seat::hook::intercept(&context, event) {
            return Ok(answer);
        }
        let mut answer = Answer::default();
        for handler in HANDLERS {
            let result = catch_unwind(AssertUnwindSafe(|| handler(&context, event, &answer)));
            let result = result.unwrap_or_else(|_| Err(anyhow!("an internal error; please report it")));
            answer
                .merge(result.unwrap_or_else(|error| fault::report(&context, event, &format!("{error:#}"))));
        }
        if let Kind::SessionStarted { source: Source::Startup } = event.kind {
            answer.to_user.extend(install::bundle::upgrade_notice());
            // A misspelt key is read by nothing, so nothing else would report it.
            settings
                .problems(&crate::settings::all())
                .into_iter()
                .for_each(|problem| settings.pass_over(problem));
        }
        for failure in settings.take_passed_over() {
            answer.merge(fault::report(&context, event, &failure.to_string()));
        }
        Ok(answer)
    };
    Home::locate().and_then(run_handlers).unwrap_or_else(|error| {
        let mut answer = budget::hook::without_store(&settings, event, &error);
        answer.merge(fault::without_store(event, &error));
        answer
    })
}
