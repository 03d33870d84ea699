//! Seeded transcripts with the sizes of public Claude Code and Codex sessions.
//!
//! Claude: about 10 KB a call, 47% of it tool results, 42% responses and 6% attachments; 1.8 lines a
//! response; a median of 79 calls a session. Codex: about 13 KB a call, 62% of it tool output.
//! Nothing here is of a kind that the peers miscount, so that the totals can be compared.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use fastrand::Rng;

const DAYS: u64 = 28;
const CODE: &str = "fn parse(input: &str) -> Result<Item> {\n    let name = input.trim();\n    if name.is_empty() {\n        \
    return Err(anyhow!(\"no name in {input:?}\"));\n    }\n    Ok(Item { name: name.into(), tags: vec![\"new\"] })\n}\n";
const PROSE: &str = "The tests pass now. The cause was that the reader kept a stale offset after the file was replaced, so \
    I compare the inode as well — see `follow.rs`. Next I will look at the usage report and its totals.\n\n";
const COMMANDS: [&str; 6] = [
    "git status --short && git diff --stat",
    "go test ./internal/... -run TestSync -count=1 2>&1 | tail -40",
    "grep -rn \"func (s \\*Syncer)\" --include=*.go . | head -30",
    "gh pr view 41 --json title,body,comments --jq '.comments[].body'",
    "cd /home/user/project && cargo build --release 2>&1 | tail -20",
    "git add -A && git commit -m \"$(cat <<'EOF'\nFix the reader\n\nIt kept a stale offset after a rename.\nEOF\n)\"",
];
/// About one real command in 500 looks like a wait, and one in 4,000 is one.
const LOOK_ALIKE: &str = "git ls-files | while read f; do wc -l \"$f\"; done";
const WAIT: &str = "until gh pr checks 41 | grep -qiE 'pass|fail'; do sleep 10; done";

#[derive(Default)]
pub struct Corpus {
    pub bytes: u64,
    pub files: u64,
    pub calls: u64,
    pub tokens: u64,
    /// The main transcript with the most calls.
    pub largest: (u64, PathBuf),
}

pub struct Generator {
    random: Rng,
    /// Code and prose, escaped for JSON, and where each character starts.
    texts: [(String, Vec<usize>); 2],
    clock: u64,
    corpus: Corpus,
}

impl Generator {
    pub fn new() -> Self {
        let escaped = |sample: &str| {
            let (mut text, mut starts) = (String::new(), Vec::new());
            for character in sample.chars().cycle().take(200_000) {
                starts.push(text.len());
                let quoted = serde_json::to_string(&character).unwrap();
                text += &quoted[1..quoted.len() - 1];
            }
            (text, starts)
        };
        Self {
            random: Rng::with_seed(1),
            texts: [CODE, PROSE].map(escaped),
            clock: 0,
            corpus: Corpus::default(),
        }
    }

    /// Log-normal, with this median and 90th percentile.
    fn draw(&mut self, median: f64, p90: f64, most: u64) -> u64 {
        let normal = (-2.0 * (1.0 - self.random.f64()).ln()).sqrt()
            * (std::f64::consts::TAU * self.random.f64()).cos();
        ((median * ((p90 / median).ln() / 1.2816 * normal).exp()) as u64).clamp(1, most)
    }

    fn text(&mut self, kind: usize, median: f64, p90: f64) -> String {
        let (length, start) = (self.draw(median, p90, 80_000) as usize, self.random.usize(..1_000));
        let (text, starts) = &self.texts[kind];
        text[starts[start]..starts[start + length]].to_owned()
    }

    fn id(&mut self, prefix: &str, length: usize) -> String {
        prefix.chars().chain(std::iter::repeat_with(|| self.random.alphanumeric()).take(length)).collect()
    }

    fn uuid(&mut self) -> String {
        uuid::Builder::from_random_bytes(self.random.u128(..).to_le_bytes()).into_uuid().to_string()
    }

    fn now(&mut self, milliseconds: u64) -> String {
        self.clock += milliseconds;
        format!("{:.3}", jiff::Timestamp::from_millisecond(self.clock as i64).unwrap())
    }

    fn begin_session(&mut self) {
        self.clock =
            jiff::Timestamp::now().as_millisecond() as u64 - self.random.u64(30_000_000..DAYS * 86_400_000);
    }

    fn command(&mut self) -> String {
        let command = match self.random.u32(..4_000) {
            0 => WAIT,
            1..9 => LOOK_ALIKE,
            other => COMMANDS[other as usize % COMMANDS.len()],
        };
        serde_json::to_string(command).unwrap()
    }

    fn save(&mut self, path: &Path, lines: &[String]) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let mut file = BufWriter::with_capacity(1 << 20, File::create(path).unwrap());
        lines.iter().for_each(|line| writeln!(file, "{line}").unwrap());
        self.corpus.bytes += lines.iter().map(|line| line.len() as u64 + 1).sum::<u64>();
        self.corpus.files += 1;
    }

    /// `session_calls` fixes the length of every session.
    pub fn claude(mut self, folder: &Path, bytes: u64, session_calls: Option<u64>) -> Corpus {
        while self.corpus.bytes < bytes {
            self.begin_session();
            let (session, cwd) = (self.uuid(), format!("/home/user/project{}", self.random.u32(..12)));
            let path = folder.join("projects").join(cwd.replace('/', "-")).join(format!("{session}.jsonl"));
            let calls = session_calls.unwrap_or_else(|| self.draw(79.0, 331.0, 511));
            let lines = self.conversation(&session, &cwd, None, calls);
            self.save(&path, &lines);
            self.corpus.largest = self.corpus.largest.clone().max((calls, path.clone()));
            for _ in 0..if session_calls.is_none() { calls / 100 } else { 0 } {
                let (agent, calls) = (self.id("a", 16).to_lowercase(), self.draw(12.0, 21.0, 50));
                let path = path.with_extension("").join(format!("subagents/agent-{agent}.jsonl"));
                let lines = self.conversation(&session, &cwd, Some(&agent), calls);
                self.save(&path, &lines);
                fs::write(path.with_extension("meta.json"), r#"{"agentType":"Explore"}"#).unwrap();
            }
        }
        self.corpus
    }

    fn conversation(&mut self, session: &str, cwd: &str, agent: Option<&str>, calls: u64) -> Vec<String> {
        let side = agent.map_or("false".into(), |agent| format!(r#"true,"agentId":"{agent}""#));
        let (mut lines, mut parent) = (Vec::new(), self.uuid());
        let mut push = |this: &mut Self, before: String, pause: u64, after: String| {
            let (uuid, time) = (this.uuid(), this.now(pause));
            lines.push(format!(
                r#"{{"parentUuid":"{parent}","isSidechain":{side},{before},"uuid":"{uuid}","timestamp":"{time}",{after}"userType":"external","entrypoint":"cli","cwd":"{cwd}","sessionId":"{session}","version":"2.1.199","gitBranch":"main"}}"#
            ));
            parent = uuid;
        };
        let (mut cached, mut written, mut turn_over) = (0, self.draw(30e3, 49e3, 90_000), true);
        for _ in 0..calls {
            let turn = self.uuid();
            if turn_over {
                let (text, pause) = (self.text(1, 120.0, 900.0), self.draw(90e3, 900e3, 4_000_000));
                let text = match self.random.u32(..5) {
                    0 => format!(
                        "<task-notification>\\n<task-id>b{}</task-id>\\n<status>completed</status>\\n<summary>Background command completed</summary>\\n</task-notification>",
                        self.id("", 8)
                    ),
                    _ => text,
                };
                push(
                    self,
                    format!(
                        r#""promptId":"{turn}","type":"user","message":{{"role":"user","content":"{text}"}}"#
                    ),
                    pause,
                    String::new(),
                );
            }
            turn_over = self.random.u32(..12) == 0;
            if self.random.u32(..70) == 0 {
                (cached, written) = (0, cached + written);
            }
            let (message, request, output) =
                (self.id("msg_01", 22), self.id("req_01", 22), self.draw(282.0, 1705.0, 30_000));
            let (tool, stop) = (self.id("toolu_01", 22), if turn_over { "end_turn" } else { "tool_use" });
            let counts = format!(
                r#""input_tokens":3,"cache_creation_input_tokens":{written},"cache_read_input_tokens":{cached},"output_tokens":{output}"#
            );
            let lifetimes = format!(
                r#""cache_creation":{{"ephemeral_1h_input_tokens":{written},"ephemeral_5m_input_tokens":0}}"#
            );
            let blocks = [1, 2, 3, 5][[46, 79, 97].partition_point({
                let roll = self.random.u32(..100);
                move |limit| *limit <= roll
            })];
            for left in (0..blocks).rev() {
                let block = match (left, turn_over, self.random.u32(..10)) {
                    (0, false, 0..5) => format!(
                        r#"{{"type":"tool_use","id":"{tool}","name":"Bash","input":{{"command":{},"description":"Check the state of the work"}},"caller":{{"type":"direct"}}}}"#,
                        self.command()
                    ),
                    (0, false, _) => format!(
                        r#"{{"type":"tool_use","id":"{tool}","name":"Edit","input":{{"file_path":"{cwd}/src/reader.rs","old_string":"{}","new_string":"{}"}},"caller":{{"type":"direct"}}}}"#,
                        self.text(0, 170.0, 1000.0),
                        self.text(0, 350.0, 2300.0)
                    ),
                    (0 | 1, _, 0..6) | (0, ..) => {
                        format!(r#"{{"type":"text","text":"{}"}}"#, self.text(1, 200.0, 1500.0))
                    }
                    _ => format!(r#"{{"type":"thinking","thinking":"","signature":"{}"}}"#, {
                        let length = self.draw(1100.0, 4800.0, 60_000) as usize;
                        self.id("E", 63).repeat(length / 64 + 1)
                    }),
                };
                let response = format!(
                    r#""message":{{"model":"claude-opus-4-6","id":"{message}","type":"message","role":"assistant","content":[{block}],"stop_reason":"{stop}","stop_sequence":null,"stop_details":null,"usage":{{{counts},"server_tool_use":{{"web_search_requests":0,"web_fetch_requests":0}},"service_tier":"standard",{lifetimes},"inference_geo":"","iterations":[{{{counts},{lifetimes},"type":"message"}}],"speed":"standard"}}}},"requestId":"{request}","type":"assistant""#
                );
                let pause = self.draw(3e3, 30e3, 600_000);
                push(self, response, pause, String::new());
            }
            if !turn_over {
                let output = self.text(0, 480.0, 4300.0);
                let result = format!(
                    r#""promptId":"{turn}","type":"user","message":{{"role":"user","content":[{{"tool_use_id":"{tool}","type":"tool_result","content":"{output}","is_error":false}}]}}"#
                );
                push(
                    self,
                    result,
                    400,
                    format!(
                        r#""toolUseResult":{{"stdout":"{output}","stderr":"","interrupted":false,"isImage":false}},"sourceToolAssistantUUID":"{turn}","#
                    ),
                );
            }
            if self.random.u32(..5) < 2 {
                let text = self.text(1, 400.0, 2600.0);
                push(
                    self,
                    format!(
                        r#""attachment":{{"type":"task_reminder","content":"{text}"}},"type":"attachment""#
                    ),
                    1,
                    String::new(),
                );
            }
            if self.random.u32(..10) < 9 {
                push(self, r#""type":"system","subtype":"turn_duration","durationMs":5120,"messageCount":12,"isMeta":false"#.into(), 1, String::new());
            }
            self.corpus.calls += 1;
            self.corpus.tokens += 3 + written + cached + output;
            (cached, written) = (cached + written, self.draw(738.0, 3100.0, 33_000));
        }
        lines
    }

    pub fn codex(mut self, home: &Path, bytes: u64) -> Corpus {
        while self.corpus.bytes < bytes {
            self.begin_session();
            let (thread, began, mut lines) = (self.uuid(), self.now(0), Vec::new());
            let mut push = |this: &mut Self, kind: &str, payload: String| {
                lines.push(format!(
                    r#"{{"timestamp":"{}","type":"{kind}","payload":{{{payload}}}}}"#,
                    this.now(1_500)
                ));
            };
            let instructions = self.text(1, 20e3, 21e3);
            push(
                &mut self,
                "session_meta",
                format!(
                    r#""id":"{thread}","timestamp":"{began}","cwd":"/home/user/project","originator":"codex-tui","cli_version":"0.139.0","source":"cli","model_provider":"openai","base_instructions":{{"text":"{instructions}"}}"#
                ),
            );
            let (mut cached, mut input, mut total) = (0, self.draw(12e3, 16e3, 30_000), [0; 3]);
            for index in 0..self.draw(57.0, 421.0, 426) {
                if index % 12 == 0 {
                    push(
                        &mut self,
                        "turn_context",
                        r#""cwd":"/home/user/project","approval_policy":"never","model":"gpt-5.4""#.into(),
                    );
                    let text = self.text(1, 120.0, 900.0);
                    push(
                        &mut self,
                        "event_msg",
                        format!(r#""type":"user_message","message":"{text}","images":[]"#),
                    );
                }
                let (call, length) = (self.id("call_", 24), self.draw(2200.0, 7000.0, 60_000) as usize);
                let thought = self.id("g", 63).repeat(length / 64 + 1);
                push(
                    &mut self,
                    "response_item",
                    format!(
                        r#""type":"reasoning","summary":[],"content":null,"encrypted_content":"{thought}""#
                    ),
                );
                let arguments = serde_json::to_string(&format!(
                    r#"{{"cmd":{},"workdir":"/home/user/project"}}"#,
                    self.command()
                ))
                .unwrap();
                push(
                    &mut self,
                    "response_item",
                    format!(
                        r#""type":"function_call","name":"exec_command","arguments":{arguments},"call_id":"{call}""#
                    ),
                );
                let (text, output) = (self.text(0, 2500.0, 18e3), self.draw(224.0, 775.0, 20_000));
                push(
                    &mut self,
                    "response_item",
                    format!(r#""type":"function_call_output","call_id":"{call}","output":"{text}""#),
                );
                total = [total[0] + input, total[1] + cached, total[2] + output];
                let [total, last] = [total, [input, cached, output]].map(|[input, cached, output]| {
                    format!(r#"{{"input_tokens":{input},"cached_input_tokens":{cached},"output_tokens":{output},"reasoning_output_tokens":0,"total_tokens":{}}}"#, input + output)
                });
                push(
                    &mut self,
                    "event_msg",
                    format!(
                        r#""type":"token_count","info":{{"total_token_usage":{total},"last_token_usage":{last},"model_context_window":258400}},"rate_limits":{{"limit_id":"codex","primary":{{"used_percent":12.0,"window_minutes":300,"resets_at":1792515600}},"secondary":{{"used_percent":40.0,"window_minutes":10080,"resets_at":1792915600}}}}"#
                    ),
                );
                self.corpus.calls += 1;
                self.corpus.tokens += input + output;
                (cached, input) = (input, input + self.draw(453.0, 3900.0, 14_000));
            }
            let name = format!(
                "sessions/{}/rollout-{}-{thread}.jsonl",
                began[..10].replace('-', "/"),
                began[..19].replace(':', "-")
            );
            self.save(&home.join(name), &lines);
        }
        self.corpus
    }
}
