//! Answers the one event on stdin. It has no argument parser, whose usage errors would exit 2 and
//! so block the host's work.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use tokenstile::hook;

fn main() -> ExitCode {
    let reply = match std::env::args_os().nth(1) {
        Some(argument) if argument == "--wait" => hook::waiter::wait(io::stdin().lock()),
        Some(argument) if argument == "--version" => {
            println!("tokenstile-hook {}", env!("CARGO_PKG_VERSION"));
            return ExitCode::SUCCESS;
        }
        _ if io::stdin().is_terminal() => {
            eprintln!("tokenstile-hook answers one host event on stdin. See `tokenstile --help`.");
            return ExitCode::SUCCESS;
        }
        _ => hook::respond(io::stdin().lock()),
    };
    // A host that has hung up wants no answer.
    io::stdout().write_all(reply.stdout.as_bytes()).ok();
    io::stderr().write_all(reply.stderr.as_bytes()).ok();
    ExitCode::from(reply.exit_code)
}
