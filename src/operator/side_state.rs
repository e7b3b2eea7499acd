//! What a row keeps in records beside itself.
//!
//! Side state changes only in commits that also write its row. Members are read by range, which may miss a
//! write that has yet to land, so a commit that changes them leaves a pending record.

use crate::value::RowKey;
use crate::{Item, Text};

/// Names one record of a row's side state. The numbers tell the row's partitions of side state apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SideKey {
    /// A value that is read back in the order of its key.
    Member(u32, Text),
    /// A count. It is read before it is written.
    Counter(u32, Text),
    /// A row that readers see, and that is derived from the members.
    DerivedRow(RowKey),
    /// A copy of the row's own columns at another key.
    Copy(RowKey),
}

/// What to put at a key, or `None` to remove what is there.
pub(crate) type SideChange = (SideKey, Option<Item>);

/// A partition of side state whose first members move into the row when that runs out.
#[derive(Clone, Copy)]
pub(crate) struct RefillSource {
    pub partition: u32,
    /// Whether the members to take are those with the highest keys.
    pub descending: bool,
    /// Whether retractions have used up the values that the row keeps, so that it has no result without a
    /// refill.
    pub has_run_out: bool,
}

impl RefillSource {
    /// Whether both read the same end of one partition.
    pub fn is(self, other: Self) -> bool {
        (self.partition, self.descending) == (other.partition, other.descending)
    }
}

/// Stored members with their keys, the best first.
pub(crate) type Members<'a> = &'a mut dyn Iterator<Item = (&'a Text, &'a Item)>;
