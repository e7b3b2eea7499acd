//! The work that a commit leaves for when it has ended. `commit` stores it, and this does it.
//!
//! Most tasks are about one row whose members the commit has changed. `derive` works out the rows that are derived
//! from those members, and `validate` checks that the row still keeps the best of them. `work` picks the
//! tasks. `refresh` picks the refreshes of derived stages, and `clock` leaves those that the passing of time needs.
//! `postponed` puts off a backfill's tasks.

mod clock;
mod dead;
mod derive;
mod parent;
mod postponed;
mod refresh;
mod validate;
mod work;

pub(crate) use dead::discard_dead_work;
pub(crate) use postponed::has_whole_partitions;
pub(crate) use work::{Filling, PendingWork};
