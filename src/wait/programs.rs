//! What single programs do: which of them wait, and which only look.

use super::shell::{duration, has_flag, operands};
use crate::clock::Span;

pub enum Waiting {
    /// `None` if the length is known only when the command runs.
    Sleeps(Option<Span>),
    /// Prints until it is killed.
    Follows,
    /// Returns when something has happened.
    Blocks,
}

/// Whether `command` has a word that every wait needs. This is all that an ordinary command costs.
pub fn may_wait(command: &str) -> bool {
    let bytes = command.as_bytes();
    let (mut at, mut can_follow) = (0, false);
    while at < bytes.len() {
        let length = bytes[at..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
        match &bytes[at..at + length] {
            // `nsleep` is `sleep` after an escaped line end.
            b"sleep" | b"nsleep" | b"Sleep" | b"usleep" | b"setTimeout" | b"until" | b"while" | b"wait"
            | b"watch" | b"inotifywait" | b"rollout" | b"tailf" | b"logcat" | b"pm2" | b"heroku"
            | b"stats" => return true,
            b"tail" | b"gtail" | b"logs" | b"journalctl" | b"dmesg" | b"kubectl" => can_follow = true,
            option if can_follow && bytes[at - 1] == b'-' && option.iter().any(|it| b"fFw".contains(it)) => {
                return true;
            }
            _ => {}
        }
        at += length + 1;
    }
    false
}

pub fn waiting(program: &str, arguments: &[String]) -> Option<Waiting> {
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let long = |name: &str| {
        arguments.iter().any(|word| word.split('=').next() == Some(name) && !word.ends_with("=false"))
    };
    let option = |letter, name| long(name) || arguments.iter().any(|word| has_flag(word, letter));
    if has("--help") || has("--version") {
        return None;
    }
    let subcommand = operands(arguments, "-n --namespace --context -R --repo --profile --region");
    let subcommand = [0, 1].map(|at| subcommand.get(at).map_or("", String::as_str));
    let only_if = |holds: bool, waiting| holds.then_some(waiting);
    match (program, subcommand) {
        ("sleep" | "gsleep", _) => {
            let lengths = operands(arguments, "").iter().map(|word| duration(word));
            Some(Waiting::Sleeps(lengths.reduce(|a, b| Some(Span(a?.0.saturating_add(b?.0))))?))
        }
        ("usleep", [micros, _]) => Some(Waiting::Sleeps(micros.parse().ok().map(|it: u64| Span(it / 1_000)))),
        ("tail" | "gtail", _) if option('f', "--follow") || option('F', "--follow") => {
            // With no file, `tail` ends when its input does.
            let files =
                arguments.iter().any(|word| !word.starts_with(['-', '+']) && duration(word).is_none());
            only_if(files, if long("--pid") { Waiting::Blocks } else { Waiting::Follows })
        }
        ("watch", [command, _]) if !command.is_empty() => {
            let options = &arguments[..arguments.len() - operands(arguments, "-n --interval").len()];
            let ends = options.iter().any(|it| has_flag(it, 'g') || has_flag(it, 'e') || it == "--chgexit");
            Some(if ends { Waiting::Blocks } else { Waiting::Follows })
        }
        ("tailf", _) => Some(Waiting::Follows),
        ("journalctl", _) => only_if(option('f', "--follow"), Waiting::Follows),
        ("dmesg", _) => only_if(option('w', "--follow"), Waiting::Follows),
        ("inotifywait", _) if option('d', "--daemon") => None,
        ("inotifywait", _) => Some(if option('m', "--monitor") { Waiting::Follows } else { Waiting::Blocks }),
        ("docker" | "podman" | "docker-compose" | "kubectl" | "oc", _) if has("logs") => {
            let mut own = arguments.iter().skip_while(|word| *word != "logs");
            let follows = own.any(|word| has_flag(word, 'f')) || long("--follow");
            let is_job = arguments.iter().any(|word| word.starts_with("job/"));
            let runs_a_command = matches!(subcommand[0], "run" | "exec" | "build" | "cp" | "apply");
            only_if(follows && !runs_a_command, if is_job { Waiting::Blocks } else { Waiting::Follows })
        }
        ("docker" | "podman", ["stats", _]) => only_if(!long("--no-stream"), Waiting::Follows),
        ("pm2", ["logs", _]) => only_if(!long("--nostream"), Waiting::Follows),
        ("heroku", ["logs", _]) => only_if(option('t', "--tail"), Waiting::Follows),
        ("adb", _) if has("logcat") => {
            let ends = ["-d", "-c", "-g", "-t", "-m", "-L", "-G", "-S", "--dump", "--clear"];
            only_if(!ends.into_iter().any(has), Waiting::Follows)
        }
        ("aws", ["logs", "tail"]) => only_if(long("--follow"), Waiting::Follows),
        ("kubectl" | "oc", ["get", _]) => only_if(has("-w") || long("--watch"), Waiting::Follows),
        ("gh", ["pr", "checks"]) => only_if(long("--watch"), Waiting::Blocks),
        ("kubectl" | "oc", ["rollout", "status"]) => only_if(!has("--watch=false"), Waiting::Blocks),
        ("gh", ["run", "watch"])
        | ("aws", [_, "wait"])
        | ("kubectl" | "oc" | "docker" | "podman", ["wait", _])
        | ("wait-on" | "wait-for-it" | "wait-for-it.sh", _) => Some(Waiting::Blocks),
        _ => one_liner(program, arguments).map(|length| Waiting::Sleeps(Some(length))),
    }
}

/// A script in another language that begins by sleeping, such as `python -c 'import time; time.sleep(60)'`.
fn one_liner(program: &str, arguments: &[String]) -> Option<Span> {
    let language = program.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    let at = arguments.iter().position(|word| matches!(&**word, "-c" | "-e" | "-r" | "-Command"))?;
    let mut statements = arguments.get(at + 1)?.split([';', '\n']).map(str::trim);
    let first = statements.find(|it| {
        !(it.is_empty() || ["import ", "from ", "print("].iter().any(|start| it.starts_with(start)))
    })?;
    let number = |text: &str| duration(text.trim_matches([' ', '(', ')']));
    match language {
        "python" | "perl" | "ruby" | "php" => {
            number(first.strip_prefix("time.").unwrap_or(first).strip_prefix("sleep")?)
        }
        "pwsh" | "powershell" => {
            let length = first.strip_prefix("Start-Sleep ")?;
            number(length.trim_start_matches("-Seconds").trim_start_matches("-s"))
        }
        "node" | "bun" if first.starts_with("setTimeout(") || first.starts_with("await new Promise(") => {
            let (_, millis) = first.split_once("setTimeout(")?.1.rsplit_once(',')?;
            number(millis).map(|as_seconds| Span(as_seconds.0 / 1_000))
        }
        _ => None,
    }
}

/// Whether a stage of a pipeline stops reading once it has seen what it wants.
pub fn stops_reading(program: &str, arguments: &[String]) -> bool {
    let any = |wanted: fn(&str) -> bool| arguments.iter().any(|word| wanted(word));
    match program {
        "head" | "break" | "exit" => true,
        "grep" | "egrep" | "rg" => any(|word| {
            has_flag(word, 'q') || has_flag(word, 'm') || word == "--quiet" || word.starts_with("--max-count")
        }),
        "sed" => any(|word| word.trim_end_matches([' ', ';', '}']).ends_with(['q', 'Q'])),
        "awk" | "gawk" => any(|word| word.contains("exit")),
        _ => false,
    }
}

/// Whether a program does nothing that outlasts it and reads nothing either.
pub fn is_filler(program: &str) -> bool {
    matches!(
        program,
        "echo" | "printf" | "logger" | "date" | "true" | ":" | "((" | "let" | "continue" | "sleep"
    )
}

/// Whether a program only reports. A wrong yes costs one needless hint, so options are not studied closely.
pub fn only_looks(program: &str, arguments: &[String]) -> bool {
    let any = |words: &[&str]| arguments.iter().any(|word| words.contains(&&**word));
    match program {
        "cat" | "tail" | "head" | "grep" | "egrep" | "rg" | "ls" | "stat" | "wc" | "test" | "[" | "[["
        | "ps" | "pgrep" | "pidof" | "jobs" | "lsof" | "ss" | "netstat" | "nc" | "du" | "df" | "jq"
        | "awk" | "cut" | "sort" | "uniq" | "tr" | "cd" | "journalctl" | "squeue" | "sacct" | "qstat"
        | "nvidia-smi" | "pg_isready" | "uptime" | "free" => true,
        "sed" => !arguments.iter().any(|word| word.starts_with("-i")),
        "find" => !any(&["-delete", "-exec", "-execdir"]),
        "kill" => any(&["-0"]),
        "curl" => !any(&["-X", "--request", "-d", "--data", "--json", "-F", "-T"]),
        "gh" if any(&["api"]) => !any(&["-X", "--method", "-f", "-F", "--input"]),
        "tokenstile" if any(&["wait"]) => any(&["--delay"]),
        "aws" => arguments.iter().any(|word| word.starts_with("describe-") || word.starts_with("get-")),
        _ if is_filler(program) => true,
        "git" | "gh" | "glab" | "docker" | "podman" | "kubectl" | "tmux" | "systemctl" | "gcloud" => any(&[
            "status",
            "log",
            "logs",
            "diff",
            "view",
            "list",
            "checks",
            "ps",
            "get",
            "describe",
            "inspect",
            "ls-remote",
            "capture-pane",
            "is-active",
        ]),
        _ => arguments.iter().take(2).any(|word| word == "status"),
    }
}
