//! A fold with no rows. It keeps only checkpoints, so that each event has its effects, or reaches a tap, once.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::{Effects, Event, Fold, FoldSpec, Step};
use crate::{BoxError, Key};

pub(crate) struct Reaction<E, F> {
    spec: FoldSpec,
    react: F,
    event: PhantomData<fn(E)>,
}

impl<E, F> Reaction<E, F> {
    pub fn new(spec: FoldSpec, react: F) -> Self {
        Self { spec, react, event: PhantomData }
    }
}

impl<E, F> Fold for Reaction<E, F>
where
    E: DeserializeOwned + 'static,
    F: Fn(&Event<E>, &mut Effects) -> Result<(), BoxError> + Send + Sync + 'static,
{
    type Event = E;
    type Row = ();
    type KeyedBy = Event<E>;

    fn spec(&self) -> FoldSpec {
        self.spec.clone()
    }

    fn key(&self, _: &Event<E>) -> Option<Key> {
        None
    }

    fn initial(&self, _: &Event<E>) {}

    fn evolve(&self, (): (), event: &Event<E>) -> Result<Step<()>, BoxError> {
        let mut effects = Effects::default();
        (self.react)(event, &mut effects)?;
        Ok(Step::Emit(Step::Remove.into(), effects))
    }
}
