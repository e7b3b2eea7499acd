//! All that the rest of the engine knows of an operator.

use super::contribution::{Weight, Weighted};
use super::derived::DerivedRows;
use super::outdated::Outdated;
use super::row::{RowState, StoredRow};
use super::side_state::{Members, RefillSource, SideChange, SideKey};
use crate::value::RowKey;
use crate::{Item, Result, Text, Value};

/// Turns weighted contributions into rows.
pub(crate) trait Operator: Send + Sync {
    fn properties(&self) -> Properties;

    /// Opens the row with this key, as it is stored or else empty.
    fn open<'a>(&'a self, key: &[Value], stored: Option<StoredRow<'_>>) -> Result<Box<dyn Accumulator + 'a>>;

    /// The counters that must be read before a contribution can be applied, with either weight.
    fn counters(&self, _payload: &[u8]) -> Result<Vec<SideKey>> {
        Ok(Vec::new())
    }

    /// Which row readers see change in the very commit that applies a contribution.
    fn visible_row(&self, _payload: &[u8], _weight: Weight) -> Result<VisibleRow> {
        Ok(VisibleRow::Own)
    }

    /// How to do the work that [`Output::outdated`] leaves for after the commit.
    fn derived_rows(&self) -> Option<&dyn DerivedRows> {
        None
    }
}

/// What holds for all the rows of an operator.
#[derive(Clone, Copy, Default)]
pub(crate) struct Properties {
    pub has_side_state: bool,
    /// Whether a row is made by one item alone, so that rereading that item is what repairs it.
    pub has_one_item_per_row: bool,
    /// Whether a backfill may leave its derived rows to its end, and then derive each parent's whole.
    pub can_postpone_rows: bool,
}

/// See [`Operator::visible_row`].
pub(crate) enum VisibleRow {
    /// The row that the contribution is applied to.
    Own,
    Derived(RowKey),
    /// None until the derived rows are worked out.
    NoneYet,
}

/// One row, while contributions are applied to it.
pub(crate) trait Accumulator: Send {
    /// Gives false, and changes nothing, for a retraction that the row cannot have held. Such a row is
    /// damaged.
    fn apply(&mut self, contribution: Weighted<'_>) -> Result<bool>;

    /// The partitions whose first members belong on the row. One that is read from both ends comes twice.
    fn refill_sources(&self) -> Vec<RefillSource> {
        Vec::new()
    }

    /// Shows it the first stored members of a partition, in order. It moves onto the row those that must be
    /// there.
    fn refill(&mut self, _source: RefillSource, _members: Members<'_>) {}

    /// Moves all that is stored of a partition onto the row. Gives false if that is not what the row
    /// remembers.
    fn take_all(&mut self, _partition: u32, _members: Vec<(Text, Item)>) -> bool {
        false
    }

    /// Moves up to this many values that it can do without from the row into side state, and counts them.
    fn make_room(&mut self, _most: usize) -> usize {
        0
    }

    /// Fails if a [source](Self::refill_sources) has run out.
    fn finish(self: Box<Self>, context: &Context<'_>) -> Result<Output>;
}

/// What an accumulator needs to know of the store to finish.
pub(crate) struct Context<'a> {
    pub row: &'a RowKey,
    /// The columns that the row's side state was last written for.
    pub previous: Option<&'a Item>,
    /// What each of the [counters](Operator::counters) holds.
    pub counts: &'a dyn Fn(&SideKey) -> u64,
    /// The token of the commit, if it will leave a task.
    pub commit: Option<u64>,
}

impl<'a> Context<'a> {
    /// For a row whose counters are all absent, or are not changed.
    pub fn without_counters(row: &'a RowKey, previous: Option<&'a Item>) -> Self {
        Self { row, previous, counts: &|_| 0, commit: None }
    }
}

/// What a commit must write for one row.
#[derive(Default)]
pub(crate) struct Output {
    /// `None` if the row goes away.
    pub row: Option<RowState>,
    pub side_state: Vec<SideChange>,
    /// What the commit leaves to do for the derived rows.
    pub outdated: Outdated,
}

/// Makes a row's columns from the values that its item or group gives, and from its aggregates' results.
pub(crate) type Select = Box<dyn Fn(&[Value], &[Value]) -> Result<Item> + Send + Sync>;
