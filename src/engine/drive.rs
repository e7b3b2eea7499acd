//! The loop behind every write: plan, load, pack, commit, and go round again after a lost race.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::{StreamExt, stream};

use super::cells::{Basis, CellId, Cells};
use super::pack::{cluster, pack, strike};
use super::turn::Turn;
use super::work::{Draft, Progress, Step, Work};
use super::{Engine, cost};
use crate::store::{Action, Commit, Expect, Found, Limits, Token, Write};
use crate::{Error, ErrorKind, Result};

/// How many rounds in a row may bring nothing but conflicts.
const MAX_STALLS: u32 = 20;

pub(super) struct Driver<'a, W> {
    pub engine: &'a Engine,
    pub work: &'a mut W,
    pub progress: &'a mut Progress,
    pub cells: Cells,
    /// The most steps in one commit. It shrinks to find a step that cannot be committed.
    most_steps: usize,
    stalls: u32,
    turn: Option<Turn>,
}

struct Transaction<E> {
    steps: Vec<usize>,
    /// The cells of the first writes. The rest are riders.
    cells: Vec<CellId>,
    writes: Vec<Write>,
    token: Token,
    has_failure: bool,
    outcomes: E,
}

/// Whether the steps that are left still stand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Plan {
    Stands,
    Void,
}

impl<'a, W: Work> Driver<'a, W> {
    pub fn new(engine: &'a Engine, work: &'a mut W, cells: Cells, progress: &'a mut Progress) -> Self {
        Self { engine, work, progress, cells, most_steps: usize::MAX, stalls: 0, turn: None }
    }

    /// Runs until everything is settled. After an error, or if it is dropped, what was committed
    /// has been reported and the rest is for [`Work::abandon`].
    pub async fn run(mut self) -> Result<()> {
        let result = self.settle_all().await;
        if let Some(turn) = self.turn.take() {
            turn.leave(self.engine).await;
        }
        result
    }

    async fn settle_all(&mut self) -> Result<()> {
        loop {
            self.consult_cache();
            let steps = self.work.plan(&mut self.cells, self.progress);
            if !self.cells.wanted.is_empty() {
                self.load().await?;
            } else if !steps.is_empty() {
                self.take(&steps).await?;
            } else if !self.work.fetch(self.engine, &self.cells, self.progress).await? {
                return Ok(());
            }
        }
    }

    fn consult_cache(&mut self) {
        let cache = self.engine.cache();
        let end = self.cells.len();
        for id in std::mem::replace(&mut self.cells.consulted, end)..end {
            let id = id as CellId;
            if let Some(record) = cache.get(&self.cells[id].address) {
                self.cells.set(id, Some(record), Basis::Guess);
            }
        }
    }

    async fn load(&mut self) -> Result<()> {
        let wanted = std::mem::take(&mut self.cells.wanted);
        if wanted.is_empty() {
            return Ok(());
        }
        let addresses: Vec<_> = wanted.iter().map(|id| self.cells[*id].address.clone()).collect();
        let records = self.engine.get(&addresses).await?;
        for ((id, address), record) in wanted.into_iter().zip(&addresses).zip(records) {
            if self.engine.estimates_cost {
                self.progress.report.estimate.read += cost::read_units(address, record.as_deref());
            }
            self.cells.set(id, record, Basis::Fresh);
        }
        Ok(())
    }

    /// Commits the steps of one plan, round by round, for as long as it stands.
    async fn take(&mut self, steps: &[Step<W::Task>]) -> Result<()> {
        let limits = self.engine.store.limits();
        self.consult_cache();
        self.wait_for_turn(steps).await;
        for cell in steps.iter().flat_map(|step| &step.cells) {
            if !self.cells.is_known(*cell) {
                self.cells.confirm(*cell);
            }
        }
        self.load().await?;

        let mut waiting: Vec<_> = (0..steps.len()).collect();
        if !W::IS_ORDERED && limits.single_writes_are_cheaper {
            cluster(steps, &mut waiting, self.cells.len());
        }
        while !waiting.is_empty() {
            let (mut transactions, mut plan) = (Vec::new(), Plan::Stands);
            for group in pack(steps, &waiting, self.cells.len(), limits, W::IS_ORDERED) {
                match self.prepare(steps, group, limits)? {
                    Some(transaction) => transactions.push(transaction),
                    None => plan = Plan::Void,
                }
            }
            strike(&mut waiting, transactions.iter().flat_map(|transaction| &transaction.steps), steps.len());
            if self.commit_round(steps, transactions, limits).await? == Plan::Void || plan == Plan::Void {
                break;
            }
        }
        self.load().await
    }

    /// Queues behind other workers if a row has been contended of late, and then reads it anew.
    async fn wait_for_turn(&mut self, steps: &[Step<W::Task>]) {
        let rows = || steps.iter().flat_map(|step| step.cells.iter().skip(1).copied());
        if self.turn.is_some() {
            return;
        }
        let Some(hottest) = self.engine.heat().hottest(rows().map(|row| &self.cells[row].address)) else {
            return;
        };
        self.turn = Some(Turn::wait(self.engine, hottest).await);
        rows().for_each(|row| self.cells.set(row, None, Basis::Unknown));
    }

    /// The longest start of a group that can be committed. `None` if the plan has to change first.
    fn prepare(
        &mut self,
        steps: &[Step<W::Task>],
        mut group: Vec<usize>,
        limits: Limits,
    ) -> Result<Option<Transaction<W::Outcomes>>> {
        group.truncate(self.most_steps);
        loop {
            let stamp = self.engine.stamp();
            let members: Vec<_> = group.iter().map(|step| &steps[*step]).collect();
            let result = self
                .work
                .draft(&members, &self.cells, stamp)
                .and_then(|draft| self.assemble(draft, stamp.token, limits));
            if result.as_ref().map_or(true, |transaction| transaction.has_failure) {
                let unconfirmed =
                    members.iter().flat_map(|step| &step.cells).filter(|cell| !self.cells.confirm(**cell));
                if unconfirmed.count() > 0 {
                    return Ok(None);
                }
            }
            match result {
                Ok(transaction) => return Ok(Some(Transaction { steps: group, ..transaction })),
                Err(_) if group.len() > 1 => group.truncate(group.len() / 2),
                Err(error) => {
                    self.work.refuse(&members[0].task, &error, self.progress);
                    return Ok(None);
                }
            }
        }
    }

    fn assemble(
        &self,
        draft: Draft<W::Outcomes>,
        token: Token,
        limits: Limits,
    ) -> Result<Transaction<W::Outcomes>> {
        let Draft { changes, riders, has_failure, outcomes } = draft;
        let cells = changes.iter().map(|(cell, _)| *cell).collect();
        let conditional = |(cell, action): (CellId, Action)| {
            let cell = &self.cells[cell];
            Write { address: cell.address.clone(), expect: Expect::unchanged(cell.record.as_deref()), action }
        };
        let writes: Vec<_> = changes.into_iter().map(conditional).chain(riders).collect();
        check_limits(&writes, limits)?;
        Ok(Transaction { steps: Vec::new(), cells, writes, token, has_failure, outcomes })
    }

    async fn commit_round(
        &mut self,
        steps: &[Step<W::Task>],
        transactions: Vec<Transaction<W::Outcomes>>,
        limits: Limits,
    ) -> Result<Plan> {
        let (engine, is_down) = (self.engine, &AtomicBool::new(false));
        let send = |transaction: Transaction<W::Outcomes>| async move {
            // Once the store has failed for good, every further commit would only wait out its retries.
            let result = if is_down.load(Relaxed) {
                None
            } else {
                Some(engine.send(&transaction.writes, transaction.token).await)
            };
            (transaction, result)
        };
        let mut results = stream::iter(transactions).map(send).buffer_unordered(limits.concurrency.max(1));
        let (mut plan, mut failure, mut lost, mut has_won) = (Plan::Stands, None, Vec::new(), false);
        while let Some((transaction, result)) = results.next().await {
            if transaction.has_failure || result != Some(Ok(Commit::Done)) {
                plan = Plan::Void;
            }
            match result {
                None => {}
                Some(Ok(Commit::Done)) => {
                    has_won = true;
                    self.won(steps, transaction);
                }
                Some(Ok(Commit::Conflict(found))) => lost.extend(self.lost(&transaction, found)),
                Some(Err(error)) if error.is_poison() => self.refused(steps, &transaction, &error),
                Some(Err(error)) => {
                    is_down.store(true, Relaxed);
                    failure = Some(error);
                }
            }
        }
        if let Some(error) = failure {
            return Err(error);
        }
        if plan == Plan::Stands {
            self.most_steps = self.most_steps.saturating_mul(2);
        } else {
            self.cells.forget_guesses();
        }
        self.stalls = if has_won { 0 } else { self.stalls + u32::from(!lost.is_empty()) };
        self.back_off(&lost).await.map(|()| plan)
    }

    fn won(&mut self, steps: &[Step<W::Task>], transaction: Transaction<W::Outcomes>) {
        let Transaction { steps: group, cells, writes, outcomes, .. } = transaction;
        if self.engine.estimates_cost {
            self.progress.report.estimate.write +=
                cost::write_units((steps, &group), &self.cells, (&cells, &writes), W::IS_ORDERED);
        }
        self.engine.note_parcels(&writes[cells.len()..]);
        let mut cache = self.engine.cache();
        for (cell, write) in cells.into_iter().zip(writes) {
            self.engine.note_change(&write, self.cells[cell].record.as_deref());
            let record = match write.action {
                Action::Put(record) => Some(record),
                Action::Delete => None,
                Action::Check => self.cells[cell].record.clone(),
            };
            cache.set(write.address, record.as_ref());
            self.cells.set(cell, record, Basis::Fresh);
        }
        drop(cache);
        self.work.committed(outcomes, self.progress);
    }

    /// Takes in what the store found, and gives the cells on which a real race was lost.
    fn lost(&mut self, transaction: &Transaction<W::Outcomes>, found: Vec<(usize, Found)>) -> Vec<CellId> {
        self.progress.report.counts.conflicts += 1;
        let mut found: Vec<_> = found
            .into_iter()
            .filter_map(|(index, found)| Some((*transaction.cells.get(index)?, found)))
            .collect();
        if found.is_empty() {
            found = transaction.cells.iter().map(|cell| (*cell, Found::Unknown)).collect();
        }
        let mut raced = Vec::new();
        for (cell, found) in found {
            let address = self.cells[cell].address.clone();
            if self.cells[cell].basis == Basis::Fresh {
                raced.push(cell);
            }
            if transaction.writes.len() > 1 {
                self.engine.heat().raise(&address, self.engine.store.limits());
            }
            self.engine.cache().set(address, None);
            match found {
                Found::Record(record) => self.cells.set(cell, Some(record), Basis::Fresh),
                Found::Unknown => self.cells.set(cell, None, Basis::Unknown),
            }
        }
        raced
    }

    /// The store itself refused a commit, which a row that does not fit an index can cause.
    fn refused(&mut self, steps: &[Step<W::Task>], transaction: &Transaction<W::Outcomes>, error: &Error) {
        match transaction.steps[..] {
            // A guess may be what made the row unfit, so the step is tried again after a read.
            [step] if steps[step].cells.iter().any(|cell| self.cells[*cell].basis == Basis::Guess) => {}
            [step] => self.work.refuse(&steps[step].task, error, self.progress),
            _ => self.most_steps = transaction.steps.len() / 2,
        }
    }

    async fn back_off(&mut self, lost: &[CellId]) -> Result<()> {
        let Some(first) = lost.first() else { return Ok(()) };
        if self.stalls > MAX_STALLS {
            let address = &self.cells[*first].address;
            let message = format_args!("lost the race for `{address}` {MAX_STALLS} times in a row");
            return Err(Error::new(ErrorKind::Contended, message));
        }
        // The first retry uses the record that came back with the conflict. After a pause it is stale.
        if self.stalls > 1 {
            self.engine.pause(self.stalls).await;
            lost.iter().for_each(|cell| self.cells.set(*cell, None, Basis::Unknown));
        }
        Ok(())
    }
}

pub(crate) fn check_limits(writes: &[Write], limits: Limits) -> Result<()> {
    let mut total = 0;
    for write @ Write { address, .. } in writes {
        let size = write.record().map_or(address.pk.len() + address.sk.len(), |record| record.size(address));
        if size > limits.record_bytes {
            let limit = limits.record_bytes / 1024;
            return Err(Error::too_large(format_args!(
                "`{address}` would be {size} bytes, and the limit is {limit} KB"
            )));
        }
        total += size;
    }
    if writes.len() > limits.commit_writes || total > limits.commit_bytes {
        return Err(Error::too_large(format_args!(
            "{} writes of {total} bytes do not fit one commit",
            writes.len()
        )));
    }
    Ok(())
}
