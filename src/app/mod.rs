//! The [`App`]: all of a program's projections and handlers. No I/O, but for reading a file of SQL.

mod ambiguous;
mod check;
mod definition;
#[cfg(feature = "sql")]
mod sql;
#[cfg(test)]
#[cfg(feature = "sql")]
mod sql_tests;

pub use definition::App;
pub(crate) use definition::Tap;
pub(crate) use definition::Target;
pub(crate) use definition::unknown_projection;
