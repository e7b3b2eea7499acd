//! A view's watermark, which says what is late and what may expire.

use std::collections::BTreeMap;

use super::Target;
use crate::engine::batch::Batch;
use crate::engine::io::{Cursor, contended};
use crate::engine::views::annex::{Annex, write_of};
use crate::engine::views::{Entry, ItemChange, Origin};
use crate::feed::Position;
use crate::projection::Share;
use crate::store::{Address, Commit, Expect, Record, Space, Write};
use crate::time::{self, Timestamp};
use crate::{Engine, Error, Result};

impl Engine {
    async fn timed_view(&self, name: &str) -> Result<(usize, u64)> {
        let (target, catalog) = (self.target(name)?, self.catalog().await?);
        self.check_definitions(&catalog)?;
        match (target, self.adopt(&catalog)) {
            (Target::View(view), generations)
                if self.app.views[view].timing.is_some() && generations[view] > 0 =>
            {
                Ok((view, generations[view]))
            }
            _ => Err(Error::misuse(format_args!(
                "the store has no view `{name}` that declares lateness or retention"
            ))),
        }
    }

    /// A view's watermark, or `None` if it has never been advanced.
    pub async fn watermark(&self, name: &str) -> Result<Option<Timestamp>> {
        let (view, _) = self.timed_view(name).await?;
        self.watermarks()[view].map(time::at).transpose()
    }

    /// Moves a view's watermark to a time, unless it is further already, and gives where it stands.
    /// Then it removes what has passed its retention. After a kill, call it again.
    pub async fn advance_watermark(&self, name: &str, to: Timestamp) -> Result<Timestamp> {
        let ((view, generation), mut attempts) = (self.timed_view(name).await?, self.attempts());
        let watermark = loop {
            let (mut catalog, stamp) = (self.catalog().await?, self.stamp());
            let entry = catalog
                .projections
                .get_mut(name)
                .ok_or_else(|| Error::unavailable("the store's views changed"))?;
            let watermark = entry.watermark.map_or(time::micros(to), |before| before.max(time::micros(to)));
            if entry.watermark.replace(watermark) == Some(watermark)
                || self.send(&[catalog.write(stamp)?], stamp.token).await? == Commit::Done
            {
                self.adopt(&catalog);
                break watermark;
            }
            self.pause(attempts.next().ok_or_else(|| contended("the registry"))?).await;
        };
        self.expire(view, generation).await?;
        time::at(watermark)
    }

    /// Empties the slots that have expired. Their rows and annexes then go as after any retraction.
    /// Backfill, repair and redrive end with this, since the watermark may have passed what they wrote.
    pub(super) async fn expire(&self, index: usize, generation: u64) -> Result<()> {
        let Some(horizon) = self.horizon_now(index).await? else { return Ok(()) };
        let (view, table, mut cursor) = (&self.app.views[index], self.router.table_of(index), Cursor::Start);
        while let Some(page) =
            self.next_of(Space::State, &self.router.tables[table].ledger, &mut cursor).await?
        {
            let (mut batch, mut hidden) = (Batch::default(), BTreeMap::<_, Vec<_>>::new());
            for (address, record) in &page {
                let entry = Entry::read(address, record)?;
                let share = entry.slot(generation).map_or(&[][..], |slot| slot.share);
                if view.has_expired(share, Some(horizon)) {
                    let mut change = ItemChange::new(
                        table,
                        address.pk.clone(),
                        &entry.keys()?,
                        Origin::Expiry,
                        Position::Snapshot,
                    );
                    change.offer(&self.app, [index as u32], &entry.keys()?, Ok(None));
                    batch.add_item(change);
                } else if let Some((time, _)) =
                    view.times(share).filter(|(time, _)| view.logic.rolling().is_some() && *time < horizon)
                {
                    // Later windows still reach this reading, but its own row goes.
                    hidden
                        .entry(Address::row(Share::row(Share::parse(share)?.key, &view.name)?.1))
                        .or_default()
                        .push(time);
                }
            }
            for (head, times) in &hidden {
                self.make_dirty(Annex { view, generation, row: head }, times).await?;
            }
            self.commit_batch(batch, None).await.into_result()?;
        }
        if view.logic.rolling().is_some() { self.drain(index, generation).await } else { Ok(()) }
    }

    /// The head's new token stops the commits of drains that may go by an older horizon. The note
    /// goes with it, so that it cannot land after a later call has drained.
    async fn make_dirty(&self, annex: Annex<'_>, times: &[i64]) -> Result<()> {
        for attempt in self.attempts() {
            let (Some(head), stamp) = (self.get_one(annex.row).await?, self.stamp()) else { return Ok(()) };
            let renewed = Record { token: stamp.token, ..Record::clone(&head) };
            let writes = [
                Write::put(annex.row.clone(), Expect::Token(head.token), renewed),
                write_of(annex.dirty_note(times, stamp)),
            ];
            if self.send(&writes, stamp.token).await? == Commit::Done {
                return Ok(());
            }
            self.pause(attempt.min(5)).await;
        }
        Err(contended(&format!("the windows of `{}`", annex.row)))
    }
}
