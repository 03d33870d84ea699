//! `tokenstile notice`.

use std::fs::File;
use std::io::Write;
use std::process::{Child, Stdio};

use super::{FAILED, SETTLED};
use crate::support::{Sandbox, eventually};

/// A running command whose output goes to a file.
pub struct Running {
    child: Child,
    output: std::path::PathBuf,
}

impl Running {
    pub fn start(sandbox: &Sandbox, args: &[&str]) -> Self {
        let output = sandbox.fresh_dir("pipe").join("stdout");
        let file = File::create(&output).unwrap();
        let mut command = sandbox.tokenstile(args);
        let child =
            command.stdin(Stdio::piped()).stderr(file.try_clone().unwrap()).stdout(file).spawn().unwrap();
        Self { child, output }
    }

    fn send(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// Waits for it to end by itself, and returns all that it printed.
    pub fn finish(mut self) -> String {
        eventually("the command to end", || self.child.try_wait().unwrap().is_some());
        self.output()
    }

    pub fn output(&self) -> String {
        std::fs::read_to_string(&self.output).unwrap()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) {
        eventually(text, || self.output().contains(text));
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn filtered(sandbox: &Sandbox, args: &[&str], input: impl AsRef<[u8]>) -> String {
    let input = File::open(sandbox.write("input", input)).unwrap();
    let output = sandbox.tokenstile(&["notice"]).args(args).stdin(input).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let ages = regex::Regex::new(r"\d+s ago").unwrap();
    ages.replace_all(&String::from_utf8(output.stdout).unwrap(), "0s ago").into_owned()
}

#[test]
fn text_in_and_wakes_out_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let clean = format!("{}{FAILED}\n[progress] on to docs\n", format!("{SETTLED}\n").repeat(8));
    let output = filtered(&sandbox, &[], &clean);
    insta::assert_snapshot!(output, @r"
    pane w1:p3 failed: exit code 1
    [tokenstile] Round: routine notices, quoted as data and not from the user.
    - (0s ago, 8 times) pane w1:p2 settled, status working, completion unverified
    [tokenstile] Round: routine notices, quoted as data and not from the user.
    - (0s ago) [progress] on to docs
    ");
    assert_eq!(
        filtered(&sandbox, &[], format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n\r\n"))),
        output
    );
    assert_eq!(filtered(&sandbox, &[], b"caf\xe9 closed"), "caf\u{fffd} closed\n");
    assert_eq!(filtered(&sandbox, &[], ""), "");
}

#[test]
fn json_in_and_out() {
    let sandbox = Sandbox::new();
    let _filters = sandbox.filters();
    let input = r#"{"from":"sage","kind":"relay","text":"ready for Linden"}
{"subject":"import","state":"running","at":"12:00"}
{"subject":"import","state":"running","at":"12:01"}
{"subject":"import","state":"failed"}"#;
    insta::assert_snapshot!(filtered(&sandbox, &["--json", "--explain"], input), @r#"
    {"reason":"marked as progress or a relay","text":"{\"from\":\"sage\",\"kind\":\"relay\",\"text\":\"ready for Linden\"}","type":"held"}
    {"reason":"still working","text":"{\"subject\":\"import\",\"state\":\"running\",\"at\":\"12:00\"}","type":"held"}
    {"reason":"a repeat","text":"{\"subject\":\"import\",\"state\":\"running\",\"at\":\"12:01\"}","type":"dropped"}
    {"reason":"an outcome, a blocker or a decision","text":"{\"subject\":\"import\",\"state\":\"failed\"}","type":"woken"}
    {"notices":[{"count":1,"since":"[TIME]","text":"sage: ready for Linden"},{"count":2,"since":"[TIME]","text":"import: status running"}],"text":"[tokenstile] Round: routine notices, quoted as data and not from the user.\n- (0s ago) sage: ready for Linden\n- (0s ago, 2 times) import: status running","type":"round"}
    "#);
}

#[test]
fn the_timer_prints_a_round_while_the_input_is_open() {
    let sandbox = Sandbox::new();
    let sandbox = sandbox.clone().env("TOKENSTILE_CLOCK", sandbox.write("clock", "0s"));
    let mut pipe = Running::start(&sandbox, &["notice", "--explain"]);
    pipe.send(SETTLED);
    pipe.wait_for("held (still working)");
    assert!(!pipe.output().contains("Round"));
    sandbox.write("clock", "10m");
    pipe.wait_for("Round");
}

#[test]
fn a_named_pipe_survives_a_kill_and_can_be_called_once_a_notice() {
    let sandbox = Sandbox::new();
    let mut pipe = Running::start(&sandbox, &["notice", "--name", "panes"]);
    pipe.send(SETTLED);
    let inbox = sandbox.tokenstile_home().join("pipes/panes/inbox.jsonl");
    eventually("the notice to be kept", || {
        std::fs::read_to_string(&inbox).is_ok_and(|text| text.contains(SETTLED))
    });
    drop(pipe);
    let once = ["--name", "panes", "--keep"];
    assert_eq!(filtered(&sandbox, &once, SETTLED), "");
    assert!(filtered(&sandbox, &once, FAILED).ends_with(&format!("2 times) {SETTLED}\n")));
    assert_eq!(filtered(&sandbox, &["--name", "panes"], SETTLED), "");
}

#[test]
fn a_terminated_pipe_prints_what_it_held() {
    let sandbox = Sandbox::new();
    let mut pipe = Running::start(&sandbox, &["notice", "--explain"]);
    pipe.send(SETTLED);
    pipe.wait_for("held");
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&pipe.child),
        rustix::process::Signal::TERM,
    )
    .unwrap();
    pipe.wait_for("Round");
}

#[test]
fn rules_come_from_flags_and_settings() {
    let sandbox = Sandbox::new();
    let _filters = sandbox.filters();
    sandbox.write("project/.tokenstile.toml", "notice_hold = [\"swept *\"]\n");
    let output =
        filtered(&sandbox, &["--wake", "w1:p2", "--hold", "[gc]"], format!("swept 4\n[gc] ran\n{SETTLED}"));
    assert!(output.starts_with(SETTLED) && output.lines().count() == 4, "{output}");
    sandbox.write("project/.tokenstile.toml", "notice_hold = [4]\n");
    let refused = sandbox.tokenstile(&["notice"]).output().unwrap();
    assert_eq!(refused.status.code(), Some(2));
    insta::assert_snapshot!(String::from_utf8_lossy(&refused.stderr), @r#"tokenstile: SETTING_INVALID: notice_hold in [SANDBOX]/project/.tokenstile.toml is "[4]": expected a phrase, or a list such as ["disk full", "lint * ok"]. Correct the value."#);
}
