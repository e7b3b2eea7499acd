//! Jobs whose kinds name a queue or a bus.
//!
//! Jobs that run at the same moment share a request. A row has only one running, so an entry that
//! fails alone cannot fall behind a later one of its row.

#[cfg(feature = "eventbridge")]
mod eventbridge;
#[cfg(feature = "sqs")]
mod sqs;

use std::sync::{Arc, Mutex, PoisonError};

#[cfg(feature = "eventbridge")]
pub(super) use eventbridge::EventBridge;
use futures_util::future::BoxFuture;
#[cfg(feature = "sqs")]
pub(super) use sqs::Sqs;

use super::coalescer::Coalescer;
use super::handler::Deliver;
use super::{Attempt, Job};
use crate::value::Map;
use crate::{App, BoxError, Error, Item, Result, Text, Trace, Value};

const MOST_ENTRIES: usize = 10;

pub(super) trait Service: Send + Sync + 'static {
    const SCHEME: &str;
    /// The most bytes in one entry, and in one request.
    const MOST_BYTES: usize;
    type Entry: Send + 'static;

    /// A job's entry, and its size.
    fn entry(target: &str, job: &Job, message: Item) -> Result<(Self::Entry, usize)>;

    /// Answers for each entry in order. Poison means that sending it again cannot help.
    fn send(
        &self,
        target: &str,
        entries: Vec<Self::Entry>,
    ) -> impl Future<Output = Result<Vec<Result<()>>>> + Send;
}

type Waiting<S> = Coalescer<(<S as Service>::Entry, usize), ()>;

struct Sink<S: Service> {
    service: S,
    targets: Mutex<Map<Text, Arc<Waiting<S>>>>,
}

impl<S: Service> Sink<S> {
    async fn send(&self, job: &Job, store: Option<&str>) -> Result<()> {
        let target = job.kind.strip_prefix(S::SCHEME).unwrap_or_default();
        let entry @ (_, size) = S::entry(target, job, message(job).with_present([("store", store.into())]))?;
        if size > S::MOST_BYTES {
            return Err(Error::too_large(format_args!(
                "the message is {size} bytes, and the limit is {}",
                S::MOST_BYTES
            )));
        }
        let fit = |entries: &[&(S::Entry, usize)]| {
            let mut total = 0;
            let fits = |entry: &&&(S::Entry, usize)| {
                total += entry.1;
                total <= S::MOST_BYTES
            };
            entries.iter().take(MOST_ENTRIES).take_while(fits).count()
        };
        let send = |entries: Vec<(S::Entry, usize)>| async move {
            // No one entry is to blame for a request that fails, so none goes dead early.
            self.service
                .send(target, entries.into_iter().map(|(entry, _)| entry).collect())
                .await
                .map_err(Error::unavailable)
        };
        let waiting = self
            .targets
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .entry(target.into())
            .or_default()
            .clone();
        waiting.call(entry, fit, send).await
    }
}

impl<S: Service> Deliver for Sink<S> {
    fn deliver<'a>(&'a self, attempt: &'a Attempt<'a>) -> BoxFuture<'a, Result<(), BoxError>> {
        Box::pin(async move { Ok(self.send(attempt.job(), attempt.engine.app.store_name.as_deref()).await?) })
    }
}

impl App {
    /// The first for a scheme is the one that is used.
    pub(super) fn sink<S: Service>(mut self, service: S) -> Self {
        let sink: Box<dyn Deliver> = Box::new(Sink { service, targets: Mutex::default() });
        self.sinks.push((S::SCHEME, Box::new(sink)));
        self
    }
}

/// What a receiver gets, as docs/views/publishing.md describes it.
fn message(job: &Job) -> Item {
    let Trace { correlation_id, cause_id, tags } = job.trace.clone();
    let about: [(_, Value); 6] = [
        ("id", job.id.clone().into()),
        ("row", job.row.clone().into()),
        ("sequence", job.sequence.into()),
        ("correlation_id", correlation_id.into()),
        ("cause_id", cause_id.into()),
        ("tags", (!tags.is_empty()).then_some(tags).into()),
    ];
    let message: Item = about.into_iter().filter(|(_, value)| !value.is_null()).collect();
    match &job.data {
        Value::Map(change) if job.is_row_change => message.into_iter().chain(change.clone()).collect(),
        data => message.with("data", data.clone()),
    }
}
