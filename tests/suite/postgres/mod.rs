//! Postgres as a store and as a journal, on a real server.

mod column_types;
mod commit_order;
mod conformance;
mod crashes;
mod derived_shapes;
mod eras;
mod filters;
mod forget;
mod inline;
mod lanes;
mod mixed_back_ends;
mod passwords;
mod queries;
mod restore;
mod schema;
mod setup;
mod tls;
mod waking;
mod whole_journal;
