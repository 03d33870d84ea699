//! Asking Codex itself which hooks it would run. Only its app server says.

use std::io::{BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::install::bundle::VERSION;

const LIMIT: Duration = Duration::from_secs(60);

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Listing {
    pub hooks: Vec<Hook>,
    pub warnings: Vec<String>,
    pub errors: Vec<Fault>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    pub event_name: String,
    pub command: String,
    pub source_path: PathBuf,
    pub enabled: bool,
    pub trust_status: String,
}

#[derive(Deserialize)]
pub struct Fault {
    pub message: String,
}

/// As seen from the current folder.
pub fn list_hooks(client: &Path) -> Result<Listing> {
    let mut server = Command::new(client);
    server.arg("app-server").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut server = server.spawn().with_context(|| format!("cannot run {}", client.display()))?;
    let answer = ask(&mut server);
    // The end of its input stops it, even behind npm's launcher, which a kill would not reach through.
    drop(server.stdin.take());
    if answer.is_err() {
        server.kill().ok();
    }
    server.wait()?;
    let answer = answer.context("`codex app-server` did not list its hooks")?;
    if let Some(message) = answer["error"]["message"].as_str() {
        bail!("Codex cannot list its hooks: {message}");
    }
    Listing::deserialize(&answer["result"]["data"][0]).context("cannot read Codex's list of hooks")
}

fn ask(server: &mut Child) -> Result<Value> {
    let (input, output) = server.stdin.as_mut().zip(server.stdout.take()).context("no pipes")?;
    let client = json!({"clientInfo": {"name": "tokenstile", "version": VERSION}});
    writeln!(input, "{}", json!({"id": 1, "method": "initialize", "params": client}))?;
    writeln!(input, "{}", json!({"method": "initialized"}))?;
    writeln!(input, "{}", json!({"id": 2, "method": "hooks/list", "params": {"cwds": []}}))?;
    let (sender, answer) = mpsc::channel();
    std::thread::spawn(move || {
        let lines = BufReader::new(output).lines().map_while(Result::ok);
        let messages = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
        messages.filter(|message| message["id"] == 2).try_for_each(|message| sender.send(message))
    });
    answer.recv_timeout(LIMIT).ok().context("it ended, or gave no answer within 60 s")
}
