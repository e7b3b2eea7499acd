//! Reads and writes the streams of one aggregate. `sourced` has the methods for one that keeps its events in
//! the journal, and `stored` for one that keeps its state in the store.

use super::events::StreamReader;
use super::plan::{Rules, Seen};
use super::{Aggregate, AggregateSpec};
use crate::engine::CommandCounters;
use crate::outbox::Outbox;
use crate::projection::{guarded, kind_problem};
use crate::records::{Records, Upstream};
use crate::{App, Engine, Error, Result, StreamId};

pub(super) struct Repository<'a, A> {
    pub app: &'a App,
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub outbox: &'a Outbox,
    pub counters: &'a CommandCounters,
    pub aggregate: &'a A,
    pub spec: AggregateSpec,
}

impl<'a, A: Aggregate> Repository<'a, A> {
    pub fn new(engine: &'a Engine, aggregate: &'a A) -> Result<Self> {
        let (Engine { app, records, upstream, outbox, command_counters: counters, .. }, spec) =
            (engine, aggregate.spec());
        if let Some(problem) = spec.outbox.as_deref().and_then(kind_problem) {
            return Err(Error::misuse(problem));
        }
        Ok(Self { app, records, upstream, outbox, counters, aggregate, spec })
    }

    pub fn rules(&self) -> Rules<'_, A> {
        Rules { app: self.app, aggregate: self.aggregate, spec: &self.spec }
    }

    pub fn reader(&self) -> StreamReader<'a> {
        StreamReader { app: self.app, upstream: self.upstream }
    }

    pub fn initial(&self) -> Result<Seen<A::State>> {
        guarded("initial", || Ok(Seen::new(self.aggregate.initial(), 0)))
    }

    /// `known` is what an earlier load gave, which saves reading those events again.
    pub async fn load(&self, stream: &StreamId, known: Option<Seen<A::State>>) -> Result<Seen<A::State>> {
        if self.spec.is_state_stored() {
            self.fetch(stream).await
        } else {
            self.replay(stream, known, u64::MAX).await
        }
    }
}
