//! The ledger beside ccusage and tokscale, as whole processes on generated transcripts.
//!
//!     cargo bench --bench ledger                     1 GB
//!     cargo bench --bench ledger -- 10000 --alone    megabytes; --alone leaves out the peers and the other shapes
//!     cargo bench --bench ledger -- --keep           keeps the corpora, for profiling

mod corpus;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use corpus::{Corpus, Generator};
use serde_json::{Value, json};

const TOKENSTILE: &str = env!("CARGO_BIN_EXE_tokenstile");
const ROUNDS: usize = 5;
const REPORT: &[&str] = &["usage", "--all", "--json"];

/// A scratch home that holds one corpus.
struct Machine {
    home: PathBuf,
    corpus: Corpus,
}

impl Machine {
    fn new(home: PathBuf, generate: impl FnOnce(&Path) -> Corpus) -> Self {
        let corpus = generate(&home);
        // Write-back would otherwise compete with the first runs.
        rustix::fs::sync();
        Self { home, corpus }
    }

    fn command(&self, program: impl AsRef<Path>, args: &[&str]) -> Command {
        let mut command = Command::new(program.as_ref());
        command.args(args).env_clear().current_dir(&self.home).stdin(Stdio::null());
        command.env("HOME", &self.home).env("TZ", "UTC").env("TOKSCALE_PRICING_CACHE_ONLY", "1");
        command
    }

    fn forget(&self) {
        fs::remove_dir_all(self.home.join(".local/state/tokenstile")).ok();
    }

    fn ours(&self, args: &[&str]) -> f64 {
        seconds(&mut self.command(TOKENSTILE, args))
    }

    fn first(&self) -> f64 {
        self.forget();
        self.ours(REPORT)
    }

    /// The JSON that a command prints, and its peak memory in MB by GNU time.
    fn inspect(&self, program: impl AsRef<Path>, args: &[&str]) -> (Value, u64) {
        let output = self.command("/usr/bin/time", &["-f", "%M"]).arg(program.as_ref()).args(args).output();
        let output = output.expect("GNU time is needed, as /usr/bin/time");
        let kibibytes: u64 = String::from_utf8_lossy(&output.stderr).lines().last().unwrap().parse().unwrap();
        (serde_json::from_slice(&output.stdout).unwrap(), kibibytes * 1024 / 1_000_000)
    }

    fn compare(&self, name: &str, host: &str, peers: Option<&Peers>) {
        let Corpus { bytes, files, calls, tokens, .. } = self.corpus;
        let (report, memory) = self.inspect(TOKENSTILE, REPORT);
        assert_eq!((&report["totals"]["calls"], &report["total"]), (&json!(calls), &json!(tokens)));
        let name = format!("{name}: {} MB, {files} files, {calls} calls", bytes / 1_000_000);
        let Some(peers) = peers else {
            let [first, repeat] = medians(ROUNDS, [&|| self.first(), &|| self.ours(REPORT)]);
            return println!("| {name} | {}, {memory} MB | | | {} | | |", ms(first), ms(repeat));
        };
        let ccusage = [host, "daily", "--offline", "--json"];
        let tokscale = ["models", "--json", "--no-spinner", "-c", host];
        let (theirs, their_memory) = self.inspect(&peers.ccusage, &ccusage);
        assert_eq!(theirs["totals"]["totalTokens"], tokens, "ccusage's total");
        let (theirs, _) = self.inspect(&peers.tokscale, &tokscale);
        let kinds = ["totalInput", "totalOutput", "totalCacheRead", "totalCacheWrite"];
        assert_eq!(
            kinds.map(|kind| theirs[kind].as_u64().unwrap()).iter().sum::<u64>(),
            tokens,
            "tokscale's total"
        );
        let [first, ccusage, repeat, tokscale] = medians(
            ROUNDS,
            [
                &|| self.first(),
                &|| seconds(&mut self.command(&peers.ccusage, &ccusage)),
                &|| self.ours(REPORT),
                &|| seconds(&mut self.command(&peers.tokscale, &tokscale)),
            ],
        );
        let cold = format!(
            "{}, {memory} MB | {}, {their_memory} MB | {:.1}×",
            ms(first),
            ms(ccusage),
            ccusage / first
        );
        println!("| {name} | {cold} | {} | {} | {:.1}× |", ms(repeat), ms(tokscale), tokscale / repeat);
    }

    fn other_commands(&self, scratch: &Path) {
        println!("\n| On the first corpus | Time |\n|---|---|");
        self.first();
        for args in [
            "usage",
            "usage --success",
            "usage --all --html -",
            "usage --all --calls",
            "replay --all --cap 25M",
        ] {
            let [time] = medians(3, [&|| self.ours(&args.split(' ').collect::<Vec<_>>())]);
            println!("| `{args}` | {} |", ms(time));
        }
        let (calls, transcript) = &self.corpus.largest;
        let session = transcript.file_stem().unwrap().to_str();
        let with_input = |program: &str, args: &[&str], mut input: Value| {
            (input["session_id"], input["transcript_path"], input["cwd"]) =
                (json!(session), json!(transcript), json!(self.home));
            fs::write(scratch.join("input"), input.to_string()).unwrap();
            let mut command = self.command(program, args);
            seconds(command.env("TOKENSTILE_CAP", "25M").stdin(File::open(scratch.join("input")).unwrap()))
        };
        let hook = |event| {
            with_input(
                env!("CARGO_BIN_EXE_tokenstile-hook"),
                &[],
                json!({"hook_event_name": event, "source": "startup"}),
            )
        };
        let [end] = medians(
            ROUNDS,
            [&|| {
                self.forget();
                hook("SessionStart");
                hook("SessionEnd")
            }],
        );
        println!("| The end of a session of {calls} calls | {} |", ms(end));

        let limit = json!({"used_percentage": 23, "resets_at": 4_000_000_000u64});
        let status = json!({
            "context_window": {"current_usage": {"input_tokens": 3, "cache_read_input_tokens": 180_000}},
            "rate_limits": {"five_hour": limit, "seven_day": limit},
        });
        let empty = empty_program(scratch);
        let [line, empty] = medians(
            300,
            [&|| with_input(TOKENSTILE, &["statusline"], status.clone()), &|| {
                with_input(&empty, &[], json!({}))
            }],
        );
        println!("| `statusline` under a cap | {}, {:.2}× an empty Rust process |", ms(line), line / empty);
    }
}

struct Peers {
    ccusage: PathBuf,
    tokscale: PathBuf,
}

impl Peers {
    fn install() -> Self {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/ledger");
        let binary = |name| dir.join("node_modules").join(name);
        let peers = Self {
            ccusage: binary("@ccusage/ccusage-linux-x64/bin/ccusage"),
            tokscale: binary("@tokscale/cli-linux-x64-gnu/bin/tokscale"),
        };
        if !peers.tokscale.exists() {
            seconds(
                Command::new("npm")
                    .args(["install", "--no-package-lock", "--no-audit", "--no-fund"])
                    .current_dir(&dir),
            );
            // The launcher makes the native binary executable.
            seconds(Command::new(binary(".bin/ccusage")).arg("--version"));
        }
        peers
    }
}

fn empty_program(dir: &Path) -> String {
    fs::write(dir.join("empty.rs"), "fn main() {}").unwrap();
    seconds(Command::new("rustc").args(["-O", "-Cstrip=symbols", "empty.rs"]).current_dir(dir));
    dir.join("empty").to_string_lossy().into_owned()
}

fn seconds(command: &mut Command) -> f64 {
    let start = Instant::now();
    let status = command.stdout(Stdio::null()).status();
    let elapsed = start.elapsed().as_secs_f64();
    assert!(status.as_ref().is_ok_and(|status| status.success()), "{command:?}: {status:?}");
    elapsed
}

/// The arms take turns, so that a busy moment falls on all of them.
fn medians<const N: usize>(rounds: usize, arms: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let times: Vec<_> = (0..rounds).map(|_| arms.map(|arm| arm())).collect();
    std::array::from_fn(|arm| {
        let mut times: Vec<_> = times.iter().map(|round| round[arm]).collect();
        *times.select_nth_unstable_by(rounds / 2, f64::total_cmp).1
    })
}

fn ms(seconds: f64) -> String {
    format!("{:.*} ms", if seconds < 0.01 { 2 } else { 0 }, seconds * 1e3)
}

fn main() {
    let flag = |name: &str| std::env::args().any(|argument| argument == name);
    let bytes = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(1_000u64) * 1_000_000;
    let scratch = tempfile::Builder::new()
        .prefix("tokenstile-bench")
        .disable_cleanup(flag("--keep"))
        .tempdir()
        .unwrap();
    let (dir, peers) = (scratch.path(), (!flag("--alone")).then(Peers::install));
    eprintln!("generating in {}", dir.display());
    println!(
        "| Corpus | First report | ccusage | Ratio | Repeat | tokscale, cached | Ratio |\n|---|---|---|---|---|---|---|"
    );
    let claude =
        Machine::new(dir.join("claude"), |home| Generator::new().claude(&home.join(".claude"), bytes, None));
    claude.compare("Claude Code", "claude", peers.as_ref());
    if peers.is_some() {
        let codex =
            Machine::new(dir.join("codex"), |home| Generator::new().codex(&home.join(".codex"), bytes / 2));
        codex.compare("Codex", "codex", peers.as_ref());
        let tiny = Machine::new(dir.join("tiny"), |home| {
            Generator::new().claude(&home.join(".claude"), bytes / 5, Some(1))
        });
        tiny.compare("Tiny files", "claude", peers.as_ref());
    }
    claude.other_commands(dir);
}
