//! Picks pending tasks, and sees them through.

use futures_util::StreamExt;
use indexmap::IndexSet;
use tokio::time::Instant;

use super::derive::derive;
use super::outdated::Outdated;
use super::parent::Parent;
use super::validate::validate;
use crate::commit::{Backlog, Committer, PendingRecord, PendingTask};
use crate::operator::Contribution;
use crate::outbox::Outbox;
use crate::records::{Pause, Records, until};
use crate::registry::{Flag, Registry, ViewState};
use crate::stage::side_state::SideState;
use crate::stage::view_rows::ViewRows;
use crate::store::{Address, Token, Write};
use crate::value::{Map, OrderedMap};
use crate::{App, Error, ErrorKind, Result, Value};

#[derive(Clone, Copy)]
pub(crate) struct PendingWork<'a> {
    pub app: &'a App,
    pub records: &'a Records,
    pub registry: &'a Registry,
    pub committer: &'a Committer,
    pub outbox: &'a Outbox,
}

/// Whether a task is one of those to do.
pub(in crate::stage) type Awaited<'a> = &'a (dyn Fn(&PendingTask) -> bool + Sync);

/// A view's generation, and one of its rows.
type RowId = (u64, Address);

impl<'a> PendingWork<'a> {
    /// Does the awaited tasks of these records, and gives those that it could not finish. Trouble with one
    /// row holds up no other.
    pub(in crate::stage) async fn finish(
        self,
        records: Vec<PendingRecord>,
        awaited: Awaited<'_>,
        deadline: Option<Instant>,
    ) -> Vec<(PendingTask, Error)> {
        let (ids, backlog) = (Vec::from_iter(records.iter().map(|record| record.id)), Backlog::new(records));
        // Some of the time is kept for saving what has been done.
        let cutoff =
            deadline.map(|deadline| deadline - deadline.saturating_duration_since(Instant::now()) / 8);
        let mut failures = Map::default();
        let result = until(cutoff, self.work_off(&backlog, awaited, &mut failures)).await;
        let result = result.and(until(deadline, backlog.save(self.records)).await);
        let still_stored = backlog.still_stored();
        ids.into_iter()
            .filter(|id| !still_stored.contains(id))
            .for_each(|id| self.committer.remember_finished(id));
        let otherwise =
            result.err().unwrap_or_else(|| Error::new(ErrorKind::Contended, "pending work was not finished"));
        let with_error = |task: PendingTask| {
            let error = failures.get(&(task.generation, task.row.clone())).unwrap_or(&otherwise).clone();
            (task, error)
        };
        backlog.unfinished().into_iter().filter(awaited).map(with_error).collect()
    }

    /// Does all that the store shows for these views, whoever left it.
    pub async fn finish_all(self, views: &[usize], deadline: Option<Instant>) -> Result<()> {
        if !views.iter().any(|view| self.app.views[*view].operator.properties().has_side_state) {
            return Ok(());
        }
        let records = until(deadline, PendingRecord::list(self.records)).await?;
        self.finish_for(views, records, deadline).await?;
        until(deadline, self.finish_old_records(views, &self.registry.views())).await
    }

    /// Does all that these commits have left for a view.
    pub async fn finish_named(self, view: usize, commits: impl IntoIterator<Item = Token>) -> Result<()> {
        let commits =
            IndexSet::<_>::from_iter(commits.into_iter().filter(|id| !self.committer.is_finished(*id)));
        self.finish_for(&[view], PendingRecord::find(self.records, &Vec::from_iter(commits)).await?, None)
            .await
    }

    async fn finish_for(
        self,
        views: &[usize],
        records: Vec<PendingRecord>,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let states = self.registry.views();
        let awaited =
            |task: &PendingTask| views.iter().any(|view| states[*view].generation == task.generation);
        self.finish(records, &awaited, deadline).await.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// Has the rows that are derived from this one worked out again around these times.
    pub async fn derive_around(
        self,
        view: usize,
        generation: u64,
        row: Address,
        times: Vec<i64>,
    ) -> Result<()> {
        let (backlog, rows) = (Backlog::new([]), ViewRows { view: &self.app.views[view], generation });
        let Some(derived) = rows.view.operator.derived_rows() else { return Ok(()) };
        let outdated = Outdated { spans: derived.affected(times), ..Outdated::default() };
        derive(&self.parent(&backlog, view, (generation, row), Vec::new()), derived, outdated).await
    }

    /// Finishes the pending records that release 0.1 left. No entry names them, so they are listed.
    pub(in crate::stage) async fn finish_old_records(
        self,
        views: &[usize],
        states: &[ViewState],
    ) -> Result<()> {
        for view in
            views.iter().copied().filter(|view| self.app.views[*view].operator.derived_rows().is_some())
        {
            let generation = states[view].generation;
            let mut pages = self.records.partition(SideState::old_pending_partition(generation));
            while let Some(page) = pages.next().await? {
                for (address, record) in page {
                    if let Some(row) = SideState::parent_of(&record)
                        && let Some(Value::List(times)) = SideState::body_of(&record).remove("times")
                    {
                        let times = times.iter().filter_map(|time| time.as_number()?.to_i64());
                        let derived =
                            self.derive_around(view, generation, row.clone(), times.collect()).await;
                        self.flag_if_hopeless(derived, (generation, &row)).await?;
                    }
                    self.records.overwrite(&[Write::set(address, None)]).await?;
                }
            }
        }
        Ok(())
    }

    async fn work_off(
        self,
        backlog: &Backlog,
        awaited: Awaited<'_>,
        failures: &mut Map<RowId, Error>,
    ) -> Result<()> {
        let mut attempts = self.records.env.attempts("a pending record", Pause::Long);
        loop {
            let rows = self.ready_tasks(backlog, awaited, failures).await;
            let mut jobs = Vec::new();
            for (row, tasks) in rows {
                jobs.push(async move { (row.clone(), self.work_on_row(backlog, row, tasks).await) });
            }
            let mut results = self.records.side_by_side(jobs);
            while let Some((row, result)) = results.next().await {
                failures.extend(result.err().map(|error| (row, error)));
            }
            backlog.save(self.records).await?;
            let is_open = |task: &PendingTask| {
                awaited(task) && !failures.contains_key(&(task.generation, task.row.clone()))
            };
            if !backlog.unfinished().iter().any(is_open) {
                return Ok(());
            }
            attempts.lost_without_first_pause().await?;
            backlog.reload(self.records).await?;
        }
    }

    /// The awaited tasks by row, once their commits have ended.
    async fn ready_tasks(
        self,
        backlog: &Backlog,
        awaited: Awaited<'_>,
        failures: &mut Map<RowId, Error>,
    ) -> OrderedMap<RowId, Vec<(Token, Vec<u8>)>> {
        let mut rows = OrderedMap::<_, Vec<_>>::default();
        for record in backlog.records().into_iter().filter(|record| record.tasks.iter().any(awaited)) {
            let waited =
                record.wait_for_its_commit(self.records).await.map(|()| backlog.commit_has_ended(record.id));
            for task in record.tasks.into_iter().filter(awaited) {
                let row = (task.generation, task.row);
                match &waited {
                    Err(error) => drop(failures.insert(row, error.clone())),
                    Ok(()) if failures.contains_key(&row) => {}
                    Ok(()) => rows.entry(row).or_default().push((record.id, task.work)),
                }
            }
        }
        rows
    }

    fn parent(
        self,
        backlog: &'a Backlog,
        view: usize,
        (generation, address): RowId,
        tasks: Vec<(Token, Vec<u8>)>,
    ) -> Parent<'a> {
        let Self { app, records, registry, committer, outbox } = self;
        let rows = ViewRows { view: &app.views[view], generation };
        Parent { records, registry, committer, outbox, backlog, view, rows, address, tasks }
    }

    async fn work_on_row(self, backlog: &Backlog, row: RowId, tasks: Vec<(Token, Vec<u8>)>) -> Result<()> {
        let view = self.registry.views().iter().position(|state| state.generation == row.0);
        let view = view.ok_or_else(|| Error::unavailable("the store's views changed; deliver it again"))?;
        let parent = self.parent(backlog, view, row, tasks);
        match Box::pin(do_tasks(&parent)).await {
            Ok(false) => return Ok(()),
            result => {
                self.flag_if_hopeless(result.map(drop), (parent.rows.generation, &parent.address)).await?
            }
        }
        parent.advance(|_| Ok(None))?;
        backlog.save_if_due(self.records).await
    }

    /// Work that would fail for ever counts as done. Its inputs are committed already, so none can be parked.
    async fn flag_if_hopeless(self, result: Result<()>, (generation, row): (u64, &Address)) -> Result<()> {
        match result {
            Err(error) if error.is_poison() => {
                let reason = format!("the work on the row `{row}` cannot be done: {error}");
                self.registry.raise(generation, Flag::NeedsRepair, &reason).await
            }
            other => other,
        }
    }
}

/// A task's work is the rows that are out of date, or else the row's own key. Gives whether it is done.
async fn do_tasks(parent: &Parent<'_>) -> Result<bool> {
    match parent.rows.view.operator.derived_rows() {
        Some(derived) => {
            let all =
                parent.tasks.iter().map(|(_, work)| Outdated::decode(work)).collect::<Result<Vec<_>>>()?;
            let outdated = Outdated::merge(all);
            derive(parent, derived, outdated).await.map(|()| true)
        }
        None => {
            let key = parent.tasks.first().map_or(&[][..], |(_, key)| key);
            let (key, _) = Contribution::decode_key(key, &parent.rows.view.name)?;
            validate(parent, &key).await
        }
    }
}
