use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Hints, Share, columns_of, declared_columns, guarded};
use crate::value::codec::{self, Reader};
use crate::value::{RowKey, from_map, from_value, to_value};
use crate::{BoxError, Item, Key, Result, Text, Value};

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
    type Row: Default + Serialize + DeserializeOwned;

    /// The view's name and table.
    fn spec(&self) -> ViewSpec;

    /// The item's row and contribution, or `None` if it is not in the view. An error rejects the
    /// item, visibly, until it changes again.
    fn contribute(&self, item: Self::Item) -> Result<Option<(Key, Self::Contribution)>, BoxError>;

    /// Takes a contribution in.
    fn add(&self, row: &mut Self::Row, contribution: &Self::Contribution);

    /// Takes an earlier contribution out.
    fn retract(&self, row: &mut Self::Row, contribution: &Self::Contribution);
}

/// A view's name, table and options.
#[derive(Clone, Debug)]
pub struct ViewSpec {
    name: Text,
    table: Text,
    revision: u32,
    keep_expired: bool,
    columns: Option<Vec<Text>>,
    queried_by: Vec<Text>,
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

/// A view as the engine sees it, whether it was written in Rust or in SQL.
pub(crate) struct ViewDef {
    pub name: Text,
    pub table: Text,
    /// `None` when they differ from row to row.
    pub columns: Option<Vec<Text>>,
    pub hints: Hints,
    /// What the view means, in a form that formatting does not change.
    pub definition: String,
    pub keep_expired: bool,
    /// An aggregate with no GROUP BY has its one row even when the table is empty.
    pub always_has_row: bool,
    /// The top-level attributes that it reads, or `None` for all.
    pub reads: Option<Vec<Text>>,
    /// Tests that every item in the view passes.
    pub requires: Vec<(Text, KeyTest)>,
    /// The names of the parts of `pk` and of `sk`, where they are known.
    pub key_names: Option<(Vec<Text>, Vec<Text>)>,
    /// Why it cannot work, with the cure.
    pub flaw: Option<String>,
    pub logic: Box<dyn ViewLogic>,
}

/// A test of a string attribute that an event filter can repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "sql"), expect(dead_code))]
pub(crate) enum KeyTest {
    Equals(Text),
    StartsWith(Text),
}

pub(crate) enum Contribution {
    Nothing,
    Rejected(String),
    /// A share of a row was written.
    Part,
    /// The key of a row was written, and the row is this item's alone.
    #[cfg_attr(not(feature = "sql"), expect(dead_code))]
    Whole(Item),
}

pub(crate) trait ViewLogic: Send + Sync {
    /// Appends the item's [`Share`] to `out`.
    fn contribute(&self, keys: &Item, item: &Item, out: &mut Vec<u8>) -> Result<Contribution>;

    /// Opens a row from its columns and private state. `None` if each row is one item's alone.
    fn open<'a>(&'a self, key: &[Value], row: Option<(&Item, &Value)>)
    -> Result<Option<Box<dyn Tally + 'a>>>;
}

/// A row that shares are being added to and retracted from.
pub(crate) trait Tally {
    fn add(&mut self, payload: &[u8]) -> Result<()>;

    /// Gives false, and changes nothing, if the row cannot have held this share.
    fn retract(&mut self, payload: &[u8]) -> Result<bool>;

    /// The row's columns and private state.
    fn close(self: Box<Self>) -> Result<(Item, Value)>;
}

impl ViewDef {
    pub fn new<V: View>(view: V) -> Self {
        let ViewSpec { name, table, revision, keep_expired, columns, queried_by } = view.spec();
        let fields = declared_columns::<V::Row>();
        Self {
            definition: format!(
                "(rust (from {table:?}) (revision {revision}) (keep-expired {keep_expired}))"
            ),
            flaw: super::app::reserved_field(fields.iter().chain(&columns).flatten()),
            name,
            table,
            columns: columns.or(fields),
            keep_expired,
            hints: Hints::of::<V::Row>(queried_by),
            always_has_row: false,
            reads: None,
            requires: Vec::new(),
            key_names: None,
            logic: Box::new(Typed(view)),
        }
    }
}

struct Typed<V>(V);

impl<V: View> ViewLogic for Typed<V> {
    fn contribute(&self, _: &Item, item: &Item, out: &mut Vec<u8>) -> Result<Contribution> {
        guarded("contribute", || {
            let mut share = || -> Result<Contribution, BoxError> {
                let Some((key, contribution)) = self.0.contribute(from_map(item)?)? else {
                    return Ok(Contribution::Nothing);
                };
                let contribution = to_value(&contribution)?;
                contribution.check_storable(0)?;
                RowKey::new("", &key.parts, key.partition)?;
                Share::put_key(out, &key.parts, key.partition);
                codec::put_value(out, &contribution);
                Ok(Contribution::Part)
            };
            Ok(share().unwrap_or_else(|error| Contribution::Rejected(error.to_string())))
        })
    }

    fn open<'a>(&'a self, _: &[Value], row: Option<(&Item, &Value)>) -> Result<Option<Box<dyn Tally + 'a>>> {
        let row = guarded("the row's constructor", || match row {
            Some((columns, _)) => {
                from_map(columns).map_err(|error| error.context("the stored row does not fit the view"))
            }
            None => Ok(V::Row::default()),
        })?;
        Ok(Some(Box::new(TypedTally { view: &self.0, row })))
    }
}

struct TypedTally<'a, V: View> {
    view: &'a V,
    row: V::Row,
}

impl<V: View> TypedTally<'_, V> {
    fn change(
        &mut self,
        what: &str,
        payload: &[u8],
        method: fn(&V, &mut V::Row, &V::Contribution),
    ) -> Result<()> {
        guarded(what, || {
            let contribution = from_value(&Reader(payload).value()?)
                .map_err(|error| error.context("a stored contribution does not fit the view"))?;
            method(self.view, &mut self.row, &contribution);
            Ok(())
        })
    }
}

impl<V: View> Tally for TypedTally<'_, V> {
    fn add(&mut self, payload: &[u8]) -> Result<()> {
        self.change("add", payload, V::add)
    }

    fn retract(&mut self, payload: &[u8]) -> Result<bool> {
        self.change("retract", payload, V::retract).map(|()| true)
    }

    fn close(self: Box<Self>) -> Result<(Item, Value)> {
        guarded("serialize", || Ok((columns_of(&self.row)?, Value::Null)))
    }
}
