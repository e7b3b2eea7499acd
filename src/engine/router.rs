//! Which tables an app reads, what they are called, and where their items' ledger entries are.

use std::sync::Arc;

use super::views::{ItemChange, Origin};
use crate::feed::{Decoder, Position};
use crate::value::encode_parts;
use crate::{App, Item, Result, Text, Value};

/// What the keys of items' ledger entries start with.
pub(crate) const ITEM: &str = "item#";

/// The name that binds the table whose records are events.
pub(crate) const EVENTS: &str = "events";

pub(crate) struct Router {
    pub app: Arc<App>,
    pub names: Arc<[Text]>,
    pub tables: Vec<Table>,
    /// Every binding of a name to a real table, whether or not a view reads it.
    pub bindings: Vec<(Text, Text)>,
    /// The real name of the table that holds events, if it is known.
    pub events_table: Option<Text>,
    /// Whether records from a table that nothing reads are counted rather than failed.
    pub passes_unread: bool,
    pub keeps_payloads: bool,
}

/// A table that views read.
pub(crate) struct Table {
    pub name: Text,
    pub real_name: Text,
    /// What its items' ledger entries are listed under.
    pub ledger: Text,
    pub views: Vec<u32>,
    prefix: Text,
}

impl Table {
    pub fn new(app: &App, name: &Text, real_name: &str) -> Result<Self> {
        let views =
            (0..).zip(&app.views).filter(|(_, view)| view.table == name).map(|(index, _)| index).collect();
        let prefix = encode_parts(ITEM.trim_end_matches('#'), [&name.clone().into()])?;
        Ok(Self { name: name.clone(), real_name: real_name.into(), ledger: ledger_of(name), views, prefix })
    }

    /// The partition key of an item's ledger entry.
    pub fn entry(&self, keys: &Item) -> Result<Text> {
        encode_parts(&self.prefix, keys.sorted().into_iter().map(|(_, value)| value))
    }

    /// Each expiry has an entry of its own, so it outlasts overtaking its insert and the reuse of its key.
    pub(super) fn expiry_entry(&self, keys: &Item, position: &Position) -> Result<Text> {
        // Not the stream's label: the same record has none when it comes from `get-records`.
        let [table, sequence] = [Value::from(&*self.name), position.to_string().into()];
        encode_parts(
            "expired",
            [&table].into_iter().chain(keys.sorted().into_iter().map(|(_, value)| value)).chain([&sequence]),
        )
    }
}

pub(crate) fn ledger_of(table: &str) -> Text {
    Text::from("items:") + table
}

impl Router {
    /// Skips the attributes that nobody reads, unless a record may have to be parked whole.
    pub fn decoder(&self) -> Decoder {
        let reads = self.app.views.iter().map(|view| view.reads.as_ref()).collect::<Option<Vec<_>>>();
        let reads = reads.filter(|_| self.app.folds.is_empty() && !self.keeps_payloads);
        let attributes =
            reads.map(|reads| reads.into_iter().flatten().cloned().collect::<indexmap::IndexSet<_>>());
        let events = (!self.app.folds.is_empty()).then(|| self.app.layout.clone());
        Decoder { attributes: attributes.map(|names| names.into_iter().collect()), events, identify: false }
    }

    pub fn real_name<'a>(&'a self, table: &'a str) -> &'a str {
        self.bindings.iter().find(|(name, _)| name == table).map_or(table, |(_, real)| real)
    }

    pub fn name_of<'a>(&'a self, real_name: &'a str) -> &'a str {
        self.bindings.iter().find(|(_, real)| real == real_name).map_or(real_name, |(name, _)| name)
    }

    pub fn table_of(&self, view: usize) -> usize {
        self.tables.iter().position(|table| table.views.contains(&(view as u32))).unwrap_or(0)
    }

    /// An item's state for one view alone, from anywhere but the feed.
    pub fn item_for(
        &self,
        view: usize,
        keys: &Item,
        origin: Origin,
        position: Position,
        image: Option<&Item>,
    ) -> Result<ItemChange> {
        let table = self.table_of(view);
        let mut change = ItemChange::new(table, self.tables[table].entry(keys)?, keys, origin, position);
        change.offer(&self.app, [view as u32], keys, Ok(image));
        Ok(change)
    }
}
