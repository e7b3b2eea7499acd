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

    /// Renews the rows' tokens, and holds them if a time is given. A row that has moved goes unstamped, and so is
    /// not overwritten in the next round.
    pub async fn stamp(self, rows: Spool<()>, held_until: Option<Timestamp>) -> Result<Token> {
        let stamp = self.records.stamp();
        let renew = |row: Option<&Record>| {
            let mut record = row
                .map_or_else(|| self.placeholder(stamp), |row| Record { token: stamp.token, ..row.clone() });
            held_until.into_iter().for_each(|until| hold::hold(&mut record, until));
            Some(Some(record))
        };
        self.rewrite(rows, (stamp, if held_until.is_some() { TRIES_FOR_A_HOLD } else { 1 }), renew).await?;
        Ok(stamp.token)
    }

    pub async fn release(self, rows: Spool<()>, held_until: Timestamp) -> Result<()> {
        let stamp = self.records.stamp();
        let release = |row: Option<&Record>| {
            let mut record = Record { token: stamp.token, ..row?.clone() };
            hold::release(&mut record, held_until)
                .then(|| Some(record).filter(|record| *record != self.placeholder(stamp)))
        };
        self.rewrite(rows, (stamp, TRIES_FOR_A_HOLD), release).await
    }

    /// `change` gives `None` to leave a row as it is, and `Some(None)` to delete it.
    async fn rewrite(
        self,
        rows: Spool<()>,
        (stamp, tries): (Stamp, usize),
        change: impl Fn(Option<&Record>) -> Option<Option<Record>>,
    ) -> Result<()> {
        let write = |(address, row): (Address, Option<Arc<Record>>)| {
            Some(Write {
                expect: Expect::unchanged(row.as_deref()),
                ..Write::set(address, change(row.as_deref())?)
            })
        };
        let mut rows = rows.into_groups()?;
        while let names = rows.firsts(chunk_size())?
            && !names.is_empty()
        {
            budget::wait().await;
            let mut left =
                names.into_iter().map(|(name, ())| RowName(name).address()).collect::<Result<Vec<_>>>()?;
            for _ in 0..tries {
                if left.is_empty() {
                    break;
                }
                let found = self.records.get(&left).await?;
                let writes = left.into_iter().zip(found).filter_map(write).collect();
                left = self.records.commit_each(writes, stamp.token).await?;
            }
        }
        Ok(())
    }
}
