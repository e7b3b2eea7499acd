//! Commands: on every journal, in a caller's transaction, and over HTTP.

mod bank;
mod conflicts;
mod declarations;
mod erasing;
mod http;
mod http_options;
mod reading;
mod receipts;
mod setup;
mod snapshots;
pub mod state_stored;
mod steps;
pub mod talker;
mod till;
mod traces;
mod transactions;
