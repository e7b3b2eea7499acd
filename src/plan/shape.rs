//! What a reader must know of a view: the types of its columns, and the parts of its key.

use serde::Serialize;

use crate::Text;
use crate::time::Buckets;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Shape {
    pub name: String,
    pub columns: Vec<Field>,
    /// Whether a row may have other columns too, as with `SELECT *` of a table that is not declared.
    pub is_open: bool,
    /// The parts of a row's key, in order. Their names are distinct, and are those of the columns that show them.
    pub key: Vec<Field>,
    /// How many of the key's values make up `pk`. A part of the type [`Several`](FieldType::Several) has any number.
    pub partition: usize,
    pub top: Option<Top>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub ty: FieldType,
    pub is_nullable: bool,
    /// For a time that is the start of a bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub buckets: Option<Buckets>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum FieldType {
    String,
    /// A decimal of up to 38 digits.
    Number,
    /// A whole number that a float holds exactly, such as a count or a position.
    Integer,
    Boolean,
    Binary,
    /// RFC 3339 in UTC, as rowfold spells it.
    Time,
    List,
    Map,
    /// Whatever the source has.
    Any,
    /// Only in keys: a time, as a number of microseconds since 1970.
    Microseconds,
    /// Only in keys: all the values of an item's key, whose names the SQL does not show.
    Several,
}

/// How a view with `ORDER BY` is ranked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Top {
    Overall,
    WithinPartition,
}

/// What `CREATE TABLE` says of a source. Nothing checks items against its types.
#[derive(Debug)]
pub(crate) struct Declaration {
    pub columns: Vec<Field>,
    pub key: Option<Vec<Text>>,
}
