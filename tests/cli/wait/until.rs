use std::io::Write;
use std::net::TcpListener;

use insta::assert_snapshot;
use rustix::process::Signal;
use tokenstile::process::Process;
use tokenstile::wait::deadline::Deadline;
use tokenstile::wait::until::{Condition, LogMatch, Outcome};

use super::{outcome, start, timeless};
use crate::support::{PrintRun, Sandbox, eventually, poll, process};

fn wait(sandbox: &Sandbox, args: &str) -> String {
    outcome(sandbox.tokenstile(&["wait"]).args(shlex::split(args).unwrap()))
}

#[test]
fn the_exit_code_tells_success_from_timeout_and_failure() {
    let sandbox = Sandbox::new();
    sandbox
        .write("project/build.log", b"\xef\xbb\xbfstart\r\n\xff\x07\r\n\x1b[31merror\x1b[0m: no\r\nOK\r\n");
    let session = [
        "--file build.log",
        "--file nothing --timeout 0",
        "--log build.log --match '^start$'",
        "--log build.log --match '^OK$' --fail '^error:'",
        "--log build.log --match OK --new --timeout 0.2",
        "--log build.log --match '^$' --timeout 0",
        "--log nothing --match OK --timeout 0",
        "--log build.log --match '('",
        "--log . --match OK",
        "--delay 0.1",
        "-- echo hello",
        "--timeout 0 -- sh -c 'echo not yet >&2; exit 7'",
        "-- 'ls | wc'",
        "--port http://localhost:80",
        "--file a --port 80",
        "",
    ];
    assert_snapshot!(session.map(|args| format!("$ wait {args}\n{}\n", wait(&sandbox, args))).join("\n"));
    let json = wait(&sandbox, "--json --log build.log --match OK");
    let json: serde_json::Value = serde_json::from_str(json.strip_prefix("0: ").unwrap()).unwrap();
    assert_eq!((&json["outcome"], &json["lines"][0]), (&"met".into(), &"OK".into()));
}

#[test]
fn it_returns_when_a_process_ends_or_ends_first() {
    let sandbox = Sandbox::new();
    let job = PrintRun::spawn(&sandbox, sandbox.command("sleep").arg("600"));
    let pid = job.pid().to_string();
    assert!(wait(&sandbox, &format!("--pid {pid} --timeout 0.1")).starts_with("124: "));
    let waiters = [&["wait", "--pid", &pid][..], &["wait", "--pid", &pid, "--file", "out"]]
        .map(|it| start(&sandbox, it));
    // Not reaped: a zombie has ended too.
    process::signal(job.pid(), Signal::KILL);
    let [alone, with_file] = waiters.map(PrintRun::wait);
    assert_eq!((alone.code, with_file.code), (Some(0), Some(1)));
    assert!(with_file.stdout.ends_with(", and out does not exist.\n"), "{with_file:?}");
}

#[test]
fn it_returns_when_a_port_accepts() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    assert_eq!(
        wait(&Sandbox::new(), &format!("--port {port}")),
        format!("0: Done after [T]: localhost:{port} accepts connections.")
    );
    // The near end of a connection is a port of ours on which nothing listens.
    let connection = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let closed = connection.local_addr().unwrap();
    assert!(wait(&Sandbox::new(), &format!("--port {closed} --timeout 0.1")).starts_with("124: "));
}

#[test]
fn a_command_is_tried_until_it_succeeds() {
    let sandbox = Sandbox::new();
    let third_time = "--every 0.01 -- sh -c 'echo try >> tries; cat tries; test $(wc -l < tries) = 3'";
    assert_eq!(wait(&sandbox, third_time), "0: Done after [T]: sh succeeded.\n  try\n  try\n  try");
}

#[test]
fn a_command_gets_a_last_try_when_the_process_ends() {
    let sandbox = Sandbox::new();
    let job = PrintRun::spawn(&sandbox, sandbox.command("sleep").arg("600"));
    let second_time = "test -f tried || { touch tried; false; }";
    let waiter = start(
        &sandbox,
        &["wait", "--pid", &job.pid().to_string(), "--every", "1h", "--", "sh", "-c", second_time],
    );
    eventually("the first try", || sandbox.path("project/tried").exists());
    job.kill();
    assert_eq!(waiter.wait().code, Some(0));
}

#[test]
fn a_hung_try_is_ended_whole_at_the_timeout_and_on_a_signal() {
    for timeout in ["3s", "9m"] {
        let sandbox = Sandbox::new();
        let waiter = start(
            &sandbox,
            &["wait", "--timeout", timeout, "--", "sh", "-c", "sleep 600 & echo $! > pid; wait"],
        );
        let read = || std::fs::read_to_string(sandbox.path("project/pid")).ok()?.trim().parse().ok();
        let grandchild = poll(crate::support::PATIENCE, read).unwrap();
        if timeout == "9m" {
            process::signal(waiter.pid(), Signal::TERM);
            assert_eq!(waiter.wait().code, None);
        } else {
            assert_eq!(timeless(&waiter.wait().stdout), "Timed out after [T]: sh did not finish.");
        }
        eventually("the try to end", || Process::find(grandchild).is_none());
    }
}

#[test]
fn a_log_is_followed_through_split_writes_rewrites_and_rotation() {
    let sandbox = Sandbox::new();
    let path = sandbox.path("app.log");
    let look = |log: &mut LogMatch| log.look(Deadline::after(None)).unwrap();
    let follow = |text: &str| {
        sandbox.write(&path, text);
        let mut log = LogMatch::new(path.clone(), "^ready$", None).unwrap();
        assert_eq!(look(&mut log), None);
        log
    };
    let mut log = follow("one\nrea");
    std::fs::File::options().append(true).open(&path).unwrap().write_all(b"dy").unwrap();
    assert_eq!(look(&mut log), Some(Outcome::Met));

    let mut log = follow("one\ntwo\n");
    sandbox.write(&path, "ready\nand longer than before\n");
    assert_eq!(look(&mut log), Some(Outcome::Met));

    let mut log = follow(&format!("{}\n", "x".repeat(3 << 20)));
    std::fs::rename(sandbox.write("next.log", "ready\n"), &path).unwrap();
    assert_eq!((look(&mut log), log.evidence()), (Some(Outcome::Met), vec!["ready".to_owned()]));
}
