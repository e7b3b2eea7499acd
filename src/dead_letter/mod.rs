//! Dead letters: records about inputs that were not simply applied. Messages call them notes.
//!
//! An input that fails every time is **held**: either **halted**, so that its shard waits, or **parked**, so
//! that its letter keeps a copy and the shard goes on. Other letters say that a projection **rejected** an
//! input, that an administrator **discarded** one, or that one came **late**.

mod letter;
mod queue;

pub(crate) use letter::{About, DeadLetter, Kind};
pub(crate) use queue::{DeadLetters, StoredLetter};
