use serde_json::{Value, json};
use tokenstile::store::Home;

use super::{listed, outcome, start};
use crate::support::{HookOutput, PrintRun, Sandbox, eventually};

const HELD: [&str; 1] = ["sim held"];
const FREE: [&str; 0] = [];

/// A session in a turn, with a stand-in for its client's process.
struct Seat {
    shell: Sandbox,
    session: &'static str,
    client: PrintRun,
}

fn machine() -> Sandbox {
    let sandbox = Sandbox::new().env("TOKENSTILE_HEAVY_SLOTS", "1");
    sandbox.clone().env("TOKENSTILE_CLOCK", sandbox.path("clock"))
}

fn set_clock(sandbox: &Sandbox, minutes: u32) {
    std::fs::rename(sandbox.write("clock.new", format!("{minutes}m")), sandbox.path("clock")).unwrap();
}

impl Seat {
    fn new(machine: &Sandbox, session: &'static str) -> Self {
        let client = PrintRun::spawn(machine, machine.command("sleep").arg("600"));
        let shell = machine
            .clone()
            .env("CLAUDE_CODE_SESSION_ID", session)
            .env("CLAUDE_PID", client.pid().to_string());
        let seat = Self { shell, session, client };
        seat.event("UserPromptSubmit", json!({"prompt": "go"}));
        seat
    }

    fn holding(machine: &Sandbox) -> Self {
        let seat = Self::new(machine, "first");
        assert!(seat.lease("acquire sim").starts_with("0: Holding sim."));
        seat
    }

    fn event(&self, name: &str, fields: Value) -> HookOutput {
        self.shell.hook(&self.shell.payload(self.session, name, fields))
    }

    fn stop(&self) {
        self.event("Stop", json!({"background_tasks": []}));
    }

    fn lease(&self, args: &str) -> String {
        outcome(self.shell.tokenstile(&["lease"]).args(args.split(' ')))
    }

    fn guards(&self) -> Vec<String> {
        tokenstile::wait::held_by(&Home::at(self.shell.tokenstile_home()), &self.session.parse().unwrap())
            .unwrap()
    }
}

#[test]
fn a_lease_has_one_holder() {
    let machine = machine();
    let (first, second) = (Seat::new(&machine, "first"), Seat::new(&machine, "second"));
    let steps = [
        (&first, "list"),
        (&first, "acquire Sim"),
        (&first, "acquire sim"),
        (&first, "acquire sim --as helper --timeout 0"),
        (&second, "acquire SIM --timeout 0"),
        (&second, "release sim"),
        (&second, "list"),
        (&first, "release sim"),
        (&first, "release sim"),
        (&second, "acquire sim --as helper"),
        (&first, "release sim --force"),
        (&first, "acquire ../sim"),
    ];
    let session = steps.map(|(seat, args)| format!("{}$ lease {args}\n{}\n", seat.session, seat.lease(args)));
    insta::assert_snapshot!(
        session.join("\n").replace(&format!("process {}", first.client.pid()), "process [PID]")
    );
}

#[test]
fn the_timeout_counts_from_the_seat_going_idle_however_it_does() {
    let endings = [
        ("Stop", json!({"background_tasks": []})),
        ("StopFailure", json!({})),
        ("Interrupt", json!({})),
        ("Notification", json!({"notification_type": "idle_prompt"})),
    ];
    for (event, fields) in endings {
        let machine = machine();
        let seat = Seat::holding(&machine);
        set_clock(&machine, 100);
        assert_eq!(listed(&machine, "leases"), HELD, "a long turn keeps it");
        seat.event(event, fields.clone());
        set_clock(&machine, 107);
        seat.event(event, fields);
        assert_eq!(listed(&machine, "leases"), HELD, "{event}");
        set_clock(&machine, 110);
        let prompt = || seat.event("UserPromptSubmit", json!({"prompt": "again"}));
        assert!(prompt().context().unwrap().contains("lease on sim lapsed"), "{event}");
        assert_eq!((prompt().json, listed(&machine, "leases")), (None, vec![]));
        assert!(!machine.tokenstile_home().join("sessions/first/leasing").exists());
    }
}

#[test]
fn a_new_turn_or_a_working_agent_keeps_it() {
    let machine = machine();
    let seat = Seat::holding(&machine);
    seat.stop();
    set_clock(&machine, 7);
    seat.event("UserPromptSubmit", json!({"prompt": "more"}));
    seat.event("SubagentStart", json!({"agent_id": "a1", "agent_type": "Explore"}));
    seat.event("Stop", json!({"background_tasks": [{"id": "a1", "type": "subagent"}]}));
    set_clock(&machine, 60);
    assert_eq!(listed(&machine, "leases"), HELD);
    // The agent was stopped, which has no event of its own.
    seat.stop();
    set_clock(&machine, 70);
    assert_eq!(listed(&machine, "leases"), FREE);
}

#[test]
fn a_permit_held_or_queued_for_keeps_it_and_guards_restarts() {
    let machine = machine();
    let seat = Seat::holding(&machine);
    let other = start(&machine, &["heavy", "sleep", "600"]);
    eventually("the other job", || listed(&machine, "permits") == ["sleep held"]);
    let job = start(&seat.shell, &["heavy", "sleep", "600"]);
    eventually("the seat to queue", || listed(&machine, "permits").len() == 2);
    assert_eq!(seat.guards(), ["the lease on sim", "a place in line to run sleep"]);
    seat.stop();
    set_clock(&machine, 30);
    assert_eq!(listed(&machine, "leases"), HELD);
    other.kill();
    eventually("the seat's job", || listed(&machine, "permits") == ["sleep held"]);
    assert_eq!(seat.guards(), ["the lease on sim", "a permit for sleep"]);
    let status = machine.status(seat.session);
    assert_eq!([&status["leases"][0]["name"], &status["permits"][0]["name"]], ["sim", "sleep"]);
    let status = outcome(&mut machine.tokenstile(&["status"]));
    assert!(status.contains("Lease sim: held") && status.contains("Permit for sleep: held"), "{status}");
    set_clock(&machine, 60);
    assert_eq!(listed(&machine, "leases"), HELD);
    job.kill();
    set_clock(&machine, 70);
    assert_eq!((listed(&machine, "leases"), seat.guards()), (vec![], vec![]));
}

#[test]
fn waiters_get_it_in_order_when_the_holder_dies_or_its_session_ends() {
    let machine = machine();
    let [first, second, third] =
        [Seat::holding(&machine), Seat::new(&machine, "second"), Seat::new(&machine, "third")];
    let queue = |seat: &Seat, place| {
        let waiter = start(&seat.shell, &["lease", "acquire", "sim"]);
        eventually("a waiter to queue", || listed(&machine, "leases").len() == place);
        waiter
    };
    let (sooner, later) = (queue(&second, 2), queue(&third, 3));
    assert!(
        first.lease("acquire sim").starts_with("0: "),
        "the holder does not queue behind its own waiters"
    );
    first.client.kill();
    assert_eq!(sooner.wait().code, Some(0));
    assert_eq!([second.guards(), third.guards()], [["the lease on sim"], ["a place in line for sim"]]);
    second.event("SessionEnd", json!({"reason": "clear"}));
    assert_eq!(later.wait().code, Some(0));
}

#[test]
fn a_reused_pid_does_not_keep_it() {
    let machine = machine();
    let _seat = Seat::holding(&machine);
    let path = machine.tokenstile_home().join("leases/leases.jsonl");
    // The same pid, as if an earlier process had had it.
    let journal = std::fs::read_to_string(&path).unwrap();
    let earlier = regex::Regex::new(r#""started":\d+"#).unwrap().replace_all(&journal, r#""started":1"#);
    machine.write(path, &*earlier);
    assert_eq!(listed(&machine, "leases"), FREE);
}

#[test]
fn a_damaged_record_gives_nobody_the_lease_and_names_the_repair() {
    let machine = machine();
    let seat = Seat::holding(&machine);
    machine.write(machine.tokenstile_home().join("leases/leases.jsonl"), "not JSON\n");
    let printed = seat.lease("acquire sim --as other");
    assert!(printed.starts_with("2: ") && printed.contains("Delete the file"), "{printed}");
}

#[test]
fn outside_an_agent_it_lasts_as_long_as_the_shell() {
    let machine = machine();
    let script = "tokenstile lease acquire sim && echo 1d > ../clock && tokenstile lease list; true";
    let printed = outcome(machine.command("sh").args(["-c", script]));
    assert!(printed.contains("Lease sim: held for 1d0h"), "{printed}");
    assert_eq!(listed(&machine, "leases"), FREE);
}
