//! Programs whose job is to run another one.

use super::duration;
use crate::clock::Span;

pub enum Inner<'a> {
    Words(&'a [String]),
    Script(String),
    /// A shell that reads its script from standard input.
    Input,
}

#[derive(Clone, Copy)]
pub enum Manner {
    Plain,
    /// By `tokenstile heavy`, which is a step of its own.
    Queued,
    Limited(Option<Span>),
    Detached,
    Remote,
    PerItem,
}

pub fn program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

/// What follows the leading options. `valued` names, between spaces, those that take the next word.
pub fn operands<'a>(mut arguments: &'a [String], valued: &str) -> &'a [String] {
    while let [option, rest @ ..] = arguments
        && option.starts_with('-')
    {
        if option == "--" {
            return rest;
        }
        arguments = if valued.split(' ').any(|name| name == option) { after_first(rest) } else { rest };
    }
    arguments
}

fn after_first(words: &[String]) -> &[String] {
    words.get(1..).unwrap_or_default()
}

/// `None` if `words` is no wrapper, or runs nothing.
pub fn unwrap(words: &[String]) -> Option<(Manner, Inner<'_>)> {
    let (program, arguments) = words.split_first()?;
    let first = arguments.first().map_or("", String::as_str);
    let past = |valued| operands(arguments, valued);
    let (manner, inner) = match program_name(program) {
        "sh" | "bash" | "zsh" | "dash" | "ksh" | "ash" => return Some((Manner::Plain, shell(arguments)?)),
        "eval" => return Some((Manner::Plain, Inner::Script(arguments.join(" ")))),
        "ssh" => return ssh(arguments),
        "command" if matches!(first, "-v" | "-V") => return None,
        "command" | "builtin" | "nohup" | "busybox" | "unbuffer" | "chronic" => (Manner::Plain, past("")),
        "exec" => (Manner::Plain, past("-a")),
        "time" => (Manner::Plain, past("-f -o")),
        "nice" | "ionice" => (Manner::Plain, past("-n -c")),
        "stdbuf" => (Manner::Plain, past("-i -o -e")),
        "caffeinate" => (Manner::Plain, past("-t -w")),
        "npx" | "bunx" => (Manner::Plain, past("-p --package")),
        "uv" | "poetry" if first == "run" => (Manner::Plain, operands(&arguments[1..], "--with --python")),
        "env" => (Manner::Plain, without_assignments(past("-u -C --unset --chdir"))),
        "sudo" | "doas" if first == "-b" => (Manner::Detached, past("-u -g")),
        "sudo" | "doas" => (Manner::Plain, without_assignments(past("-u -g -p -C -D"))),
        "setsid" if matches!(first, "-f" | "--fork") => (Manner::Detached, past("")),
        "setsid" => (Manner::Plain, past("")),
        "flock" => (Manner::Plain, after_first(past("-w -E --timeout"))),
        "xargs" => (Manner::PerItem, past("-I -n -P -L -d -a -s -E")),
        "timeout" | "gtimeout" => {
            let (limit, command) = past("-s -k --signal --kill-after").split_first()?;
            match duration(limit) {
                Some(Span::ZERO) => (Manner::Plain, command),
                limit => (Manner::Limited(limit), command),
            }
        }
        "tokenstile" if first == "heavy" => (Manner::Queued, operands(&arguments[1..], "--timeout")),
        "docker" | "podman" | "docker-compose" if matches!(first, "exec" | "compose") => {
            let command = if first == "compose" { operands(&arguments[1..], "-f -p") } else { arguments };
            let (_, rest) = command.split_first().filter(|(verb, _)| *verb == "exec")?;
            let target = operands(rest, "-e -u -w --env --user --workdir");
            let options = &arguments[..arguments.len() - target.len()];
            let detached = options.iter().any(|option| option == "--detach" || has_flag(option, 'd'));
            (if detached { Manner::Detached } else { Manner::Remote }, after_first(target))
        }
        "kubectl" if first == "exec" => {
            (Manner::Remote, &arguments[arguments.iter().position(|word| word == "--")? + 1..])
        }
        _ => return None,
    };
    (!inner.is_empty()).then_some((manner, Inner::Words(inner)))
}

/// Whether `word` is a run of short options, such as `-lc`, with `letter` among them.
pub fn has_flag(word: &str, letter: char) -> bool {
    word.strip_prefix('-').is_some_and(|letters| {
        letters.contains(letter) && letters.bytes().all(|it| it.is_ascii_alphanumeric())
    })
}

fn without_assignments(words: &[String]) -> &[String] {
    &words[words.iter().take_while(|word| word.contains('=')).count()..]
}

fn shell(arguments: &[String]) -> Option<Inner<'_>> {
    let rest = operands(arguments, "-o -O -eo -euo -euxo");
    let given = |letter| arguments[..arguments.len() - rest.len()].iter().any(|word| has_flag(word, letter));
    match rest.first() {
        _ if given('n') => None,
        Some(script) if given('c') => Some(Inner::Script(script.clone())),
        Some(_) if !given('s') => None,
        _ => Some(Inner::Input),
    }
}

fn ssh(arguments: &[String]) -> Option<(Manner, Inner<'_>)> {
    const VALUED: &str = "-b -c -D -E -F -i -J -L -l -o -p -R -S -W";
    let command = operands(after_first(operands(arguments, VALUED)), VALUED);
    let detached = arguments[..arguments.len() - command.len()].iter().any(|option| has_flag(option, 'f'));
    (!detached && !command.is_empty()).then(|| (Manner::Remote, Inner::Script(command.join(" "))))
}
