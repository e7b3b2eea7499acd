//! The [`Fold`] trait and its spec.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Effect, Effects, Event, Schedule, Start, StreamId};
use crate::{BoxError, Key, Text};

/// A projection of events: each stream's events, folded into rows in version order.
///
/// The methods must be pure. The engine calls them again whenever it loses a race.
///
/// ```
/// use rowfold::{BoxError, Event, Fold, FoldSpec, Key, Step, StreamId, Trial};
///
/// #[derive(serde::Deserialize)]
/// enum CartEvent { Added { quantity: u32 }, Emptied }
///
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Cart { items: u32 }
///
/// struct Carts;
///
/// impl Fold for Carts {
///     type Event = CartEvent;
///     type Row = Cart;
///     type KeyedBy = StreamId;
///
///     fn spec(&self) -> FoldSpec {
///         FoldSpec::new("carts").events("cart", ["Added", "Emptied"])
///     }
///
///     fn key(&self, stream: &StreamId) -> Option<Key> {
///         Some(Key::new(stream.id()))
///     }
///
///     fn initial(&self, _: &Event<CartEvent>) -> Cart {
///         Cart { items: 0 }
///     }
///
///     fn evolve(&self, cart: Cart, event: &Event<CartEvent>) -> Result<Step<Cart>, BoxError> {
///         Ok(match event.data {
///             CartEvent::Added { quantity } => Step::Keep(Cart { items: cart.items + quantity }),
///             CartEvent::Emptied => Step::Remove,
///         })
///     }
/// }
///
/// let mut trial = Trial::new(Carts);
/// trial.apply("cart#7", CartEvent::Added { quantity: 2 })?;
/// assert_eq!(trial.row(&Key::new("7")).unwrap().items, 2);
/// # Ok::<(), rowfold::Error>(())
/// ```
pub trait Fold: Send + Sync + 'static {
    /// The events' data. An enum's variant is picked by the event's type; any other type is read
    /// from the data alone.
    type Event: DeserializeOwned;

    /// The row. Its fields are the columns.
    type Row: Serialize + DeserializeOwned;

    /// What [`key`](Self::key) looks at, which decides where the checkpoint is kept.
    ///
    /// With [`StreamId`], each row belongs to one stream and costs one write. With
    /// `Event<Self::Event>`, streams may share rows and feed many, through the ledger.
    type KeyedBy: KeyedBy<Self::Event>;

    /// The fold's name and the events that it reads.
    fn spec(&self) -> FoldSpec;

    /// The row to fold into, or `None` for no row.
    fn key(&self, by: &Self::KeyedBy) -> Option<Key>;

    /// The row as it is before `first`, the event that creates it or follows its removal.
    fn initial(&self, first: &Event<Self::Event>) -> Self::Row;

    /// What the event does to the row. An error, like a panic, stops this stream and no other.
    fn evolve(&self, row: Self::Row, event: &Event<Self::Event>) -> Result<Step<Self::Row>, BoxError>;
}

/// What an event does to a row.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step<Row> {
    /// This is the row now.
    Keep(Row),
    /// The row goes away.
    Remove,
    /// The row stays as it was. The reason is reported, and the stream goes on.
    Reject(String),
    /// Another step, with effects. [`emit`](Self::emit) makes it.
    Emit(Box<Self>, Effects),
}

impl<Row> Step<Row> {
    /// Adds an effect, which is committed with the step. The fold's spec must say that it
    /// [emits](FoldSpec::emits).
    #[must_use]
    pub fn emit(self, effect: &impl Effect) -> Self {
        self.with_effects(|effects| effects.emit(effect))
    }

    /// Like [`emit`](Self::emit), [with a priority, a delay or a time](Effects::schedule).
    #[must_use]
    pub fn schedule(self, effect: &impl Effect, schedule: Schedule) -> Self {
        self.with_effects(|effects| effects.schedule(effect, schedule))
    }

    fn with_effects(self, add: impl FnOnce(&mut Effects)) -> Self {
        let (step, mut effects) = match self {
            Self::Emit(step, effects) => (step, effects),
            step => (step.into(), Effects::default()),
        };
        add(&mut effects);
        Self::Emit(step, effects)
    }

    /// Declines the event. The reason is stored and logged, so keep private values out of it.
    pub fn reject(reason: impl Into<String>) -> Self {
        Self::Reject(reason.into())
    }
}

/// What a fold's key can depend on: [`StreamId`] or [`Event`].
pub trait KeyedBy<E>: sealed::Pick<E> {}

impl<E> KeyedBy<E> for StreamId {}
impl<E> KeyedBy<E> for Event<E> {}

pub(super) mod sealed {
    use super::{Event, StreamId};

    pub trait Pick<E> {
        /// `Some` if the stream alone decides the key.
        fn from_stream(stream: &StreamId) -> Option<&Self>;
        fn from_event(event: &Event<E>) -> &Self;
    }

    impl<E> Pick<E> for StreamId {
        fn from_stream(stream: &StreamId) -> Option<&Self> {
            Some(stream)
        }

        fn from_event(event: &Event<E>) -> &Self {
            &event.stream
        }
    }

    impl<E> Pick<E> for Event<E> {
        fn from_stream(_: &StreamId) -> Option<&Self> {
            None
        }

        fn from_event(event: &Self) -> &Self {
            event
        }
    }
}

/// A fold's name and sources.
#[derive(Clone, Debug)]
pub struct FoldSpec {
    pub(super) name: Text,
    pub(super) sources: Vec<Source>,
    pub(super) columns: Option<Vec<Text>>,
    pub(super) queried_by: Vec<Text>,
    pub(super) emits: bool,
    pub(super) start: Option<Start>,
    pub(super) emits_from: Option<Start>,
}

/// One kind of stream that a fold reads.
#[derive(Clone, Debug)]
pub(crate) struct Source {
    pub kind: Text,
    pub event_types: Vec<Text>,
    pub latest_only: bool,
}

impl Source {
    /// An event whose type is unreadable might be one of ours, so it is not passed over.
    pub fn wants(&self, event: &Event) -> bool {
        self.event_types.contains(&event.event_type) || event.event_type.is_empty()
    }
}

impl FoldSpec {
    /// A fold of this name, which reads nothing yet.
    pub fn new(name: impl Into<Text>) -> Self {
        Self {
            name: name.into(),
            sources: Vec::new(),
            columns: None,
            queried_by: Vec::new(),
            emits: false,
            start: None,
            emits_from: None,
        }
    }

    /// Reads these event types from streams of this kind. Other types are counted and passed.
    #[must_use]
    pub fn events<T: Into<Text>>(
        self,
        kind: impl Into<Text>,
        event_types: impl IntoIterator<Item = T>,
    ) -> Self {
        self.source(kind.into(), event_types, false)
    }

    /// Like [`events`](Self::events), for events that each carry a whole state: only the newest
    /// is applied, and missing versions are never read.
    #[must_use]
    pub fn latest<T: Into<Text>>(
        self,
        kind: impl Into<Text>,
        event_types: impl IntoIterator<Item = T>,
    ) -> Self {
        self.source(kind.into(), event_types, true)
    }

    /// The columns that `rows` and SQL readers see. By default they are all the row's fields;
    /// list them to leave out fields that only feed an index.
    #[must_use]
    pub fn columns<T: Into<Text>>(mut self, columns: impl IntoIterator<Item = T>) -> Self {
        self.columns = Some(columns.into_iter().map(Into::into).collect());
        self
    }

    /// The fields that readers pick and order rows by. A Postgres store indexes them.
    #[must_use]
    pub fn queried_by<T: Into<Text>>(mut self, fields: impl IntoIterator<Item = T>) -> Self {
        self.queried_by = fields.into_iter().map(Into::into).collect();
        self
    }

    /// Lets its steps [emit](Step::emit) effects. That takes one more read for each row.
    #[must_use]
    pub fn emits(mut self) -> Self {
        self.emits = true;
        self
    }

    /// Like [`emits`](Self::emits), but events from before this moment are folded with no effects.
    #[must_use]
    pub fn emits_from(mut self, start: Start) -> Self {
        self.emits_from = Some(start);
        self.emits()
    }

    /// Passes over the events from before this moment, as if their types were not declared.
    #[must_use]
    pub fn start(mut self, start: Start) -> Self {
        self.start = Some(start);
        self
    }

    fn source<T: Into<Text>>(
        mut self,
        kind: Text,
        types: impl IntoIterator<Item = T>,
        latest_only: bool,
    ) -> Self {
        self.sources.push(Source {
            kind,
            event_types: types.into_iter().map(Into::into).collect(),
            latest_only,
        });
        self
    }
}
