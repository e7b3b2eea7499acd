//! The outbox: effects are stored in the same commit as their rows, so none is lost or made twice.
//!
//! - A **job** is one effect that waits to be delivered.
//! - An **outbox batch** is one record with all the jobs that one commit emitted for one row, or with one job
//!   that was scheduled or enqueued directly. The stored format calls it a parcel.
//! - A row's **outbox sequence** numbers its jobs and batches, which is what keeps them in order.
//! - The **job queue** is all the batches in a store.
//!
//! `jobs` takes them out again.

mod batch;
mod edit;
mod job;
mod options;
mod post_commit;
mod queue;
mod rows;
mod sequence;
mod status;

pub(crate) use batch::{JobBatch, StoredBatch};
pub use job::Job;
pub use options::JobOptions;
pub(crate) use post_commit::{Dispatcher, Outbox, PostCommit};
pub(crate) use queue::JobQueue;
pub(crate) use sequence::Sequence;
pub(crate) use status::WhichJobs;
pub use status::{JobCounts, JobState, JobStatus};
