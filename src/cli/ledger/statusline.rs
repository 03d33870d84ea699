//! `tokenstile statusline`. The client runs it after every message, so it takes its figures from stdin and from saved state.

use std::io::{self, IsTerminal};

use anyhow::Result;

use crate::clock::Time;
use crate::failure::Code;
use crate::ledger::statusline::Status;
use crate::store::Home;
use crate::{cli, env, hook};

#[derive(Default, clap::Args)]
pub struct Args {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let repair = "Claude Code supplies it once settings.json has \
            \"statusLine\": {\"type\": \"command\", \"command\": \"tokenstile statusline\"}.";
        let invalid = || Code::UsageInvalid.because("stdin does not hold the status line's JSON", repair);
        let input =
            if io::stdin().is_terminal() { Vec::new() } else { hook::read_payload(io::stdin().lock())? };
        let status = Status::read(&input, &Home::locate()?, Time::now()).ok_or_else(invalid)?;
        if self.json {
            cli::say_json(&status.json())
        } else {
            cli::say(status.line(env::path("NO_COLOR").is_none()))
        }
    }
}
