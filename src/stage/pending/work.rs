//! Picks pending tasks, and sees them through.

use std::collections::HashSet;

use futures_util::StreamExt;
use indexmap::IndexSet;
use tokio::time::Instant;

use super::dead::discard_dead_work;
use super::derive::derive;
use super::parent::Parent;
use super::validate::validate;
use crate::commit::{Backlog, Committer, PendingRecord, PendingTask};
use crate::operator::{Contribution, Outdated, time_key};
use crate::outbox::Outbox;
use crate::records::{Pause, Records, Upstream, until, with_reserve};
use crate::registry::{Flag, Registry, SeenFlag, ViewState};
use crate::stage::derived::Refreshed;
use crate::stage::router::Router;
use crate::stage::side_state::SideState;
use crate::store::{Address, Token, Write};
use crate::value::{Map, OrderedMap};
use crate::{Error, ErrorKind, Result, Value};

#[derive(Clone, Copy)]
pub(crate) struct PendingWork<'a> {
    pub router: &'a Router,
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub registry: &'a Registry,
    pub committer: &'a Committer,
    pub outbox: &'a Outbox,
    /// The stages whose derived rows may be postponed.
    pub filling: &'a [Filling<'a>],
}

/// A stage that is being backfilled.
pub(crate) struct Filling<'a> {
    pub generation: u64,
    /// Its flag, as the backfill found it. Once that has changed, no end of this backfill is sure to follow.
    pub incomplete: &'a [SeenFlag],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Finisher {
    Sweep,
    Administrator,
}

/// Whether a task is one of those to do.
pub(in crate::stage) type Awaited<'a> = &'a (dyn Fn(&PendingTask) -> bool + Sync);

/// A view's generation, and one of its rows.
type RowId = (u64, Address);

/// For each row: its tasks' records, and what each has left to do.
pub(super) type RowTasks = OrderedMap<RowId, Vec<(Token, Vec<u8>)>>;

/// Tasks for rows wait for the refreshes, which may add more for the same rows, unless there are this many.
const MOST_WAITING_TASKS: usize = 1000;

/// One worker's go at some pending records, and at all that they lead to.
pub(super) struct Run<'a> {
    pub backlog: Backlog,
    pub states: &'a [ViewState],
    /// The batches that wait for it.
    pub batches: Vec<u64>,
    /// Whether refreshes are among what it does. It then also does all the tasks of the stages that read or
    /// are read, since those can leave more refreshes.
    pub does_refreshes: bool,
}

/// What a run has not finished.
#[derive(Default)]
pub(in crate::stage) struct Unfinished {
    pub tasks: Vec<(PendingTask, Error)>,
    /// Why the stages that read others are not up to date, if they are not.
    pub refreshes: Option<Error>,
}

impl Unfinished {
    pub(super) fn into_result(mut self) -> Result<()> {
        self.tasks.pop().map(|(_, error)| error).or(self.refreshes).map_or(Ok(()), Err)
    }
}

impl<'a> PendingWork<'a> {
    /// Does the awaited tasks of these records. If they lead to refreshes, it does those too, and all the
    /// tasks of the stages that read or are read. One row's failure holds up no other row's task.
    pub(in crate::stage) async fn finish(
        self,
        records: Vec<PendingRecord>,
        (awaited, states): (Awaited<'_>, &[ViewState]),
        refreshed: &mut Refreshed,
        deadline: Option<Instant>,
    ) -> Unfinished {
        let batches =
            IndexSet::<_>::from_iter(records.iter().flat_map(|record| record.lineage.batches.clone()));
        let does_refreshes = self.router.graph.has_links()
            && records
                .iter()
                .any(|record| !record.lineage.batches.is_empty() || !record.refreshes.is_empty());
        let is_taken_over = records.iter().any(|record| record.lineage.is_first && !record.is_own);
        let ids = Vec::from_iter(records.iter().map(|record| record.id));
        let run =
            Run { backlog: Backlog::new(records), states, batches: Vec::from_iter(batches), does_refreshes };
        let concerns_readers = |task: &PendingTask| {
            task.is_to_flag() || (run.does_refreshes && self.linked_stage(&run, task.generation).is_some())
        };
        let awaited = &|task: &PendingTask| awaited(task) || concerns_readers(task);

        // Some of the time is kept for saving what has been done.
        let cutoff =
            deadline.map(|deadline| deadline - deadline.saturating_duration_since(Instant::now()) / 8);
        let mut failures = Map::default();
        let work = async {
            if run.does_refreshes && is_taken_over {
                self.add_later_records(&run).await?;
            }
            self.work_off(&run, awaited, &mut failures, refreshed).await
        };
        let result = until(cutoff, work).await;
        run.backlog.add(std::mem::take(&mut refreshed.records));
        let result = result.and(until(deadline, run.backlog.save(self.records)).await);
        let still_stored = run.backlog.still_stored();
        ids.into_iter()
            .filter(|id| !still_stored.contains(id))
            .for_each(|id| self.committer.remember_finished(id));
        let failure = result.err();
        let otherwise = failure
            .clone()
            .unwrap_or_else(|| Error::new(ErrorKind::Contended, "pending work was not finished"));
        let with_error = |task: PendingTask| {
            let error = failures.get(&(task.generation, task.row.clone())).unwrap_or(&otherwise).clone();
            (task, error)
        };
        let tasks: Vec<_> = run.backlog.unfinished().into_iter().filter(awaited).map(with_error).collect();
        let of_a_task = tasks.iter().find(|(task, _)| concerns_readers(task)).map(|(_, error)| error.clone());
        Unfinished { refreshes: of_a_task.or(failure.filter(|_| run.does_refreshes)), tasks }
    }

    /// Does all that the store shows for these views, whoever left it.
    pub async fn finish_all(self, views: &[usize], deadline: Option<Instant>) -> Result<()> {
        self.finish_listed(views, Finisher::Administrator, deadline).await
    }

    pub(super) async fn finish_listed(
        self,
        views: &[usize],
        finisher: Finisher,
        deadline: Option<Instant>,
    ) -> Result<()> {
        let is_linked = views.iter().any(|view| self.router.graph.is_linked(*view))
            || !self.registry.lacked_readers(views, &self.registry.views()).is_empty();
        if !is_linked
            && !views.iter().any(|view| self.router.app.views[*view].operator.properties().has_side_state)
        {
            return Ok(());
        }
        let mut records = until(deadline, PendingRecord::list(self.records)).await?;
        if finisher == Finisher::Sweep {
            until(deadline, self.leave_to_backfills(&mut records)).await?;
        }
        let states = self.registry.views();
        let is_ours =
            |task: &PendingTask| views.iter().any(|view| states[*view].generation == task.generation);
        let is_unknown = |generation| states.iter().all(|state| state.generation != generation);
        let may_be_dead = records.iter().flat_map(PendingRecord::generations).any(is_unknown);
        records.retain(|record| is_linked || record.tasks.iter().any(is_ours));
        self.finish_for(views, records, deadline).await?;
        if may_be_dead {
            until(deadline, Box::pin(discard_dead_work(&self.registry.records))).await?;
        }
        until(deadline, self.finish_old_records(views, &states)).await
    }

    /// Does all that these commits have left for a view.
    pub async fn finish_named(self, view: usize, commits: impl IntoIterator<Item = Token>) -> Result<()> {
        let commits =
            IndexSet::<_>::from_iter(commits.into_iter().filter(|id| !self.committer.is_finished(*id)));
        self.finish_for(&[view], PendingRecord::find(self.records, &Vec::from_iter(commits)).await?, None)
            .await
    }

    /// For work outside a batch, which no other check against the registry follows.
    pub async fn finish_for(
        self,
        views: &[usize],
        records: Vec<PendingRecord>,
        deadline: Option<Instant>,
    ) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let states = self.registry.views();
        let awaited =
            |task: &PendingTask| views.iter().any(|view| states[*view].generation == task.generation);
        let generations = HashSet::<_>::from_iter(records.iter().flat_map(PendingRecord::generations));
        let changed = self
            .router
            .graph
            .downstream((0..states.len()).filter(|view| generations.contains(&states[*view].generation)));
        until(deadline, self.registry.check_readers(&changed, &states)).await?;
        let unfinished = Box::pin(self.finish(
            records,
            (&awaited, &states),
            &mut Refreshed::default(),
            deadline.map(with_reserve),
        ))
        .await;
        until(deadline, self.registry.check_readers(&changed, &states)).await?;
        unfinished.into_result()
    }

    /// Has the rows that are derived from this one worked out again around these times.
    pub async fn derive_around(
        self,
        view: usize,
        generation: u64,
        row: Address,
        times: Vec<i64>,
    ) -> Result<()> {
        let states = self.registry.views();
        if states[view].generation != generation {
            return Err(views_changed());
        }
        let run =
            Run { backlog: Backlog::new([]), states: &states, batches: Vec::new(), does_refreshes: false };
        let Some(derived) = self.router.app.views[view].operator.derived_rows() else { return Ok(()) };
        let outdated = vec![Outdated::around(times.into_iter().map(time_key).collect())];
        derive(&self.parent(&run, view, &row, Vec::new()), derived, outdated).await?;
        Box::pin(self.finish_named(view, Vec::from_iter(run.backlog.still_stored()))).await
    }

    /// Finishes the pending records that release 0.1 left. No entry names them, so they are listed.
    pub(in crate::stage) async fn finish_old_records(
        self,
        views: &[usize],
        states: &[ViewState],
    ) -> Result<()> {
        for view in views
            .iter()
            .copied()
            .filter(|view| self.router.app.views[*view].operator.derived_rows().is_some())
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

    /// Goes round in three steps:
    ///
    /// 1. Do refreshes and tasks, each of which may leave more, until this worker knows of none.
    /// 2. Save that, which deletes the records that are done. The batches' own go once nothing stems from them.
    /// 3. Where another worker has changed a record meanwhile, the save has lost. Read those again.
    async fn work_off(
        self,
        run: &Run<'_>,
        awaited: Awaited<'_>,
        failures: &mut Map<RowId, Error>,
        refreshed: &mut Refreshed,
    ) -> Result<()> {
        let (backlog, mut attempts) =
            (&run.backlog, self.records.env.attempts("a pending record", Pause::Long));
        let is_linked = |generation| run.does_refreshes && self.linked_stage(run, generation).is_some();
        loop {
            let has_refreshed = run.does_refreshes && self.refresh_some(run, refreshed).await?;
            if !has_refreshed || backlog.task_count() >= MOST_WAITING_TASKS {
                self.work_on_rows(run, awaited, failures).await?;
            }
            if has_refreshed || backlog.refresh_counts().into_keys().any(is_linked) {
                backlog.save_if_due(self.records).await?;
                // A store whose calls never wait, such as SQLite, would otherwise keep a deadline from being seen.
                tokio::task::yield_now().await;
                continue;
            }
            if run.does_refreshes
                && !backlog
                    .records()
                    .iter()
                    .flat_map(|record| &record.tasks)
                    .any(|task| is_linked(task.generation))
            {
                backlog.release();
            }
            backlog.save(self.records).await?;
            let is_open = |task: &PendingTask| {
                awaited(task) && !failures.contains_key(&(task.generation, task.row.clone()))
            };
            if !backlog.unfinished().iter().any(is_open)
                && !backlog.has_unfinished_refreshes(is_linked)
                && !backlog.has_leftovers()
            {
                return Ok(());
            }
            attempts.lost_without_first_pause().await?;
            backlog.reload(self.records).await?;
        }
    }

    async fn work_on_rows(
        self,
        run: &Run<'_>,
        awaited: Awaited<'_>,
        failures: &mut Map<RowId, Error>,
    ) -> Result<()> {
        let (mut ready, mut jobs) = (self.ready_tasks(run, awaited, failures).await, Vec::new());
        self.postpone(run, &mut ready).await?;
        for (row, tasks) in ready {
            jobs.push(async move { (row.clone(), self.work_on_row(run, row, tasks).await) });
        }
        let mut results = self.records.side_by_side(jobs);
        while let Some((row, result)) = results.next().await {
            failures.extend(result.err().map(|error| (row, error)));
        }
        Ok(())
    }

    /// The awaited tasks by row, once their commits have ended.
    async fn ready_tasks(
        self,
        run @ Run { backlog, .. }: &Run<'_>,
        awaited: Awaited<'_>,
        failures: &mut Map<RowId, Error>,
    ) -> RowTasks {
        let mut rows = RowTasks::default();
        for mut record in backlog.records().into_iter().filter(|record| record.tasks.iter().any(awaited)) {
            let waited = self
                .wait_for_its_commit(&mut record, run)
                .await
                .map(|()| backlog.commit_has_ended(record.id));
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

    /// Saving the record then tells all workers that its commit has ended, so this covers every task's row.
    async fn wait_for_its_commit(self, record: &mut PendingRecord, run: &Run<'_>) -> Result<()> {
        run.backlog.strike_off_landed_writes(record, self.records).await?;
        let state_of =
            |task: &PendingTask| run.states.iter().find(|state| state.generation == task.generation);
        let shadow = |task: &PendingTask| task.row.clone().shadow();
        if record.tasks.iter().any(|task| state_of(task).is_none()) {
            record.wait_for_its_commit(&self.registry.records, shadow).await?;
        }
        let is_shadow = |task: &PendingTask| state_of(task).is_some_and(|state| state.is_shadow);
        record
            .wait_for_its_commit(
                self.records,
                |task| if is_shadow(task) { shadow(task) } else { task.row.clone() },
            )
            .await
    }

    fn parent(
        self,
        run: &'a Run<'a>,
        view: usize,
        row: &Address,
        tasks: Vec<(Token, Vec<u8>)>,
    ) -> Parent<'a> {
        let (Self { router, records, registry, committer, outbox, .. }, Run { backlog, batches, .. }) =
            (self, run);
        let (readers, rows) = (router.readers(run.states), router.readers(run.states).rows(view));
        let address = rows.address(row.row_key());
        Parent { records, registry, committer, outbox, backlog, readers, batches, view, rows, address, tasks }
    }

    async fn work_on_row(self, run: &Run<'_>, row: RowId, tasks: Vec<(Token, Vec<u8>)>) -> Result<()> {
        if PendingTask::is_flag_of(row.0, &row.1) {
            self.registry.flag_lacked_reader(row.0).await?;
            tasks.iter().for_each(|(record, _)| run.backlog.advance(*record, (row.0, &row.1), None));
            return Ok(());
        }
        let mut states = run.states.iter().zip(self.registry.views());
        let view = states.position(|(then, now)| then.generation == row.0 && now.generation == row.0);
        let parent = self.parent(run, view.ok_or_else(views_changed)?, &row.1, tasks);
        match Box::pin(do_tasks(&parent)).await {
            Ok(false) => return Ok(()),
            result => {
                self.flag_if_hopeless(result.map(drop), (parent.rows.generation, &parent.address)).await?
            }
        }
        parent.advance(|_| Ok(None))?;
        run.backlog.save_if_due(self.records).await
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

fn views_changed() -> Error {
    Error::unavailable("the store's views changed; deliver it again")
}

/// A task's work is the rows that are out of date, or else the row's own key. Gives whether it is done.
async fn do_tasks(parent: &Parent<'_>) -> Result<bool> {
    match parent.rows.view.operator.derived_rows() {
        Some(derived) => {
            let decode = |(commit, work): &(Token, Vec<u8>)| {
                Ok(Outdated { commit: Some(commit.0), ..Outdated::decode(work)? })
            };
            derive(parent, derived, parent.tasks.iter().map(decode).collect::<Result<_>>()?)
                .await
                .map(|()| true)
        }
        None => {
            let key = parent.tasks.first().map_or(&[][..], |(_, key)| key);
            let (key, _) = Contribution::decode_key(key, &parent.rows.view.name)?;
            validate(parent, &key).await
        }
    }
}
