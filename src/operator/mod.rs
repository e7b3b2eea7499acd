//! Operators: how the contributions of items add up to rows. No I/O.
//!
//! - A **contribution** is what one source item gives to one view: the key of a row, and a payload that
//!   only the view's operator reads. A [`Mapper`] makes it from the item.
//! - Its **weight** says whether it is added to the row or retracted from it. An edit of an item retracts
//!   the old contribution and adds the new one.
//! - An [`Accumulator`] is one row while contributions are applied to it.
//! - **Side state** is what a row keeps in records of its own because it could grow without bound, such as
//!   every value behind a `min`.
//! - **Derived rows** are worked out from side state after the commit, because one change may alter more of
//!   them than a commit holds. The rows of a window are such.
//!
//! | Operator | A row is |
//! |---|---|
//! | [`Project`] | One item |
//! | [`Versions`] | One item that comes from the rows of other stages |
//! | [`Group`] | The aggregates of the items with one key |
//! | [`Window`] | A hidden row for each partition, from which a row for each item is derived |
//! | [`Percentiles`] | A hidden row for each group, from which one row of results is derived |
//! | [`RustView`] | Whatever the user's `add` and `retract` make |
//! | [`Ranked`] | Another operator's row, with a copy at a key that sorts by `ORDER BY` |
//!
//! To add one, implement [`Operator`] and its [`Accumulator`]. Then choose it in `plan`, whose mapper writes
//! its payload. Commits and audits need no change.

mod aggregate;
mod cache;
mod contribution;
mod derived;
mod group;
mod input_count;
mod interface;
mod late;
mod outdated;
mod percentile;
mod project;
mod rank;
mod recompute;
mod row;
mod rust_view;
mod side_state;
mod versions;
mod window;

pub(crate) use aggregate::{Aggregate, AggregateFunction, Fraction, KEPT_BYTES, SHARED_KEPT_BYTES};
pub(crate) use contribution::{Contribution, MOST_PARTIALS, Mapped, Mapper, Weight, Weighted};
pub(crate) use derived::{Derivation, Derived, DerivedRows, MEMBERS, MemberReader, Source};
pub(crate) use group::Group;
pub(crate) use interface::{Accumulator, Context, Operator, Output, Select, VisibleRow};
pub(crate) use late::Late;
pub(crate) use outdated::Outdated;
pub(crate) use percentile::Percentiles;
pub(crate) use project::Project;
pub(crate) use rank::Ranked;
pub(crate) use recompute::{ExpectedRow, Recomputation, Recomputed, normalize};
pub(crate) use row::{RowState, StoredRow};
pub(crate) use rust_view::{Emitter, RustView};
pub(crate) use side_state::{RefillSource, SideChange, SideKey};
pub(crate) use versions::Versions;
pub(crate) use window::{Cut, Frame, FrameUnit, Layout, Window, time_key};
