//! Applies a batch of inputs to folds and views.
//!
//! - The **router** knows which tables the app reads. With it, `grouping` sorts a batch's inputs by stream
//!   and by item, and works out each item's contributions.
//! - The **fold stage** and the **view stage** turn those into steps, which `commit` drives.
//! - **Pending work** follows a commit that changes members of side state. Stored keys say `annex` for side
//!   state.
//! - The **graph** says which stages read which. A commit that changes rows with readers leaves pending work
//!   too, and `derived` does that: it works out the readers' items, and gives them to the view stage.
//! - The **registrar** adds projections to the registry. After each batch, in `reconcile`, it flags those
//!   that the batch shows to be unsound.
//!
//! The [`Pipeline`] runs these in turn. A batch may be acknowledged only after all of them.

mod batch;
mod derived;
mod failures;
mod folds;
mod graph;
mod members;
mod pending;
mod pipeline;
mod reconcile;
mod registrar;
mod revived;
mod router;
mod routing;
mod side_state;
mod view_rows;
mod views;

pub(crate) use batch::Batch;
pub(crate) use derived::{DerivedItems, Page};
pub(crate) use failures::FailurePolicy;
pub use failures::OnPoison;
pub(crate) use folds::Stream;
pub(crate) use graph::NO_JOIN_KEY;
pub(crate) use pending::{Filling, PendingWork, discard_dead_work, has_whole_partitions};
pub(crate) use pipeline::Pipeline;
pub(crate) use registrar::Registrar;
pub(crate) use router::{EVENTS, Router, Table};
pub(crate) use side_state::SideState;
pub(crate) use view_rows::ViewRows;
