//! The pending records that one worker is finishing.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indexmap::IndexSet;
use tokio::time::Instant;

use super::pending::{PendingRecord, PendingTask};
use super::refresh::Refresh;
use crate::Result;
use crate::records::{Records, Stamp};
use crate::store::{Address, Token, Write};
use crate::value::{Map, OrderedMap};

/// How often long work saves its place.
const BETWEEN_SAVES: Duration = Duration::from_secs(1);
/// Less work than this is cheaper to do again than to save. Were time alone to decide, what a small change
/// costs would depend on how quickly the store answers.
const ROWS_WORTH_A_SAVE: u64 = 100;

/// Tasks for different rows run side by side, and share this.
pub(crate) struct Backlog(Mutex<State>);

struct State {
    /// Those that the store still has.
    records: OrderedMap<Token, Held>,
    /// Whether all the work is done that the batches' own records wait for.
    is_released: bool,
    last_save: Instant,
    /// How many rows have been worked through since then.
    unsaved_rows: u64,
}

struct Held {
    /// As the worker has brought it on.
    record: PendingRecord,
    /// Its tasks as the store last had them, and the generations that it then had refreshes for.
    stored_tasks: Vec<PendingTask>,
    stored_refreshes: Vec<u64>,
    /// Whether its refreshes, or the writes that it waits for, have changed since.
    has_moved_on: bool,
}

/// The first refreshes of one stage in one record.
pub(crate) struct Taken {
    pub record: Token,
    pub is_own: bool,
    pub refreshes: Vec<Refresh>,
}

impl Held {
    fn new(record: PendingRecord) -> Self {
        let (stored_tasks, stored_refreshes) =
            (record.tasks.clone(), record.refreshes.keys().copied().collect());
        Self { record, stored_tasks, stored_refreshes, has_moved_on: false }
    }

    /// A batch's own record is all that leads a repeat of the batch to the later ones.
    fn stays(&self, is_released: bool) -> bool {
        self.record.has_work() || (self.record.lineage.is_first && !is_released)
    }

    /// Knowing that its commit has ended is progress too. It spares the next worker the wait.
    fn has_progress(&self) -> bool {
        let PendingRecord { tasks, has_ended, written, .. } = &self.record;
        self.has_moved_on || *tasks != self.stored_tasks || (*has_ended && !written.is_empty())
    }

    fn was_saved(&mut self, saved: &PendingRecord, stamp: Stamp) {
        (self.record.token, self.has_moved_on) = (stamp.token, false);
        (self.stored_tasks, self.stored_refreshes) =
            (saved.tasks.clone(), saved.refreshes.keys().copied().collect());
    }
}

impl Backlog {
    pub fn new(records: impl IntoIterator<Item = PendingRecord>) -> Self {
        let backlog = Self(
            State {
                records: OrderedMap::default(),
                is_released: false,
                last_save: Instant::now(),
                unsaved_rows: 0,
            }
            .into(),
        );
        backlog.add(records);
        backlog
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Those that it has already stay as they are.
    pub fn add(&self, records: impl IntoIterator<Item = PendingRecord>) {
        let mut state = self.state();
        for record in records {
            state.records.entry(record.id).or_insert_with(|| Held::new(record));
        }
    }

    /// Those that have tasks.
    pub fn records(&self) -> Vec<PendingRecord> {
        self.state()
            .records
            .values()
            .filter(|held| !held.record.tasks.is_empty())
            .map(|held| held.record.clone())
            .collect()
    }

    pub fn task_count(&self) -> usize {
        self.state().records.values().map(|held| held.record.tasks.len()).sum()
    }

    /// The tasks that the store still has. Work counts as done only once that is saved, or its record could
    /// stay for ever.
    pub fn unfinished(&self) -> Vec<PendingTask> {
        self.state().records.values().flat_map(|held| held.stored_tasks.clone()).collect()
    }

    /// Whether the store still has refreshes for one of the picked generations.
    pub fn has_unfinished_refreshes(&self, is_picked: impl Fn(u64) -> bool) -> bool {
        self.state().records.values().flat_map(|held| &held.stored_refreshes).copied().any(is_picked)
    }

    /// Whether the store has a record that should have gone.
    pub fn has_leftovers(&self) -> bool {
        let state = self.state();
        state.records.values().any(|held| !held.stays(state.is_released))
    }

    pub fn still_stored(&self) -> HashSet<Token> {
        self.state().records.keys().copied().collect()
    }

    /// While reads are throttled, waits for a commit's writes a few at a time, and strikes off those that have landed.
    /// A delivery may be too short to read them all, and the next would otherwise start over. The last few stay,
    /// since a record that names none counts as ended.
    pub async fn strike_off_landed_writes(
        &self,
        record: &mut PendingRecord,
        records: &Records,
    ) -> Result<()> {
        record.written = Vec::from_iter(IndexSet::<_>::from_iter(std::mem::take(&mut record.written)));
        while !record.has_ended
            && let Some(left @ 1..) = record.written.len().checked_sub(records.env.pace.committed_reads())
        {
            records.wait_for_commits(&record.written[left..]).await?;
            record.written.truncate(left);
            if let Some(held) = self.state().records.get_mut(&record.id) {
                (held.record.written, held.has_moved_on) = (record.written.clone(), true);
            }
        }
        Ok(())
    }

    pub fn commit_has_ended(&self, id: Token) {
        if let Some(held) = self.state().records.get_mut(&id) {
            held.record.has_ended = true;
        }
    }

    /// Records what is left of one task, or with `None` that it is done. The record's commit must have ended.
    pub fn advance(&self, id: Token, (generation, row): (u64, &Address), left: Option<Vec<u8>>) {
        let mut state = self.state();
        // A task that has work left has filled a whole commit.
        state.unsaved_rows += if left.is_some() { ROWS_WORTH_A_SAVE } else { 1 };
        let Some(Held { record, .. }) = state.records.get_mut(&id) else { return };
        let Some(index) =
            record.tasks.iter().position(|task| task.generation == generation && task.row == *row)
        else {
            return;
        };
        match left {
            Some(work) => record.tasks[index].work = work,
            None => drop(record.tasks.swap_remove(index)),
        }
    }

    /// How many refreshes there are for each generation.
    pub fn refresh_counts(&self) -> Map<u64, usize> {
        let mut counts = Map::default();
        for (generation, all) in self.state().records.values().flat_map(|held| &held.record.refreshes) {
            *counts.entry(*generation).or_default() += all.len();
        }
        counts
    }

    /// Up to this many refreshes of one stage. Those of the newest records come first: they check what has
    /// just been written, and would pile up behind a long walk.
    pub fn first_refreshes(&self, generation: u64, mut most: usize) -> Vec<Taken> {
        let mut taken = Vec::new();
        for Held { record, .. } in self.state().records.values().rev() {
            if let Some(all) = record.refreshes.get(&generation).filter(|_| most > 0) {
                let refreshes = all[..all.len().min(most)].to_vec();
                most -= refreshes.len();
                taken.push(Taken { record: record.id, is_own: record.is_own, refreshes });
            }
        }
        taken
    }

    /// Puts what is left of some [first refreshes](Self::first_refreshes) in their place.
    pub fn refreshed(&self, generation: u64, taken: &Taken, left: Vec<Refresh>) {
        let mut state = self.state();
        let [before, after] =
            [&taken.refreshes, &left].map(|all| all.iter().map(|refresh| refresh.done).sum::<u64>());
        state.unsaved_rows += taken.refreshes.len() as u64 + after.saturating_sub(before);
        let Some(held) = state.records.get_mut(&taken.record).filter(|_| left != taken.refreshes) else {
            return;
        };
        let all = held.record.refreshes.entry(generation).or_default();
        all.splice(..taken.refreshes.len().min(all.len()), left);
        held.record.refreshes.retain(|_, all| !all.is_empty());
        held.has_moved_on = true;
    }

    /// Lets the batches' own records go, since nothing that stems from them is left to do.
    pub fn release(&self) {
        self.state().is_released = true;
    }

    /// For a task whose own commit writes what is read by range. With this write in that commit, whoever else
    /// takes the record up waits for it too.
    pub fn extend(&self, id: Token, written: &[Address], stamp: Stamp) -> Option<Write> {
        self.state().records.get(&id).map(|held| held.record.update(true, written, stamp))
    }

    /// Call this once the write from [`extend`](Self::extend) is committed.
    pub fn was_extended(&self, id: Token, stamp: Stamp) {
        if let Some(held) = self.state().records.get_mut(&id) {
            held.was_saved(&held.record.clone(), stamp);
        }
    }

    pub async fn save_if_due(&self, records: &Records) -> Result<()> {
        let is_due = {
            let state = self.state();
            state.unsaved_rows >= ROWS_WORTH_A_SAVE && state.last_save.elapsed() >= BETWEEN_SAVES
        };
        if is_due { self.save(records).await } else { Ok(()) }
    }

    /// A record that another worker has changed meanwhile stays [unfinished](Self::unfinished).
    pub async fn save(&self, records: &Records) -> Result<()> {
        let stamp = records.stamp();
        let changed: Vec<_> = {
            let mut state = self.state();
            (state.last_save, state.unsaved_rows) = (Instant::now(), 0);
            let all = state.records.values().map(|held| (held, held.stays(state.is_released)));
            all.filter(|(held, stays)| held.has_progress() || !stays)
                .map(|(held, stays)| (held.record.clone(), stays))
                .collect()
        };
        let writes = changed
            .iter()
            .map(|(record, stays)| {
                record.update(*stays, if record.has_ended { &[] } else { &record.written }, stamp)
            })
            .collect();
        let lost: HashSet<_> = records.commit_each(writes, stamp.token).await?.into_iter().collect();
        let (mut state, mut gone) = (self.state(), HashSet::new());
        for (saved, stays) in
            changed.into_iter().filter(|(saved, _)| !lost.contains(&PendingRecord::address(saved.id)))
        {
            gone.extend((!stays).then_some(saved.id));
            if let Some(held) = state.records.get_mut(&saved.id) {
                held.record.written.retain(|_| !saved.has_ended);
                held.was_saved(&saved, stamp);
            }
        }
        state.records.retain(|id, _| !gone.contains(id));
        state.last_save = Instant::now();
        Ok(())
    }

    /// Reads the records again that are not known to be gone, and starts over from what the store has.
    pub async fn reload(&self, records: &Records) -> Result<()> {
        let ids: Vec<_> = self.state().records.keys().copied().collect();
        let found = Self::new(PendingRecord::find(records, &ids).await?);
        *self.state() = found.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(())
    }
}
