//! A fold with its types erased.

use std::sync::Arc;

use serde::Serialize;

use super::fold::sealed::Pick;
use super::start::RegisteredAt;
use super::{
    Emitted, Event, Fold, FoldSpec, Hints, Layout, RowLayout, Shapes, Source, Start, Step, StreamId,
    columns_of, declared_columns, guarded,
};
use crate::value::{RowKey, from_map, names_of};
use crate::{Error, Item, Key, Result, Text};

/// A fold as the engine sees it, with its types erased.
pub(crate) struct FoldDef {
    pub name: Text,
    pub sources: Vec<Source>,
    pub columns: Option<Vec<Text>>,
    /// Whether the checkpoint is on the row. Otherwise it is in the ledger.
    pub keyed_by_stream: bool,
    /// Without rows it only emits, or if it does not, feeds a tap.
    pub has_rows: bool,
    pub emits: bool,
    pub start: Option<Start>,
    emits_from: Option<Start>,
    pub registered_at: RegisteredAt,
    /// How rows and events are keyed, if the rows go into a table of the user's.
    pub own_table: Option<(RowLayout, Layout)>,
    pub hints: Hints,
    /// The app's shapes, which lift each event before the fold sees it.
    pub shapes: Arc<Shapes>,
    fields: Vec<Text>,
    variants: Option<&'static [&'static str]>,
    logic: Box<dyn FoldLogic>,
}

trait FoldLogic: Send + Sync {
    fn key_of_stream(&self, stream: &StreamId) -> Option<Key>;
    fn key_of_event(&self, event: &Event) -> Result<Option<Key>>;
    fn step(&self, row: Option<&Item>, event: &Event, may_emit: bool) -> Result<Evolved>;
}

impl<F: Fold> FoldLogic for F {
    fn key_of_stream(&self, stream: &StreamId) -> Option<Key> {
        self.key(F::KeyedBy::from_stream(stream)?)
    }

    fn key_of_event(&self, event: &Event) -> Result<Option<Key>> {
        Ok(self.key(F::KeyedBy::from_event(&event.typed()?)))
    }

    fn step(&self, row: Option<&Item>, event: &Event, may_emit: bool) -> Result<Evolved> {
        Evolved::new(&step(self, row, &event.typed()?)?, may_emit)
    }
}

/// A [`Step`], in stored form.
pub(crate) struct Evolved {
    /// The columns, which are empty if the row goes, or the reason for a rejection.
    pub row: Result<Item, String>,
    pub effects: Vec<Emitted>,
}

/// The row passes through its stored form at every event, so batch boundaries cannot matter.
pub(super) fn step<F: Fold>(fold: &F, row: Option<&Item>, event: &Event<F::Event>) -> Result<Step<F::Row>> {
    let row = match row {
        Some(row) => from_map(row)
            .map_err(|error| error.context("the stored row does not fit the fold; rebuild or repair it"))?,
        None => fold.initial(event),
    };
    fold.evolve(row, event).map_err(Error::poison)
}

impl Evolved {
    pub(super) fn new(step: &Step<impl Serialize>, may_emit: bool) -> Result<Self> {
        let row = match step {
            Step::Keep(row) => Ok(columns_of(row).and_then(|row| row.check_storable().map(|()| row))?),
            Step::Remove => Ok(Item::new()),
            Step::Reject(reason) => Err(reason.clone()),
            Step::Emit(..) if !may_emit => {
                return Err(Error::poison("the fold emits an effect; add `.emits()` to its spec"));
            }
            Step::Emit(step, effects) => {
                let mut evolved = Self::new(step, may_emit)?;
                evolved.effects.extend(effects.clone().into_list()?);
                return Ok(evolved);
            }
        };
        Ok(Self { row, effects: Vec::new() })
    }
}

impl FoldDef {
    pub fn new<F: Fold>(fold: F) -> Self {
        let FoldSpec { name, sources, columns, queried_by, emits, start, emits_from } = fold.spec();
        let fields = declared_columns::<F::Row>();
        Self {
            name,
            sources,
            columns: columns.or(fields.clone()),
            keyed_by_stream: F::KeyedBy::from_stream(&StreamId::new("", "")).is_some(),
            has_rows: true,
            emits,
            start,
            emits_from,
            registered_at: RegisteredAt::default(),
            own_table: None,
            hints: Hints::of::<F::Row>(queried_by),
            shapes: Arc::default(),
            fields: fields.unwrap_or_default(),
            variants: names_of::<F::Event>().variants,
            logic: Box::new(fold),
        }
    }

    pub fn source(&self, stream: &StreamId) -> Option<&Source> {
        self.sources.iter().find(|source| source.kind == stream.kind())
    }

    /// Whether its spec names this event's kind of stream and its type.
    pub fn reads(&self, event: &Event) -> bool {
        self.source(&event.stream).is_some_and(|source| source.wants(event))
    }

    /// The stream's own row, for a fold that is keyed by stream.
    pub fn row_of_stream(&self, stream: &StreamId) -> Result<Option<RowKey>> {
        self.locate(guarded("key", || Ok(self.logic.key_of_stream(stream)))?)
    }

    pub fn row_of_event(&self, event: &Event) -> Result<Option<RowKey>> {
        if !self.has_rows || self.is_history(event)? {
            return Ok(None);
        }
        self.locate(self.key_of(event)?)
    }

    fn key_of(&self, event: &Event) -> Result<Option<Key>> {
        let event = self.shapes.lift(event)?;
        guarded("key", || self.logic.key_of_event(&event))
    }

    /// Fails if it could take an event, and would halt at its erased form or put that on the other side of a start.
    pub fn check_can_take_instead(&self, event: &Event, erased: &Event) -> Result<()> {
        let fails_already = self.reads(event) && self.key_of(event).is_err();
        if fails_already || !self.reads(erased) {
            return Ok(());
        }
        self.key_of(erased)?;
        for start in self.start.into_iter().chain(self.emits_from) {
            if let Ok(was_history) = start.is_after(event, &self.registered_at)
                && start.is_after(erased, &self.registered_at)? != was_history
                && self.reads(event)
            {
                return Err(Error::misuse("its time would cross the fold's start"));
            }
        }
        Ok(())
    }

    /// Whether it has a use for an event, or would fail on it.
    pub fn takes(&self, event: &Event) -> bool {
        self.reads(event)
            && self.is_history(event) != Ok(true)
            && (!self.has_rows || !matches!(self.key_of(event), Ok(None)))
    }

    pub fn is_for_a_tap(&self) -> bool {
        !self.has_rows && !self.emits
    }

    /// Whether an event came before the fold's start.
    pub fn is_history(&self, event: &Event) -> Result<bool> {
        self.start.map_or(Ok(false), |start| start.is_after(event, &self.registered_at))
    }

    /// Whether it must know when the store first had it.
    pub fn needs_registry(&self) -> bool {
        [self.start, self.emits_from].contains(&Some(Start::Now)) || self.own_table.is_some()
    }

    pub fn step(&self, row: Option<&Item>, event: &Event) -> Result<Evolved> {
        if self.is_history(event)? {
            return Ok(Evolved { row: Ok(row.cloned().unwrap_or_default()), effects: Vec::new() });
        }
        let event = self.shapes.lift(event)?;
        let mut evolved = guarded("evolve", || self.logic.step(row, &event, self.emits))?;
        if let Some(start) = self.emits_from.filter(|_| !evolved.effects.is_empty())
            && start.is_after(&event, &self.registered_at)?
        {
            evolved.effects.clear();
        }
        Ok(evolved)
    }

    fn locate(&self, key: Option<Key>) -> Result<Option<RowKey>> {
        let row = key.map(|key| RowKey::new(&self.name, &key.parts, key.partition)).transpose()?;
        if let Some((row, (rows, events))) = row.as_ref().zip(self.own_table.as_ref()) {
            rows.check_key(row, events)?;
        }
        Ok(row)
    }

    /// What must stay the same under one name. For a fold of release 0.1 it is what that release stored.
    pub fn definition(&self) -> String {
        let start = match self.start {
            None => String::new(),
            Some(Start::Now) => " (start now)".into(),
            Some(Start::At(time)) => format!(" (start {time})"),
        };
        let rows = if self.has_rows { "" } else { " (no-rows)" };
        let table = self.own_table.as_ref().map(|(rows, _)| rows.definition()).unwrap_or_default();
        format!("(fold (keyed-by-stream {}){start}{rows}{table})", self.keyed_by_stream)
    }

    /// Why this fold cannot work, with the cure.
    pub fn problem(&self) -> Option<String> {
        if self.sources.is_empty() {
            return Some("it reads no stream; add `.events(kind, types)` to its spec".into());
        }
        for (index, Source { kind, event_types, .. }) in self.sources.iter().enumerate() {
            if kind.is_empty() || kind.contains('#') {
                return Some(format!("`{kind}` is no kind of stream; give the part before the first `#`"));
            }
            if self.sources[..index].iter().any(|earlier| earlier.kind == *kind) {
                return Some(format!("it lists `{kind}` twice; put all its event types in one list"));
            }
            if event_types.is_empty() {
                return Some(format!("it reads no event type of `{kind}`; list at least one"));
            }
            let is_unknown =
                |name: &&Text| self.variants.is_some_and(|known| !known.contains(&name.as_str()));
            if let Some(name) = event_types.iter().find(is_unknown) {
                return Some(format!(
                    "its event enum has no variant `{name}`; add it, or take it out of the spec"
                ));
            }
        }
        let mut taken = self.own_table.iter().flat_map(|(rows, _)| rows.attributes());
        if let Some(name) = taken.find(|name| self.fields.contains(name)) {
            return Some(format!(
                "its rows have a field `{name}`, which the row layout uses; rename one of them"
            ));
        }
        super::reserved_field(self.fields.iter().chain(self.columns.iter().flatten()))
            .or(self.hints.problem())
    }
}
