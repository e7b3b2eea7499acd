//! Rows that are worked out from a row's members after the commit, since one change may alter more of them than
//! a commit holds. The row that has the members is their **parent**.

use async_trait::async_trait;

use super::outdated::Outdated;
use super::row::StoredRow;
use crate::value::RowKey;
use crate::{Error, Item, Result, Text};

/// The partition of side state that has the members.
pub(crate) const MEMBERS: u32 = 0;
/// Sorts after the key of every member.
pub(super) const AFTER_ALL: &str = "\u{10ffff}";

/// Gives an operator the members of one parent. What it gives may be part of a commit that has yet to end.
#[async_trait]
pub(crate) trait MemberReader: Sync {
    /// The members that come after a key, or with `descending` before it: at least one if there is any.
    async fn page(&self, from: &str, descending: bool, limit: usize) -> Result<Vec<(Text, Item)>>;
}

/// Members that are all at hand, in order.
#[async_trait]
impl MemberReader for Vec<(Text, Item)> {
    async fn page(&self, from: &str, descending: bool, limit: usize) -> Result<Vec<(Text, Item)>> {
        Ok(match descending {
            true => self[..self.partition_point(|(key, _)| **key < *from)]
                .iter()
                .rev()
                .take(limit)
                .cloned()
                .collect(),
            false => {
                self[self.partition_point(|(key, _)| **key <= *from)..].iter().take(limit).cloned().collect()
            }
        })
    }
}

impl dyn MemberReader + '_ {
    /// The key of the member that is this many away from a key. `None` if there are fewer.
    pub(super) async fn nth_key(&self, from: &str, descending: bool, mut count: u64) -> Result<Option<Text>> {
        const LARGEST_PAGE: u64 = 1000;
        let mut key = Text::from(from);
        while count > 0 {
            let mut page = self.page(&key, descending, count.min(LARGEST_PAGE) as usize).await?;
            count -= page.len() as u64;
            let Some((last, _)) = page.pop() else { return Ok(None) };
            key = last;
        }
        Ok(Some(key))
    }
}

/// All that derived rows are worked out from. The parent must have been read before any member is.
#[derive(Clone, Copy)]
pub(crate) struct Source<'a> {
    pub key: &'a RowKey,
    pub parent: StoredRow<'a>,
    pub members: &'a dyn MemberReader,
    /// Rows from before this time have expired.
    pub horizon: Option<i64>,
}

pub(crate) trait DerivedRows: Sync {
    /// Starts on the rows that these tasks leave out of date. Their commits must have ended.
    fn derive<'a>(&'a self, source: Source<'a>, tasks: &[Outdated]) -> Result<Box<dyn Derivation + 'a>>;

    /// The key of the row that a contribution to this parent has for its own.
    fn row_of_input(&self, parent: &RowKey, payload: &[u8], item_id: u64) -> Result<RowKey>;

    /// Whether an input of this time counts in the row of this member. Only a rolling window has times.
    fn reaches(&self, _time: i64, _member: &Text) -> bool {
        false
    }

    /// Of all a parent's contributions, each a payload and an item's id, those that one row is worked out from.
    fn inputs_of_row(&self, _parent: &RowKey, _row: &RowKey, all: &[(&[u8], u64)]) -> Result<Vec<usize>> {
        Ok(Vec::from_iter(0..all.len()))
    }
}

/// Gives the rows that are out of date, in the order of their members.
#[async_trait]
pub(crate) trait Derivation: Send {
    /// The next row, with its member's key.
    async fn next(&mut self) -> Result<Option<(Text, RowKey, Derived)>>;

    /// The parent's [cache](super::RowState::cache), to commit with any of the rows so far. `is_last` is for the
    /// commit after which they are all right.
    fn cache(&self, is_last: bool) -> Vec<u8>;
}

/// What a derived row should be.
pub(crate) enum Derived {
    Row(Item),
    Absent,
    /// It has passed its retention, and may be stored until expiry gets to it.
    Expired,
    /// Its columns cannot be computed or stored.
    Failed(Error),
}

impl Derived {
    /// The row with these columns, if it can be stored at this key.
    pub(super) fn checked(columns: Result<Item>, key: &RowKey, view: &str) -> Self {
        /// Every store has this limit, so that a trial on one tells the truth about another.
        const LARGEST_ROW: usize = 400 * 1024;
        const BOOKKEEPING_BYTES: usize = 160;
        // The row has its own key and its parent's, its view's name, and a little more bookkeeping.
        let bookkeeping = 2 * (key.pk.len() + view.len()) + key.sk.len() + BOOKKEEPING_BYTES;
        let check = |row: Item| {
            row.check_storable()?;
            match row.size() + bookkeeping {
                ..=LARGEST_ROW => Ok(row),
                size => {
                    Err(Error::too_large(format_args!("it would be {size} bytes, and the limit is 400 KB")))
                }
            }
        };
        columns.and_then(check).map_or_else(Self::Failed, Self::Row)
    }
}
