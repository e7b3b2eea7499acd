//! Runs a fold with no store.

use super::fold::sealed::Pick;
use super::fold_def::{Evolved, step};
use super::{Event, Fold, Step, StreamId};
use crate::value::Map;
use crate::{Item, Key, Result, Value};

/// Runs a fold in a unit test, with no store. See [`Fold`] for an example.
pub struct Trial<F: Fold> {
    fold: F,
    versions: Map<StreamId, u64>,
    rows: Vec<(Key, Item)>,
}

impl<F: Fold> Trial<F> {
    /// A trial with no rows yet.
    pub fn new(fold: F) -> Self {
        Self { fold, versions: Map::default(), rows: Vec::new() }
    }

    /// Applies the next event of a stream, written `<kind>#<id>`. Gives `None` if it maps to no row.
    pub fn apply(&mut self, stream: &str, data: F::Event) -> Result<Option<Step<F::Row>>> {
        let stream: StreamId = stream.parse()?;
        let version = self.versions.entry(stream.clone()).or_default();
        *version += 1;
        let event = Event::new(stream, *version, "", Value::Null).with_data(data);
        self.apply_event(&event)
    }

    /// Like [`apply`](Self::apply), for a fold that looks at an event's type, time or metadata.
    pub fn apply_stored(&mut self, event: &Event) -> Result<Option<Step<F::Row>>> {
        self.apply_event(&event.typed()?)
    }

    /// The row with this key, if there is one.
    pub fn row(&self, key: &Key) -> Option<F::Row> {
        self.rows.iter().find(|(known, _)| known == key)?.1.parse().ok()
    }

    fn apply_event(&mut self, event: &Event<F::Event>) -> Result<Option<Step<F::Row>>> {
        let Some(key) = self.fold.key(F::KeyedBy::from_event(event)) else { return Ok(None) };
        let before = self.rows.iter().find(|(known, _)| *known == key).map(|(_, row)| row);
        let step = step(&self.fold, before, event)?;
        if let Ok(row) = Evolved::new(&step, self.fold.spec().emits)?.row {
            self.rows.retain(|(known, _)| *known != key);
            if !row.is_empty() {
                row.parse::<F::Row>()?;
                self.rows.push((key, row));
            }
        }
        Ok(Some(step))
    }
}
