//! Joins, lists and views on views.

mod costs;
mod deadlines;
mod deliveries;
mod generated;
mod lists;
mod operating;
mod prices;
pub mod shop;
