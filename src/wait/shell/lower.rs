//! From brush-parser's syntax tree to [`Step`], following variables, functions and wrappers.

use std::collections::BTreeMap;

use brush_parser::ast::{
    self, CommandPrefixOrSuffixItem as Item, CompoundCommand, ExtendedTestExpr, IoFileRedirectKind,
    IoFileRedirectTarget, IoRedirect,
};

use super::word::{self, LONGEST_VALUE, Variables};
use super::wrapper::{self, Inner, Manner};
use super::{LONGEST_COMMAND, Loop, Rounds, Step, limits, rounds};

/// Scripts within scripts, wrappers and blocks, all told.
const DEEPEST: usize = 40;

pub fn script(source: &str) -> Option<Step> {
    let mut scope = Scope { room: 4 * LONGEST_COMMAND, ..Scope::default() };
    let step = scope.script(source)?;
    (scope.room > 0).then_some(step)
}

#[derive(Default)]
struct Scope {
    variables: Variables,
    /// Variables that arithmetic has stepped, each with the number it held before.
    counters: BTreeMap<String, u64>,
    /// The mean value of each `$name` that a loop takes through a list of numbers.
    means: BTreeMap<String, f64>,
    /// After `set -e`, any failure ends a loop.
    exits_on_error: bool,
    functions: BTreeMap<String, ast::CompoundCommand>,
    depth: usize,
    /// Bytes left to spend, since functions and variables can multiply a short text. Zero gives up.
    room: usize,
}

impl Scope {
    fn spend(&mut self, bytes: usize) -> bool {
        self.room = self.room.saturating_sub(bytes + 1);
        self.room > 0
    }

    fn nested(&mut self, lower: impl FnOnce(&mut Self) -> Step) -> Step {
        if self.depth == DEEPEST {
            self.room = 0;
        }
        if !self.spend(16) {
            return Step::NOTHING;
        }
        self.depth += 1;
        let step = lower(self);
        self.depth -= 1;
        step
    }

    fn script(&mut self, source: &str) -> Option<Step> {
        let program = self.spend(source.len()).then(|| limits::parse(source))??;
        Some(Step::Sequence(program.complete_commands.iter().map(|list| self.list(list)).collect()))
    }

    fn inner_script(&mut self, source: &str) -> Step {
        self.nested(|scope| scope.script(source).unwrap_or(Step::NOTHING))
    }

    fn list(&mut self, list: &ast::CompoundList) -> Step {
        let mut steps = Vec::new();
        for ast::CompoundListItem(chain, separator) in &list.0 {
            let pipelines = chain.iter().map(|(_, pipeline)| match &pipeline.seq[..] {
                [only] => self.command(only),
                stages => Step::Pipeline(stages.iter().map(|stage| self.command(stage)).collect()),
            });
            match separator {
                ast::SeparatorOperator::Sequence => steps.extend(pipelines),
                ast::SeparatorOperator::Async => {
                    steps.push(Step::Background(Box::new(Step::Sequence(pipelines.collect()))));
                }
            }
        }
        Step::Sequence(steps)
    }

    fn command(&mut self, command: &ast::Command) -> Step {
        let mut parts = Parts::default();
        if !self.spend(0) {
            return Step::NOTHING;
        }
        match command {
            ast::Command::Simple(simple) => self.simple(simple, &mut parts),
            ast::Command::Compound(compound, redirects) => {
                redirects.iter().flat_map(|list| &list.0).for_each(|it| self.redirect(it, &mut parts));
                parts.steps.push(self.nested(|scope| scope.compound(compound)));
            }
            ast::Command::Function(function) => {
                self.spend(function.to_string().len());
                self.functions.insert(function.fname.value.clone(), function.body.0.clone());
            }
            ast::Command::ExtendedTest(test, _) => {
                parts.words.push("[[".into());
                self.extended_test(&test.expr, &mut parts);
            }
        }
        let run = (!parts.words.is_empty()).then(|| self.run(&parts.words, parts.input.as_deref()));
        match (parts.fed_by, run) {
            (None, Some(run)) if parts.steps.is_empty() => return run,
            (Some(source), Some(run)) => parts.steps.push(Step::Pipeline(vec![source, run])),
            (Some(source), None) => return Step::Pipeline(vec![source, Step::Sequence(parts.steps)]),
            (None, run) => parts.steps.extend(run),
        }
        Step::Sequence(parts.steps)
    }

    fn simple(&mut self, simple: &ast::SimpleCommand, parts: &mut Parts) {
        simple.prefix.iter().flat_map(|prefix| &prefix.0).for_each(|item| self.item(item, parts));
        simple.word_or_name.iter().for_each(|name| self.argument(name, parts));
        simple.suffix.iter().flat_map(|suffix| &suffix.0).for_each(|item| self.item(item, parts));
    }

    fn item(&mut self, item: &Item, parts: &mut Parts) {
        let declares = |program: &String| matches!(&**program, "export" | "local" | "declare" | "readonly");
        match item {
            Item::AssignmentWord(_, word) if parts.words.first().is_none_or(declares) => {
                let assignment = self.expand(word, parts);
                let Some((name, value)) = assignment.split_once('=') else { return };
                match word.value.split_once("$((") {
                    Some((_, sum)) if sum.trim_start_matches([' ', '$']).starts_with(name) => {
                        self.count_with(name)
                    }
                    _ => self.assign(name, value),
                }
            }
            Item::Word(word) | Item::AssignmentWord(_, word) => self.argument(word, parts),
            Item::IoRedirect(redirect) => self.redirect(redirect, parts),
            Item::ProcessSubstitution(_, subshell) => self.feed(subshell, parts),
        }
    }

    fn assign(&mut self, name: &str, value: &str) {
        self.variables.remove(name);
        if value.len() <= LONGEST_VALUE {
            self.variables.insert(name.to_owned(), value.to_owned());
        }
    }

    fn count_with(&mut self, name: &str) {
        let first = self.variables.get(name).and_then(|value| value.parse().ok());
        self.counters.insert(name.to_owned(), first.or(self.counters.get(name).copied()).unwrap_or(0));
        self.variables.remove(name);
    }

    fn redirect(&mut self, redirect: &IoRedirect, parts: &mut Parts) {
        match redirect {
            IoRedirect::File(_, _, IoFileRedirectTarget::ProcessSubstitution(_, subshell)) => {
                self.feed(subshell, parts);
            }
            IoRedirect::File(_, IoFileRedirectKind::Read, _) => {}
            IoRedirect::File(_, _, IoFileRedirectTarget::Filename(target))
            | IoRedirect::OutputAndError(target, _) => {
                let file = self.expand(target, parts);
                parts.steps.extend((file != "/dev/null").then_some(Step::Write(file)));
            }
            IoRedirect::File(..) => {}
            IoRedirect::HereDocument(_, heredoc) => {
                parts.input = self.spend(heredoc.doc.value.len()).then(|| heredoc.doc.value.clone());
            }
            IoRedirect::HereString(_, word) => parts.input = Some(self.expand(word, parts)),
        }
    }

    fn feed(&mut self, subshell: &ast::SubshellCommand, parts: &mut Parts) {
        let source = self.nested(|scope| scope.list(&subshell.list));
        parts.steps.extend(parts.fed_by.replace(source));
    }

    fn extended_test(&mut self, test: &ExtendedTestExpr, parts: &mut Parts) {
        match test {
            ExtendedTestExpr::And(left, right) | ExtendedTestExpr::Or(left, right) => {
                self.extended_test(left, parts);
                parts.steps.push(Step::Run(vec!["[[".into()]));
                self.extended_test(right, parts);
            }
            ExtendedTestExpr::Not(inner) | ExtendedTestExpr::Parenthesized(inner) => {
                self.extended_test(inner, parts);
            }
            ExtendedTestExpr::UnaryTest(predicate, operand) => {
                parts.words.push(predicate.to_string());
                self.argument(operand, parts);
            }
            ExtendedTestExpr::BinaryTest(predicate, left, right) => {
                self.argument(left, parts);
                parts.words.push(predicate.to_string());
                self.argument(right, parts);
            }
        }
    }

    fn argument(&mut self, word: &ast::Word, parts: &mut Parts) {
        let text = self.expand(word, parts);
        parts.words.push(text);
    }

    fn expand(&mut self, word: &ast::Word, parts: &mut Parts) -> String {
        if !self.spend(word.value.len()) {
            return String::new();
        }
        let expanded = word::expand(&word.value, &self.variables);
        self.spend(expanded.text.len().saturating_sub(word.value.len()));
        parts.steps.extend(expanded.substitutions.iter().map(|source| self.inner_script(source)));
        expanded.text
    }

    fn run(&mut self, words: &[String], input: Option<&str>) -> Step {
        match words {
            [set, options, ..] if set == "set" => self.exits_on_error |= wrapper::has_flag(options, 'e'),
            [sleep, length] if sleep == "sleep" && self.means.contains_key(length) => {
                return Step::Run(vec![sleep.clone(), self.means[length].to_string()]);
            }
            _ => {}
        }
        // Taken out while it runs, which also ends recursion.
        if let Some((name, body)) = self.functions.remove_entry(&words[0]) {
            for (position, argument) in words.iter().enumerate().skip(1) {
                self.assign(&position.to_string(), argument);
            }
            let step = self.nested(|scope| scope.compound(&body));
            self.functions.insert(name, body);
            return step;
        }
        let Some((manner, inner)) = wrapper::unwrap(words) else { return Step::Run(words.to_vec()) };
        let step = match inner {
            Inner::Words(words) => self.nested(|scope| scope.run(words, input)),
            Inner::Script(source) => self.inner_script(&source),
            Inner::Input => input.map_or_else(|| Step::Run(words.to_vec()), |it| self.inner_script(it)),
        };
        match manner {
            Manner::Plain => step,
            Manner::Queued => Step::Sequence(vec![Step::Run(words[..2].to_vec()), step]),
            Manner::Limited(limit) => Step::Limited(limit, Box::new(step)),
            Manner::Detached => Step::Background(Box::new(step)),
            Manner::Remote => Step::Remote(Box::new(step)),
            Manner::PerItem => repeat(Rounds::PerItem, None, Step::NOTHING, step),
        }
    }

    fn compound(&mut self, compound: &CompoundCommand) -> Step {
        match compound {
            CompoundCommand::BraceGroup(ast::BraceGroupCommand { list, .. })
            | CompoundCommand::Subshell(ast::SubshellCommand { list, .. }) => self.list(list),
            CompoundCommand::Coprocess(coprocess) => {
                Step::Background(Box::new(self.command(&coprocess.body)))
            }
            CompoundCommand::Arithmetic(arithmetic) => {
                let expression = arithmetic.expr.value.trim();
                self.spend(expression.len());
                if let Some((name, _)) = expression.split_once(['+', '-']) {
                    self.count_with(name.trim());
                }
                Step::Run(vec!["((".into(), expression.into()])
            }
            CompoundCommand::IfClause(clause) => {
                let mut steps = vec![self.list(&clause.condition)];
                let mut arms = vec![self.list(&clause.then)];
                for arm in clause.elses.iter().flatten() {
                    steps.extend(arm.condition.iter().map(|test| self.list(test)));
                    arms.push(self.list(&arm.body));
                }
                steps.push(Step::OneOf(arms));
                Step::Sequence(steps)
            }
            CompoundCommand::CaseClause(clause) => {
                let mut parts = Parts::default();
                self.expand(&clause.value, &mut parts);
                let arms = clause.cases.iter().filter_map(|case| case.cmd.as_ref());
                parts.steps.push(Step::OneOf(arms.map(|arm| self.list(arm)).collect()));
                Step::Sequence(parts.steps)
            }
            CompoundCommand::ForClause(clause) => {
                let mut parts = Parts::default();
                clause.values.iter().flatten().for_each(|value| self.argument(value, &mut parts));
                self.variables.remove(&clause.variable_name);
                let typed = format!("${}", clause.variable_name);
                match rounds::mean(&parts.words) {
                    Some(mean) => self.means.insert(typed, mean),
                    None => self.means.remove(&typed),
                };
                let (name, body) = (Some(clause.variable_name.clone()), self.list(&clause.body.list));
                parts.steps.push(repeat(rounds::of_words(&parts.words), name, Step::NOTHING, body));
                Step::Sequence(parts.steps)
            }
            CompoundCommand::ArithmeticForClause(clause) => {
                let test = clause.condition.as_ref().map_or("", |test| test.value.trim());
                let (name, limit) = rounds::counter(test).unzip();
                let rounds = if test.is_empty() { Rounds::Forever } else { Rounds::Counted(limit.flatten()) };
                repeat(rounds, name, Step::NOTHING, self.list(&clause.body.list))
            }
            CompoundCommand::WhileClause(clause) => self.tested_loop(clause, false),
            CompoundCommand::UntilClause(clause) => self.tested_loop(clause, true),
        }
    }

    fn tested_loop(&mut self, clause: &ast::WhileOrUntilClauseCommand, until: bool) -> Step {
        // The body comes first, since what it counts has no one value in the test.
        let body = self.list(&clause.1.list);
        let test = self.list(&clause.0);
        let until = until != clause.0.0.first().is_some_and(|item| item.0.first.bang);
        match rounds::of_test(&test, until, |name| self.counters.get(name).copied()) {
            (Rounds::Forever, _) if self.exits_on_error => repeat(Rounds::Tested, None, test, body),
            // Once more, so that the counter shows where it is used.
            (rounds, Some(counter)) => repeat(rounds, Some(counter), test, self.list(&clause.1.list)),
            (rounds, None) => repeat(rounds, None, test, body),
        }
    }
}

/// One command, as its pieces are gathered.
#[derive(Default)]
struct Parts {
    words: Vec<String>,
    /// What runs before it, such as the substitutions in its words.
    steps: Vec<Step>,
    /// The `<(…)` that it reads.
    fed_by: Option<Step>,
    /// Its heredoc.
    input: Option<String>,
}

fn repeat(rounds: Rounds, variable: Option<String>, test: Step, body: Step) -> Step {
    Step::Loop(Box::new(Loop { rounds, variable, test, body }))
}
