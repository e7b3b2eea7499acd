//! Rows as a table, JSON Lines or CSV.

use super::Exit;
use super::args::Format;
use super::output::columns_of;
use super::session::Session;
use crate::spool::{Packed, Spool};
use crate::value::Map;
use crate::{Item, Result, Text, Value};

/// A table is aligned in stretches of this many rows, so that memory stays bounded.
const STRETCH: usize = 10_000;

/// Prints each row as soon as its format allows.
pub(super) struct Printer<'a> {
    session: &'a Session,
    format: Format,
    columns: Option<Vec<Text>>,
    /// The rows of a table that wait to be aligned.
    stretch: Vec<Item>,
    /// With no declared columns, the header of CSV needs every row's names. The rows wait on disk until then.
    spool: Spool<Packed>,
    names: indexmap::IndexSet<Text>,
    has_begun: bool,
}

impl<'a> Printer<'a> {
    pub fn new(session: &'a Session, format: Format, columns: Option<Vec<Text>>) -> Self {
        let (stretch, spool, names) = Default::default();
        Self { session, format, columns, stretch, spool, names, has_begun: false }
    }

    pub fn all(mut self, mut rows: impl Iterator<Item = Result<Item>>) -> Result<Exit> {
        rows.try_for_each(|row| self.row(row?))?;
        self.finish()
    }

    pub fn row(&mut self, row: Item) -> Result<()> {
        match (self.format, &self.columns) {
            (Format::Jsonl, _) => self.session.out.line(row),
            (Format::Table, _) => {
                if self.stretch.len() == STRETCH {
                    self.print_stretch();
                    self.session.out.line("");
                }
                self.stretch.push(row);
            }
            (Format::Csv, None) => {
                self.names.extend(columns_of([&row]));
                self.spool.push("", &Packed(row))?;
            }
            (Format::Csv, Some(_)) => {
                self.begin_csv();
                let row: Map<_, _> = row.into_iter().collect();
                self.session
                    .out
                    .csv(self.columns.iter().flatten().map(|name| row.get(name).unwrap_or(&Value::Null)));
            }
        }
        Ok(())
    }

    fn print_stretch(&mut self) {
        self.session.out.table(self.columns.as_deref(), &std::mem::take(&mut self.stretch));
    }

    fn begin_csv(&mut self) {
        if let Some(columns) = self.columns.as_ref().filter(|columns| !self.has_begun && !columns.is_empty())
        {
            self.session.out.csv(Vec::from_iter(columns.iter().cloned().map(Value::from)).iter());
        }
        self.has_begun = true;
    }

    pub fn finish(mut self) -> Result<Exit> {
        match (self.format, &self.columns) {
            (Format::Jsonl, _) => {}
            (Format::Table, _) => self.print_stretch(),
            (Format::Csv, Some(_)) => self.begin_csv(),
            (Format::Csv, None) => {
                let mut rows = self.spool.into_groups()?;
                rows.next_group()?;
                let rows =
                    std::iter::from_fn(|| rows.next_item().transpose()).map(|row| row.map(|Packed(row)| row));
                return Self::new(self.session, Format::Csv, Some(Vec::from_iter(self.names))).all(rows);
            }
        }
        Ok(Exit::Done)
    }
}
