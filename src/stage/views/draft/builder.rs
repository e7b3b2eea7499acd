//! One commit, while it is put together.

use indexmap::IndexSet;
use smallvec::SmallVec;

use crate::commit::{LateChange, PendingRecord, PendingTask, ReadId, ReadSet, Refreshes};
use crate::ledger::{Entry, SlotId};
use crate::operator::{Accumulator, Late};
use crate::records::Stamp;
use crate::stage::views::state::ViewStage;
use crate::store::{Action, Address, Expect, Write};
use crate::value::OrderedMap;

/// What the stage must take in once a commit is done.
#[derive(Default)]
pub(in crate::stage) struct Committed {
    /// Each item, with the slots that are set.
    pub(in crate::stage::views) slots: Vec<(usize, SmallVec<[SlotId; 6]>)>,
    /// The items whose rows have spilled values.
    pub(in crate::stage::views) made_room: Vec<usize>,
    /// For each row whose members are at hand: the row before and after, and the writes to its side state.
    pub(in crate::stage::views) members: Vec<(ReadId, [Expect; 2], Vec<Write>)>,
    pub(in crate::stage::views) pending: Option<PendingRecord>,
    pub(in crate::stage::views) late: Vec<LateChange>,
}

pub(super) struct TransactionBuilder<'a> {
    pub stage: &'a ViewStage<'a>,
    pub reads: &'a ReadSet,
    pub stamp: Stamp,
    pub changes: Vec<(ReadId, Action)>,
    pub extra_writes: Vec<Write>,
    /// The entries that are written at the end: those of items that were split into several steps, and those
    /// that may have to name a pending record.
    pub open_entries: OrderedMap<usize, Entry<'a>>,
    /// The rows that contributions have reached.
    pub rows: OrderedMap<ReadId, OpenRow<'a>>,
    /// The views that need repair, and why.
    pub damaged: OrderedMap<u32, String>,
    /// What is written that tasks must wait for, and the work that this leaves.
    pub awaited: Vec<Address>,
    pub tasks: Vec<PendingTask>,
    pub refreshes: Refreshes,
    /// The readers of its rows that the app lacks.
    pub lacked_readers: IndexSet<u64>,
    /// Whether that work can lead to refreshes.
    pub has_linked_work: bool,
    pub committed: Committed,
}

pub(super) struct OpenRow<'a> {
    pub view: u32,
    pub key: &'a [u8],
    pub accumulator: Box<dyn Accumulator + 'a>,
    /// The items that have reached it, if it can leave pending work.
    pub items: Vec<usize>,
    /// Whether a contribution has been retracted, which proves that the row was there once.
    pub has_lost_a_share: bool,
    /// The late changes that have reached it.
    pub late: Vec<Late>,
}

impl TransactionBuilder<'_> {
    pub(super) fn may_leave_work(&self, view: u32) -> bool {
        self.stage.has_side_state[view as usize]
            || self.stage.has_readers(view)
            || self.stage.view(view).is_derived()
    }
}
