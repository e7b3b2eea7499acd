//! Verify, repair and rebuild, on rows that were damaged on purpose.

mod lost_history;
mod one_row;
mod rebuild;
mod repair;
mod setup;
mod verify;
