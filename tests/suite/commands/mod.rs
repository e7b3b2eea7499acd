//! Commands: on every journal, in a caller's transaction, and over HTTP.

mod bank;
mod conflicts;
mod http;
mod receipts;
mod setup;
mod snapshots;
mod state_stored;
mod steps;
pub mod talker;
mod traces;
mod transactions;
