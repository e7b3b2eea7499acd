//! `test`: runs the views over the items in test files, and compares their rows. It needs no store and no AWS.

mod case;
mod diff;
mod script;

use std::path::{Path, PathBuf};
use std::time::Instant;

use case::Failure;

use super::Exit;
use super::output::{counted, escape, load, save};
use super::price::decimal;
use super::session::Session;
use crate::{App, Error, Item, Result, Value, feed};

const EXTENSION: &str = "test";

/// One case that has run.
struct Ran {
    file: String,
    line: usize,
    name: String,
    failures: Vec<Failure>,
    hints: Vec<String>,
    is_updated: bool,
}

pub(super) async fn run(session: &Session, paths: Vec<PathBuf>, update: bool) -> Result<Exit> {
    let (started, mut all) = (Instant::now(), Vec::new());
    session.with_views(App::new())?;
    for file in files(session, paths)? {
        let in_file = |error: Error| error.context(file.display());
        all.extend(run_file(session, &file, update).await.map_err(in_file)?);
    }
    let count = |is_counted: fn(&Ran) -> bool| all.iter().filter(|ran| is_counted(ran)).count() as u64;
    let (failed, updated) = (count(|ran| !ran.failures.is_empty()), count(|ran| ran.is_updated));
    let (passed, seconds) = (all.len() as u64 - failed, started.elapsed().as_secs_f64());
    if session.options.json {
        let counts = Item::new().with("passed", passed).with("failed", failed).with("updated", updated);
        session.out.line(
            counts.with("cases", Vec::from_iter(all.iter().map(to_value))).with("seconds", decimal(seconds)),
        );
    } else {
        all.iter().for_each(|ran| print(session, ran));
        let updated = if update { format!(", {updated} updated") } else { String::new() };
        let cases = counted(all.len() as u64, "case");
        session.out.line(format_args!(
            "\n{cases} in {:.0} ms: {passed} passed, {failed} failed{updated}",
            seconds * 1000.0
        ));
    }
    Ok(Exit::failed_if(failed > 0))
}

/// By default, those in the folder of the views file, and at any depth in `tests` there.
fn files(session: &Session, mut paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if paths.is_empty() {
        let folder = session.views_file().parent().map(Path::to_path_buf).unwrap_or_default();
        let entries = Path::new(".").join(&folder).read_dir().map_err(Error::input)?;
        paths = entries.flatten().map(|entry| folder.join(entry.file_name())).collect();
        paths.retain(|path| if path.is_dir() { path.ends_with("tests") } else { is_a_test(path) });
        paths.sort();
    }
    let mut files = Vec::new();
    for path in paths {
        let mut found = Vec::new();
        feed::files::collect(&path, 0, &mut found)
            .map_err(|error| Error::input(error).context(path.display()))?;
        files.extend(found.into_iter().filter(|file| *file == path || is_a_test(file)));
    }
    if files.is_empty() {
        return Err(Error::misuse(format_args!(
            "found no file whose name ends in .{EXTENSION}; `rowfold init --starter` writes an example"
        )));
    }
    Ok(files)
}

/// Editors keep their own copies under names that start with a dot.
fn is_a_test(file: &Path) -> bool {
    let is_hidden = file.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    !is_hidden && file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(EXTENSION))
}

async fn run_file(session: &Session, file: &Path, update: bool) -> Result<Vec<Ran>> {
    let text = load(file).map_err(Error::input)?;
    let (script, mut all, mut updates) = (script::parse(&text)?, Vec::new(), Vec::new());
    if script.cases.is_empty() {
        return Err(Error::input("it has no case; start one with `test` and its name"));
    }
    for case in &script.cases {
        let (mut failures, hints) = case::run(session.with_views(App::new())?, &script, case).await?;
        let before = updates.len();
        updates.extend(
            failures
                .extract_if(.., |failure| update && failure.update.is_some())
                .filter_map(|failure| failure.update),
        );
        let (file, name) = (file.display().to_string(), case.name.clone());
        all.push(Ran { file, line: case.line, name, failures, hints, is_updated: updates.len() > before });
    }
    if !updates.is_empty() {
        let (mut updated, mut done) = (String::new(), 0);
        for (place, rows) in updates {
            updated += &text[done..place.start];
            updated += &if text.contains("\r\n") { rows.replace('\n', "\r\n") } else { rows };
            done = place.end;
        }
        save(file, &(updated + &text[done..]))?;
    }
    Ok(all)
}

fn to_value(Ran { file, line, name, failures, hints, is_updated }: &Ran) -> Value {
    let rows = |rows: &[Item]| Vec::from_iter(rows.iter().cloned().map(Value::from));
    let failure = |Failure { line, view, message, diff, .. }: &Failure| {
        let item = Item::new().with("line", *line as u64).with("view", view.clone()).with("message", message);
        Value::from(item.with("missing", rows(&diff.missing)).with("unexpected", rows(&diff.unexpected)))
    };
    let item = Item::new().with("file", file).with("line", *line as u64).with("name", name);
    item.with("passed", failures.is_empty())
        .with("updated", *is_updated)
        .with("failures", Vec::from_iter(failures.iter().map(failure)))
        .with("hints", Vec::from_iter(hints.iter().map(Value::from)))
        .into()
}

fn print(session: &Session, Ran { file, line, name, failures, hints, is_updated }: &Ran) {
    let say = |text: String| session.out.line(escape(&text));
    let outcome = match (failures.is_empty(), is_updated) {
        (false, _) => "FAILED",
        (true, true) => "updated",
        (true, false) => "ok",
    };
    say(format!("{outcome:7} {file}:{line}  {name}"));
    for Failure { line, message, diff, .. } in failures {
        say(format!("  {file}:{line}: {message}"));
        diff.missing.iter().for_each(|row| say(format!("  - expected {row}")));
        diff.unexpected.iter().for_each(|row| say(format!("  + found    {row}")));
    }
    // `--update` would otherwise make the rows of a misspelt view the expected ones without a word.
    hints.iter().filter(|_| outcome != "ok").for_each(|hint| say(format!("  hint: {hint}")));
}
