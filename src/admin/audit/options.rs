//! What an audit takes, and what it may do to the feed.

use std::time::Duration;

use crate::{StreamId, Value};

/// For [`Engine::verify_with`](crate::Engine::verify_with) and [`Engine::repair_with`](crate::Engine::repair_with).
#[derive(Clone, Debug)]
#[must_use]
pub struct AuditOptions {
    pub(crate) key: Option<Vec<Value>>,
    pub(crate) stream: Option<StreamId>,
    pub(crate) hold: Duration,
    pub(crate) max_units: Option<f64>,
}

impl Default for AuditOptions {
    fn default() -> Self {
        Self { key: None, stream: None, hold: Duration::from_secs(30), max_units: None }
    }
}

impl AuditOptions {
    /// Takes only the rows of a view whose keys start with these values. Such a repair clears no health flag.
    pub fn key(self, values: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self { key: Some(values.into_iter().map(Into::into).collect()), ..self }
    }

    /// Takes only the rows of a fold that this stream feeds. Such a repair clears no health flag.
    pub fn stream(self, stream: StreamId) -> Self {
        Self { stream: Some(stream), ..self }
    }

    /// For how long workers may be kept from the rows that never stand still, in each stage. It is 30 seconds by
    /// default. Rows that need longer are left unchecked.
    pub fn hold(self, longest: Duration) -> Self {
        Self { hold: longest, ..self }
    }

    /// Keeps read and write units together under this many a second, on average.
    pub fn max_units(self, per_second: f64) -> Self {
        Self { max_units: Some(per_second), ..self }
    }

    pub(crate) fn is_partial(&self) -> bool {
        self.key.is_some() || self.stream.is_some()
    }

    /// For the stages that the picked rows are made from.
    pub(super) fn whole(&self) -> Self {
        Self { key: None, stream: None, ..self.clone() }
    }
}
