//! From loaded states to the events to commit. No I/O.

use indexmap::IndexMap;

use super::{Aggregate, AggregateSpec, Decision, Loaded, Lookups};
use crate::projection::{TAGS, guarded};
use crate::store::Expect;
use crate::time::Timestamp;
use crate::{App, BoxError, Error, ErrorKind, Event, Item, Result, StreamId, Text, Trace};

/// A stream, as far as it has been read.
#[derive(Clone)]
pub(super) struct Seen<S> {
    pub loaded: Loaded<S>,
    /// The version of its snapshot.
    pub saved: u64,
    /// For a state-stored aggregate: the condition that its record is as it was read.
    pub expect: Expect,
    /// See [`StoredAggregate::forgotten_at`](crate::ledger::StoredAggregate::forgotten_at).
    pub forgotten_at: Option<u64>,
}

impl<S> Seen<S> {
    pub fn new(state: S, version: u64) -> Self {
        Self { loaded: Loaded { state, version }, saved: version, expect: Expect::Absent, forgotten_at: None }
    }
}

/// The command's own stream comes first.
pub(super) type Streams<S> = IndexMap<StreamId, Seen<S>>;

/// Where the events of one command come from. Each of them carries this.
pub(super) struct Provenance {
    pub command_id: Text,
    /// The key of its receipt, which its events' ids start with.
    pub key: String,
    pub trace: Trace,
}

impl Provenance {
    pub fn new(stream: &StreamId, command_id: Text, mut trace: Trace) -> Self {
        trace.correlation_id.get_or_insert_with(|| command_id.clone());
        Self { key: crate::ledger::Receipt::key(stream, &command_id), command_id, trace }
    }

    /// Puts events after as many as each stream has, with no gap.
    pub fn place(
        &self,
        app: &App,
        events: &[Event],
        mut counts: IndexMap<StreamId, u64>,
        now: Timestamp,
    ) -> Vec<Event> {
        let Trace { correlation_id, cause_id, tags } = &self.trace;
        let place = |(index, event): (usize, &Event)| {
            let count = counts.entry(event.stream.clone()).or_default();
            *count += 1;
            Event {
                version: app.layout.first_version + *count - 1,
                schema_version: app.shapes.current(&event.event_type),
                meta: if tags.is_empty() { Item::new() } else { Item::new().with(TAGS, tags.clone()) },
                at: Some(Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)),
                id: Some(format!("{}-{index}", self.key).into()),
                command_id: Some(self.command_id.clone()),
                cause_id: cause_id.clone(),
                correlation_id: correlation_id.clone(),
                ..event.clone()
            }
        };
        events.iter().enumerate().map(place).collect()
    }
}

/// Runs a step of the user's, whose error is a refusal.
pub(super) fn refusable<T>(step: &str, code: impl FnOnce() -> Result<T, BoxError>) -> Result<T> {
    guarded(step, || code().map_err(|reason| Error::new(ErrorKind::Refused, reason)))
}

/// What a command is to commit.
pub(super) struct Decided {
    /// They have no versions yet.
    pub events: Vec<Event>,
    pub deletes: bool,
}

/// What it takes to decide and to evolve.
pub(super) struct Rules<'a, A> {
    pub app: &'a App,
    pub aggregate: &'a A,
    pub spec: &'a AggregateSpec,
}

pub(super) fn decide<A: Aggregate>(
    Rules { app, aggregate, spec }: Rules<'_, A>,
    (stream, streams): (&StreamId, &Streams<A::State>),
    (command, lookups): (&A::Command, &Lookups),
    trace: &Trace,
) -> Result<Decided> {
    let loaded = streams.iter().map(|(stream, seen)| (stream, &seen.loaded.state)).collect();
    let mut decision = Decision { stream, trace, loaded, lookups, events: Vec::new(), deletes: false };
    refusable("decide", || aggregate.decide(&streams[0].loaded.state, command, &mut decision))?;
    if decision.deletes && !spec.is_state_stored() {
        return Err(Error::misuse(
            "only a state-stored aggregate can be deleted; emit an event that says so",
        ));
    }
    let mut events = decision.events.into_iter().collect::<Result<Vec<_>>>()?;
    // An event that its stream's aggregate cannot read would stop that stream for good.
    for event in &mut events {
        event.schema_version = app.shapes.current(&event.event_type);
        match event.stream.kind() == stream.kind() {
            // A stored aggregate's job holds the event as its own type.
            true if spec.is_state_stored() => event.typed::<A::Event>().map(drop)?,
            true => spec.check_reads::<A>(event)?,
            false => {}
        }
        app.check_aggregates_read(event)?;
    }
    Ok(Decided { events, deletes: decision.deletes })
}

/// A stream after those of these events that are its own.
pub(super) fn evolve<A: Aggregate>(
    Rules { app, aggregate, spec }: Rules<'_, A>,
    stream: &StreamId,
    from: Loaded<A::State>,
    events: &[Event],
) -> Result<Loaded<A::State>> {
    events.iter().filter(|event| event.stream == *stream).try_fold(
        from,
        |Loaded { state, version }, event| {
            if spec.skips::<A>(event) {
                return Ok(Loaded { state, version: version + 1 });
            }
            let evolved =
                guarded("evolve", || Ok(aggregate.evolve(state, &app.shapes.lift(event)?.typed()?)));
            let state =
                evolved.map_err(|error| error.context(format_args!("{stream} version {}", event.version)))?;
            Ok(Loaded { state, version: version + 1 })
        },
    )
}
