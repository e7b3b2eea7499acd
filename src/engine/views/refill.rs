//! Reading a row's annex, which takes care: a range may show half of a transaction.

use std::sync::Arc;

use super::OpenRow;
use super::annex::{Annex, body_of, write_of};
use crate::engine::Engine;
use crate::engine::registry::{Flaw, mark};
use crate::store::{Action, Address, Commit, Expect, Range, Record, Space, Write};
use crate::{Result, Value};

const MOST_MEMBERS: usize = 40;

pub(crate) fn check(address: &Address, record: Option<&Record>) -> Write {
    Write { address: address.clone(), expect: Expect::unchanged(record), action: Action::Check }
}

impl Engine {
    /// Reads a row once the transaction that wrote it has ended. For as long as it keeps that token,
    /// its annex is whole and holds still. `None` if it was busy.
    pub(crate) async fn settled_row(&self, address: &Address) -> Result<Option<Option<Arc<Record>>>> {
        let row = self.get_one(address).await?;
        let outcome =
            self.retry(|| async { self.store.commit(&[check(address, row.as_deref())]).await }).await?;
        Ok((outcome == Commit::Done).then_some(row))
    }

    /// Moves the best of a row's annex into the row, which changes none of its columns. If it loses
    /// a race, the row has changed, and the caller will find out whether it is still dry.
    pub(super) async fn refill(
        &self,
        annex @ Annex { view, generation, row: address }: Annex<'_>,
        key: &[Value],
    ) -> Result<()> {
        let Some(Some(record)) = self.settled_row(address).await? else { return Ok(()) };
        let mut row = OpenRow::open(view, generation, key, address, Some(&record))?;
        let (shelves, mut is_sound) = (row.shelves(), true);
        if shelves.is_empty() {
            return Ok(());
        }
        let limit =
            (self.store.limits().commit_writes.saturating_sub(2) / shelves.len()).clamp(1, MOST_MEMBERS);
        for (shelf, descending) in shelves {
            let page = self
                .next_in(&mut Range { descending, limit, ..Range::new(Space::State, annex.shelf(shelf)) })
                .await?;
            let members: Vec<_> =
                page.iter().map(|(address, member)| (address.sk.clone(), body_of(member))).collect();
            let is_all = members.is_empty();
            is_sound &= row.refill(shelf, members, is_all);
        }
        let (stamp, (contents, closed)) = (self.stamp(), row.close(&|_| 0)?);
        let Some(contents) = contents else { return Ok(()) };
        let mut writes = vec![Write::put(
            address.clone(),
            Expect::Token(record.token),
            contents.into_record(view, generation, Some(&record), stamp),
        )];
        writes.extend(annex.changes(&closed, Some(&record.columns), stamp).into_iter().map(write_of));
        if !is_sound {
            writes.push(mark(
                generation,
                Flaw::NeedsRepair,
                &format!("the row `{address}` and its annex disagree"),
                stamp,
            )?);
        }
        self.send(&writes, stamp.token).await.map(drop)
    }
}
