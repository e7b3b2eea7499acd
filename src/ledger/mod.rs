//! The ledger: what has been applied, so that nothing is applied twice. No I/O.
//!
//! - Each source item has one **entry**, with the position of its newest change.
//! - An entry has a **slot** for each view, with the contribution that the view's rows now hold from the
//!   item.
//! - The entry of a deleted item is a **tombstone**, which `vacuum` removes once it is old. `forget` moves one
//!   to a hash of its name, where it is a **forgotten entry**.
//! - An item of a derived stage has entries of that stage alone, with a slot for each of its contributions.
//! - Each event stream has a **checkpoint** for each fold: the last version that the fold has taken.
//! - Each command has a **receipt**, and a state-stored aggregate has a version.
//!
//! An entry and the rows that it accounts for always change in one commit. [`admit`] decides what to do with
//! a change, given its item's entry. For a change that is plainly newer its answer is always to apply, which
//! [`Case::is_plainly_newer`] says without a look at the slots.

mod address;
mod admit;
mod aggregate;
mod change;
pub(crate) mod checkpoint;
mod derived;
mod entry;
mod receipt;

pub(crate) use address::{ItemLedger, entry_address, is_item_entry, snapshot_address};
pub(crate) use admit::{Case, Decision, Removal, Skip, SlotState, admit};
pub(crate) use aggregate::StoredAggregate;
pub(crate) use change::{ItemChange, Mapping, NewContribution, Origin, SlotId};
pub(crate) use derived::{DerivedId, entry_name};
pub(crate) use entry::{Entry, Slot, floor_above, is_well_below};
pub(crate) use receipt::{Kept, Receipt};
