//! Stamps and holds: writes that change nothing of a row but its bookkeeping.

use std::sync::Arc;

use super::evidence::RowName;
use crate::commit::hold;
use crate::records::{Records, Stamp, budget, format};
use crate::spool::Spool;
use crate::store::{Address, Expect, Record, Token, Write};
use crate::time::Timestamp;
use crate::{Item, Result};

/// How many rows or sources are dealt with at once.
const CHUNK: usize = 200;
/// How often a hold or its release is tried against workers that keep writing the row.
const TRIES_FOR_A_HOLD: usize = 30;

pub(super) fn chunk_size() -> usize {
    CHUNK.min(budget::page_size())
}

#[derive(Clone, Copy)]
pub(super) struct Stamper<'a> {
    pub records: &'a Records,
    /// The rows' projection.
    pub name: &'a str,
}

impl Stamper<'_> {
    /// What a missing row is stamped as. It has no columns.
    fn placeholder(self, stamp: Stamp) -> Record {
        format::record(stamp, self.name.into(), Item::new(), [])
    }

    /// Renews the rows' tokens, and holds them if a time is given. Gives the tokens that it has used. A row that has
    /// moved goes unstamped, and so is not overwritten in the next round.
    pub async fn stamp(self, rows: Spool<()>, held_until: Option<Timestamp>) -> Result<Vec<Token>> {
        let renew = |row: Option<&Record>, stamp: Stamp| {
            let mut record = row
                .map_or_else(|| self.placeholder(stamp), |row| Record { token: stamp.token, ..row.clone() });
            held_until.into_iter().for_each(|until| hold::hold(&mut record, until));
            Some(Some(record))
        };
        self.rewrite(rows, if held_until.is_some() { TRIES_FOR_A_HOLD } else { 1 }, renew).await
    }

    pub async fn release(self, rows: Spool<()>) -> Result<()> {
        let release = |row: Option<&Record>, stamp: Stamp| {
            let mut record = Record { token: stamp.token, ..row?.clone() };
            hold::release(&mut record)
                .then(|| Some(record).filter(|record| *record != self.placeholder(stamp)))
        };
        self.rewrite(rows, TRIES_FOR_A_HOLD, release).await.map(drop)
    }

    /// `change` gives `None` to leave a row as it is, and `Some(None)` to delete it.
    ///
    /// Each try has a token of its own. One that seems lost may have landed, and with its token back on the row, a
    /// worker that had read that would write over the changes since.
    async fn rewrite(
        self,
        rows: Spool<()>,
        tries: usize,
        change: impl Fn(Option<&Record>, Stamp) -> Option<Option<Record>>,
    ) -> Result<Vec<Token>> {
        let mut stamps = Vec::new();
        let write = |(address, row): (Address, Option<Arc<Record>>), stamp| {
            Some(Write {
                expect: Expect::unchanged(row.as_deref()),
                ..Write::set(address, change(row.as_deref(), stamp)?)
            })
        };
        let mut rows = rows.into_groups()?;
        while let names = rows.firsts(chunk_size())?
            && !names.is_empty()
        {
            budget::wait().await;
            let mut left =
                names.into_iter().map(|(name, ())| RowName(name).address()).collect::<Result<Vec<_>>>()?;
            for number in 0..tries {
                if left.is_empty() {
                    break;
                }
                if number == stamps.len() {
                    stamps.push(self.records.stamp());
                }
                let stamp = stamps[number];
                let found = self.records.get(&left).await?;
                let writes = left.into_iter().zip(found).filter_map(|row| write(row, stamp)).collect();
                left = self.records.commit_each(writes, stamp.token).await?;
            }
        }
        Ok(stamps.iter().map(|stamp| stamp.token).collect())
    }
}
