//! Compiled queries, run as views.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::aggregate::{Aggregate, Kind, Total};
use super::expr::{Expr, Refusal, Scope};
use super::rolling::{Head, Window};
use crate::projection::{Closed, Contribution, RECORD_TIME, Rolling, Share, Spot, Tally, ViewLogic};
use crate::value::codec::{self, Reader};
use crate::{Error, Item, Result, Text, Value};

pub(super) struct Query {
    pub filter: Option<Expr>,
    pub columns: Vec<(Text, Expr)>,
    /// The parts of a row's key that come from the item's attributes.
    pub key: Vec<Expr>,
    /// How many of the key's parts make up `pk`.
    pub partition: usize,
    pub shape: Shape,
    /// For a view with lateness or retention, whose shares start with their times.
    pub clock: Option<Clock>,
}

/// In microseconds. A share expires by its anchor plus the reach.
pub(super) struct Clock {
    pub time: Expr,
    pub anchor: Expr,
    pub reach: i64,
}

pub(super) enum Shape {
    /// One row per item. The item's own key ends the row's.
    PerItem {
        all_attributes: bool,
    },
    Grouped {
        aggregates: Vec<Aggregate>,
        having: Option<Expr>,
    },
    Rolling(Window),
}

impl Query {
    pub fn window(&self) -> Option<&Window> {
        if let Shape::Rolling(window) = &self.shape { Some(window) } else { None }
    }

    pub fn aggregates(&self) -> &[Aggregate] {
        match &self.shape {
            Shape::PerItem { .. } => &[],
            Shape::Grouped { aggregates, .. } | Shape::Rolling(Window { aggregates, .. }) => aggregates,
        }
    }

    /// A share's payload, past its times.
    pub fn untimed<'a>(&self, payload: &'a [u8]) -> Result<&'a [u8]> {
        let mut reader = Reader(payload);
        self.clock.iter().try_for_each(|_| reader.value().and(reader.value()).map(drop)).map(|()| reader.0)
    }

    fn start_share(
        &self,
        key: &[Cow<'_, Value>],
        scope: Scope<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        Share::put_key(out, key, Some(self.partition));
        for time in self.clock.iter().flat_map(|clock| [&clock.time, &clock.anchor]) {
            codec::put_value(out, &*time.eval(scope)?);
        }
        Ok(())
    }

    fn share(&self, keys: &Item, item: &Item, out: &mut Vec<u8>) -> Result<Contribution, Refusal> {
        let scope = Scope::Item(item);
        if !self
            .filter
            .as_ref()
            .map_or(Ok(true), |filter| filter.holds(scope))
            .map_err(|e| format!("WHERE: {e}"))?
        {
            return Ok(Contribution::Nothing);
        }
        let mut key = SmallVec::<[_; 4]>::new();
        for part in &self.key {
            key.push(
                part.eval(scope)
                    .and_then(check_key_part)
                    .map_err(|reason| format!("the row's key: {reason}"))?,
            );
        }
        match &self.shape {
            Shape::Rolling(window) => {
                self.start_share(&key, scope, out)?;
                let key: Vec<_> = key.into_iter().map(Cow::into_owned).collect();
                window
                    .put_reading(&key, self.own_key(keys).cloned().collect(), scope, out)
                    .map(|()| Contribution::Part)
            }
            Shape::Grouped { aggregates, .. } => {
                self.start_share(&key, scope, out)?;
                aggregates.iter().try_for_each(|aggregate| aggregate.put_input(scope, out))?;
                Ok(Contribution::Part)
            }
            Shape::PerItem { all_attributes } => {
                key.extend(self.own_key(keys).map(Cow::Borrowed));
                Share::put_key(out, &key, Some(self.partition));
                let mut row = if *all_attributes { item.clone() } else { Item::new() };
                row.remove(RECORD_TIME);
                self.project(scope, &mut row)?;
                row.check_storable().map_err(|error| error.to_string())?;
                Ok(Contribution::Whole(row))
            }
        }
    }

    /// A record does not say which key attribute is the partition key. They are taken in the order
    /// of the SELECT list, then by name, less any that the row's key has already.
    fn own_key<'a>(&self, keys: &'a Item) -> impl Iterator<Item = &'a Value> {
        let is = |expr: &Expr, name: &str| matches!(expr, Expr::Path(top, steps) if top == name && steps.is_empty());
        let mut attributes = keys.sorted();
        attributes.retain(|(name, _)| !self.key.iter().any(|part| is(part, name)));
        attributes.sort_by_key(|(name, _)| {
            self.columns.iter().position(|(_, expr)| is(expr, name)).unwrap_or(usize::MAX)
        });
        attributes.into_iter().map(|(_, value)| value)
    }

    pub fn project(&self, scope: Scope<'_>, row: &mut Item) -> Result<(), Refusal> {
        for (name, expr) in &self.columns {
            row.insert(
                name.clone(),
                expr.eval(scope).map_err(|reason| format!("`{name}`: {reason}"))?.into_owned(),
            );
        }
        Ok(())
    }
}

fn check_key_part(part: Cow<'_, Value>) -> Result<Cow<'_, Value>, Refusal> {
    match &*part {
        Value::List(_) | Value::Map(_) | Value::Set(_) => {
            Err(format!("{} cannot be part of a key", part.type_name()))
        }
        value => value.check_storable(0).map(|()| part).map_err(|error| error.to_string()),
    }
}

impl ViewLogic for Query {
    fn contribute(&self, keys: &Item, item: &Item, out: &mut Vec<u8>) -> Result<Contribution> {
        Ok(self.share(keys, item, out).unwrap_or_else(Contribution::Rejected))
    }

    fn open<'a>(
        &'a self,
        key: &[Value],
        row: Option<(&Item, &Value)>,
    ) -> Result<Option<Box<dyn Tally + 'a>>> {
        let (aggregates, having) = match &self.shape {
            Shape::PerItem { .. } => return Ok(None),
            Shape::Rolling(window) => {
                return Ok(Some(Box::new(Head {
                    query: self,
                    window,
                    changes: Default::default(),
                    dirty: Vec::new(),
                })));
            }
            Shape::Grouped { aggregates, having } => (aggregates, having),
        };
        let mut reader = row.map(|(_, state)| Reader(state.as_bytes().unwrap_or_default()));
        let totals = aggregates
            .iter()
            .map(|aggregate| Total::read(aggregate.kind, reader.as_mut()))
            .collect::<Result<_>>()?;
        Ok(Some(Box::new(Group { query: self, aggregates, having, keys: key.to_vec(), totals })))
    }

    fn counters(&self, payload: &[u8]) -> Result<Vec<Spot>> {
        let Shape::Grouped { aggregates, .. } = &self.shape else { return Ok(Vec::new()) };
        let (mut reader, mut counters) = (Reader(self.untimed(payload)?), Vec::new());
        for (shelf, aggregate) in (0..).zip(aggregates) {
            if let (Value::String(key), Kind::Distinct) = (reader.value()?, aggregate.kind) {
                counters.push(Spot::Counter(shelf, key));
            }
        }
        Ok(counters)
    }

    fn rolling(&self) -> Option<&dyn Rolling> {
        self.window().map(|_| self as _)
    }

    fn times(&self, payload: &[u8]) -> Option<(i64, i64)> {
        let (reach, mut reader) = (self.clock.as_ref()?.reach, Reader(payload));
        let mut time = || reader.value().ok()?.as_number()?.to_i64();
        Some((time()?, time()?.saturating_add(reach)))
    }
}

struct Group<'a> {
    query: &'a Query,
    aggregates: &'a [Aggregate],
    having: &'a Option<Expr>,
    keys: Vec<Value>,
    totals: Vec<Total>,
}

impl Tally for Group<'_> {
    fn add(&mut self, payload: &[u8], id: u64) -> Result<()> {
        let mut inputs = Reader(self.query.untimed(payload)?);
        self.totals.iter_mut().try_for_each(|total| inputs.value().map(|input| total.add(&input, id)))
    }

    fn retract(&mut self, payload: &[u8], id: u64) -> Result<bool> {
        let mut reader = Reader(self.query.untimed(payload)?);
        let mut inputs = SmallVec::<[Value; 6]>::new();
        for total in &self.totals {
            let input = reader.value()?;
            if !total.can_retract(&input, id) {
                return Ok(false);
            }
            inputs.push(input);
        }
        self.totals.iter_mut().zip(&inputs).for_each(|(total, input)| total.retract(input, id));
        Ok(true)
    }

    fn shelves(&self) -> Vec<(u32, bool)> {
        let shelf = |(shelf, total): (u32, &Total)| {
            if let Total::Extreme(extreme) = total { Some((shelf, extreme.is_max)) } else { None }
        };
        (0..).zip(&self.totals).filter_map(shelf).collect()
    }

    fn refill(&mut self, shelf: u32, members: Vec<(Text, Item)>, is_all: bool) -> bool {
        if let Some(Total::Extreme(extreme)) = self.totals.get_mut(shelf as usize) {
            extreme.refill(members, is_all)
        } else {
            false
        }
    }

    fn close(self: Box<Self>, counts: &dyn Fn(&Spot) -> u64) -> Result<Closed> {
        let (mut closed, mut state, mut results) =
            (Closed::default(), Vec::new(), Vec::with_capacity(self.totals.len()));
        for ((shelf, aggregate), total) in (0..).zip(self.aggregates).zip(self.totals) {
            results.push(total.close(aggregate, shelf, counts, &mut state, &mut closed)?);
        }
        let scope = Scope::Group { keys: &self.keys, aggregates: &results };
        // A group that HAVING hides keeps its state, in an item with no columns.
        if self.having.as_ref().map_or(Ok(true), |having| having.holds(scope)).map_err(Error::poison)? {
            self.query.project(scope, &mut closed.columns).map_err(Error::poison)?;
        }
        Ok(Closed { state: Value::Binary(state), ..closed })
    }
}
