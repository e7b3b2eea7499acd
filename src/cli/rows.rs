//! `rows`.

use super::Exit;
use super::args::{Format, Rows};
use super::output::{columns_of, tell};
use super::session::{Session, Tables, stream_of, warn_unless_live};
use crate::history::{Fill, Stretch};
use crate::read::Order;
use crate::registry::Definition;
use crate::registry::Role;
use crate::spool::{Packed, Spool};
use crate::value::Map;
use crate::{App, Item, Result, Text, Value};

/// A table is aligned in stretches of this many rows, so that memory stays bounded.
const STRETCH: usize = 10_000;

pub(super) async fn run(
    session: &Session,
    app: App,
    Rows { name, format, limit, key, from, to, fill, chart, stream, at }: Rows,
) -> Result<Exit> {
    let format = format.unwrap_or(if session.options.json { Format::Jsonl } else { Format::Table });
    if let Some((stream, version)) = stream.zip(at) {
        let engine = session.engine(app, Role::Inspector, Tables::Unread).await?;
        let row = engine.state_at(&name, &stream_of(&engine, &name, &stream)?, version).await?;
        if row.is_none() {
            tell("note", format_args!("there was no row after version {version}"));
        }
        return print(session, format, None, row.into_iter().map(Ok));
    }
    let engine = session.bare_engine(app).await?;
    let Definition { columns, ranking, series, .. } = engine.registry.definition(&name).await?;
    let (columns, most) =
        (columns.map(|names| names.into_iter().map(Text::from).collect()), limit.unwrap_or(usize::MAX));
    warn_unless_live(&engine, &name).await?;
    // Text that reads as a number, a boolean or null is taken for one, unless it is quoted as in JSON.
    let key: Vec<_> = key.iter().map(|text| Value::from_json(text).unwrap_or_else(|_| text.into())).collect();
    let is_by_time = from.is_some() || to.is_some() || fill.is_some() || chart.is_some();
    let rows = if is_by_time || (!key.is_empty() && ranking.is_none()) {
        let stretch = Stretch::default()
            .fill(fill.map_or(if chart.is_some() { Fill::Null } else { Fill::Omit }, Fill::from));
        let stretch = to.into_iter().fold(from.into_iter().fold(stretch, Stretch::from), Stretch::to);
        let mut rows = engine.series(&name, &if key.is_empty() { stretch } else { stretch.key(key) }).await?;
        rows.truncate(most);
        rows
    } else if !key.is_empty()
        || (limit.is_some() && ranking.is_some_and(|ranking| !ranking.is_within_partition))
    {
        engine.top(&name, &key, most).await?
    } else {
        return print(
            session,
            format,
            columns,
            engine.reader().list(&name, usize::MAX, Order::Ranked).await?.take(most),
        );
    };
    match chart.zip(series) {
        Some((column, series)) => {
            super::chart::draw(&session.out, &series, &rows, column.as_deref()).map(|()| Exit::Done)
        }
        None => print(session, format, columns, rows.into_iter().map(Ok)),
    }
}

fn print(
    session: &Session,
    format: Format,
    columns: Option<Vec<Text>>,
    mut rows: impl Iterator<Item = Result<Item>>,
) -> Result<Exit> {
    let out = &session.out;
    match (format, columns) {
        (Format::Jsonl, _) => rows.try_for_each(|row| row.map(|row| out.line(row)))?,
        (Format::Table, columns) => {
            let mut rows = rows.peekable();
            loop {
                out.table(columns.as_deref(), &rows.by_ref().take(STRETCH).collect::<Result<Vec<_>>>()?);
                if rows.peek().is_none() {
                    break;
                }
                out.line("");
            }
        }
        (Format::Csv, Some(columns)) => csv(session, &columns, rows)?,
        // The header needs every row's names, so the rows wait on disk until all are known.
        (Format::Csv, None) => {
            let (spool, mut names) = (Spool::default(), indexmap::IndexSet::new());
            for row in rows {
                let row = row?;
                names.extend(columns_of([&row]));
                spool.push("", &Packed(row))?;
            }
            let mut rows = spool.into_groups()?;
            rows.next_group()?;
            csv(
                session,
                &Vec::from_iter(names),
                std::iter::from_fn(|| rows.next_item().transpose()).map(|row| row.map(|Packed(row)| row)),
            )?;
        }
    }
    Ok(Exit::Done)
}

fn csv(session: &Session, columns: &[Text], mut rows: impl Iterator<Item = Result<Item>>) -> Result<()> {
    if !columns.is_empty() {
        session.out.csv(columns.iter().cloned().map(Value::from).collect::<Vec<_>>().iter());
    }
    rows.try_for_each(|row| {
        let row: Map<_, _> = row?.into_iter().collect();
        session.out.csv(columns.iter().map(|name| row.get(name).unwrap_or(&Value::Null)));
        Ok(())
    })
}
