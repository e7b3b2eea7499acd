//! Removes state that has outlived its use. Each record goes on the condition that it is as it was listed.
//!
//! A tombstone is what keeps an old repeat from bringing its item back. So the table's floor is raised first, and
//! takes over from it. Nothing takes over from the other kinds, which is why each has an age of its own.

mod options;
mod run;

pub use options::{Vacuum, Vacuumed};
pub(super) use run::Vacuumer;
