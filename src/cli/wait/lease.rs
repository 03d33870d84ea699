//! `tokenstile lease`.

use std::process::ExitCode;

use anyhow::{Context, Result};

use super::{EXIT_FAILED, EXIT_TIMED_OUT, Holdings};
use crate::cli::{say, say_json};
use crate::clock::{Span, Time};
use crate::hook::session;
use crate::ids::{AgentId, IdError};
use crate::process::Process;
use crate::settings::Settings;
use crate::store::Home;
use crate::wait::deadline::{DEFAULT_TIMEOUT, Deadline};
use crate::wait::lease::rules::{Holder, Lease, Leases, Resource};
use crate::wait::lease::{self, DEFAULT_IDLE, IDLE};
use crate::wait::line::Ticket;
use crate::{budget, env};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Wait in line for a resource and hold it; exit 124 on timeout. It needs no renewing
    Acquire {
        #[command(flatten)]
        claim: Claim,
        /// Give up after this long; 0 tries once
        #[arg(long, value_name = "TIME", default_value_t = DEFAULT_TIMEOUT)]
        timeout: Span,
    },
    /// Give a resource back; exit 1 if someone else holds it
    Release {
        #[command(flatten)]
        claim: Claim,
        /// Take it from whoever holds it
        #[arg(long)]
        force: bool,
    },
    /// Show who holds and who waits for each lease and heavy permit
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct Claim {
    /// The resource, in any letter case
    #[arg(value_name = "NAME", value_parser = resource)]
    resource: Resource,
    /// Which of a session's agents this is
    #[arg(long = "as", value_name = "AGENT")]
    agent: Option<AgentId>,
    /// The process whose death ends the lease [default: the agent's client, or the calling shell]
    #[arg(long)]
    pid: Option<i32>,
}

fn resource(name: &str) -> Result<Resource, IdError> {
    name.to_ascii_lowercase().parse()
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        let home = Home::locate()?;
        match self {
            Self::Acquire { claim, timeout } => acquire(&home, &claim, timeout),
            Self::Release { claim, force } => release(&home, &claim, force),
            Self::List { json } => {
                let holdings = Holdings::read(&home, None)?;
                match holdings.lines() {
                    _ if json => say_json(&holdings)?,
                    lines if lines.is_empty() => say("No lease or permit is held.")?,
                    lines => say(lines.join("\n"))?,
                }
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}

fn acquire(home: &Home, claim: &Claim, timeout: Span) -> Result<ExitCode> {
    let (resource, holder, deadline) = (&claim.resource, claim.holder(home)?, Deadline::after(Some(timeout)));
    let idle_limit = Settings::here().get(&IDLE)?.unwrap_or(DEFAULT_IDLE);
    // Where our hooks do not run, nothing would ever say that the turn had ended.
    let followed = holder.session.as_ref().filter(|it| session::find(home, it).is_ok_and(|it| it.is_some()));
    let line = lease::line(home, resource);
    let place = line.join(&Ticket::for_this_process("lease")?)?;
    let holds_already = lease::update(home, Time::now(), |leases| {
        followed.inspect(|session| leases.follow(session, holder.process));
        holder_of(leases, resource).as_ref() == Some(&holder)
    })?;
    let take = || {
        let lease = Lease { holder: holder.clone(), since: Time::now(), idle_limit };
        Ok(lease::update(home, lease.since, |leases| leases.take(resource, &lease))?.then_some(()))
    };
    if holds_already || place.take_turn(deadline, take)?.is_some() {
        let lapse = match followed {
            Some(_) => format!("after this session has been idle for {idle_limit}"),
            None => format!("when process {} ends", holder.process.pid),
        };
        say(format_args!("Holding {resource}. It needs no renewing, and lapses {lapse}."))?;
        return Ok(ExitCode::SUCCESS);
    }
    drop(place);
    let state = match holder_of(&lease::current(home)?, resource) {
        Some(other) => format!("is held by {other}"),
        None => "goes to someone ahead in line".to_owned(),
    };
    eprintln!("tokenstile: timed out after {}: {resource} {state}.", deadline.elapsed());
    Ok(EXIT_TIMED_OUT.into())
}

fn release(home: &Home, claim: &Claim, force: bool) -> Result<ExitCode> {
    let resource = &claim.resource;
    let caller = if force { None } else { Some(claim.holder(home)?) };
    let may_release = |holder: &Holder| caller.as_ref().is_none_or(|caller| caller == holder);
    let holder = lease::update(home, Time::now(), |leases| {
        leases.held.retain(|name, lease| name != resource || !may_release(&lease.holder));
        holder_of(leases, resource)
    })?;
    if let Some(other) = holder {
        eprintln!(
            "tokenstile: {resource} is held by {other}, and stays so. If that is you, give the --as or --pid \
             that it was acquired with; --force takes it from anyone."
        );
        return Ok(EXIT_FAILED.into());
    }
    say(format_args!("{resource} is free."))?;
    Ok(ExitCode::SUCCESS)
}

fn holder_of(leases: &Leases, resource: &Resource) -> Option<Holder> {
    leases.held.get(resource).map(|lease| lease.holder.clone())
}

impl Claim {
    fn holder(&self, home: &Home) -> Result<Holder> {
        let session = env::shell_session();
        // Codex does not say its pid, and in either host's sandbox a pid would mean nothing.
        let hooked = session.as_ref().filter(|_| self.pid.is_none()).and_then(|id| {
            budget::client_of(home, &session::find(home, id).ok()??.run, id)
                .filter(|client| client.is_alive())
        });
        let client = || env::text(env::CLAUDE_PID)?.parse().ok();
        let pid = self.pid.or_else(client).unwrap_or(std::os::unix::process::parent_id().cast_signed());
        let process = hooked
            .or_else(|| Process::find(pid))
            .with_context(|| format!("process {pid} is not running; name the lease's holder with --pid"))?;
        Ok(Holder { process, session, agent: self.agent.clone() })
    }
}
