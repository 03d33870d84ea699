//! The ledger beside ccusage and tokscale, as whole processes on generated transcripts.
//!
//! `cargo bench --bench ledger` uses 1 GB. A number after `--` sets the megabytes, and `--alone`
//! leaves out the peers and the other shapes of corpus.

mod corpus;
#[path = "../../tests/support/mod.rs"]
mod support;
#[path = "../support/mod.rs"]
mod timing;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use corpus::{Corpus, Generator};
use serde_json::{Value, json};
use support::Sandbox;
use support::tools::TOKENSTILE;
use timing::{Empty, race};

const ROUNDS: usize = 5;
const REPORT: &str = "usage --all --json";

/// A scratch home that holds one corpus.
struct Machine {
    sandbox: Sandbox,
    corpus: Corpus,
}

impl Machine {
    fn new(generate: impl FnOnce(Generator, &Path) -> Corpus) -> Self {
        let sandbox = Sandbox::new().without_env("CLAUDE_CONFIG_DIR").env("TOKSCALE_PRICING_CACHE_ONLY", "1");
        let corpus = generate(Generator::new(), &sandbox.home());
        // Write-back would otherwise compete with the first runs.
        rustix::fs::sync();
        Self { sandbox, corpus }
    }

    fn command(&self, program: impl AsRef<Path>, args: &str) -> Command {
        let mut command = self.sandbox.command(program.as_ref());
        command.args(args.split(' '));
        command
    }

    fn forgetting(&self, command: Command) -> Command {
        fs::remove_dir_all(self.sandbox.tokenstile_home().join("ledger")).ok();
        command
    }

    /// The JSON that a command prints, and its peak memory in MB.
    fn inspect(&self, program: impl AsRef<Path>, args: &str) -> (Value, u64) {
        let output =
            self.command("/usr/bin/time", "-f %M").arg(program.as_ref()).args(args.split(' ')).output();
        let output = output.expect("GNU time is needed, as /usr/bin/time");
        let kibibytes: u64 = String::from_utf8_lossy(&output.stderr).lines().last().unwrap().parse().unwrap();
        (serde_json::from_slice(&output.stdout).unwrap(), kibibytes * 1024 / 1_000_000)
    }

    fn compare(&self, name: &str, host: &str, peers: Option<&Peers>) {
        let Corpus { bytes, files, calls, tokens, .. } = self.corpus;
        let (report, memory) = self.inspect(TOKENSTILE, REPORT);
        assert_eq!((&report["totals"]["calls"], &report["total"]), (&json!(calls), &json!(tokens)));
        let name = format!("{name}: {} MB, {files} files, {calls} calls", bytes / 1_000_000);
        let repeat = |_| self.command(TOKENSTILE, REPORT);
        let first = |round| self.forgetting(repeat(round));
        let Some(peers) = peers else {
            let [first, repeat] = medians(&[&first, &repeat]);
            return println!("| {name} | {first:.0} ms, {memory} MB | | | {repeat:.0} ms | | |");
        };
        let ccusage = format!("{host} daily --offline --json");
        let (theirs, their_memory) = self.inspect(&peers.ccusage, &ccusage);
        assert_eq!(theirs["totals"]["totalTokens"], tokens, "ccusage's total");
        let tokscale = format!("models --json --no-spinner -c {host}");
        let (theirs, _) = self.inspect(&peers.tokscale, &tokscale);
        let kinds = ["totalInput", "totalOutput", "totalCacheRead", "totalCacheWrite"];
        assert_eq!(
            kinds.iter().filter_map(|kind| theirs[kind].as_u64()).sum::<u64>(),
            tokens,
            "tokscale's total"
        );

        let ccusage = |_| self.command(&peers.ccusage, &ccusage);
        let tokscale = |_| self.command(&peers.tokscale, &tokscale);
        let [first, ccusage, repeat, tokscale] = medians(&[&first, &ccusage, &repeat, &tokscale]);
        println!(
            "| {name} | {first:.0} ms, {memory} MB | {ccusage:.0} ms, {their_memory} MB | {:.1}× | {repeat:.0} ms | {tokscale:.0} ms | {:.1}× |",
            ccusage / first,
            tokscale / repeat
        );
    }

    fn other_commands(&self) {
        println!("\n| On the first corpus | Median |\n|---|---|");
        for args in [
            "usage",
            "usage --success",
            "usage --all --html -",
            "usage --all --calls",
            "replay --all --cap 25M",
        ] {
            let [time] = medians(&[&|_| self.command(TOKENSTILE, args)]);
            println!("| `{args}` | {time:.0} ms |");
        }
        let (sandbox, (calls, transcript)) =
            (self.sandbox.clone().env("TOKENSTILE_CAP", "25M"), &self.corpus.largest);
        let session = transcript.file_stem().unwrap().to_str().unwrap();
        let hook = |event| {
            timing::hook(
                &sandbox,
                session,
                event,
                json!({"transcript_path": transcript, "source": "startup"}),
            )
        };
        assert!(hook("SessionStart").output().unwrap().status.success());
        let [end] = medians(&[&|_| self.forgetting(hook("SessionEnd"))]);
        println!("| The end of a session of {calls} calls | {end:.1} ms |\n\n{}", Empty::HEADER);

        let limit = json!({"used_percentage": 23, "resets_at": 4_000_000_000u64});
        let input = json!({
            "session_id": session,
            "cwd": sandbox.project(),
            "context_window": {"current_usage": {"input_tokens": 3, "cache_read_input_tokens": 180_000}},
            "rate_limits": {"five_hour": limit, "seven_day": limit},
        });
        let input = sandbox.write("status.json", input.to_string());
        Empty::build(&sandbox).compare("`statusline` under a cap", 500, &sandbox, &|_| {
            let mut command = self.command(TOKENSTILE, "statusline");
            command.stdin(File::open(&input).unwrap());
            command
        });
    }
}

fn medians<const N: usize>(arms: &[&dyn Fn(usize) -> Command; N]) -> [f64; N] {
    let timings = race(ROUNDS, arms);
    std::array::from_fn(|arm| timings[arm].median)
}

struct Peers {
    ccusage: PathBuf,
    tokscale: PathBuf,
}

impl Peers {
    fn install() -> Self {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/ledger");
        let binary = |name| dir.join("node_modules").join(name);
        let run = |command: &mut Command| assert!(command.output().unwrap().status.success(), "{command:?}");
        let ccusage = binary("@ccusage/ccusage-linux-x64/bin/ccusage");
        let tokscale = binary("@tokscale/cli-linux-x64-gnu/bin/tokscale");
        if !tokscale.exists() {
            run(Command::new("npm")
                .args(["install", "--no-package-lock", "--no-audit", "--no-fund"])
                .current_dir(&dir));
            // The launcher makes the native binary executable.
            run(Command::new(binary(".bin/ccusage")).arg("--version"));
        }
        assert!(tokscale.exists(), "the peers are set up for x86-64 Linux; add --alone elsewhere");
        Self { ccusage, tokscale }
    }
}

fn main() {
    let bytes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000u64) * 1_000_000;
    let peers = std::env::args().all(|argument| argument != "--alone").then(Peers::install);
    println!("| Corpus | First report | ccusage | Ratio | Repeat | tokscale, cached | Ratio |");
    println!("|---|---|---|---|---|---|---|");
    let claude = Machine::new(|generator, home| generator.claude(&home.join(".claude"), bytes, None));
    claude.compare("Claude Code", "claude", peers.as_ref());
    if peers.is_some() {
        let codex = Machine::new(|generator, home| generator.codex(&home.join(".codex"), bytes / 2));
        codex.compare("Codex", "codex", peers.as_ref());
        let tiny =
            Machine::new(|generator, home| generator.claude(&home.join(".claude"), bytes / 5, Some(1)));
        tiny.compare("Tiny files", "claude", peers.as_ref());
    }
    claude.other_commands();
}
