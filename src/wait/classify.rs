//! Whether a shell command waits, and for what.

use super::programs::{self, Waiting};
use super::shell::{LONGEST_COMMAND, Loop, Rounds, Step, program_name};
use crate::clock::Span;

/// Anything shorter costs less than the model call that would replace it.
pub const SHORTEST_WAIT: Span = Span::seconds(10);
/// Stands in for a pause whose length is in a variable.
const UNKNOWN_PAUSE: Span = Span::seconds(1);
const FOREVER: Span = Span(u64::MAX);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    /// Lets this much time pass, whatever happens meanwhile.
    Blind(Span),
    /// Ends when something has happened, or at its limit if it has one.
    Condition(Option<Span>),
    /// Ends only when it is killed.
    Endless,
}

/// The wait that keeps `command` from returning, if it can last [`SHORTEST_WAIT`] or more.
pub fn classify(command: &str) -> Option<Wait> {
    match delay_of(command)? {
        Delay { blind: FOREVER, .. } => Some(Wait::Endless),
        Delay { blind, watching, .. } if watching >= SHORTEST_WAIT => {
            Some(Wait::Condition(Some(sum(blind, watching)).filter(|limit| *limit < FOREVER)))
        }
        Delay { blind, .. } => (blind >= SHORTEST_WAIT).then_some(Wait::Blind(blind)),
    }
}

/// Whether `command` waits in the foreground at all, however briefly.
pub fn pauses(command: &str) -> bool {
    delay_of(command).is_some_and(|delay| delay.pauses)
}

fn delay_of(command: &str) -> Option<Delay> {
    let is_candidate = command.len() <= LONGEST_COMMAND && programs::may_wait(command);
    Some(delay(&is_candidate.then(|| Step::parse(command))??))
}

/// Whether `command` neither reads anything nor lets time pass, so that repeating it waits for nothing.
pub fn is_inert(command: &str) -> bool {
    let is_inert = |program: &str| program == "cd" || program != "sleep" && programs::is_filler(program);
    Step::parse(command).is_some_and(|step| !step.runs(|program, _| !is_inert(program)))
}

/// Whether `command` changes nothing, and at most pauses and reports.
pub fn only_looks(command: &str) -> bool {
    Step::parse(command).is_some_and(|step| changes_nothing(&step))
}

/// The longest that a step can spend waiting.
#[derive(Clone, Copy, Default)]
struct Delay {
    blind: Span,
    /// Time that ends early when something happens.
    watching: Span,
    pauses: bool,
}

impl Delay {
    fn blind(length: Span) -> Self {
        Self { blind: length, pauses: true, ..Self::default() }
    }

    fn watching(limit: Span) -> Self {
        Self { watching: limit, pauses: true, ..Self::default() }
    }

    fn combine(self, other: Self, join: fn(Span, Span) -> Span) -> Self {
        Self {
            blind: join(self.blind, other.blind),
            watching: join(self.watching, other.watching),
            pauses: self.pauses || other.pauses,
        }
    }
}

fn sum(a: Span, b: Span) -> Span {
    Span(a.0.saturating_add(b.0))
}

fn delay(step: &Step) -> Delay {
    match step {
        Step::Run(words) => match programs::waiting(program_name(&words[0]), &words[1..]) {
            Some(Waiting::Sleeps(length)) => Delay::blind(length.unwrap_or(UNKNOWN_PAUSE)),
            Some(Waiting::Follows) => Delay::blind(FOREVER),
            Some(Waiting::Blocks) => Delay::watching(FOREVER),
            None => Delay::default(),
        },
        Step::Write(_) | Step::Background(_) => Delay::default(),
        Step::Remote(inner) => delay(inner),
        Step::Sequence(steps) => of_sequence(steps),
        Step::OneOf(arms) => {
            arms.iter().fold(Delay::default(), |most, arm| most.combine(delay(arm), Span::max))
        }
        Step::Pipeline(stages) => of_pipeline(stages),
        Step::Limited(limit, inner) => match (delay(inner), *limit) {
            (Delay { blind, watching, pauses }, Some(limit)) => {
                Delay { blind: blind.min(limit), watching: watching.min(limit), pauses }
            }
            (Delay { blind: FOREVER, .. }, None) => Delay::blind(UNKNOWN_PAUSE),
            (inner, None) => inner,
        },
        Step::Loop(repeat) => of_loop(repeat),
    }
}

/// Background jobs count only where the shell's `wait` brings them back.
fn of_sequence(steps: &[Step]) -> Delay {
    let (mut total, mut jobs) = (Delay::default(), Vec::new());
    let kills = |step: &Step| step.runs(|program, _| program.contains("kill"));
    for (at, step) in steps.iter().enumerate() {
        match step {
            Step::Background(job) => jobs.push(delay(job)),
            // `capture & sleep 20; kill %1` runs a job for a time, which is the work itself.
            Step::Run(words)
                if words[0] == "sleep"
                    && jobs.last().is_some_and(|job| !job.pauses)
                    && steps.get(at + 1).is_some_and(kills) => {}
            Step::Run(words) if words[0] == "wait" => {
                let awaited = match &words[1..] {
                    [] => jobs.drain(..).reduce(|a, b| a.combine(b, Span::max)),
                    [last] if last == "$!" && jobs.len() == 1 => jobs.pop(),
                    _ => None,
                };
                total = total.combine(awaited.unwrap_or_default(), sum);
            }
            _ => {
                if !jobs.is_empty() && kills(step) {
                    jobs.clear();
                }
                total = total.combine(delay(step), sum);
            }
        }
    }
    total
}

fn of_pipeline(stages: &[Step]) -> Delay {
    let follows = |stage: &Step| {
        stage.runs(|program, arguments| {
            matches!(programs::waiting(program, arguments), Some(Waiting::Follows))
        })
    };
    let (mut most, mut is_cut_short) = (Delay::default(), false);
    for stage in stages.iter().rev() {
        let mut own = delay(stage);
        if is_cut_short && (own.blind == FOREVER || follows(stage)) {
            // A follower that was put in the background still feeds the pipe.
            own = Delay::watching(if own.blind == Span::ZERO { FOREVER } else { own.blind });
        }
        if let Step::Limited(Some(limit), _) = stage
            && own.blind == Span::ZERO
            && *limit < SHORTEST_WAIT
        {
            // Whatever feeds this stage is cut off with it.
            return most;
        }
        is_cut_short |= stage.runs(programs::stops_reading);
        most = most.combine(own, Span::max);
    }
    most
}

fn of_loop(repeat: &Loop) -> Delay {
    let Loop { rounds, variable, test, body } = repeat;
    let round = delay(test).combine(delay(body), sum);
    let can_leave = body.runs(|program, _| matches!(program, "break" | "exit" | "return"));
    let is_empty = |program: &str| matches!(program, ":" | "true" | "continue");
    let spins = body.runs(|it, _| is_empty(it)) && !body.runs(|it, _| !is_empty(it)) && changes_nothing(test);
    match *rounds {
        Rounds::PerItem => round,
        _ if round.blind == FOREVER => round,
        Rounds::Tested if round.pauses || spins => Delay::watching(FOREVER),
        _ if !round.pauses => round,
        Rounds::Forever if !can_leave => Delay::blind(FOREVER),
        Rounds::Forever | Rounds::Tested => Delay::watching(FOREVER),
        Rounds::Counted(count) => {
            let length = sum(round.blind, round.watching).0;
            let total = count.map_or(FOREVER, |count| Span(length.saturating_mul(count)));
            // Each round does different work, and the pause only paces it.
            let is_paced = variable.as_ref().is_some_and(|name| body.any(&|step| works_on(name, step)));
            match count {
                _ if is_paced && round.blind < SHORTEST_WAIT => round,
                _ if can_leave || round.watching > Span::ZERO => Delay::watching(total),
                Some(_) => Delay::blind(total),
                None => round,
            }
        }
    }
}

fn works_on(variable: &str, step: &Step) -> bool {
    let mentions = |word: &String| {
        let mut expansions = word.split('$').skip(1).map(|rest| rest.trim_start_matches(['{', '(']));
        let continues_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
        expansions.any(|rest| rest.strip_prefix(variable).is_some_and(|it| !it.starts_with(continues_name)))
    };
    let is_work = |program: &str| !programs::is_filler(program) && !matches!(program, "[" | "[[" | "test");
    match step {
        Step::Write(file) => mentions(file),
        Step::Run(words) => is_work(program_name(&words[0])) && words.iter().any(mentions),
        _ => false,
    }
}

fn changes_nothing(step: &Step) -> bool {
    !step.any(&|step| matches!(step, Step::Write(_)))
        && !step.runs(|program, arguments| !programs::only_looks(program, arguments))
}
