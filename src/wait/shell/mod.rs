//! What a shell command would run, as a small tree. Nothing here knows what a wait is.

mod limits;
mod lower;
mod rounds;
mod word;
mod wrapper;

pub use limits::LONGEST_COMMAND;
pub use wrapper::{has_flag, operands, program_name};

use crate::clock::Span;

#[derive(Clone, Debug)]
pub enum Step {
    /// A program and its arguments, unquoted. An expansion whose value is unknown stays as typed.
    Run(Vec<String>),
    /// Output redirected into this file.
    Write(String),
    Sequence(Vec<Step>),
    Pipeline(Vec<Step>),
    /// The arms of an `if` or a `case`.
    OneOf(Vec<Step>),
    Background(Box<Step>),
    /// On another machine or in a container.
    Remote(Box<Step>),
    /// Under `timeout`, whose limit may be unknown.
    Limited(Option<Span>, Box<Step>),
    Loop(Box<Loop>),
}

#[derive(Clone, Debug)]
pub struct Loop {
    pub rounds: Rounds,
    /// The variable that tells one round from the next.
    pub variable: Option<String>,
    pub test: Step,
    pub body: Step,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rounds {
    Forever,
    /// Until its test changes.
    Tested,
    Counted(Option<u64>),
    /// Once for each of any number of files, lines or words.
    PerItem,
}

impl Step {
    const NOTHING: Self = Self::Sequence(Vec::new());

    /// `None` if the command does not parse or is past the parser's limits.
    pub fn parse(command: &str) -> Option<Self> {
        lower::script(command)
    }

    pub fn children(&self) -> Vec<&Self> {
        match self {
            Self::Run(_) | Self::Write(_) => Vec::new(),
            Self::Sequence(steps) | Self::Pipeline(steps) | Self::OneOf(steps) => steps.iter().collect(),
            Self::Background(step) | Self::Remote(step) | Self::Limited(_, step) => vec![step],
            Self::Loop(repeat) => vec![&repeat.test, &repeat.body],
        }
    }

    pub fn any(&self, wanted: &impl Fn(&Self) -> bool) -> bool {
        wanted(self) || self.children().into_iter().any(|child| child.any(wanted))
    }

    /// Whether some program passes `wanted`, which is given its name and its arguments.
    pub fn runs(&self, wanted: impl Fn(&str, &[String]) -> bool) -> bool {
        self.any(&|step| matches!(step, Self::Run(words) if wanted(program_name(&words[0]), &words[1..])))
    }

    /// Each program run on this machine, in the order written.
    pub fn invocations(&self) -> Vec<Vec<String>> {
        match self {
            Self::Run(words) => vec![words.clone()],
            Self::Remote(_) => Vec::new(),
            _ => self.children().into_iter().flat_map(Self::invocations).collect(),
        }
    }
}

/// A length of time as `sleep` and `timeout` read it: `30`, `0.5`, `1m`, `infinity`.
pub fn duration(word: &str) -> Option<Span> {
    let units = [('s', 1.0), ('m', 60.0), ('h', 3_600.0), ('d', 86_400.0)];
    let with_unit = units.iter().find_map(|(unit, seconds)| Some((word.strip_suffix(*unit)?, *seconds)));
    let (number, seconds) = with_unit.unwrap_or((word, 1.0));
    let number: f64 = number.parse().ok().filter(|number| *number >= 0.0)?;
    Some(Span((number * seconds * 1_000.0) as u64))
}
