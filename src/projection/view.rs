//! The [`View`] trait and its spec.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Effects, Rank, Ranking};
use crate::{BoxError, Key, Text};

/// A projection of a table: rows that always equal a query over its items as they stand.
///
/// The engine remembers what each item contributed. When the item changes, that is retracted and
/// its new contribution is added, so `retract` must undo `add` in any order. A row goes away with
/// its last contribution.
///
/// ```
/// use rowfold::{BoxError, Key, Number, View, ViewSpec};
///
/// #[derive(serde::Deserialize)]
/// struct Order { customer: String, total: Number }
///
/// #[derive(Default, serde::Serialize, serde::Deserialize)]
/// struct Spent { total: Number }
///
/// struct Spending;
///
/// impl View for Spending {
///     type Item = Order;
///     type Contribution = Number;
///     type Row = Spent;
///
///     fn spec(&self) -> ViewSpec {
///         ViewSpec::new("spending", "orders")
///     }
///
///     fn contribute(&self, order: Order) -> Result<Option<(Key, Number)>, BoxError> {
///         Ok(Some((Key::new(order.customer), order.total)))
///     }
///
///     fn add(&self, row: &mut Spent, total: &Number) {
///         row.total += total;
///     }
///
///     fn retract(&self, row: &mut Spent, total: &Number) {
///         row.total -= total;
///     }
/// }
/// ```
pub trait View: Send + Sync + 'static {
    /// The source item. One that does not fit this type is rejected.
    type Item: DeserializeOwned;

    /// What one item gives to its row. It is stored for each item, so keep it small.
    type Contribution: Serialize + DeserializeOwned;

    /// The row. Its fields are the columns.
    type Row: Default + Serialize + DeserializeOwned + Send;

    /// The view's name and table.
    fn spec(&self) -> ViewSpec;

    /// The item's row and contribution, or `None` if it is not in the view. An error rejects the
    /// item, visibly, until it changes again.
    fn contribute(&self, item: Self::Item) -> Result<Option<(Key, Self::Contribution)>, BoxError>;

    /// Takes a contribution in.
    fn add(&self, row: &mut Self::Row, contribution: &Self::Contribution);

    /// Takes an earlier contribution out.
    fn retract(&self, row: &mut Self::Row, contribution: &Self::Contribution);

    /// Emits the effects of a change to a row, which are committed with it. It must be pure.
    ///
    /// One change may stand for several changes to items. Repair and backfill make changes too.
    fn emit(&self, _old: Option<&Self::Row>, _new: Option<&Self::Row>, effects: &mut Effects) {
        effects.is_unused = true;
    }
}

/// A view's name, table and options.
#[derive(Clone, Debug)]
pub struct ViewSpec {
    pub(crate) name: Text,
    pub(crate) table: Text,
    pub(crate) revision: u32,
    pub(crate) keep_expired: bool,
    pub(crate) columns: Option<Vec<Text>>,
    pub(crate) queried_by: Vec<Text>,
    pub(crate) ranking: Option<Ranking>,
    pub(crate) publish: Option<Text>,
}

impl ViewSpec {
    /// A view of this name over this table.
    pub fn new(name: impl Into<Text>, table: impl Into<Text>) -> Self {
        Self {
            name: name.into(),
            table: table.into(),
            revision: 1,
            keep_expired: false,
            columns: None,
            queried_by: Vec::new(),
            ranking: None,
            publish: None,
        }
    }

    /// The store cannot see your code. Raise this when its meaning changes, and rows made by the
    /// old code will be refused instead of being mixed with the new.
    #[must_use]
    pub fn revision(mut self, revision: u32) -> Self {
        self.revision = revision;
        self
    }

    /// Keeps the contributions of items that TTL deletes. The stream must carry old images.
    #[must_use]
    pub fn keep_expired(mut self) -> Self {
        self.keep_expired = true;
        self
    }

    /// Sends each change to a row as a job of this kind, such as `sqs:QUEUE` or `eventbridge:BUS`.
    #[must_use]
    pub fn publish(mut self, kind: impl Into<Text>) -> Self {
        self.publish = Some(kind.into());
        self
    }

    /// Keeps the rows in order of a field, after any given before, for [`top`](crate::Engine::top).
    /// Rows where it is NULL come last.
    #[must_use]
    pub fn ascending(self, field: &str) -> Self {
        self.order_by(field, false)
    }

    /// Like [`ascending`](Self::ascending), with the highest first.
    #[must_use]
    pub fn descending(self, field: &str) -> Self {
        self.order_by(field, true)
    }

    fn order_by(mut self, field: &str, is_descending: bool) -> Self {
        self.ranking.get_or_insert_default().by.push(Rank {
            is_time: false,
            column: field.into(),
            is_descending,
            nulls_first: false,
        });
        self
    }

    /// Has that order hold within each partition of the [key](Key::as_partition), and not overall.
    #[must_use]
    pub fn within_partition(mut self) -> Self {
        self.ranking.get_or_insert_default().is_within_partition = true;
        self
    }

    /// The fields that readers pick and order rows by. A Postgres store indexes them.
    #[must_use]
    pub fn queried_by<T: Into<Text>>(mut self, fields: impl IntoIterator<Item = T>) -> Self {
        self.queried_by = fields.into_iter().map(Into::into).collect();
        self
    }

    /// The columns that `rows` and SQL readers see. By default they are all the row's fields.
    #[must_use]
    pub fn columns<T: Into<Text>>(mut self, columns: impl IntoIterator<Item = T>) -> Self {
        self.columns = Some(columns.into_iter().map(Into::into).collect());
        self
    }
}
