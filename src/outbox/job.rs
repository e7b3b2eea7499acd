//! One job, and how it is stored.

use crate::projection::Emitted;
use crate::{Item, Text, Trace, Value};

/// An effect that waits to be delivered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// The same at every delivery. For a row's effect it is `<row>-<sequence>`.
    pub id: Text,
    /// Its [kind](crate::Effect::KIND).
    pub kind: Text,
    /// The effect.
    pub data: Value,
    /// The projection that emitted it, unless it was enqueued directly.
    pub projection: Option<Text>,
    /// A name for the row that it is an effect of: 32 hex digits.
    pub row: Option<Text>,
    /// Its place among that row's effects, from 1. Removing the row does not reset it.
    pub sequence: Option<u64>,
    /// Where it comes from.
    pub trace: Trace,
    /// How often it has been started.
    pub attempts: u32,
    /// How often it may be.
    pub max_attempts: u32,
    /// Why its last attempt failed.
    pub error: Option<String>,
    pub(crate) checkpoint: Option<Value>,
    pub(crate) is_row_change: bool,
    /// The stream whose event led to it, so that it can be forgotten with that.
    pub(crate) stream: Option<Text>,
}

impl Job {
    pub(crate) fn new(id: Text, Emitted { kind, data, max_attempts, is_row_change, .. }: Emitted) -> Self {
        Self {
            id,
            kind,
            data,
            projection: None,
            row: None,
            sequence: None,
            trace: Trace::default(),
            attempts: 0,
            max_attempts,
            error: None,
            checkpoint: None,
            is_row_change,
            stream: None,
        }
    }

    /// The trace for whatever this job leads to.
    pub fn onward_trace(&self) -> Trace {
        Trace { cause_id: Some(self.id.clone()), ..self.trace.clone() }
    }

    pub(super) fn to_item(&self) -> Item {
        let Trace { correlation_id, cause_id, tags } = self.trace.clone();
        let mut item = Item::new().with_present([
            ("id", self.id.clone().into()),
            ("kind", self.kind.clone().into()),
            ("data", self.data.clone()),
            ("projection", self.projection.clone().into()),
            ("sequence", self.sequence.into()),
            ("correlation", correlation_id.into()),
            ("cause", cause_id.into()),
            ("tags", (!tags.is_empty()).then_some(tags).into()),
            ("attempts", self.attempts.into()),
            ("max_attempts", self.max_attempts.into()),
            ("error", self.error.clone().into()),
            ("is_change", self.is_row_change.then_some(true).into()),
            ("stream", self.stream.clone().into()),
        ]);
        // A checkpoint that is NULL is still one.
        if let Some(checkpoint) = &self.checkpoint {
            item.insert("checkpoint", checkpoint.clone());
        }
        item
    }

    pub(super) fn from_item(mut item: Item, row: Option<&str>) -> Option<Self> {
        let [data, checkpoint, tags] = ["data", "checkpoint", "tags"].map(|name| item.remove(name));
        let text = |name| item.text(name).map(Text::from);
        let tags = tags.and_then(Value::into_item).unwrap_or_default();
        Some(Self {
            id: text("id")?,
            kind: text("kind")?,
            data: data.unwrap_or_default(),
            projection: text("projection"),
            row: row.map(Text::from),
            sequence: item.count("sequence"),
            trace: Trace { correlation_id: text("correlation"), cause_id: text("cause"), tags },
            attempts: item.count("attempts")?.try_into().ok()?,
            max_attempts: item.count("max_attempts")?.try_into().ok()?,
            error: item.text("error").map(String::from),
            checkpoint,
            is_row_change: item.get("is_change").is_some(),
            stream: text("stream"),
        })
    }
}
