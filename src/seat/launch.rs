//! `seat launch`: runs a client in a named seat, and runs it again when a restart has ended it.

use std::ffi::OsString;
use std::io::stdin;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

use super::client::{self, Flags};
use super::route::{Route, terminal};
use super::seating::{self, SEAT_VARIABLE};
use super::state::{Launch, Seat, Stage};
use super::work::Work;
use super::{Limits, Role, SeatName, codex, store, window};
use crate::host::{self, Host};
use crate::process::Process;
use crate::settings::{MODE, Mode, Settings};
use crate::store::{Home, Journal, JournalError};
use crate::{env, text};

pub struct Plan {
    /// By default that of the seat with this name, or Claude Code.
    pub host: Option<Host>,
    /// By default that of the seat with this name, or worker.
    pub role: Option<Role>,
    pub name: Option<SeatName>,
    pub work_item: Option<String>,
    /// By default the seat whose shell runs the command.
    pub lead: Option<SeatName>,
    pub arguments: Vec<OsString>,
}

/// The client's last exit code, in a shell's terms.
pub fn launch(home: &Home, settings: &Settings, plan: Plan) -> Result<u8> {
    let host =
        plan.host.or_else(|| Some(store::peek(home, plan.name.as_ref()?)?.session.host)).unwrap_or_default();
    let (name, product) = match host {
        Host::Claude => (client::PROGRAM, "Claude Code"),
        Host::Codex => (host::codex::PROGRAM, "Codex"),
    };
    let program = which::which(name)
        .ok()
        .with_context(|| format!("`{name}` is not on PATH; install {product} or add its folder"))?;
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut project = std::env::current_dir()?;
    let seat = take_seat(home, settings, (&plan, host), &project)?;
    let mut arguments = first_arguments(host, &seat, plan.arguments);
    // Codex leaves the terminal raw when a signal ends it.
    let modes = tcgetattr(stdin()).ok().filter(|_| host == Host::Codex);
    let wrapper = seat.wrapper().context("cannot read this process's start time")?;
    terminal::mark_empty(wrapper);
    // With no prompt to start on, no hook runs at the moment when the new box is known to be empty.
    if seat.launch.as_ref().is_some_and(|launch| !launch.prompt_pending) {
        let (home, name, owner_wrote) = (home.clone(), seat.name.clone(), seat.owner_wrote);
        let untouched = move || store::peek(&home, &name).is_some_and(|seat| seat.owner_wrote == owner_wrote);
        std::thread::spawn(move || terminal::mark_empty_after_start(wrapper, untouched));
    }
    let mut last_client = seat.session.client;
    loop {
        let mut command = Command::new(&program);
        command.args(&arguments).current_dir(&project).env(SEAT_VARIABLE, seat.name.as_str());
        if window::from_mod().is_some() {
            command.env_remove(client::WINDOW_VARIABLE).env_remove(window::OURS_VARIABLE);
        }
        let (status, told_to_stop) = run(&mut command, &mut signals)?;
        if let Some(modes) = &modes {
            tcsetattr(stdin(), OptionalActions::Now, modes).ok();
        }
        let code = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8;
        let Some(seat) = store::peek(home, &seat.name) else { return Ok(code) };
        let restarting =
            matches!(seat.session.restart.stage, Stage::Clearing { route: Some(Route::Wrapper), .. });
        // A client that dies before it takes the seat leaves the same stage behind.
        if !restarting || told_to_stop || seat.session.client == last_client {
            return Ok(if seat.retired && !told_to_stop && code == 128 + SIGTERM as u8 { 0 } else { code });
        }
        terminal::mark_empty(wrapper);
        arguments = match host {
            Host::Claude => Flags::parse(&arguments).for_successor(&seat.session),
            Host::Codex => codex::Flags::parse(&arguments).for_successor(&seat.session),
        };
        (project, last_client) = (seat.project, seat.session.client);
    }
}

fn first_arguments(host: Host, seat: &Seat, given: Vec<OsString>) -> Vec<OsString> {
    let window = seat.launch.as_ref().and_then(|launch| launch.window);
    if host == Host::Claude {
        let ours =
            window.into_iter().flat_map(|window| [client::WINDOW_FLAG.into(), window.to_string().into()]);
        return ours.chain(given).collect();
    }
    let flags = codex::Flags::parse(&given);
    let carry_on = (!flags.has_more && seating::was_cut_short(seat)).then(|| codex::CARRY_ON.into());
    flags.ours(window).into_iter().chain(given).chain(carry_on).collect()
}

fn take_seat(home: &Home, settings: &Settings, (plan, host): (&Plan, Host), project: &Path) -> Result<Seat> {
    let name =
        plan.name.clone().map_or_else(|| seating::generated_name(plan.role.unwrap_or(Role::Worker)), Ok)?;
    let mut journal = Journal::<Seat>::lock(&store::seat_path(home, &name))?;
    let before = match journal.load() {
        Err(JournalError::Damaged { .. }) => None,
        loaded => loaded?,
    };
    if before.as_ref().is_some_and(|seat| seat.is_live() || seat.wrapper().is_some()) {
        bail!("seat {name} is in use. Choose another --name, or run `tokenstile seat retire {name}` first");
    }
    let role = plan.role.or(before.as_ref().map(|seat| seat.role)).unwrap_or(Role::Worker);
    let mut seat = before.unwrap_or_else(|| Seat::new(name, None, project.to_owned()));
    let work_item = plan.work_item.as_deref().map(|item| text::printable(&text::clip(item.trim(), 200)));
    let elsewhere = !seat.project.starts_with(project) && !project.starts_with(&seat.project);
    // A brief that is still owed belongs to the work that it was written for.
    if elsewhere || work_item.is_some() && work_item != seat.work.item {
        seat.session.restart.give_up();
        (seat.work, seat.delivery) = (Work::on(work_item), None);
    }
    let (is_users, prompt_pending) = match host {
        Host::Claude => {
            let flags = Flags::parse(&plan.arguments);
            (window::is_users(home, &flags, project), flags.word_count() < plan.arguments.len())
        }
        Host::Codex => {
            let flags = codex::Flags::parse(&plan.arguments);
            (flags.has_users_limit(project), flags.has_more)
        }
    };
    let enforcing = settings.get(&MODE)? != Some(Mode::Observe);
    let window = window::wanted(&Limits::of(role, settings)).filter(|_| enforcing && !is_users);
    if let Some(failure) = settings.take_passed_over().pop() {
        return Err(failure.into());
    }
    let wrapper =
        Process::find(std::process::id().cast_signed()).context("cannot read this process's start time")?;
    let lead = plan.lead.clone().or_else(|| store::name_of(home, &env::shell_session()?));
    let launch = Launch { wrapper, lead, window, prompt_pending };
    (seat.role, seat.assigned, seat.launch) = (role, true, Some(launch));
    journal.save(&seat)?;
    Ok(seat)
}

/// The terminal sends its own signals to the client too. Those meant for us alone are passed on.
fn run(command: &mut Command, signals: &mut Signals) -> Result<(ExitStatus, bool)> {
    let mut child =
        command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let mut told_to_stop = false;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok((status, told_to_stop));
        }
        for signal in signals.wait().filter(|signal| [SIGHUP, SIGTERM].contains(signal)) {
            told_to_stop = true;
            kill_process(Pid::from_child(&child), if signal == SIGHUP { Signal::HUP } else { Signal::TERM })
                .ok();
        }
    }
}
