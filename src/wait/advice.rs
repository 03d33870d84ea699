//! What the model is told.

use super::classify::Wait;
use super::guard::{Route, Ruling};
use super::shell::program_name;
use crate::ids::AgentId;
use crate::text::{clip, printable, shell_word};

const IN_ONE_CELL: &str = "Run it in one exec cell that starts with `// @exec: {\"yield_time_ms\": 600000}` and \
    calls tools.write_stdin in a loop until the result has no session_id. Without cells, call write_stdin with \
    empty chars and yield_time_ms 300000. A finished command does not wake you.";

/// `None` for a pass.
pub fn about(ruling: Ruling, command: &str, route: Route) -> Option<String> {
    let instead = || instead(command, route);
    Some(match ruling {
        Ruling::Pass => return None,
        Ruling::Refuse(Wait::Blind(length)) => format!(
            "tokenstile: nothing in this command ran. It waits {length} whatever happens, and each look after a \
             sleep re-reads your whole context. {} If only time must pass, as for a rate limit: \
             `{} wait --delay {length}`.",
            instead(),
            program()
        ),
        Ruling::Refuse(_) => {
            format!("tokenstile: nothing in this command ran, because it would never end. {}", instead())
        }
        Ruling::Detach(after) => format!(
            "tokenstile: this wait moves to the background after {after}. If it does, do other work or end your \
             turn: its completion notice wakes you, so do not check on it."
        ),
        Ruling::Block(longest) => format!(
            "tokenstile: this command may block for {longest}, since no completion notice may reach you. If it \
             outlasts that, go on with `tokenstile wait`; do not end your turn to wait."
        ),
        Ruling::AdviseCell => format!("tokenstile: this command waits. {IN_ONE_CELL}"),
        Ruling::AdviseAgainstTimer(length) => format!(
            "tokenstile: this background sleep is a {length} timer, and each look that it prompts re-reads your \
             whole context. {}",
            instead()
        ),
    })
}

pub fn about_polling(looks: u32, command: &str, route: Route) -> String {
    format!(
        "tokenstile: you have taken the same look {looks} times running, and each re-reads your whole context. {}",
        instead(command, route)
    )
}

pub fn about_nameless_lease(agent: &AgentId) -> String {
    format!(
        "tokenstile: nothing in this command ran. The agents of a session share one shell identity, so two could \
         hold one lease. Add `--as {agent}` to each `tokenstile lease acquire` and `release`."
    )
}

fn instead(command: &str, route: Route) -> String {
    let wait = format!(
        "`{} wait {}` (conditions: --log FILE --match REGEX, --file PATH, --pid PID, --port PORT, or \
         -- COMMAND until it succeeds; exit 124 after --timeout, 9m by default)",
        program(),
        likely_condition(command).as_deref().unwrap_or("CONDITION")
    );
    match route {
        Route::Notice(_) => format!(
            "If you are waiting for a background task of yours, end your turn: its completion notice wakes you. \
             Otherwise block once, with the Bash timeout at 600000, on {wait}."
        ),
        Route::Block(_) => {
            format!("Block once, in the foreground, on {wait}. Do not end your turn to wait for a notice.")
        }
        Route::Cell => format!("Block once on {wait}. {IN_ONE_CELL}"),
    }
}

/// The hook is registered by its path, so the command beside it need not be on the shell's PATH.
fn program() -> String {
    const NAME: &str = "tokenstile";
    let beside = std::env::current_exe().ok().map(|hook| hook.with_file_name(NAME));
    let beside = beside.filter(|path| path.exists() && which::which(NAME).is_err());
    beside.map_or(NAME.to_owned(), |path| shell_word(&path.to_string_lossy()))
}

/// The log or the local port that `command` looks at.
fn likely_condition(command: &str) -> Option<String> {
    super::invocations(command).iter().rev().find_map(|words| match program_name(&words[0]) {
        "tail" | "cat" | "grep" => {
            let is_path =
                |word: &&String| word.contains(['.', '/']) && !word.contains(['$', '*', '`', '|', '~']);
            let file = words[1..].last().filter(is_path).filter(|file| !file.starts_with('-'))?;
            Some(format!("--log {} --match REGEX", shell_word(&printable(&clip(file, 300)))))
        }
        "curl" | "wget" => words.iter().find_map(|word| {
            let (_, rest) = word.split_once("localhost:").or_else(|| word.split_once("127.0.0.1:"))?;
            Some(format!("--port {}", rest.split('/').next()?.parse::<u16>().ok()?))
        }),
        _ => None,
    })
}
