//! The user's side of running a job.

use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use super::Job;
use crate::value::{from_value, to_value};
use crate::{App, BoxError, Effect, Engine, Error, ErrorKind, Result, Value};

/// Runs the jobs of one kind. The services that it needs are its own fields, so it cannot be built
/// without them. [The module](crate::jobs) has an example.
pub trait Handler: Send + Sync + 'static {
    /// What it handles.
    type Effect: Effect;

    /// Does the work. It may be called again for a job that it has done, with the same [id](Job::id).
    ///
    /// After an error or a panic the job backs off. An [`Error`] that [is poison](Error::is_poison) makes
    /// it dead at once. If the lease is lost, the future is dropped.
    fn handle(
        &self,
        effect: Self::Effect,
        attempt: &Attempt<'_>,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;
}

pub(super) type Checkpoint = (Value, oneshot::Sender<Result<()>>);

/// One try at a job.
pub struct Attempt<'a> {
    pub(super) job: Job,
    pub(super) engine: &'a Engine,
    pub(super) checkpoints: mpsc::UnboundedSender<Checkpoint>,
}

impl Attempt<'_> {
    /// The job, with this try among its attempts.
    pub fn job(&self) -> &Job {
        &self.job
    }

    /// The engine that runs it, for further jobs and for commands.
    pub fn engine(&self) -> &Engine {
        self.engine
    }

    /// The last checkpoint of an earlier attempt.
    pub fn resume<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        let checkpoint = self.job.checkpoint.as_ref().map(from_value).transpose();
        checkpoint.map_err(|error| error.context("the checkpoint does not fit its type"))
    }

    /// Saves how far the job has got, and renews its lease. It fails once that has run out.
    pub fn checkpoint<T: Serialize>(&self, progress: &T) -> impl Future<Output = Result<()>> + Send + use<T> {
        let (reply, saved) = oneshot::channel();
        let sent = to_value(progress).and_then(|value| {
            value.check_storable(0)?;
            self.checkpoints.send((value, reply)).map_err(|_| lease_lost())
        });
        async {
            sent?;
            saved.await.map_err(|_| lease_lost())?
        }
    }
}

pub(super) fn lease_lost() -> Error {
    Error::new(ErrorKind::LeaseLost, "the lease on the job has run out, and another worker may have it")
}

/// A handler or a sink, with its types erased.
pub(super) trait Deliver: Send + Sync {
    fn deliver<'a>(&'a self, attempt: &'a Attempt<'a>) -> BoxFuture<'a, Result<(), BoxError>>;
}

impl<H: Handler> Deliver for H {
    fn deliver<'a>(&'a self, attempt: &'a Attempt<'a>) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move {
            // Not poison: a newer deployment may be about to take over.
            let effect =
                from_value(&attempt.job.data).map_err(|error| format!("the data does not fit: {error}"))?;
            self.handle(effect, attempt).await
        })
    }
}

impl App {
    /// Adds the handler for a kind of job.
    #[must_use]
    pub fn handler<H: Handler>(mut self, handler: H) -> Self {
        self.handlers.push((H::Effect::KIND.into(), Box::new(Box::new(handler) as Box<dyn Deliver>)));
        self
    }

    /// Whether a job of this kind may start. One that goes to a queue or a bus may need someone's consent.
    pub(super) fn may_start(&self, kind: &str) -> bool {
        let is_published =
            self.handlers.iter().all(|(known, _)| known != kind) && self.handler_for(kind).is_some();
        !is_published || self.may_publish.as_ref().is_none_or(|may_publish| may_publish(kind))
    }

    pub(super) fn handler_for(&self, kind: &str) -> Option<&dyn Deliver> {
        let own = self.handlers.iter().find(|(known, _)| known == kind).map(|(_, handler)| handler);
        let sink = self.sinks.iter().find(|(scheme, _)| kind.starts_with(scheme)).map(|(_, sink)| sink);
        own.or(sink)?.downcast_ref::<Box<dyn Deliver>>().map(AsRef::as_ref)
    }
}
