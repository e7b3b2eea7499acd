//! Moves the clocks of the stages that compare their rows with `now()`.
//!
//! A clock is like a row that every item of its stage is joined to. The commit that moves it leaves refreshes for
//! the rows that it has passed, and "write, then validate" does the rest.

use tokio::time::Instant;

use super::work::{Finisher, PendingWork};
use crate::Result;
use crate::commit::{Lineage, PendingRecord, Reach, Refresh, Refreshes};
use crate::ledger::DerivedId;
use crate::plan::{Passed, ViewDef};
use crate::records::{Pause, until};
use crate::registry::StoredClock;
use crate::time::{self, Timestamp};

impl PendingWork<'_> {
    /// The sweep: moves the clocks to the present, and does all the work that the store shows.
    pub async fn sweep(self, deadline: Option<Instant>) -> Result<()> {
        // The clocks come first, so that other work which fails or lasts cannot stop them.
        let moved = self.advance_idle_clocks(deadline).await;
        self.finish_listed(&Vec::from_iter(0..self.router.app.views.len()), Finisher::Sweep, deadline)
            .await
            .and(moved)
    }

    /// A clock waits for the work of its last move, so that moves do not pile up behind a long one.
    async fn advance_idle_clocks(self, deadline: Option<Instant>) -> Result<()> {
        if !self.router.app.views.iter().any(ViewDef::reads_the_clock) {
            return Ok(());
        }
        let records = until(deadline, PendingRecord::list(self.records)).await?;
        let is_idle = |generation| {
            let mut left = records.iter().filter_map(|record| record.refreshes.get(&generation)).flatten();
            !left.any(|refresh| refresh.reach == Reach::Passed)
        };
        self.advance_some(is_idle, self.records.env.now(), deadline).await.map(drop)
    }

    /// A clock never goes back. Gives the latest that any then shows.
    pub async fn advance_clocks(self, to: Timestamp, deadline: Option<Instant>) -> Result<Option<Timestamp>> {
        self.advance_some(|_| true, to, deadline).await
    }

    /// `is_picked` takes a stage's generation.
    async fn advance_some(
        self,
        is_picked: impl Fn(u64) -> bool,
        to: Timestamp,
        deadline: Option<Instant>,
    ) -> Result<Option<Timestamp>> {
        let (to, mut latest, mut records, mut moved) =
            (time::at(time::micros(to))?, None, Vec::new(), Vec::new());
        for (index, (view, state)) in self.router.app.views.iter().zip(self.registry.views()).enumerate() {
            if view.reads_the_clock() && state.is_registered() && is_picked(state.generation) {
                let (now, record) = until(deadline, self.advance_clock(view, state.generation, to)).await?;
                latest = latest.max(Some(now));
                records.extend(record);
                moved.push(index);
            }
        }
        self.finish_for(&moved, records, deadline).await.map(|()| latest)
    }

    async fn advance_clock(
        self,
        view: &ViewDef,
        generation: u64,
        to: Timestamp,
    ) -> Result<(Timestamp, Option<PendingRecord>)> {
        let advance = |stored: Option<std::sync::Arc<_>>, stamp| {
            let from = StoredClock::read(generation, stored.as_deref())?;
            if stored.is_some() && to <= from {
                return Ok((Vec::new(), (from, None)));
            }
            let refreshes = Refreshes::from_iter([(generation, refreshes(view, [from, to]))]);
            let pending = PendingRecord::new(stamp, Vec::new(), Vec::new())
                .with_refreshes(refreshes, Lineage::default())?;
            let pending =
                Some(pending).filter(|pending| pending.refreshes.values().any(|all| !all.is_empty()));
            let clock = StoredClock::write(generation, stored.as_deref(), to, stamp)?;
            Ok((
                [clock].into_iter().chain(pending.iter().map(|pending| pending.create(stamp))).collect(),
                (to, pending),
            ))
        };
        self.records
            .compare_and_swap(&StoredClock::address(generation), ("a view's clock", Pause::Long), advance)
            .await
    }
}

fn refreshes(view: &ViewDef, times: [Timestamp; 2]) -> Vec<Refresh> {
    let mut refreshes = Vec::new();
    for (branch, clock) in
        (0..).zip(&view.branches).filter_map(|(number, branch)| Some((number, branch.clock()?)))
    {
        for Passed { partition, after, before } in clock.passed(times) {
            let id = DerivedId { branch, partition, left: before, ..DerivedId::default() };
            refreshes.push(Refresh {
                after: Some(after).filter(|after| !after.is_empty()),
                ..Refresh::new(Reach::Passed, id)
            });
        }
    }
    refreshes
}
