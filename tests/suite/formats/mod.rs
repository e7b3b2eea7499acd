//! What each release stored must open, and be carried on from, in every later one.
//!
//! The test of each back end first makes a store with today's code, and then takes those in tests/stores.
//! `ROWFOLD_WRITE_STORES=FOLDER` saves today's, for a release.

mod corrections;
mod newer_stores;
mod older_stores;
mod setup;
mod stages_story;
mod story;
