//! Works out derived rows, after the side state that they depend on has changed.
//!
//! One change can alter more of them than a commit holds. So its commit stores only side state and a pending
//! record, and every pending record is finished before a batch is acknowledged. Derived rows are written on
//! the condition that their parent row has not changed since its side state was read.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::side_state::SideState;
use super::view_rows::ViewRows;
use crate::operator::{Derived, DerivedRows, SideKey};
use crate::outbox::Outbox;
use crate::records::{Listed, Pause, Records, format};
use crate::registry::{Flag, Registry};
use crate::store::{Address, Expect, Range, Record, Space, Write};
use crate::value::RowKey;
use crate::{App, Item, Result};

/// Most changes reach few members, so the first page is small. Each further one is four times as large.
const FIRST_PAGE: usize = 32;
const LARGEST_PAGE: usize = 1000;
/// A pending record that stays only costs the next batch some work, so removing it is soon given up.
const REMOVAL_ATTEMPTS: usize = 3;

#[derive(Clone, Copy)]
pub(crate) struct PendingWork<'a> {
    pub app: &'a App,
    pub records: &'a Records,
    pub registry: &'a Registry,
    pub outbox: &'a Outbox,
}

/// A row that others are derived from.
struct Parent<'a> {
    view: usize,
    rows: ViewRows<'a>,
    derived: &'a dyn DerivedRows,
    address: Address,
}

impl PendingWork<'_> {
    /// Does the work of all of a view's pending records, whoever wrote them.
    pub async fn finish(self, view: usize, generation: u64) -> Result<()> {
        let rows = ViewRows { view: &self.app.views[view], generation };
        let Some(derived) = rows.view.operator.derived_rows() else { return Ok(()) };
        let mut pages = self.records.partition(SideState::pending_partition(generation));
        while let Some(page) = pages.next().await? {
            for pending in page.chunk_by(|a, b| SideState::parent_of(&a.1) == SideState::parent_of(&b.1)) {
                if let Some(address) = SideState::parent_of(&pending[0].1) {
                    let times =
                        pending.iter().flat_map(|(_, record)| SideState::changed_times(record)).collect();
                    self.derive_all(&Parent { view, rows, derived, address }, derived.affected(times))
                        .await?;
                }
                self.remove(pending).await?;
            }
        }
        Ok(())
    }

    /// Has the rows that are derived from this one worked out again around these times.
    ///
    /// The row's new token stops any worker that is deriving rows by an older horizon. The pending record is
    /// committed with it, so that it cannot land after a later call has finished all pending work.
    pub async fn add(self, rows: ViewRows<'_>, parent: &Address, times: &[i64]) -> Result<()> {
        let renew = |stored: Option<Arc<Record>>, stamp: crate::records::Stamp| {
            let Some(stored) = stored else { return Ok((Vec::new(), ())) };
            let renewed = Record { token: stamp.token, ..Record::clone(&stored) };
            let pending = rows.side_state(parent).pending_record(times, stamp);
            Ok((vec![Write::put(parent.clone(), Expect::Token(stored.token), renewed), pending], ()))
        };
        self.records
            .compare_and_swap(parent, (format!("the windows of `{parent}`"), Pause::Medium), renew)
            .await
    }

    async fn remove(self, pending: &[Listed]) -> Result<()> {
        let mut left: Vec<_> = pending.iter().map(|(address, _)| address.clone()).collect();
        for _ in 0..REMOVAL_ATTEMPTS {
            let removals = left.into_iter().map(|address| Write::set(address, None)).collect();
            left = self.records.commit_each(removals, self.records.stamp().token).await?;
        }
        Ok(())
    }

    /// A span that was right at any moment after the change is done: a later change has its own pending
    /// record.
    async fn derive_all(self, parent: &Parent<'_>, mut spans: Vec<RangeInclusive<i64>>) -> Result<()> {
        let mut attempts =
            self.records.env.attempts(format!("the windows of `{}`", parent.address), Pause::Medium);
        loop {
            if let Some(stored) = self.records.get_settled(&parent.address).await? {
                let horizon = self.horizon(parent).await?;
                // With a later generation, the view has been dropped and added again, and its rows are not
                // ours.
                let Some(stored) =
                    stored.filter(|row| format::generation_of(row) <= Some(parent.rows.generation))
                else {
                    return Ok(());
                };
                while let Some(span) = spans.last()
                    && self.derive(parent, &stored, span, horizon).await?
                {
                    spans.pop();
                }
            }
            if spans.is_empty() {
                return Ok(());
            }
            attempts.lost().await?;
        }
    }

    /// This must be read after the parent row. Expiry renews that row's token, so the token then guards the
    /// horizon too. By an older one, rows that have just expired would be written again.
    async fn horizon(self, parent: &Parent<'_>) -> Result<Option<i64>> {
        self.registry.current_horizon(parent.view).await
    }

    /// Brings the rows of one span up to date. Gives false if the parent has changed.
    async fn derive(
        self,
        parent: &Parent<'_>,
        stored: &Record,
        span: &RangeInclusive<i64>,
        horizon: Option<i64>,
    ) -> Result<bool> {
        let members = self.read_members(parent, span).await?;
        let mut derived = parent.derived.derive(&Vec::from_iter(&members), span, horizon)?;
        derived.sort_by_key(|(_, row)| !matches!(row, Derived::Expired));
        let (mut wanted, mut problem) = (Vec::new(), None);
        for (key, row) in derived {
            // No one item is to blame, so none can be parked. The row is left out, and the view is flagged.
            if let Derived::Failed(error) = &row {
                problem = Some(format!("the row `{}` cannot be made: {error}", Address::row(key.clone())));
            }
            wanted.push((key, if let Derived::Row(columns) = row { Some(columns) } else { None }));
        }
        let (guard, writes) =
            (Write::check(parent.address.clone(), Some(stored)), self.writes_for(parent, wanted).await?);
        let is_done = self.outbox.commit_guarded(&parent.rows.view.name, guard, writes).await?;
        if let Some(reason) = problem.filter(|_| is_done) {
            self.registry.raise(parent.rows.generation, Flag::NeedsRepair, &reason).await?;
        }
        Ok(is_done)
    }

    async fn read_members(self, parent: &Parent<'_>, span: &RangeInclusive<i64>) -> Result<Vec<Item>> {
        let (inputs, mut members) = (parent.derived.inputs(span), Vec::new());
        let partition = parent.rows.side_state(&parent.address).partition(inputs.partition);
        let range =
            Range { after: Some(inputs.after), limit: FIRST_PAGE, ..Range::new(Space::State, partition) };
        let mut pages = self.records.range(range).up_to(inputs.before.clone());
        while let Some(page) = pages.next().await? {
            let within = page.iter().filter(|(address, _)| address.sk < inputs.before);
            members.extend(within.map(|(_, member)| SideState::body_of(member)));
            pages.range.limit = (pages.range.limit * 4).min(LARGEST_PAGE);
        }
        Ok(members)
    }

    /// A row that is right already is checked, not skipped: another worker's commit may be half visible, and
    /// about to replace it.
    async fn writes_for(
        self,
        parent: &Parent<'_>,
        wanted: Vec<(RowKey, Option<Item>)>,
    ) -> Result<Vec<Write>> {
        let addresses: Vec<_> = wanted.iter().map(|(key, _)| Address::row(key.clone())).collect();
        let (stamp, stored) = (self.records.stamp(), self.records.get(&addresses).await?);
        let mut writes = Vec::new();
        for ((key, columns), stored) in wanted.into_iter().zip(stored) {
            let is_right = match (stored.as_deref(), &columns) {
                (None, columns) => columns.is_none(),
                (stored, Some(columns)) => parent.rows.previous_columns(stored) == Some(columns),
                (stored, None) => parent.rows.previous_columns(stored).is_some_and(Item::is_empty),
            };
            writes.push(if is_right {
                Write::check(Address::row(key), stored.as_deref())
            } else {
                parent.rows.side_state(&parent.address).write((SideKey::DerivedRow(key), columns), stamp)
            });
        }
        Ok(writes)
    }
}
