//! How rows are stored in a DynamoDB table that is the user's own.

use super::{Layout, RESERVED_PREFIX};
use crate::value::RowKey;
use crate::{Error, Item, Result, Text, Value};

/// How folds keep their rows in a DynamoDB table of your own, among your other items. Give it to
/// [`App::row_layout`](crate::App::row_layout).
///
/// ```
/// use rowfold::{App, RowLayout};
///
/// let app = App::new().row_layout(RowLayout::new("PK", "SK").checkpoint("lastVersion").revision("revision"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct RowLayout {
    pub(crate) partition_key: Text,
    pub(crate) sort_key: Text,
    pub(crate) has_number_sort_key: bool,
    pub(crate) checkpoint: Option<Text>,
    pub(crate) revision: Option<Text>,
}

impl RowLayout {
    /// For a table with these names for its partition key and its sort key, both strings.
    pub fn new(partition_key: &str, sort_key: &str) -> Self {
        Self {
            partition_key: partition_key.into(),
            sort_key: sort_key.into(),
            has_number_sort_key: false,
            checkpoint: None,
            revision: None,
        }
    }

    /// The sort key is a number. Rows then need [raw keys](crate::Key::raw) whose second part is a whole number.
    pub fn number_sort_key(self) -> Self {
        Self { has_number_sort_key: true, ..self }
    }

    /// The attribute for the version of the last event that a row has taken, if it belongs to one stream.
    pub fn checkpoint(self, attribute: &str) -> Self {
        Self { checkpoint: Some(attribute.into()), ..self }
    }

    /// The attribute that counts the writes to a row.
    pub fn revision(self, attribute: &str) -> Self {
        Self { revision: Some(attribute.into()), ..self }
    }

    /// Those that no column can have.
    pub(crate) fn attributes(&self) -> impl Iterator<Item = &Text> {
        [&self.partition_key, &self.sort_key].into_iter().chain(&self.checkpoint).chain(&self.revision)
    }

    /// Its part of a fold's definition. Under other names, the rows would have lost their keys or their checkpoints.
    pub(super) fn definition(&self) -> String {
        let names = [
            Some(&self.partition_key),
            Some(&self.sort_key),
            self.checkpoint.as_ref(),
            self.revision.as_ref(),
        ];
        format!(" (row-layout {})", serde_json::json!(names))
    }

    pub(crate) fn check(&self) -> Result<()> {
        for (index, name) in self.attributes().enumerate() {
            let is_taken = self.attributes().take(index).any(|earlier| earlier == name);
            if name.is_empty() || name.starts_with(RESERVED_PREFIX) || is_taken {
                return Err(Error::misuse(format_args!(
                    "row layout: `{name}` is empty, used twice, or starts with `{RESERVED_PREFIX}`"
                )));
            }
        }
        Ok(())
    }

    /// Refuses a key that the table cannot hold, and one that an event could have. A row there would come back
    /// through the table's stream as an event, and would take the place of the real one.
    pub(super) fn check_key(&self, RowKey { pk, sk }: &RowKey, events: &Layout) -> Result<()> {
        let sort = match sk.parse::<i64>() {
            _ if !self.has_number_sort_key => Value::from(sk.clone()),
            Ok(number) if number.to_string() == **sk => number.into(),
            _ => {
                return Err(Error::poison(format_args!(
                    "the table's sort key is a number, and `{sk}` is no plain whole one; use `Key::raw(pk, \"0\")`"
                )));
            }
        };
        let keys = Item::new().with(&*self.partition_key, pk.clone()).with(&*self.sort_key, sort);
        match events.identify(&keys) {
            Some((stream, version)) => Err(Error::poison(format_args!(
                "the row's key is that of version {version} of `{stream}`; give it one that no event can have"
            ))),
            None => Ok(()),
        }
    }
}
