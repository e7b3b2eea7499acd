//! Works out the rows of rolling windows, after readings have changed.
//!
//! A change can reach more rows than one commit holds, so it commits only its reading and a dirty
//! note. All notes are drained before a batch is acknowledged. Rows are written on the condition that
//! their partition's head has not changed since the readings were read.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::annex::{Annex, body_of, dirty_partition, parent_of, write_of};
use super::refill::check;
use crate::engine::Engine;
use crate::engine::drive::check_limits;
use crate::engine::io::contended;
use crate::engine::registry::Flaw;
use crate::projection::{READINGS, Rolling, time_key};
use crate::store::{Address, Commit, Found, Range, Record, Space, Write};
use crate::{Item, Result, Value};

/// The times whose rows a change at one of these times can alter, in order and apart.
fn stretches(mut times: Vec<i64>, reach: i64) -> Vec<RangeInclusive<i64>> {
    times.sort_unstable();
    let mut merged = Vec::<RangeInclusive<i64>>::new();
    for time in times {
        let start = merged.pop_if(|last| time <= *last.end()).map_or(time, |last| *last.start());
        merged.push(start..=time.saturating_add(reach));
    }
    merged
}

impl Engine {
    /// A batch that wrote nothing for an item may have seen the first half of a commit whose sender
    /// has died. Waiting for the end of that commit makes its dirty note visible.
    pub(in crate::engine) async fn outwait(&self, entries: &[(Address, Option<Arc<Record>>)]) -> Result<()> {
        for chunk in entries.chunks(self.store.limits().commit_writes) {
            let (mut checks, mut attempts): (Vec<_>, _) = (
                chunk.iter().map(|(address, entry)| check(address, entry.as_deref())).collect(),
                self.attempts(),
            );
            while !checks.is_empty()
                && let Commit::Conflict(found) = self.retry(|| self.store.commit(&checks)).await?
            {
                self.pause(attempts.next().ok_or_else(|| contended("a ledger entry"))?.min(4)).await;
                // An entry that has been written again is past that commit.
                let is_past =
                    |index: usize| found.iter().any(|(at, found)| *at == index && *found != Found::Unknown);
                checks = checks
                    .into_iter()
                    .enumerate()
                    .filter(|(index, _)| !is_past(*index))
                    .map(|(_, check)| check)
                    .collect();
            }
        }
        Ok(())
    }

    /// The time before which a view's state has expired, by the registry as it is now.
    pub(crate) async fn horizon_now(&self, index: usize) -> Result<Option<i64>> {
        let view = &self.app.views[index];
        if view.horizon(Some(0)).is_some() {
            self.adopt(&self.catalog().await?);
        }
        Ok(view.horizon(self.watermarks()[index]))
    }

    pub(crate) async fn drain(&self, index: usize, generation: u64) -> Result<()> {
        let (view, mut range) =
            (&self.app.views[index], Range::new(Space::State, dirty_partition(generation)));
        while let Some(page) = Some(self.next_in(&mut range).await?).filter(|page| !page.is_empty()) {
            for notes in page.chunk_by(|a, b| parent_of(&a.1) == parent_of(&b.1)) {
                let times = notes.iter().filter_map(|(_, note)| {
                    if let Value::List(times) = body_of(note).remove("times")? { Some(times) } else { None }
                });
                let times: Vec<_> = times.flatten().filter_map(|time| time.as_number()?.to_i64()).collect();
                if let Some((head, rolling)) = parent_of(&notes[0].1).zip(view.logic.rolling()) {
                    let annex = Annex { view, generation, row: &head };
                    self.drain_head(index, annex, stretches(times, rolling.reach())).await?;
                }
                let mut done: Vec<_> = notes.iter().map(|(address, _)| address.clone()).collect();
                for _ in 0..3 {
                    done = self
                        .send_each(
                            done.into_iter().map(|address| write_of((address, None))).collect(),
                            self.stamp().token,
                        )
                        .await?;
                }
            }
        }
        Ok(())
    }

    /// A stretch that was right at any moment after the change is done: later changes have their own notes.
    async fn drain_head(
        &self,
        view: usize,
        annex: Annex<'_>,
        mut stretches: Vec<RangeInclusive<i64>>,
    ) -> Result<()> {
        for attempt in self.attempts() {
            if let Some((head, rolling)) = self.settled_row(annex.row).await?.zip(annex.view.logic.rolling())
            {
                // The view has been dropped and added again, and its rows are no longer ours to write.
                let head = head.filter(|head| head.meta.count("generation") <= Some(annex.generation));
                // Expiry changes the head, so the head's token guards a horizon that is read after it.
                let horizon = self.horizon_now(view).await?;
                while let Some(stretch) = stretches.last() {
                    if head.is_some()
                        && !self.recompute(annex, rolling, head.as_deref(), stretch, horizon).await?
                    {
                        break;
                    }
                    stretches.pop();
                }
            }
            if stretches.is_empty() {
                return Ok(());
            }
            self.pause(attempt.min(5)).await;
        }
        Err(contended(&format!("the windows of `{}`", annex.row)))
    }

    /// Gives false if the head has changed.
    async fn recompute(
        &self,
        annex: Annex<'_>,
        rolling: &dyn Rolling,
        head: Option<&Record>,
        stretch: &RangeInclusive<i64>,
        horizon: Option<i64>,
    ) -> Result<bool> {
        let (first, end) =
            (time_key(stretch.start().saturating_sub(rolling.reach())), time_key(*stretch.end()) + "~");
        let mut range =
            Range { after: Some(first), limit: 32, ..Range::new(Space::State, annex.shelf(READINGS)) };
        let mut readings = Vec::new();
        while range.after.as_ref().is_some_and(|after| *after < end)
            && let Some(page) = Some(self.next_in(&mut range).await?).filter(|page| !page.is_empty())
        {
            readings.extend(
                page.iter().filter(|(address, _)| address.sk < end).map(|(_, reading)| body_of(reading)),
            );
            range.limit = (range.limit * 4).min(1000);
        }
        let readings: Vec<_> = readings.iter().collect();
        let is_expired = |time: i64| time != i64::MIN && Some(time) < horizon;
        let expired = rolling
            .rows(&readings, &|time| horizon.is_some() && stretch.contains(&time) && is_expired(time))?;
        let mut wanted: Vec<_> =
            expired.into_iter().map(|(key, _)| (Address::row(key), Item::new())).collect();
        let mut flaw = None;
        for (key, row) in rolling.rows(&readings, &|time| stretch.contains(&time) && !is_expired(time))? {
            // No one item is to blame, so none can be parked. The row is left out, and the view says so.
            let address = Address::row(key);
            let row = row
                .inspect_err(|error| flaw = Some(format!("the row `{address}` cannot be made: {error}")))
                .unwrap_or_default();
            wanted.push((address, row));
        }
        let (stamp, stored) = (
            self.stamp(),
            self.get(&wanted.iter().map(|(address, _)| address.clone()).collect::<Vec<_>>()).await?,
        );
        let write = |((address, row), stored): ((Address, Item), Option<Arc<Record>>)| {
            let is_right = stored.as_ref().map_or(row.is_empty(), |stored| {
                stored.columns == row && stored.meta.count("generation") == Some(annex.generation)
            });
            match is_right {
                // Another drain's commit may be half visible, and about to replace it.
                true => check(&address, stored.as_deref()),
                false => write_of((address, (!row.is_empty()).then(|| annex.window_row(row, stamp)))),
            }
        };
        let is_done = self
            .commit_guarded(
                &annex.view.name,
                check(annex.row, head),
                wanted.into_iter().zip(stored).map(write).collect(),
            )
            .await?;
        if let Some(reason) = flaw.filter(|_| is_done) {
            self.set_mark(annex.generation, Flaw::NeedsRepair, &reason).await?;
        }
        Ok(is_done)
    }

    /// Makes any number of writes to a projection for as long as `guard` holds, and tests that even if
    /// there are none. Gives false once it does not.
    pub(crate) async fn commit_guarded(&self, name: &str, guard: Write, writes: Vec<Write>) -> Result<bool> {
        let (limits, mut rest) = (self.store.limits(), &writes[..]);
        // An announced row brings its line and a parcel.
        let most = ((limits.commit_writes - 1) / self.announcer(name).map_or(1, |_| 3)).max(1);
        let mut count = most;
        loop {
            count = count.min(rest.len());
            let commit =
                self.announced(name, [std::slice::from_ref(&guard), &rest[..count]].concat()).await?;
            if count > 1 && check_limits(&commit, limits).is_err() {
                count /= 2;
                continue;
            }
            if self.retry(|| self.store.commit(&commit)).await? != Commit::Done {
                return Ok(false);
            }
            self.note_parcels(&commit);
            (rest, count) = (&rest[count..], most);
            if rest.is_empty() {
                return Ok(true);
            }
        }
    }
}
