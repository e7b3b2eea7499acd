//! Commits work under races, limits and lost replies. It knows nothing of folds, views or operators.
//!
//! - A **step** is the smallest thing that can be committed, such as one item's entry with the rows it moves.
//! - The **read set** holds every record that a batch's steps depend on. Each write is conditioned on it.
//! - **Packing** groups steps into transactions that fit the store and share no record.
//! - A record from the cache is a **guess**. It may stand behind a conditional write, which tests it, but
//!   never behind a decision to write nothing.
//! - A **pending record** holds the work that a commit leaves for when it has ended.
//!
//! The **driver** asks its [`Work`] for steps, reads what they need, packs and commits them, and plans again
//! after a lost race. What happened to each input goes into the [`Report`].

mod backlog;
mod cache;
mod committer;
mod contention;
mod details;
mod driver;
pub(crate) mod hold;
mod pack;
mod pending;
mod read_set;
mod refresh;
mod report;
mod work;

pub(crate) use backlog::{Backlog, Taken};
pub(crate) use committer::Committer;
pub use details::{LateChange, RowReport};
pub(crate) use pending::{Lineage, PendingRecord, PendingTask};
pub(crate) use read_set::{ReadId, ReadSet};
pub(crate) use refresh::{Reach, Refresh, Refreshes};
pub(crate) use report::LineKey;
pub use report::{Counts, Outcome, Report, Verdict};
pub(crate) use work::{Draft, Failure, Observer, Obstacle, Progress, Step, Work};
