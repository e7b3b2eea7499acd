//! Makes the rows that readers see equal to their shadows.

use std::sync::Arc;

use futures_util::TryStreamExt;
use indexmap::IndexMap;

use super::fence::Fence;
use super::store::FencedStore;
use crate::records::{Pause, Stamp, check_limits, format};
use crate::store::{Action, Address, Commit, Expect, Record, Write};
use crate::{Error, Result};

impl FencedStore {
    /// Adds the effects of these writes to rows in place. So a view publishes its new rows as readers get them.
    pub(super) async fn with_effects(&self, writes: Vec<Write>) -> Result<Vec<Write>> {
        let (mut by_stage, mut all) = (IndexMap::<_, Vec<_>>::new(), Vec::new());
        for write in writes {
            by_stage.entry(write.address.leading_name().to_owned()).or_default().push(write);
        }
        for (stage, writes) in by_stage {
            all.extend(self.outbox.with_effects_of(&stage, writes).await?);
        }
        Ok(all)
    }

    /// The writes in place that go with these writes to shadows. The shadows' conditions guard them.
    pub(super) async fn mirrors(&self, writes: &[Write]) -> Result<Vec<Write>> {
        let changes =
            writes.iter().filter(|write| write.address.is_shadow() && !matches!(write.action, Action::Check));
        let mirror = |write: &Write| Write {
            address: write.address.in_place(),
            expect: Expect::Anything,
            ..write.clone()
        };
        self.with_effects(changes.map(mirror).collect()).await
    }

    /// Puts the shadow of each of these distinct rows in its place, and deletes each row that has none.
    /// `generations` are those of the new stages.
    pub async fn copy(&self, rows: &[Address], generations: &[u64], switch: Fence) -> Result<()> {
        // Each takes two writes, and the fence one more.
        let most = (self.records.paced_limits().commit_writes.saturating_sub(1) / 2).max(1);
        let copies = rows.chunks(most).map(|rows| self.copy_some(rows, generations, switch));
        self.records.side_by_side(copies).try_collect().await
    }

    async fn copy_some(&self, mut rows: &[Address], generations: &[u64], switch: Fence) -> Result<()> {
        let (records, mut most) = (&self.records, rows.len());
        let mut attempts = records.env.attempts("a row that is being switched", Pause::Longest);
        while !rows.is_empty() {
            let (some, rest) = rows.split_at(most.min(rows.len()));
            let writes = self.copies(some, generations, switch).await?;
            let fits = check_limits(&writes, records.limits());
            if fits.is_ok() && (writes.is_empty() || records.send(&writes).await? == Commit::Done) {
                (rows, attempts) =
                    (rest, records.env.attempts("a row that is being switched", Pause::Longest));
                continue;
            }
            if some.len() == 1 {
                fits?;
            }
            if self.current_fence().await? != Some(switch) {
                return Err(Error::unavailable("another worker has ended the switch"));
            }
            most = some.len().div_ceil(2);
            attempts.lost_without_first_pause().await?;
        }
        Ok(())
    }

    /// A row that equals its shadow is left alone. So a busy row needs no copy, and cannot starve one.
    async fn copies(&self, rows: &[Address], generations: &[u64], switch: Fence) -> Result<Vec<Write>> {
        let addresses = Vec::from_iter(rows.iter().flat_map(|row| [row.clone().shadow(), row.clone()]));
        let found = self.records.get_committed(&addresses).await?;
        let (mut guards, mut changes, stamp) = (Vec::new(), Vec::new(), self.records.stamp());
        for ([at_shadow, at_row], [shadow, row]) in addresses.as_chunks().0.iter().zip(found.as_chunks().0) {
            let is_new = |shadow: &&Arc<Record>| {
                format::generation_of(shadow).is_some_and(|own| generations.contains(&own))
            };
            let new = shadow.as_ref().filter(is_new);
            if new != row.as_ref() {
                let action = new.map_or(Action::Delete, |new| Action::Put(renewed(new, stamp)));
                let check = Write::check(at_shadow.clone(), shadow.as_deref());
                guards.push(if new.is_some() { Write { action: action.clone(), ..check } } else { check });
                changes.push(Write {
                    address: at_row.clone(),
                    expect: Expect::unchanged(row.as_deref()),
                    action,
                });
            }
        }
        if !changes.is_empty() {
            guards.push(self.check(switch));
        }
        Ok([guards, self.with_effects(changes).await?].concat())
    }
}

/// One commit may have written both the shadow and the old row, with one token. If the copy kept that, a worker that
/// remembers the old row would pass its condition, and write as if the new one were not there.
fn renewed(shadow: &Record, stamp: Stamp) -> Arc<Record> {
    Record { token: stamp.token, ..shadow.clone() }.into()
}
