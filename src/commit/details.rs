//! What a report says besides its outcomes: rows, and late changes.

use crate::store::Address;
use crate::time::Timestamp;
use crate::{Item, Text, Value};

/// What a batch did to one row of a fold.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowReport {
    /// The fold.
    pub projection: Text,
    /// The row's key.
    pub key: Address,
    /// Its columns after the batch's last commit to it, or `None` if there is then no row.
    pub state: Option<Item>,
    /// Whether it was removed, and not made again.
    pub is_removed: bool,
    /// The effects that were stored, in order, each as its kind and its data.
    pub effects: Vec<(Text, Value)>,
}

impl RowReport {
    /// Takes in what a later event did to the same row.
    pub(super) fn follow(&mut self, later: Self) {
        self.is_removed = later.state.is_none() && (self.is_removed || later.is_removed);
        self.state = later.state;
        self.effects.extend(later.effects);
    }
}

/// A change that was applied although its time lies before a view's watermark, less the lateness that it allows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LateChange {
    /// The view.
    pub projection: Text,
    /// The item's table and key.
    pub subject: Text,
    /// The time that the change is about.
    pub time: Timestamp,
    /// The earliest time that was not late.
    pub boundary: Timestamp,
}
