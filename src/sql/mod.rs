//! SQL text to logical plans. No I/O.
//!
//! `parse` reads the statements, and `file` takes them in order. `clauses` refuses what would be silently
//! ignored. **Binding** then resolves a statement's names: `select`, `from` and `set_operation` do that for
//! queries, and `bind` for expressions, each in a `scope`. The result is a `query`. `subquery` turns a query
//! in an expression into a join, and `later` and `window` add windows and `LIMIT`. `separate` gives some aggregates
//! stages of their own. `view` makes a whole statement's plan, with `rolling` for the windows that need one stage.

mod arrange;
mod bind;
mod clauses;
mod env;
mod file;
mod from;
mod groups;
mod location;
mod parse;
mod query;
mod rolling;
mod scope;
mod select;
mod select_list;
mod separate;
mod set_operation;
mod spread;
mod subquery;
mod table;
mod view;
mod window;
mod window_clauses;
mod words;

pub(crate) use file::{Compiled, compile_file};
pub(crate) use parse::read_text;
