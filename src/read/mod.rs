//! Reading a projection's rows back: all of them, the top of a ranking, or a stretch of a series.
//!
//! Readers see only a projection's declared columns. The app need not have the projection, since the registry
//! has its definition.

mod api;
mod fill;
mod pages;
mod rows;
mod series;

pub use fill::Fill;
pub(crate) use pages::{KeyPrefix, Selection};
pub(crate) use rows::{Order, RowReader};
pub use series::Stretch;
