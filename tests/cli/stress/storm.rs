//! Everything that goes wrong, and what a client makes of a hook under it.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{HookOutput, Sandbox, Transcript};

pub const MUST_HAPPEN: [&str; 9] = [
    "hooks killed",
    "hooks on a full disk",
    "clock jumps",
    "transcripts replaced",
    "ordinary tools",
    "notices held",
    "restarts",
    "agents halted",
    "runs within a tenth of their cap",
];
/// Opens a transcript in one version out of two, so that every offset in it moves.
const PADDING: &str = "{\"type\":\"summary\",\"summary\":\"An earlier conversation\"}\n";

pub type Shared = Arc<Mutex<Transcript>>;

pub struct Storm {
    pub sandbox: Sandbox,
    home: PathBuf,
    /// The state folder's place on a small file system, which is then really filled.
    disk: Option<TempDir>,
    transcripts: Mutex<Vec<Shared>>,
    counts: Mutex<BTreeMap<&'static str, u64>>,
    calm: AtomicBool,
}

impl Storm {
    pub fn new() -> Self {
        let disk = std::env::var_os("TOKENSTILE_STRESS_DISK").map(|dir| tempfile::tempdir_in(dir).unwrap());
        let sandbox = Sandbox::new();
        let home = disk.as_ref().map_or_else(|| sandbox.tokenstile_home(), |disk| disk.path().join("state"));
        // The clock's jumps are longer than this, so pruning runs too, and takes every file for an old one.
        let sandbox = (sandbox.clone().env("TOKENSTILE_RETENTION", "1d"))
            .env("TOKENSTILE_CLOCK", sandbox.write("clock", "0s"))
            .env("TOKENSTILE_HOME", &home);
        let (transcripts, counts, calm) = Default::default();
        Self { sandbox, home, disk, transcripts, counts, calm }
    }

    pub fn count(&self, what: &'static str) {
        *self.counts.lock().unwrap().entry(what).or_default() += 1;
    }

    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        let mut counts = self.counts.lock().unwrap().clone();
        let pruned = fs::read_dir(self.home.join("dormant/runs")).map_or(0, Iterator::count);
        counts.insert("capped runs pruned", pruned as u64);
        counts
    }

    /// The storm may replace this file whenever its client is not writing to it.
    pub fn expose(&self, transcript: Transcript) -> Shared {
        transcript.append_raw("");
        let shared = Arc::new(Mutex::new(transcript));
        self.transcripts.lock().unwrap().push(shared.clone());
        shared
    }

    pub fn blow(&self, mut random: Rng, finished: &AtomicBool) {
        while !finished.load(Ordering::Relaxed) {
            match random.u8(..20) {
                0 => {
                    self.set_clock(random.u64(..5 * 24 * 60));
                    self.count("clock jumps");
                }
                1 => self.fill_disk(random.u8(..4) == 0),
                _ => self.replace_transcript(&mut random),
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    pub fn calm(&self, minutes: u64) {
        self.calm.store(true, Ordering::Relaxed);
        self.fill_disk(false);
        self.set_clock(minutes);
    }

    fn set_clock(&self, minutes: u64) {
        fs::rename(self.sandbox.write("next-clock", format!("{minutes}m")), self.sandbox.path("clock"))
            .unwrap();
    }

    fn fill_disk(&self, full: bool) {
        let Some(ballast) = self.disk.as_ref().map(|disk| disk.path().join("ballast")) else { return };
        let Ok(mut file) = fs::File::create(ballast) else { return };
        if full {
            let filled = (0..256 * 256).any(|_| file.write_all(&[0; 4096]).is_err());
            assert!(filled, "TOKENSTILE_STRESS_DISK must be on a file system of at most 256 MiB");
            self.count("times the real disk was filled");
        }
    }

    fn replace_transcript(&self, random: &mut Rng) {
        let shared = random.choice(&*self.transcripts.lock().unwrap()).cloned().unwrap();
        let transcript = shared.lock().unwrap();
        let text = fs::read_to_string(&transcript.path).unwrap();
        let text = text.strip_prefix(PADDING).map_or_else(|| PADDING.to_owned() + &text, str::to_owned);
        let target: PathBuf = if random.bool() { self.sandbox.path("next") } else { transcript.path.clone() };
        fs::write(&target, text).and_then(|()| fs::rename(&target, &transcript.path)).unwrap();
        self.count("transcripts replaced");
    }
}

/// One client's share of the bad luck.
pub struct Faults<'a> {
    storm: &'a Storm,
    pub random: Rng,
    /// For how many more hooks the disk is full.
    full_for: u8,
    last_lifetime: Duration,
}

impl<'a> Faults<'a> {
    pub fn new(storm: &'a Storm, random: Rng) -> Self {
        Self { storm, random, full_for: 0, last_lifetime: Duration::from_millis(20) }
    }

    /// `None` if the hook was killed. Its answer is lost even if the signal came too late to stop its work.
    pub fn hook(&mut self, sandbox: &Sandbox, payload: &Value) -> Option<HookOutput> {
        let stormy = !self.storm.calm.load(Ordering::Relaxed);
        self.storm.count("hooks");
        if self.random.u8(..25) == 0 {
            self.full_for = self.random.u8(1..=5);
        }
        let mut command = if stormy && self.full_for > 0 {
            self.full_for -= 1;
            self.storm.count("hooks on a full disk");
            sandbox.hook_command_on_full_disk(self.random.choice([0, 0, 1, 2, 4, 8, 16, 64]).unwrap())
        } else {
            sandbox.hook_command()
        };
        if stormy && self.random.u8(..8) == 0 {
            let mut hook =
                command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            hook.stdin.take().unwrap().write_all(payload.to_string().as_bytes()).unwrap();
            std::thread::sleep(self.last_lifetime.mul_f64(self.random.f64().powi(2)));
            hook.kill().unwrap();
            let died = hook.wait().unwrap().signal().is_some();
            self.storm.count(if died { "hooks killed" } else { "answers lost after the hook had ended" });
            return None;
        }
        let start = Instant::now();
        let output = HookOutput::of(&mut command, payload.to_string());
        self.last_lifetime = start.elapsed().min(Duration::from_millis(300));
        let may_fail = payload["hook_event_name"] == "SessionEnd";
        let ended_well = output.code == Some(0) || may_fail && output.code == Some(1);
        assert!(ended_well && !output.stderr.contains("panicked"), "{payload}: {output:?}");
        Some(output)
    }

    /// Sends the event until a hook lives to answer it.
    pub fn answer(&mut self, sandbox: &Sandbox, payload: &Value) -> HookOutput {
        std::iter::repeat_with(|| self.hook(sandbox, payload)).flatten().next().unwrap()
    }

    /// Nothing that has gone wrong may keep this from running.
    pub fn ordinary_tool(&mut self, sandbox: &Sandbox, session: &str, mut fields: Value) {
        (fields["tool_name"], fields["tool_input"]["command"]) = ("Bash".into(), "cargo test".into());
        let output = self.hook(sandbox, &sandbox.payload(session, "PreToolUse", fields));
        assert!(!output.as_ref().is_some_and(HookOutput::blocks), "an ordinary tool was blocked: {output:?}");
        self.storm.count("ordinary tools");
    }
}
