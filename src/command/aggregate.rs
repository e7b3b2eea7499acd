//! What users define. No I/O.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Lookups;
use crate::value::{from_variant, names_of, to_value};
use crate::{App, BoxError, Error, Event, Item, Result, StreamId, Text, Trace, Value};

/// The rules for one kind of stream. [The module](crate::command) has an example.
///
/// The methods must be pure, since they are called again after a conflict. Only [`look_up`](Self::look_up) may
/// read from elsewhere. An error from any other
/// [refuses](crate::ErrorKind::Refused) the command, and its text is shown to the caller.
pub trait Aggregate: Sized + Send + Sync + 'static {
    /// What a decision needs to know of a stream.
    type State: Clone + Serialize + DeserializeOwned + Send + Sync;

    /// What can be asked. An enum's variants name the commands in counters and in routes.
    type Command: Clone + Serialize + DeserializeOwned + Send + Sync;

    /// An enum in serde's default form. Each variant's name is an event type.
    type Event: Serialize + DeserializeOwned;

    /// Its kind of stream, and how its state is kept.
    fn spec(&self) -> AggregateSpec;

    /// The state of a stream with no events.
    fn initial(&self) -> Self::State;

    /// The state after an event. It cannot fail, since the event has happened.
    fn evolve(&self, state: Self::State, event: &Event<Self::Event>) -> Self::State;

    /// Emits the events that the command leads to, which may be none.
    fn decide(
        &self,
        state: &Self::State,
        command: &Self::Command,
        decision: &mut Decision<'_, Self>,
    ) -> Result<(), BoxError>;

    /// The ids of other streams of this kind whose [states](Decision::state_of) the decision needs.
    fn loads(&self, _command: &Self::Command) -> Vec<String> {
        Vec::new()
    }

    /// Fills in or tidies a command before it is checked.
    fn preprocess(&self, _state: &Self::State, command: Self::Command) -> Result<Self::Command, BoxError> {
        Ok(command)
    }

    /// What must hold before any command is decided on.
    fn invariants(&self, _state: &Self::State, _command: &Self::Command) -> Result<(), BoxError> {
        Ok(())
    }

    /// Reads what the decision [needs](Decision::looked_up) from elsewhere, such as a price. It runs before each
    /// `decide`, so it must change nothing. An error makes the command [`Unavailable`](crate::ErrorKind::Unavailable),
    /// and is not shown over HTTP. To refuse, record what is missing and let `decide` say so.
    fn look_up(
        &self,
        _state: &Self::State,
        _command: &Self::Command,
        _found: &mut Lookups,
    ) -> impl Future<Output = Result<(), BoxError>> + Send {
        async { Ok(()) }
    }

    /// What a command does if its stream has moved, unless its request pins a version.
    fn concurrency(&self, _command: &Self::Command) -> Concurrency {
        Concurrency::Optimistic
    }
}

/// What a command does if its stream moves before it is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Concurrency {
    /// It is decided on again.
    Optimistic,
    /// It fails. A request that [pins](super::Request::expect_version) no version is refused.
    Pinned,
    /// The first decision stands, as with [`Request::rebase`](super::Request::rebase).
    Rebase,
}

impl App {
    /// Tells the app what an aggregate can read. Another aggregate can then [emit](Decision::emit_to) to its streams
    /// only what it can load, and [`forget`](crate::Engine::forget) erases their events only into such a form.
    #[must_use]
    pub fn aggregate<A: Aggregate>(mut self, aggregate: &A) -> Self {
        let spec = aggregate.spec();
        let kind = spec.kind.clone();
        self.aggregates.push((kind, Box::new(move |event| spec.check_reads::<A>(event))));
        self
    }
}

/// An aggregate's kind of stream, and its options.
#[derive(Clone, Debug)]
#[must_use]
pub struct AggregateSpec {
    pub(super) kind: Text,
    pub(super) snapshot_every: u64,
    pub(super) revision: u32,
    /// For a state-stored aggregate: the kind of job that its events become.
    pub(super) outbox: Option<Text>,
    pub(super) skips_unknown_events: bool,
}

impl AggregateSpec {
    /// An aggregate whose streams are of this kind.
    pub fn new(kind: impl Into<Text>) -> Self {
        Self {
            kind: kind.into(),
            snapshot_every: 100,
            revision: 1,
            outbox: None,
            skips_unknown_events: false,
        }
    }

    /// A load that reads this many events saves a snapshot in the store: 100 by default, and never with 0.
    pub fn snapshot_every(self, events: u64) -> Self {
        Self { snapshot_every: events, ..self }
    }

    /// Raise this when the meaning of the state or of `evolve` changes, and older snapshots are ignored.
    /// A change to the names of the state's own fields does that by itself.
    pub fn revision(self, revision: u32) -> Self {
        Self { revision, ..self }
    }

    /// Keeps the state in the store, and no events in the journal. Each event goes into the outbox, as a
    /// job of this kind with the fields `stream`, `version` and `event`.
    pub fn state_stored(self, job_kind: impl Into<Text>) -> Self {
        Self { outbox: Some(job_kind.into()), ..self }
    }

    /// Has a load pass over events whose type is no variant of the aggregate's enum. They still count in the version.
    /// Otherwise one such event stops its stream.
    pub fn skip_unknown_events(self) -> Self {
        Self { skips_unknown_events: true, ..self }
    }

    /// An event with no type may be one of its own.
    pub(super) fn skips<A: Aggregate>(&self, event: &Event) -> bool {
        let is_unknown =
            |known: &[&str]| !event.event_type.is_empty() && !known.contains(&&*event.event_type);
        self.skips_unknown_events && names_of::<A::Event>().variants.is_some_and(is_unknown)
    }

    pub(super) fn check_reads<A: Aggregate>(&self, event: &Event) -> Result<()> {
        if self.skips::<A>(event) { Ok(()) } else { event.typed::<A::Event>().map(drop) }
    }

    pub(super) fn is_state_stored(&self) -> bool {
        self.outbox.is_some()
    }
}

/// What [`decide`](Aggregate::decide) sees besides its own state, and where it puts its events.
pub struct Decision<'a, A: Aggregate> {
    pub(super) stream: &'a StreamId,
    pub(super) trace: &'a Trace,
    pub(super) loaded: Vec<(&'a StreamId, &'a A::State)>,
    pub(super) lookups: &'a Lookups,
    pub(super) events: Vec<Result<Event>>,
    pub(super) deletes: bool,
}

impl<'a, A: Aggregate> Decision<'a, A> {
    /// The stream that the command is for.
    pub fn stream(&self) -> &'a StreamId {
        self.stream
    }

    /// Where the command comes from, with its tags.
    pub fn trace(&self) -> &'a Trace {
        self.trace
    }

    /// The state of a stream that [`loads`](Aggregate::loads) named.
    pub fn state_of(&self, id: &str) -> Option<&'a A::State> {
        self.loaded.iter().find(|(stream, _)| stream.id() == id).map(|(_, state)| *state)
    }

    /// The value of this type that [`look_up`](Aggregate::look_up) has found.
    pub fn looked_up<T: std::any::Any>(&self) -> Option<&'a T> {
        self.lookups.get()
    }

    /// Deletes the state of a [state-stored](AggregateSpec::state_stored) aggregate, after the command's events. The
    /// stream is then in its initial state. Its version goes on, and the deletion counts in it.
    pub fn delete(&mut self) {
        self.deletes = true;
    }

    /// Adds an event to the command's own stream.
    pub fn emit(&mut self, event: &A::Event) {
        self.emit_to(self.stream.clone(), event);
    }

    /// Adds an event to any stream. Unless that was loaded, the event goes at its head, whatever that is.
    pub fn emit_to(&mut self, stream: StreamId, event: &(impl Serialize + DeserializeOwned)) {
        self.events.push(unplaced(stream, event));
    }
}

/// An enum's variant, and what it holds.
pub(super) fn variant_of<T: Serialize + DeserializeOwned>(
    value: &T,
) -> Result<Option<(&'static str, Value)>> {
    let (name, data) = match to_value(value)? {
        Value::String(name) => (name, Item::new().into()),
        Value::Map(item) if item.len() == 1 => item.into_iter().next().unwrap_or_default(),
        _ => return Ok(None),
    };
    Ok(names_of::<T>()
        .variants
        .unwrap_or_default()
        .iter()
        .find(|known| **known == name)
        .map(|name| (*name, data)))
}

/// An event that has no version yet. One that could not be read back is never appended.
pub(super) fn unplaced<T: Serialize + DeserializeOwned>(stream: StreamId, event: &T) -> Result<Event> {
    super::stream_of(stream.kind(), stream.id())?;
    let no_enum =
        || Error::misuse("an event must be an enum with no serde `tag`, whose variants name the event types");
    let (event_type, data) = variant_of(event)?.ok_or_else(no_enum)?;
    data.check_storable(1)?;
    from_variant::<T>(event_type, &data)
        .map_err(|error| error.context(format_args!("`{event_type}` cannot be read back")))?;
    Ok(Event::new(stream, 0, event_type, data))
}
