//! SQL text to logical plans. No I/O.
//!
//! `parse` reads the statements. `clauses` takes each apart, and refuses what would be silently ignored.
//! **Binding** then resolves its names: `bind` does that for expressions, and `query` for the whole
//! statement.

mod arrange;
mod bind;
mod clauses;
mod location;
mod parse;
mod query;
mod select_list;
mod words;

pub(crate) use parse::{plans, read_text};
