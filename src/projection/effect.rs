//! What a projection asks to have done once its row is committed.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Event, Schedule};
use crate::value::to_value;
use crate::{Error, Item, Result, Text, Value};

pub(crate) const SQS: &str = "sqs:";
pub(crate) const EVENTBRIDGE: &str = "eventbridge:";
/// With the default backoff, this many span about two hours.
const DEFAULT_ATTEMPTS: u32 = 20;
const MOST_ATTEMPTS: u32 = 10_000;
/// The attribute of an event's `meta` that holds its tags.
pub(crate) const TAGS: &str = "tags";

/// Something to be done, such as sending a mail. It is stored as a [job](crate::jobs).
pub trait Effect: Serialize + DeserializeOwned + Send + 'static {
    /// Picks the [handler](crate::jobs::Handler). `sqs:QUEUE` and `eventbridge:BUS` need none.
    const KIND: &'static str;

    /// How often it is tried before it goes dead, from 1 to 10,000.
    const MAX_ATTEMPTS: u32 = DEFAULT_ATTEMPTS;
}

/// The effects of one change to a row, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    emitted: Vec<Result<Emitted>>,
    /// Set by the default [`View::emit`](crate::View::emit), which tells it from the user's own.
    pub(crate) is_unused: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Emitted {
    pub kind: Text,
    pub data: Value,
    pub max_attempts: u32,
    /// Whether the data is `view`, `old` and `new`, and not a user's type.
    pub is_row_change: bool,
    /// With one, it is a job on its own, and in no order with its row's other effects.
    pub schedule: Option<Schedule>,
}

impl Effects {
    /// Adds an effect. One that cannot be stored fails the input that led to it.
    pub fn emit<E: Effect>(&mut self, effect: &E) {
        self.emitted.push(Emitted::new(effect));
    }

    /// Adds an effect with a priority, a delay or a time. It neither waits for its row's other effects, nor holds
    /// them up.
    pub fn schedule<E: Effect>(&mut self, effect: &E, schedule: Schedule) {
        let scheduled = |emitted| Ok(Emitted { schedule: Some(schedule.checked()?), ..emitted });
        self.emitted.push(Emitted::new(effect).and_then(scheduled));
    }

    pub(crate) fn into_list(self) -> Result<Vec<Emitted>> {
        self.emitted.into_iter().map(|emitted| emitted.map_err(Error::poison)).collect()
    }
}

impl Emitted {
    pub fn new<E: Effect>(effect: &E) -> Result<Self> {
        kind_problem(E::KIND)
            .or(attempts_problem(E::MAX_ATTEMPTS))
            .map_or(Ok(()), |problem| Err(Error::misuse(problem)))?;
        let data = to_value(effect).and_then(|data| data.check_storable(0).map(|()| data));
        let data = data.map_err(|error| error.context(format_args!("`{}` cannot be stored", E::KIND)))?;
        Ok(Self { max_attempts: E::MAX_ATTEMPTS, ..Self::of(E::KIND.into(), data) })
    }

    /// With the default settings.
    pub fn of(kind: Text, data: Value) -> Self {
        Self { kind, data, max_attempts: DEFAULT_ATTEMPTS, is_row_change: false, schedule: None }
    }
}

pub(crate) fn attempts_problem(attempts: u32) -> Option<String> {
    (!(1..=MOST_ATTEMPTS).contains(&attempts))
        .then(|| format!("a job is tried 1 to {MOST_ATTEMPTS} times, not {attempts}"))
}

pub(crate) fn kind_problem(kind: &str) -> Option<String> {
    let is_name = |name: &str, most: usize, marks: &[u8]| {
        (1..=most).contains(&name.len())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte))
    };
    let (is_sound, rule) = match (kind.strip_prefix(SQS), kind.strip_prefix(EVENTBRIDGE)) {
        (Some(queue), _) => (
            queue.len() <= 80 && is_name(queue.strip_suffix(".fifo").unwrap_or(queue), 80, b"_-"),
            "a queue goes by its name, of up to 80 letters, digits, `_` or `-`, which may end in `.fifo`",
        ),
        (_, Some(bus)) => (
            is_name(bus, 256, b"_-./"),
            "a bus goes by its name, of up to 256 letters, digits, `_`, `-`, `.` or `/`",
        ),
        _ => (is_name(kind, 100, b"_-."), "a kind is 1 to 100 letters, digits, `_`, `-` or `.`"),
    };
    (!is_sound).then(|| format!("`{kind}`: {rule}"))
}

/// Where a command, an event or a job comes from. It passes from each to the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trace {
    /// What everything shares that one request led to.
    pub correlation_id: Option<Text>,
    /// The id of the event, job or message that led straight to it.
    pub cause_id: Option<Text>,
    /// Whatever else is to be passed on, such as a tenant.
    pub tags: Item,
}

impl Event {
    /// The trace for whatever this event leads to. One with no id is named `<stream>@<version>`.
    pub fn onward_trace(&self) -> Trace {
        let id = self.id.clone().unwrap_or_else(|| format!("{}@{}", self.stream, self.version).into());
        let tags = self.meta.get(TAGS).cloned().and_then(Value::into_item).unwrap_or_default();
        Trace { correlation_id: self.correlation_id.clone(), cause_id: Some(id), tags }
    }
}

/// A committed change to a row, as a [tap](crate::App::tap) sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowChange {
    /// The fold or view.
    pub projection: Text,
    /// The columns before, or `None` for a new row.
    pub old: Option<Item>,
    /// The columns after, or `None` for a removed row.
    pub new: Option<Item>,
}
