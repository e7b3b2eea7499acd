//! `why`: the items behind a row, or what became of an item.

use std::path::PathBuf;
use std::sync::Arc;

use super::args::Why;
use super::data::Data;
use super::output::{counted, escape, tell};
use super::scratch::Scratch;
use super::session::{Session, warn_unless_live};
use super::{Exit, warnings};
use crate::feed::sample;
use crate::inspect::{
    Behind, Fate, Input, Running, Source, Step, Subject, key_names, resolve_key, why_item, why_row,
};
use crate::projection::is_hidden;
use crate::read::Selection;
use crate::source::SourceTables;
use crate::value::RowKey;
use crate::{App, Engine, Error, Item, Result, Value};

pub(super) async fn run(
    session: &Session,
    app: App,
    Why { name, key, item, table, limit, data }: Why,
) -> Result<Exit> {
    let engine = &if data.is_empty() {
        session.bare_engine(app).await?.into()
    } else {
        over_files(session, app, &data).await?
    };
    engine.registry.definition(&name).await?;
    warn_unless_live(engine, &name).await?;
    let running = &session.running(engine, &name).await?;
    let Some(item) = item else {
        let behind = why_row(running, &name, row_key(engine, running, &name, &key).await?, limit).await?;
        match session.options.json {
            true => session.out.line(behind_item(&behind, "view")),
            false => print_behind(session, &behind),
        }
        if let count @ 1.. = warnings::rejected(engine, &name).await? {
            let (inputs, listing) = (counted(count, "input"), if data.is_empty() { "parked" } else { "dev" });
            tell(
                "note",
                format_args!(
                    "`{name}` has rejected {inputs}, which no row has; `rowfold {listing}` says why"
                ),
            );
        }
        return Ok(Exit::Done);
    };
    let given = sample::item(&item).map_err(|error| error.context("--item"))?;
    let tables = if session.names_tables() && data.is_empty() {
        Some(session.config.source_tables().await?)
    } else {
        None
    };
    let tables = tables.as_ref().map(|tables| tables as &dyn SourceTables);
    let subject = Subject::find(running, &name, (given, table.as_deref()), tables, &|table| {
        engine.router.real_name(table).into()
    })
    .await?;
    let fate = why_item(running, &name, &subject).await?;
    match session.options.json {
        true => session.out.line(fate_item(&name, &subject, &fate)),
        false => print_fate(session, &name, &subject, &fate),
    }
    Ok(Exit::Done)
}

/// The views as they are written, run over these files in memory.
async fn over_files(session: &Session, app: App, paths: &[PathBuf]) -> Result<Arc<Engine>> {
    let data = Data::read(paths).await?;
    let scratch = Scratch::start(session.with_views(app)?, &session.config.sources, None).await?;
    scratch
        .run(&data.inputs(&scratch)?)
        .await?
        .iter()
        .chain(&data.caveat())
        .for_each(|warning| tell("warning", warning));
    Ok(scratch.engine)
}

/// A group that `HAVING` hides has no row, and still has items.
async fn row_key(engine: &Engine, running: &Running, name: &str, texts: &[String]) -> Result<RowKey> {
    let shape = running.stage(name)?.outline.shape();
    let prefix = resolve_key(engine.reader(), (name, Some(&shape)), texts).await?;
    let mut rows = engine.reader().pages(name, Selection::Key(prefix.clone())).await?.take(2).await?;
    match rows.pop() {
        Some((key, _)) if rows.is_empty() => Ok(key),
        Some(_) => Err(Error::misuse(format_args!(
            "several rows fit; the key of `{name}` is {}, so give --key for each of those",
            key_names(&shape)
        ))),
        None => RowKey::new(name, &prefix.values, Some(prefix.partition)),
    }
}

/// `kind` is what the stage's name is listed as.
pub(super) fn behind_item(Behind { stage, row, count, inputs }: &Behind, kind: &str) -> Item {
    let source = |source: &Source| match source {
        Source::Row(behind) => Value::from(behind_item(behind, "stage")),
        Source::Item { table, keys, values } => Item::new()
            .with("table", table.clone())
            .with("keys", keys.clone())
            .with("values", values.clone())
            .into(),
    };
    let input = |Input { gives, from }: &Input| {
        Value::from(
            Item::new().with("gives", gives.clone()).with("from", Vec::from_iter(from.iter().map(source))),
        )
    };
    let item = Item::new().with(kind, stage.clone()).with("row", row.clone()).with("count", *count);
    item.with("inputs", Vec::from_iter(inputs.iter().map(input)))
}

/// As in `status = "OPEN", total = 30`.
fn spelled(values: &Item) -> String {
    let all = Vec::from_iter(values.iter().map(|(name, value)| format!("{name} = {value}")));
    if all.is_empty() { "one input".into() } else { all.join(", ") }
}

fn print_behind(session: &Session, behind @ Behind { stage, row, count, .. }: &Behind) {
    let inputs = counted(*count, "input");
    session.out.line(escape(&match row {
        Some(row) => format!("{stage}: {} ({inputs})", spelled(row)),
        None if *count > 0 => format!("{stage}: the group has {inputs}, and HAVING leaves it without a row"),
        None => {
            format!("{stage} has no such row; `rowfold why {stage} --item JSON` says what became of an item")
        }
    }));
    print_inputs(session, behind, "  ");
}

fn print_inputs(session: &Session, Behind { count, inputs, .. }: &Behind, indent: &str) {
    let line = |text: String| session.out.line(escape(&format!("{indent}{text}")));
    for Input { gives, from } in inputs {
        line(format!("- {}", spelled(gives)));
        for (index, source) in from.iter().enumerate() {
            let word = if index == 0 { "from" } else { " and" };
            match source {
                Source::Item { table, keys, values } if values.is_empty() => {
                    line(format!("    {word} {table} {keys}"))
                }
                Source::Item { table, keys, values } => {
                    line(format!("    {word} {table} {keys}: {}", spelled(values)))
                }
                Source::Row(behind) => {
                    let row = behind.row.as_ref().map(spelled).unwrap_or_default();
                    line(format!("    {word} {}: {row} ({})", behind.stage, counted(behind.count, "input")));
                    print_inputs(session, behind, &format!("{indent}      "));
                }
            }
        }
    }
    if let more @ 1.. = count - inputs.len() as u64 {
        line(format!(
            "and {more} more{}",
            if indent.len() == 2 { "; raise --limit to see them" } else { "" }
        ));
    }
}

fn fate_item(
    name: &str,
    subject: &Subject,
    fate @ Fate { steps, is_stored, is_certain, is_cut_short }: &Fate,
) -> Item {
    let step = |step: &Step| {
        let start = |stage: &str, outcome: &str| Item::new().with("stage", stage).with("outcome", outcome);
        Value::from(match step {
            Step::LeftOut { stage, reason } => start(stage, "left out").with("reason", reason),
            Step::Rejected { stage, reason } => start(stage, "rejected").with("reason", reason),
            Step::Gives { stage, key, gives, row } => start(stage, "gives")
                .with("key", key.clone())
                .with("gives", gives.clone())
                .with("row", row.clone()),
        })
    };
    let item = Item::new()
        .with("view", name)
        .with("table", subject.table.clone())
        .with("keys", subject.keys.clone());
    item.with("is_in_view", is_certain.then(|| rows_reached(name, fate) > 0))
        .with("is_stored", *is_stored)
        .with("is_cut_short", *is_cut_short)
        .with("steps", Vec::from_iter(steps.iter().map(step)))
}

/// A group that `HAVING` hides is no row. An item that the store lacks may yet make one.
fn rows_reached(name: &str, Fate { steps, is_stored, .. }: &Fate) -> usize {
    let keys = steps.iter().filter_map(|step| match step {
        Step::Gives { stage, key, row, .. } if stage == name && (row.is_some() || !is_stored) => {
            Some(Value::from(key.clone()).to_string())
        }
        _ => None,
    });
    std::collections::HashSet::<_>::from_iter(keys).len()
}

fn print_fate(session: &Session, name: &str, Subject { table, keys, .. }: &Subject, fate: &Fate) {
    let line = |text: String| session.out.line(escape(&text));
    line(match rows_reached(name, fate) {
        _ if !fate.is_certain => {
            format!("{table} {keys} gets this far. Whether it is in {name} shows only once the store has it")
        }
        0 => format!("{table} {keys} is not in {name}"),
        rows => format!("{table} {keys} goes to {} of {name}", counted(rows as u64, "row")),
    });
    for step in &fate.steps {
        match step {
            Step::LeftOut { stage, reason } => line(format!("  {stage}: left out: {reason}")),
            Step::Rejected { stage, reason } => line(format!("  {stage}: rejected: {reason}")),
            Step::Gives { stage, gives, .. } if is_hidden(stage) => {
                line(format!("  {stage}: gives {}", spelled(gives)))
            }
            Step::Gives { stage, key, gives, row } => {
                line(format!("  {stage}: gives {} to the row {}", spelled(gives), Value::from(key.clone())));
                row.iter()
                    .filter(|row| *row != gives)
                    .for_each(|row| line(format!("    which has {}", spelled(row))));
            }
        }
    }
    if fate.is_cut_short {
        tell("note", "it reaches more rows than are shown");
    }
    if !fate.is_stored {
        tell("warning", "the store has not had the item in this form, so this is what it would do");
    }
}
