//! A view with its types erased.

use super::{
    Closed, DEFAULT_ATTEMPTS, Effects, Emitted, Hints, Rank, Ranking, Rolling, Series, Share, Spot, Timing,
    View, ViewSpec, columns_of, declared_columns, guarded, kind_flaw,
};
use crate::value::codec::{self, Reader};
use crate::value::{RowKey, from_map, from_value, to_value};
use crate::{BoxError, Item, Result, Text, Value};

/// The most bytes of a row's old and new columns that one job takes. Beyond it the old are left out.
const LARGEST_CHANGE: usize = 380 * 1024;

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
    pub ranking: Option<Ranking>,
    pub series: Option<Series>,
    pub timing: Option<Timing>,
    /// Whether its rows have annexes, a ranking included.
    pub has_annex: bool,
    pub uses_record_time: bool,
    pub prepare: Option<Prepare>,
    /// The kind of job that its rows' changes are sent as.
    pub publish: Option<Text>,
    /// Whether it has effects of its own.
    pub emits: bool,
    /// Why it cannot work, with the cure.
    pub flaw: Option<String>,
    pub logic: Box<dyn ViewLogic>,
}

/// Turns a source item into the one that a view sees.
pub(crate) type Prepare = std::sync::Arc<dyn Fn(&Item) -> Result<Option<Item>, BoxError> + Send + Sync>;

/// The attribute that a view which asks for it sees the record's creation time in.
pub(crate) const RECORD_TIME: &str = "_rowfold_time";

/// A test of a string attribute that an event filter can repeat.
#[derive(Clone, Debug, PartialEq, Eq)]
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
    Whole(Item),
}

pub(crate) trait ViewLogic: Send + Sync {
    /// Appends the item's [`Share`] to `out`.
    fn contribute(&self, keys: &Item, item: &Item, out: &mut Vec<u8>) -> Result<Contribution>;

    /// Opens a row from its columns and private state. `None` if each row is one item's alone.
    fn open<'a>(&'a self, key: &[Value], row: Option<(&Item, &Value)>)
    -> Result<Option<Box<dyn Tally + 'a>>>;

    /// The counters that adding or retracting this share would read.
    fn counters(&self, _payload: &[u8]) -> Result<Vec<Spot>> {
        Ok(Vec::new())
    }

    /// Columns that are empty stand for no row.
    fn emit(&self, _old: &Item, _new: &Item) -> Result<Effects> {
        Ok(Effects::default())
    }

    fn rolling(&self) -> Option<&dyn Rolling> {
        None
    }

    /// For a view with a [`Timing`]: a share's own time, and the time by which it expires.
    fn times(&self, _payload: &[u8]) -> Option<(i64, i64)> {
        None
    }
}

/// A row that shares are being added to and retracted from.
pub(crate) trait Tally: Send {
    /// `id` tells the share's item from others, if the view has annexes.
    fn add(&mut self, payload: &[u8], id: u64) -> Result<()>;

    /// Gives false, and changes nothing, if the row cannot have held this share.
    fn retract(&mut self, payload: &[u8], id: u64) -> Result<bool>;

    /// The shelves of its annex that it is refilled from, each with whether the best come last.
    fn shelves(&self) -> Vec<(u32, bool)> {
        Vec::new()
    }

    /// Takes in the best members of a shelf. Gives false if they are not as the row thinks.
    fn refill(&mut self, _shelf: u32, _members: Vec<(Text, Item)>, _is_all: bool) -> bool {
        true
    }

    /// `counts` says what each counter holds.
    fn close(self: Box<Self>, counts: &dyn Fn(&Spot) -> u64) -> Result<Closed>;
}

impl ViewDef {
    /// Appends an item's share to `out`. `made` is when its record was, in epoch microseconds.
    pub fn contribute(
        &self,
        keys: &Item,
        item: &Item,
        made: Option<i64>,
        out: &mut Vec<u8>,
    ) -> Result<Contribution> {
        if super::is_receipt(keys) {
            return Ok(Contribution::Nothing);
        }
        let mut item = std::borrow::Cow::Borrowed(item);
        if let Some(prepare) = &self.prepare {
            match guarded("prepare", || Ok(prepare(&item)))? {
                Ok(Some(prepared)) => item = std::borrow::Cow::Owned(prepared),
                Ok(None) => return Ok(Contribution::Nothing),
                Err(error) => return Ok(Contribution::Rejected(error.to_string())),
            }
        }
        if self.uses_record_time {
            item.to_mut().insert(
                RECORD_TIME,
                made.and_then(|made| crate::time::at(made).ok()).map(|made| made.to_string()),
            );
        }
        self.logic.contribute(keys, &item, out)
    }

    /// Whether changes to its rows make jobs.
    pub fn announces(&self) -> bool {
        self.emits || self.publish.is_some()
    }

    /// The jobs for a change to a row. Columns that are empty stand for no row.
    pub fn effects(&self, old: &Item, new: &Item) -> Result<Vec<Emitted>> {
        let mut effects = if self.emits { self.logic.emit(old, new)?.into_list()? } else { Vec::new() };
        let is_declared =
            |name: &str| self.columns.as_ref().is_none_or(|all| all.iter().any(|it| it == name));
        let declared = |row: &Item| {
            (!row.is_empty())
                .then(|| row.clone().into_iter().filter(|(name, _)| is_declared(name)).collect::<Item>())
        };
        let change = || {
            let change = Item::new().with("view", &*self.name).with("new", declared(new));
            match old.size() + new.size() > LARGEST_CHANGE {
                true => change.with("old_omitted", true),
                false => change.with("old", declared(old)),
            }
        };
        effects.extend(self.publish.clone().map(|kind| Emitted {
            kind,
            data: change().into(),
            max_attempts: DEFAULT_ATTEMPTS,
            is_row_change: true,
        }));
        Ok(effects)
    }

    /// What tells the item of this ledger entry from others in an annex.
    pub fn id_of(&self, entry: &str) -> u64 {
        if self.has_annex { crate::value::stable_hash(entry.as_bytes()) } else { 0 }
    }

    pub fn times(&self, share: &[u8]) -> Option<(i64, i64)> {
        self.timing.and_then(|_| self.logic.times(Share::parse(share).ok()?.payload))
    }

    /// The time before which its state expires.
    pub fn horizon(&self, watermark: Option<i64>) -> Option<i64> {
        Some(watermark?.saturating_sub(self.timing?.retention?))
    }

    pub fn has_expired(&self, share: &[u8], horizon: Option<i64>) -> bool {
        horizon.is_some_and(|horizon| self.times(share).is_some_and(|(_, anchor)| anchor < horizon))
    }

    pub fn new<V: View>(view: V) -> Self {
        let ViewSpec { name, table, revision, keep_expired, columns, queried_by, ranking, publish } =
            view.spec();
        let mut probe = Effects::default();
        // A panic shows as well as a return does that `emit` is the user's own.
        let _ = guarded("emit", || {
            view.emit(None, Some(&V::Row::default()), &mut probe);
            Ok(())
        });
        let emits = !probe.is_unused;
        let jobs = [(emits, " (emits)"), (publish.is_some(), " (publishes)")];
        let jobs: String = jobs.into_iter().filter_map(|(is_so, part)| is_so.then_some(part)).collect();
        let fields = declared_columns::<V::Row>();
        let is_known = |rank: &Rank| {
            fields.as_ref().is_none_or(|fields| fields.iter().any(|field| *field == rank.column))
        };
        let is_unfit = |ranking: &&Ranking| {
            !(1..=Ranking::MOST_COLUMNS).contains(&ranking.by.len()) || !ranking.by.iter().all(is_known)
        };
        let unfit = ranking
            .as_ref()
            .filter(is_unfit)
            .map(|_| format!("order it by 1 to {} of its row's fields", Ranking::MOST_COLUMNS));
        let order = ranking.as_ref().map_or(String::new(), |ranking| format!(" ({ranking})"));
        Self {
            definition: format!(
                "(rust (from {table:?}) (revision {revision}) (keep-expired {keep_expired}){order}{jobs})"
            ),
            flaw: super::app::reserved_field(fields.iter().chain(&columns).flatten())
                .or(unfit)
                .or(publish.as_deref().and_then(kind_flaw)),
            publish,
            emits,
            has_annex: ranking.is_some(),
            ranking,
            series: None,
            timing: None,
            uses_record_time: false,
            prepare: None,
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

    fn emit(&self, old: &Item, new: &Item) -> Result<Effects> {
        guarded("emit", || {
            let [old, new] = [old, new].map(|row| (!row.is_empty()).then(|| from_map(row)).transpose());
            let mut effects = Effects::default();
            // A row that is being repaired may be no row of this type.
            self.0.emit(old.unwrap_or_default().as_ref(), new?.as_ref(), &mut effects);
            Ok(effects)
        })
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
    fn add(&mut self, payload: &[u8], _: u64) -> Result<()> {
        self.change("add", payload, V::add)
    }

    fn retract(&mut self, payload: &[u8], _: u64) -> Result<bool> {
        self.change("retract", payload, V::retract).map(|()| true)
    }

    fn close(self: Box<Self>, _: &dyn Fn(&Spot) -> u64) -> Result<Closed> {
        guarded("serialize", || Ok(Closed { columns: columns_of(&self.row)?, ..Closed::default() }))
    }
}
