//! `rows`.

use super::Exit;
use super::args::{Format, Rows};
use super::output::{counted, tell};
use super::printer::Printer;
use super::session::{Session, Tables, stream_of, warn_unless_live};
use crate::history::{Fill, Stretch};
use crate::inspect::{key_names, resolve_key, select};
use crate::read::{Order, Selection};
use crate::records::Cursor;
use crate::registry::Role;
use crate::{App, Engine, Result};

const PREVIEW_ROWS: usize = 5;
/// A preview is not worth a walk through a large store.
const PREVIEW_PAGES: usize = 2;

pub(super) async fn run(session: &Session, app: App, options: Rows) -> Result<Exit> {
    let Rows { name, format, limit, key, from, to, fill, chart, stream, at, unsorted } = options;
    let format = format.unwrap_or(if session.options.json { Format::Jsonl } else { Format::Table });
    if let Some((stream, version)) = stream.zip(at) {
        let engine = session.engine(app, Role::Inspector, Tables::Unread).await?;
        let row = engine.state_at(&name, &stream_of(&engine, &name, &stream)?, version).await?;
        if row.is_none() {
            tell("note", format_args!("there was no row after version {version}"));
        }
        return Printer::new(session, format, None).all(row.into_iter().map(Ok));
    }
    let engine = &session.bare_engine(app).await?;
    let (definition, most) = (engine.registry.definition(&name).await?, limit.unwrap_or(usize::MAX));
    let mut printer = Printer::new(session, format, definition.column_names());
    warn_unless_live(engine, &name).await?;
    let is_by_time = from.is_some() || to.is_some() || fill.is_some() || chart.is_some();
    if key.is_empty() && limit.is_none() && !unsorted && !is_by_time {
        return printer.all(engine.reader().list(&name, usize::MAX, Order::Ranked).await?);
    }
    let shape = session.running(engine, &name).await?.find(&name).map(|stage| stage.outline.shape());
    let view = (&*name, shape.as_ref());
    if is_by_time {
        let fill = fill.map_or(if chart.is_some() { Fill::Null } else { Fill::Omit }, Fill::from);
        let mut stretch = to
            .into_iter()
            .fold(from.into_iter().fold(Stretch::default().fill(fill), Stretch::from), Stretch::to);
        if !key.is_empty() {
            stretch = stretch.key(resolve_key(engine.reader(), view, &key).await?.values);
        }
        let mut rows = engine.series(&name, &stretch).await?;
        rows.truncate(most);
        return match chart.zip(definition.series) {
            Some((column, series)) => {
                super::chart::draw(&session.out, &series, &rows, column.as_deref()).map(|()| Exit::Done)
            }
            None => printer.all(rows.into_iter().map(Ok)),
        };
    }
    let selection = select(engine.reader(), view, &key).await?;
    let is_a_listing = matches!(selection, Selection::All);
    // The first rows by key are known only once all are read. Where that costs money, the limit counts for more.
    let is_billed = engine.records.limits().single_writes_are_cheaper;
    if is_a_listing && !unsorted && !is_billed {
        return printer.all(engine.reader().list(&name, usize::MAX, Order::Ranked).await?.take(most));
    }
    let is_whole_key = matches!(&selection, Selection::Key(prefix) if prefix.is_whole);
    let (mut pages, mut left) = (engine.reader().pages(&name, selection).await?, most);
    while left > 0
        && session.out.flush()
        && let Some(page) = pages.next(left).await?
    {
        for (_, row) in page.into_iter().take(left) {
            left -= 1;
            printer.row(row)?;
        }
    }
    if is_a_listing && !unsorted && (pages.cursor != Cursor::End || pages.pages_read > 1) {
        tell(
            "note",
            "these are the first rows that the store gave; without --limit, all are read and put in order",
        );
    }
    if left == most && most > 0 && !key.is_empty() {
        let parts = shape
            .filter(|_| !is_whole_key)
            .map(|shape| format!("; the key of `{name}` is {}", key_names(&shape)));
        tell("note", format_args!("no row has that key{}", parts.unwrap_or_default()));
    }
    printer.finish()
}

/// A projection's first rows under a heading. `more` says where the others are.
pub(super) async fn preview(session: &Session, engine: &Engine, name: &str, more: &str) -> Result<()> {
    let mut rows = engine.reader().list(name, PREVIEW_PAGES, Order::Ranked).await?;
    let shown = rows.by_ref().take(PREVIEW_ROWS).collect::<Result<Vec<_>>>()?;
    let has_more = !rows.is_whole || rows.count > shown.len() as u64;
    let (least, more) = (
        if rows.is_whole { "" } else { "at least " },
        if has_more { format!(" ({more})") } else { String::new() },
    );
    session.out.line(format_args!("\n{name}: {least}{}{more}", counted(rows.count, "row")));
    if !shown.is_empty() {
        session.out.table(rows.columns.as_deref(), &shown);
    }
    Ok(())
}
