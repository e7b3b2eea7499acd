//! What a store is told of a projection, so that it can show the rows to its own readers.

use crate::Text;
use crate::value::ColumnKind;

/// A projection, as readers of its store should see it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Exposure {
    /// Its name.
    pub name: Text,
    /// `None` when they differ from row to row.
    pub columns: Option<Vec<Column>>,
    /// The fields that are worth an index.
    pub queried_by: Vec<Column>,
}

/// A field of a projection's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// Its name.
    pub name: Text,
    /// What it holds.
    pub kind: ColumnKind,
}

/// What a definition says of its rows, besides which columns they show.
#[derive(Clone, Debug, Default)]
pub(crate) struct Hints {
    pub kinds: Vec<(Text, ColumnKind)>,
    pub queried_by: Vec<Text>,
}

impl Hints {
    pub fn of<Row: serde::de::DeserializeOwned>(queried_by: Vec<Text>) -> Self {
        let fields = crate::value::names_of::<Row>().fields.unwrap_or_default();
        Self {
            kinds: fields
                .iter()
                .map(|field| (Text::from(*field), crate::value::kind_of::<Row>(field)))
                .collect(),
            queried_by,
        }
    }

    pub fn problem(&self) -> Option<String> {
        let is_unknown =
            |field: &&Text| !self.kinds.is_empty() && self.kinds.iter().all(|(name, _)| name != *field);
        self.queried_by
            .iter()
            .find(is_unknown)
            .map(|field| format!("it is queried by `{field}`, which its rows do not have"))
    }

    pub fn expose(&self, name: &str, columns: Option<&[Text]>) -> Exposure {
        let kind = |name: &Text| {
            self.kinds.iter().find(|(known, _)| known == name).map_or(ColumnKind::Unknown, |(_, kind)| *kind)
        };
        let typed = |names: &[Text]| {
            let distinct: indexmap::IndexSet<_> = names.iter().collect();
            distinct.into_iter().map(|name| Column { name: name.clone(), kind: kind(name) }).collect()
        };
        Exposure { name: name.into(), columns: columns.map(typed), queried_by: typed(&self.queried_by) }
    }
}
