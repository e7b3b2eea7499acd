//! Answers to a developer's questions about SQL views: which rows a typed key means, which items are behind a
//! row, where an item went, and how a view runs. Nothing here writes.

mod cost;
mod explain;
mod item;
mod key;
mod row;
mod running;
mod subject;

pub(crate) use explain::{Explanation, explain};
pub(crate) use item::{Fate, Step, why_item};
pub(crate) use key::{key_names, resolve_key, select};
pub(crate) use row::{Behind, Input, Source, why_row};
pub(crate) use running::Running;
pub(crate) use subject::Subject;
