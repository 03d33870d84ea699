//! Takes a fleet through the day. In each period the lead gets any round that is due, the workers take
//! their turns and the lead gets its notices, so that no flag races a prompt. The clock moves only once
//! all are at rest.

use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use tokenstile::clock::{Span, Time};

use crate::arm::Arm;
use crate::day::{Notice, PERIOD_MINUTES, Part, Period, WORKERS, Wake};
use crate::outcome::Outcome;
use crate::seat::{LEAD, Seat};
use crate::support::{Plugin, Sandbox};

/// The day begins once the prompts that launched the seats no longer count as an owner at work.
const FIRST_MINUTE: usize = 20;
/// A held notice is due after this many periods.
const ROUND_PERIODS: usize = 10 / PERIOD_MINUTES;
/// Most notices have woken the lead by now, with no need to ask what became of them.
const BEFORE_ASKING: Duration = Duration::from_millis(400);
/// Each Monitor gets a line a period, and the client swallows lines that keep coming faster than this.
const SHORTEST_PERIOD: Duration = Duration::from_secs(2);

struct Fleet<'a> {
    arm: &'a Arm,
    lead: Seat,
    workers: Vec<Seat>,
    sandbox: Sandbox,
    /// When the period began, by tokenstile's clock.
    began: Time,
}

pub fn run(arm: &Arm, day: &[Period]) -> Outcome {
    let started = Instant::now();
    let mut fleet = Fleet::start(arm);
    let mut urgent_late = 0;
    for (number, period) in day.iter().enumerate() {
        let began = Instant::now();
        fleet.begin(number, day);
        urgent_late += fleet.pass(period);
        std::thread::sleep(SHORTEST_PERIOD.saturating_sub(began.elapsed()));
        let contexts: Vec<_> =
            fleet.seats().map(|seat| format!("{:>4}K", seat.model().context / 1_000)).collect();
        let (elapsed, name) = (started.elapsed().as_secs(), &arm.name);
        eprintln!("{name}: period {:>2} of {}, {elapsed:>3} s {}", number + 1, day.len(), contexts.concat());
    }
    fleet.begin(day.len() - 1 + ROUND_PERIODS, day);
    let lead = &fleet.lead;
    let repeats_dropped = lead.model().unread.len();
    let notices_read = lead.model().read_in.len();
    let seats = fleet.seats().map(Seat::outcome).collect();
    Outcome { arm: arm.name.clone(), seats, notices_read, repeats_dropped, urgent_late }
}

impl<'a> Fleet<'a> {
    fn start(arm: &'a Arm) -> Self {
        let sandbox = Sandbox::new();
        // A job lasts as long as the script says, so its sleeps need take no time.
        let sleep = sandbox.write("bin/sleep", "#!/bin/sh\nexec /bin/sleep 0.1\n");
        std::fs::set_permissions(sleep, std::fs::Permissions::from_mode(0o755)).unwrap();
        let clock = sandbox.write("clock", "0s");
        let sandbox = sandbox
            .env("TOKENSTILE_CLOCK", clock)
            .env("TOKENSTILE_WAIT_FOREGROUND", "1s")
            // They reach no transcript, so the week that the day is modelled on does not count them.
            .env("CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION", "false");
        let sandbox = arm.env.iter().fold(sandbox, |sandbox, (key, value)| sandbox.env(key, value));
        let mut workers =
            Seat::start_all(&sandbox, arm, [LEAD].into_iter().chain(WORKERS.map(|(name, _)| name)));
        let fleet = Self { arm, lead: workers.remove(0), workers, sandbox, began: Time::default() };
        for seat in fleet.seats() {
            seat.until("its first turn", || seat.model().purposes.len() >= 3 && seat.at_rest());
        }
        fleet
    }

    fn seats(&self) -> impl Iterator<Item = &Seat> {
        std::iter::once(&self.lead).chain(&self.workers)
    }

    fn set_clock(&mut self, minute: usize) {
        let next = self.sandbox.write("clock.next", format!("{minute}m"));
        std::fs::rename(next, self.sandbox.path("clock")).unwrap();
        self.began = Time::from(std::time::SystemTime::now()) + Span::minutes(minute as u64);
    }

    /// Moves the clock to a period, and waits for the notices that fall due with it.
    fn begin(&mut self, number: usize, day: &[Period]) {
        let (restarts, read) = (self.workers_restarts(), self.lead.model().read_in.len());
        self.set_clock(FIRST_MINUTE + number * PERIOD_MINUTES);
        let due = day.iter().take((number + 1).saturating_sub(ROUND_PERIODS)).flat_map(|it| &it.notices);
        // A repeat is counted in the first of its kind, and not shown.
        let due = due.filter(|notice| notice.wake != Wake::StillWorking);
        let lead = &self.lead;
        let is_read = |notice: &Notice| lead.model().read_in.contains_key(&notice.tag);
        lead.until("its round", || due.clone().all(is_read) && lead.at_rest());
        if lead.model().read_in.len() > read {
            self.let_restart(lead, || !self.is_due(lead));
        }
        self.let_orders_pass(&restarts);
    }

    /// Returns how many urgent notices were late.
    fn pass(&self, period: &Period) -> usize {
        std::thread::scope(|scope| {
            for part in &period.parts {
                scope.spawn(|| self.work(part));
            }
        });
        let restarts = self.workers_restarts();
        let notices = period.notices.iter().enumerate();
        let late = notices
            .filter(|(feed, notice)| !self.tell_lead(*feed, notice) && notice.wake.is_urgent())
            .count();
        self.let_orders_pass(&restarts);
        late
    }

    fn workers_restarts(&self) -> Vec<usize> {
        self.workers.iter().map(|worker| worker.model().counts.restarts).collect()
    }

    /// Waits for the workers that the lead has told to restart since they had restarted this often.
    fn let_orders_pass(&self, restarts: &[usize]) {
        let ordered = std::mem::take(&mut self.lead.model().ordered);
        for (worker, restarts) in self.workers.iter().zip(restarts) {
            if ordered.iter().any(|name| name == worker.name) {
                self.let_restart(worker, || worker.model().counts.restarts > *restarts);
            }
        }
    }

    fn work(&self, part: &Part) {
        let worker = &self.workers[part.worker];
        worker.model().part = Some(part.clone());
        worker.post(0, &format!("From the lead: take on the next part, {}", part.tag));
        worker.until("its part", || {
            let at_rest = worker.at_rest();
            let model = worker.model();
            if at_rest {
                model.end_background_job();
            }
            at_rest && model.part.is_none() && !model.in_turn
        });
        self.let_restart(worker, || !self.is_due(worker));
    }

    /// Whether the notice was in the lead's next request.
    fn tell_lead(&self, feed: usize, notice: &Notice) -> bool {
        let (lead, kept_back) = (&self.lead, self.kept_back());
        let next_call = {
            let mut model = lead.model();
            model.unread.push(notice.clone());
            model.purposes.len()
        };
        let sent = Instant::now();
        if notice.wake == Wake::Owner {
            lead.tui.submit(&notice.text);
        } else {
            lead.post(feed, &notice.text);
        }
        let read_in = || lead.model().read_in.get(&notice.tag).copied();
        lead.until(&notice.text, || {
            read_in().is_some() || sent.elapsed() > BEFORE_ASKING && self.kept_back() > kept_back
        });
        lead.until("the end of its turn", || lead.at_rest());
        if read_in().is_some() {
            self.let_restart(lead, || !self.is_due(lead));
        }
        read_in() == Some(next_call)
    }

    /// How many of the lead's notices have been held or dropped.
    fn kept_back(&self) -> u64 {
        if self.arm.plugin == Plugin::None {
            return 0;
        }
        let session = self.lead.model().session.clone();
        let counts = &self.sandbox.status(&session)["notices"];
        ["held", "dropped"].iter().filter_map(|fate| counts[fate].as_u64()).sum()
    }

    fn is_due(&self, seat: &Seat) -> bool {
        self.arm.restarts.is_some_and(|sizes| seat.model().context >= sizes[usize::from(seat.name != LEAD)])
    }

    /// A real seat has minutes between turns. This one gets as long as it takes to restart or be refused.
    fn let_restart(&self, seat: &Seat, done: impl Fn() -> bool) {
        let refused = || {
            let listing = seat.listing();
            let refusal = &listing["refusals"][0];
            let recent = refusal["last"].as_str().is_some_and(|last| *last >= *self.began.to_string());
            let refused = recent && refusal["reason"] != "busy" && listing["state"] == "idle";
            if refused {
                eprintln!("{}: restart refused: {}", seat.name, refusal["reason"]);
            }
            refused
        };
        seat.until("a restart or a refusal", || {
            let over = done() || !seat.model().has_just_written_notes() && seat.at_rest() && refused();
            over && seat.at_rest()
        });
    }
}
