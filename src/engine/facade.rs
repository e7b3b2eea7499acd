//! The engine's parts, and the methods that apply inputs.

use std::sync::Arc;

use tokio::time::Instant;

use super::command_counts::CommandCounters;
use crate::commit::{Committer, Report};
use crate::journal::Journal;
use crate::outbox::{JobOptions, Outbox};
use crate::records::{Records, Upstream};
use crate::registry::Registry;
use crate::replace::FencedStore;
use crate::stage::{Batch, Pipeline, Registrar, Router};
use crate::store::Store;
use crate::time::Timestamp;
use crate::{App, Input, Result, StreamId};

/// Runs an [`App`]'s projections into a store. Any number of engines may share one store.
///
/// ```
/// use std::sync::Arc;
/// use rowfold::{App, Change, ChangeKind, Engine, Item, store::MemoryStore};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rowfold::Result<()> {
/// let app = App::new().sql("CREATE VIEW revenue AS SELECT sum(total) AS total FROM orders")?;
/// let engine = Engine::builder(app, Arc::new(MemoryStore::new())).start().await?;
///
/// let key = Item::new().with("id", "a");
/// let insert = Change::new(ChangeKind::Insert, key.clone(), "1")?.with_image(key.with("total", 30));
/// engine.apply_batch([insert.clone(), insert]).await.into_result()?;
///
/// assert_eq!(engine.rows("revenue").await?, [Item::new().with("total", 30)]);
/// # Ok(()) }
/// ```
pub struct Engine {
    pub(crate) app: Arc<App>,
    pub(crate) router: Arc<Router>,
    pub(crate) records: Records,
    /// The store of `records`, if the app replaces a view.
    pub(crate) fenced: Option<Arc<FencedStore>>,
    pub(crate) upstream: Upstream,
    pub(crate) registry: Registry,
    pub(super) committer: Committer,
    pub(crate) outbox: Outbox,
    pub(crate) job_options: JobOptions,
    pub(crate) lane_poll: std::time::Duration,
    pub(crate) folds_after_commands: bool,
    pub(crate) command_counters: Arc<CommandCounters>,
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("app", &self.app).finish_non_exhaustive()
    }
}

impl Engine {
    /// Applies one input. See [`apply_batch`](Self::apply_batch).
    pub async fn apply(&self, input: impl Into<Input>) -> Report {
        self.apply_batch([input.into()]).await
    }

    /// Applies inputs in any order, with repeats or without, and reports what happened to each.
    ///
    /// Those that [failed](crate::Outcome::Failed) must be delivered again. Delivering others again is
    /// harmless, and so is dropping this future halfway.
    pub fn apply_batch<I: Into<Input>>(
        &self,
        inputs: impl IntoIterator<Item = I>,
    ) -> impl Future<Output = Report> + Send {
        self.pipeline().apply(self.router.route(inputs.into_iter().map(Into::into)), None)
    }

    /// Like [`apply_batch`](Self::apply_batch), but it returns by the deadline, and reports what it
    /// did not finish as failed.
    pub fn apply_batch_until<I: Into<Input>>(
        &self,
        inputs: impl IntoIterator<Item = I>,
        deadline: Instant,
    ) -> impl Future<Output = Report> + Send {
        self.pipeline().apply(self.router.route(inputs.into_iter().map(Into::into)), Some(deadline))
    }

    /// Finishes the work that workers have left by dying in the middle of a commit. A batch that is delivered
    /// again finishes nearly all of its own, so call this every minute or so, as the Lambda function's sweep and
    /// `follow` do. It also moves the clocks of the views that use `now()`. It is safe beside live workers.
    pub async fn finish_pending_work(&self) -> Result<()> {
        let result = Box::pin(self.pipeline().pending_work().sweep(None)).await;
        self.outbox.flush(self, None).await;
        result
    }

    /// Moves the clocks of the views that use `now()` to this time, and brings their rows up to it. A clock never goes
    /// back, so this gives the latest time that one of them then shows, or `None` if there is no such view.
    #[cfg(feature = "cli")]
    pub(crate) async fn advance_clock(&self, to: Timestamp) -> Result<Option<Timestamp>> {
        let work = self.pipeline().pending_work();
        let advance = async {
            let latest = work.advance_clocks(to, None).await?;
            // An earlier call may have moved them, and failed before their rows were right.
            work.finish_linked().await.map(|()| latest)
        };
        let result = Box::pin(advance).await;
        self.outbox.flush(self, None).await;
        result
    }

    /// Brings every fold of a stream up to the end of the journal.
    pub async fn catch_up(&self, stream: &StreamId) -> Result<Report> {
        self.upstream.journal()?;
        let mut batch = Batch::default();
        batch.add_stream(stream.clone()).to_the_end = true;
        Ok(self.pipeline().apply(batch, None).await)
    }

    pub(crate) fn pipeline(&self) -> Pipeline<'_> {
        let Self { router, records, upstream, registry, committer, outbox, .. } = self;
        Pipeline { router, records, upstream, registry, committer, outbox, dispatcher: self, filling: &[] }
    }

    /// The store that the engine was given, without any meter around it.
    #[cfg(feature = "postgres")]
    pub(crate) fn own_store(&self) -> &dyn Store {
        let store = &*self.registry.records.store;
        #[cfg(feature = "cli")]
        if let Some(metered) = (store as &dyn std::any::Any).downcast_ref::<crate::store::MeteredStore>() {
            return &*metered.inner;
        }
        store
    }

    pub(crate) fn registrar(&self) -> Registrar<'_> {
        self.pipeline().registrar()
    }

    /// The same projections on a store and a journal that work inside the caller's transaction. Nothing is
    /// cached, since that transaction may yet be rolled back.
    pub(crate) fn in_transaction(&self, store: Arc<dyn Store>, journal: Option<Arc<dyn Journal>>) -> Self {
        let records = Records { store, env: Arc::new(self.records.env.in_transaction()) };
        Self {
            app: self.app.clone(),
            router: self.router.clone(),
            upstream: Upstream { journal, tables: self.upstream.tables.clone(), env: records.env.clone() },
            registry: self.registry.through(records.clone()),
            committer: Committer::new(records.clone(), 0),
            outbox: self.outbox.through(records.clone()),
            records,
            fenced: self.fenced.clone(),
            job_options: self.job_options,
            lane_poll: self.lane_poll,
            folds_after_commands: self.folds_after_commands,
            command_counters: self.command_counters.clone(),
        }
    }
}
