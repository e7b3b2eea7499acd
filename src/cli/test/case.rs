//! Runs one case, on an engine and a store of its own.

use std::ops::Range;

use super::diff::{Diff, diff};
use super::script::{Action, Case, Script, Step};
use crate::app::unknown_projection;
use crate::cli::scratch::Scratch;
use crate::cli::warnings;
use crate::time::Timestamp;
use crate::value::Map;
use crate::{App, ChangeKind, Error, Item, Result, Text};

/// The clock of a case that has no `now`: the start of the year 2000. The system's would make a test age.
const START: Timestamp = Timestamp::constant(946_684_800, 0);

pub(super) struct Failure {
    pub line: usize,
    pub view: Option<Text>,
    pub message: String,
    pub diff: Diff,
    /// What `--update` writes to mend it, and over which bytes.
    pub update: Option<(Range<usize>, String)>,
}

struct Run {
    scratch: Scratch,
    keys: Map<Text, Vec<Text>>,
    now: Timestamp,
    sequence: u64,
    /// The rejections that no step has said that it expects.
    rejections: Vec<Failure>,
    failures: Vec<Failure>,
}

impl Failure {
    fn new(line: usize, view: Option<&str>, message: String) -> Self {
        Self { line, view: view.map(Into::into), message, diff: Diff::default(), update: None }
    }
}

/// Gives its failures, and hints at what may be wrong with the views. An error means that the case cannot run.
pub(super) async fn run(app: App, script: &Script, case: &Case) -> Result<(Vec<Failure>, Vec<String>)> {
    let steps = || script.setup.iter().chain(&case.steps);
    let now = steps().find_map(|step| if let Action::Now(now) = step.action { Some(now) } else { None });
    let now = now.unwrap_or(START);
    let scratch = Scratch::start(app, &[], Some(now)).await?;
    scratch.engine.advance_clock(now).await?;
    let mut run =
        Run { scratch, keys: Map::default(), now, sequence: 0, rejections: Vec::new(), failures: Vec::new() };
    for step in steps() {
        run.take(step).await?;
    }
    if !case.steps.iter().any(|step| matches!(step.action, Action::Expect { .. } | Action::Rejected { .. })) {
        run.expect_something(case).await?;
    }
    run.failures.append(&mut run.rejections);
    run.failures.sort_by_key(|failure| failure.line);
    let hints = warnings::of_the_items(&run.scratch.engine).map(|(view, hint)| format!("`{view}`: {hint}"));
    Ok((run.failures, hints.collect()))
}

fn written(lines: &[impl std::fmt::Display]) -> String {
    lines.iter().map(|line| format!("\n{line}")).collect()
}

impl Run {
    async fn take(&mut self, Step { line, action }: &Step) -> Result<()> {
        let at = |line: usize| move |error: Error| error.context(format_args!("line {line}"));
        match action {
            Action::Key { table, names } => drop(self.keys.insert(table.clone(), names.clone())),
            Action::Change { kind, table, items } => {
                self.scratch.check_table(table).map_err(at(*line))?;
                for (line, item) in items {
                    self.change(*line, table, *kind, item).await.map_err(at(*line))?;
                }
            }
            Action::Now(now) if *now < self.now => {
                return Err(at(*line)(Error::input("the clock never goes back")));
            }
            Action::Now(now) => {
                self.now = *now;
                self.scratch.engine.advance_clock(*now).await?;
            }
            Action::Rejected { view, reason } => {
                self.check_view(view).map_err(at(*line))?;
                let is_meant =
                    |found: &Failure| found.view.as_ref() == Some(view) && found.message.contains(reason);
                match self.rejections.iter().rposition(is_meant) {
                    Some(index) => drop(self.rejections.remove(index)),
                    None => self.failures.push(Failure::new(
                        *line,
                        Some(view),
                        format!("`{view}` has made no such rejection"),
                    )),
                }
            }
            Action::Expect { view, rows, place, comments } => {
                self.check_view(view).map_err(at(*line))?;
                self.expect(*line, view, rows, (place, comments)).await?;
            }
        }
        Ok(())
    }

    fn check_view(&self, view: &str) -> Result<()> {
        let app = &self.scratch.engine.app;
        app.names().find(|name| *name == view).map(drop).ok_or_else(|| unknown_projection(view, app.names()))
    }

    /// Each change is a batch of its own, so that an edit really takes back what the item gave before.
    async fn change(&mut self, line: usize, table: &str, kind: ChangeKind, item: &Item) -> Result<()> {
        let key = self.keys.get(table).cloned().or_else(|| self.scratch.declared_key(table)).ok_or_else(|| {
            Error::input(format_args!(
                "the key of `{table}` is not known; put a line such as `key {table} pk sk` before this, or give the table a PRIMARY KEY in the SQL"
            ))
        })?;
        self.sequence += 1;
        let change =
            self.scratch.change((table, &key), (kind, item.clone()), (self.sequence, Some(self.now)))?;
        let (keys, report) = (change.keys.to_string(), self.scratch.engine.apply(change).await);
        for verdict in report.verdicts() {
            if let Some((_, reason)) = verdict.outcome.problem() {
                let subject = if verdict.input.is_some() { &keys } else { verdict.subject };
                let message =
                    format!("`{}` rejects {subject}: {reason}", verdict.projection.unwrap_or_default());
                self.rejections.push(Failure::new(line, verdict.projection, message));
            }
        }
        Ok(())
    }

    async fn expect(
        &mut self,
        line: usize,
        view: &str,
        expected: &[Item],
        (place, comments): (&Range<usize>, &[String]),
    ) -> Result<()> {
        let engine = &self.scratch.engine;
        let (found, definition) = (engine.rows(view).await?, engine.registry.definition(view).await?);
        self.failures.extend(diff(expected, &found, &definition).map(|diff| Failure {
            diff,
            update: Some((place.clone(), written(comments) + &written(&found))),
            ..Failure::new(line, Some(view), format!("the rows of `{view}` differ"))
        }));
        Ok(())
    }

    /// A case that checks nothing would always pass.
    async fn expect_something(&mut self, case: &Case) -> Result<()> {
        let (engine, mut steps) = (&self.scratch.engine, String::new());
        for view in engine.app.names() {
            steps += &format!("\nexpect {view}{}", written(&engine.rows(view).await?));
        }
        let message =
            "the case expects nothing; add `expect VIEW` and its rows, or run `rowfold test --update`";
        self.failures.push(Failure {
            update: Some((case.end..case.end, steps)),
            ..Failure::new(case.line, None, message.into())
        });
        Ok(())
    }
}
