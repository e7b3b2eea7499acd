//! The shapes that events have today, and how older ones are lifted to them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use super::{Event, guarded};
use crate::{BoxError, Error, Result, Text, Value};

type Upcaster = Box<dyn Fn(Value) -> Result<Value, BoxError> + Send + Sync>;

/// Each event type's schema version and shape.
pub(crate) type Declared = BTreeMap<String, (u32, String)>;

/// The schema versions of an app's events. A type that is not declared is at version 1.
///
/// Projections see every event at its declared version, on any journal.
///
/// ```
/// use rowfold::{App, Item, Shapes};
///
/// let shapes = Shapes::new()
///     .event("Deposited", 2, "amount: number, currency: string")
///     .upcast("Deposited", 1, |data| Ok(data.into_item().ok_or("no map")?.with("currency", "EUR").into()));
/// let app = App::new().shapes(shapes);
/// ```
#[derive(Default)]
#[must_use]
pub struct Shapes {
    pub(crate) declared: Declared,
    upcasters: BTreeMap<(Text, u32), Upcaster>,
    /// Why a shape could not be derived.
    problem: Option<String>,
}

impl Shapes {
    /// None declared yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a type's current schema version. `shape` is any text that changes when its fields do,
    /// such as a list of them or a JSON Schema. A Postgres journal remembers it, and notices drift.
    pub fn event(mut self, event_type: &str, schema_version: u32, shape: &str) -> Self {
        self.declared.insert(event_type.into(), (schema_version, shape.split_whitespace().collect()));
        self
    }

    /// Like [`event`](Self::event), with a shape that is derived from the Rust type of the event's data. For an enum
    /// it is that of the variant of this name.
    ///
    /// ```
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// enum AccountEvent { Deposited { amount: rowfold::Number } }
    ///
    /// let shapes = rowfold::Shapes::new().event_of::<AccountEvent>("Deposited", 1);
    /// ```
    #[cfg(feature = "schemars")]
    pub fn event_of<T>(mut self, event_type: &str, schema_version: u32) -> Self
    where
        T: schemars::JsonSchema + serde::de::DeserializeOwned,
    {
        match super::json_schema::shape_of::<T>(event_type) {
            Some(shape) => return self.event(event_type, schema_version, &shape),
            None => self.problem = Some(format!("`{}` has no variant `{event_type}`", T::schema_name())),
        }
        self
    }

    /// Says how to lift a type's data from one schema version to the next.
    pub fn upcast(
        mut self,
        event_type: &str,
        from: u32,
        lift: impl Fn(Value) -> Result<Value, BoxError> + Send + Sync + 'static,
    ) -> Self {
        self.upcasters.insert((event_type.into(), from), Box::new(lift));
        self
    }

    pub(crate) fn current(&self, event_type: &str) -> u32 {
        self.declared.get(event_type).map_or(1, |(version, _)| *version)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.problem.as_ref().map_or(Ok(()), |problem| Err(Error::misuse(problem)))?;
        match self.upcasters.keys().find(|(name, from)| *from >= self.current(name)) {
            Some((name, from)) => Err(Error::misuse(format_args!(
                "`{name}` has an upcaster from schema version {from}; declare it at a later one"
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn lift<'a>(&self, event: &'a Event) -> Result<Cow<'a, Event>> {
        event.defect.clone().map_or(Ok(()), Err)?;
        let (name, current, mut event) =
            (&event.event_type, self.current(&event.event_type), Cow::Borrowed(event));
        if event.schema_version > current {
            let found = event.schema_version;
            return Err(Error::poison(format_args!(
                "`{name}` has schema version {found}, and this code knows {current}; deploy the newer code"
            )));
        }
        for from in event.schema_version..current {
            let Event { data, schema_version, .. } = event.to_mut();
            let upcaster =
                self.upcasters.get(&(name.clone(), from)).ok_or_else(|| Error::poison("it has no upcaster"));
            let lifted = upcaster
                .and_then(|lift| guarded("upcast", || lift(std::mem::take(data)).map_err(Error::poison)));
            *data = lifted.map_err(|error| {
                error.context(format_args!("lifting `{name}` from schema version {from}"))
            })?;
            *schema_version = from + 1;
        }
        Ok(event)
    }

    /// An event's schema version is 1 unless it is set, so forgetting to would label new data as old.
    #[cfg(feature = "postgres")]
    pub(crate) fn check_writable(&self, Event { event_type, schema_version, .. }: &Event) -> Result<()> {
        match self.declared.get(&**event_type).filter(|(current, _)| current != schema_version) {
            Some((current, _)) => Err(Error::misuse(format_args!(
                "`{event_type}` is declared at schema version {current}; set the event's `schema_version` to that"
            ))),
            None => Ok(()),
        }
    }

    /// Whether an era's events are all as this code takes them to be.
    #[cfg(feature = "postgres")]
    pub(crate) fn fit(&self, era: &Declared) -> bool {
        self.declared.iter().all(|(name, shape)| era.get(name) == Some(shape))
            && era.iter().all(|(name, (version, _))| self.current(name) == *version)
    }

    /// Whether any type has changed from what a journal knows. It is an error if that cannot be bridged.
    #[cfg(feature = "postgres")]
    pub(crate) fn drift_from(&self, known: &Declared) -> Result<bool> {
        if let Some((name, (version, _))) =
            known.iter().find(|(name, (version, _))| *version > 1 && !self.declared.contains_key(*name))
        {
            return Err(Error::misuse(format_args!(
                "the journal has `{name}` at schema version {version}; declare its shape"
            )));
        }
        let mut has_drifted = false;
        for (name, (version, shape)) in &self.declared {
            // Events of a type that nobody has declared so far are at version 1.
            let (before, old_shape) =
                known.get(name).map_or((1, shape), |(version, shape)| (*version, shape));
            let problem =
                match (before..*version).find(|from| !self.upcasters.contains_key(&(name.into(), *from))) {
                    Some(from) => format!("add an upcaster from schema version {from}"),
                    None if *version < before => {
                        format!("the journal has schema version {before} of it; deploy the newer code")
                    }
                    None if *version == before && shape != old_shape => {
                        format!("declare it at schema version {}, with an upcaster", before + 1)
                    }
                    None => {
                        has_drifted |= *version > before;
                        continue;
                    }
                };
            return Err(Error::misuse(format_args!(
                "the shape of `{name}` has drifted from the journal's: {problem}"
            )));
        }
        Ok(has_drifted)
    }
}
