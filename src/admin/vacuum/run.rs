//! One vacuum: the floors, and then a pass over each kind of record.

use std::collections::HashSet;
use std::time::Duration;

use indexmap::IndexSet;

use super::options::{Vacuum, Vacuumed};
use crate::admin::listings::Listings;
use crate::commit::PendingRecord;
use crate::ledger::{Entry, ItemLedger, checkpoint, floor_above};
use crate::outbox::{JobQueue, Sequence, WhichJobs};
use crate::records::{Listed, Records, Upstream, budget, format};
use crate::registry::{Catalog, Floor, Registry};
use crate::store::{Action, Expect, Record, Space, Write};
use crate::value::codec::Reader;
use crate::{Error, Result, Text, time};

/// The field that says when a vacuum first saw a record as it is, in epoch milliseconds. Any other write drops it.
const IDLE_SINCE: &str = "idle";

#[derive(Clone, Copy)]
pub(in crate::admin) struct Vacuumer<'a> {
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub registry: &'a Registry,
}

/// What a listing has. The times are in epoch milliseconds, and what is no later may go.
#[derive(Clone, Copy)]
enum Kind {
    Entries(Floor),
    Checkpoints(i64),
    Sequences(i64),
    Receipts(i64),
}

type Pass = (Space, Text, Kind);

fn time_in(fields: &crate::Item, name: &str) -> Option<i64> {
    fields.get(name)?.as_number()?.to_i64()
}

/// A job's receipt has its time in a field, and a command's in its body.
fn time_of_receipt(Record { meta, .. }: &Record) -> Option<i64> {
    time_in(meta, "at").or_else(|| time_in(&Reader(meta.get("body")?.as_bytes()?).item().ok()?, "at"))
}

fn removal((address, record): Listed) -> Write {
    Write::delete(address, Expect::Token(record.token))
}

impl Vacuumer<'_> {
    pub async fn run(self, options: &Vacuum) -> Result<Vacuumed> {
        options.check()?;
        if options.checkpoints.is_some() && self.registry.app.folds.is_empty() {
            return Err(Error::misuse(
                "checkpoints belong to folds, and this program has none; use one that has them",
            ));
        }
        budget::within(&self.records.store, options.max_units, self.remove(options)).await
    }

    #[cfg(any(feature = "lambda", feature = "cli"))]
    pub async fn run_if_due(self, options: &Vacuum) -> Result<()> {
        const BETWEEN_RUNS: Duration = Duration::from_secs(24 * 3600);
        let address = crate::store::Address::state("vacuum", "#");
        let last = self.records.last_noted(std::slice::from_ref(&address)).await?;
        if last.iter().flatten().any(|last| last.as_millisecond() > self.ago(BETWEEN_RUNS)) {
            return Ok(());
        }
        let Vacuumed { entries, .. } = self.run(options).await?;
        tracing::info!(entries, "vacuum");
        self.records.note_now(address).await
    }

    /// In epoch milliseconds.
    fn ago(self, age: Duration) -> i64 {
        let now = self.records.env.now().as_millisecond();
        now.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX)).max(0)
    }

    async fn remove(self, options: &Vacuum) -> Result<Vacuumed> {
        let catalog = match options.entries {
            Some(age) => self.raise_floors(floor_above(self.ago(age) * 1000)).await?,
            None => self.registry.catalog().await?,
        };
        let passes = self.passes(options, &catalog)?;
        let floor = catalog.floors.values().filter_map(|floor| floor.time).max();
        let mut result = Vacuumed { floor: floor.map(time::at).transpose()?, ..Vacuumed::default() };
        let mut waiting = HashSet::new();
        if options.sequences.is_some() {
            JobQueue(self.records)
                .list(WhichJobs::ExceptDelayed, |status| waiting.extend(status.job.row))
                .await?;
        }
        // A run with other ages must not take over this one's place, or it would pass over what it should remove.
        let job = format!(
            "vacuum {:?}",
            [options.entries, options.checkpoints, options.sequences, options.receipts]
        );
        let owners = passes.iter().map(|(space, owner, _)| (*space, owner.clone())).collect();
        let mut listings = Listings::resumed(self.records, &job, owners).await?;
        while let Some((index, page)) = listings.next_numbered().await? {
            for chunk in page.chunks(budget::page_size()) {
                let mut chunk = chunk.to_vec();
                // What cannot be read is left for a repair, or for the release that wrote it.
                chunk.retain(|(address, record)| format::check(address, record).is_ok());
                let (count, writes) = match passes[index].2 {
                    Kind::Entries(floor) => (&mut result.entries, self.entries(chunk, floor).await?),
                    Kind::Checkpoints(until) => {
                        (&mut result.checkpoints, self.checkpoints(chunk, until).await?)
                    }
                    Kind::Sequences(until) => (&mut result.sequences, self.sequences(chunk, until, &waiting)),
                    Kind::Receipts(until) => {
                        chunk.retain(|(_, receipt)| time_of_receipt(receipt).is_some_and(|at| at <= until));
                        (&mut result.receipts, chunk.into_iter().map(removal).collect())
                    }
                };
                *count += self.commit(writes).await?;
                budget::wait().await;
            }
            listings.save().await?;
            budget::wait().await;
        }
        listings.remove().await.map(|()| result)
    }

    /// For every table that the store has had a view of.
    async fn raise_floors(self, time: i64) -> Result<Catalog> {
        let raise = |catalog: &mut Catalog| {
            let before = catalog.floors.clone();
            for table in catalog.projections.values().filter_map(|entry| entry.table.clone()) {
                let floor = catalog.floors.entry(table).or_default();
                floor.time = floor.time.max(Some(time));
            }
            Ok((catalog.floors != before, catalog.clone()))
        };
        self.registry.update(raise).await
    }

    fn passes(self, options: &Vacuum, catalog: &Catalog) -> Result<Vec<Pass>> {
        let mut passes = Vec::new();
        for (table, floor) in catalog.floors.iter().filter(|_| options.entries.is_some()) {
            let ItemLedger { owner, owner_of_forgotten, .. } = ItemLedger::of(table)?;
            // No table can say whether an expiry was forgotten, so only the forgotten entry keeps it out.
            let keeps_expired = catalog
                .projections
                .values()
                .any(|view| view.keeps_expired && view.table.as_ref() == Some(table));
            let owners = [owner]
                .into_iter()
                .chain((floor.forgets > 0 && !keeps_expired).then_some(owner_of_forgotten));
            passes.extend(owners.map(|owner| (Space::State, owner, Kind::Entries(*floor))));
        }
        if let Some(age) = options.checkpoints {
            let folds = self.registry.app.folds.iter();
            passes
                .extend(folds.map(|fold| (Space::Rows, fold.name.clone(), Kind::Checkpoints(self.ago(age)))));
        }
        passes.extend(
            options
                .sequences
                .map(|age| (Space::State, Sequence::OWNER.into(), Kind::Sequences(self.ago(age)))),
        );
        if let Some(age) = options.receipts {
            passes.extend(
                ["enqueued", crate::ledger::Receipt::OWNER]
                    .map(|owner| (Space::State, owner.into(), Kind::Receipts(self.ago(age)))),
            );
        }
        Ok(passes)
    }

    /// An entry whose pending work is not done stays: it is all that leads a repeat of its change to that work.
    async fn entries(self, mut page: Vec<Listed>, floor: Floor) -> Result<Vec<Write>> {
        page.retain(|(address, record)| {
            Entry::read(address, record).is_ok_and(|entry| entry.is_needless_under(floor))
        });
        let named = IndexSet::<_>::from_iter(page.iter().flat_map(|(_, entry)| Entry::pending_of(entry)));
        let unfinished = PendingRecord::find(self.records, &Vec::from_iter(named)).await?;
        let unfinished = HashSet::<_>::from_iter(unfinished.into_iter().map(|record| record.id));
        page.retain(|(_, entry)| !Entry::pending_of(entry).iter().any(|id| unfinished.contains(id)));
        Ok(page.into_iter().map(removal).collect())
    }

    /// While the journal has a stream, an audit would miss its checkpoint, and a backfill would make it again.
    async fn checkpoints(self, page: Vec<Listed>, until: i64) -> Result<Vec<Write>> {
        let mut unused = Vec::new();
        for (address, row) in page.into_iter().filter(|(_, row)| row.columns.is_empty()) {
            let Some(stream) = checkpoint::stream_of(&row) else { continue };
            if self.upstream.journal.is_none() || self.upstream.last_version(&stream).await?.is_none() {
                unused.push((address, row));
            }
        }
        Ok(self.remove_when_idle(unused, until))
    }

    /// Numbered from 1 again, a row's effects would overtake those of its jobs that still wait.
    fn sequences(self, mut page: Vec<Listed>, until: i64, waiting: &HashSet<Text>) -> Vec<Write> {
        let is_unused =
            |sequence: Sequence| !sequence.has_announced_a_row() && !waiting.contains(sequence.name());
        page.retain(|(address, record)| Sequence::read(address, Some(record)).is_ok_and(is_unused));
        self.remove_when_idle(page, until)
    }

    /// These records do not say when they were written. So one vacuum dates them, and a later one removes them.
    fn remove_when_idle(self, page: Vec<Listed>, until: i64) -> Vec<Write> {
        let write = |(address, record): Listed| match time_in(&record.meta, IDLE_SINCE) {
            Some(since) => (since <= until).then(|| removal((address, record))),
            None => {
                let stamp = self.records.stamp();
                let meta = record.meta.clone().with(IDLE_SINCE, stamp.now.as_millisecond());
                let dated = Record { token: stamp.token, meta, ..Record::clone(&record) };
                Some(Write::put(address, Expect::Token(record.token), dated))
            }
        };
        page.into_iter().filter_map(write).collect()
    }

    /// Gives how many records it has removed. One that was written meanwhile is in use, and stays.
    async fn commit(self, writes: Vec<Write>) -> Result<u64> {
        let removals = writes.iter().filter(|write| matches!(write.action, Action::Delete));
        let mut removed = HashSet::<_>::from_iter(removals.map(|write| write.address.clone()));
        for lost in self.records.commit_each(writes, self.records.stamp().token).await? {
            removed.remove(&lost);
        }
        Ok(removed.len() as u64)
    }
}
