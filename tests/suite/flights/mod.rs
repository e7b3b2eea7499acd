//! Three days of real flights, against the answers of an independent SQL engine.

mod aggregates;
mod backfill;
mod setup;
mod windows;
