//! Compiled queries, run as views.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::aggregate::{Aggregate, Total};
use super::expr::{Expr, Refusal, Scope};
use crate::projection::{Contribution, Share, Tally, ViewLogic};
use crate::value::codec::Reader;
use crate::{Error, Item, Result, Text, Value};

pub(super) struct Query {
    pub filter: Option<Expr>,
    pub columns: Vec<(Text, Expr)>,
    /// The parts of a row's key that come from the item's attributes.
    pub key: Vec<Expr>,
    /// How many of the key's parts make up `pk`.
    pub partition: usize,
    pub shape: Shape,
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
}

impl Query {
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
            Shape::Grouped { aggregates, .. } => {
                Share::put_key(out, &key, Some(self.partition));
                aggregates.iter().try_for_each(|aggregate| aggregate.put_input(scope, out))?;
                Ok(Contribution::Part)
            }
            Shape::PerItem { all_attributes } => {
                key.extend(self.own_key(keys).map(Cow::Borrowed));
                Share::put_key(out, &key, Some(self.partition));
                let mut row = if *all_attributes { item.clone() } else { Item::new() };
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

    fn project(&self, scope: Scope<'_>, row: &mut Item) -> Result<(), Refusal> {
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
        let Shape::Grouped { aggregates, having } = &self.shape else { return Ok(None) };
        let totals = match row {
            None => vec![Total::default(); aggregates.len()],
            Some((_, state)) => {
                let mut reader = Reader(state.as_bytes().unwrap_or_default());
                aggregates.iter().map(|_| Total::read(&mut reader)).collect::<Result<_>>()?
            }
        };
        Ok(Some(Box::new(Group { query: self, aggregates, having, keys: key.to_vec(), totals })))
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
    fn add(&mut self, payload: &[u8]) -> Result<()> {
        let mut inputs = Reader(payload);
        self.totals.iter_mut().try_for_each(|total| inputs.value().map(|input| total.add(&input)))
    }

    fn retract(&mut self, payload: &[u8]) -> Result<bool> {
        let mut reader = Reader(payload);
        let mut inputs = SmallVec::<[Value; 6]>::new();
        for total in &self.totals {
            let input = reader.value()?;
            if !total.can_retract(&input) {
                return Ok(false);
            }
            inputs.push(input);
        }
        self.totals.iter_mut().zip(&inputs).for_each(|(total, input)| total.retract(input));
        Ok(true)
    }

    fn close(self: Box<Self>) -> Result<(Item, Value)> {
        let (mut state, mut results) = (Vec::new(), Vec::with_capacity(self.totals.len()));
        for (aggregate, total) in self.aggregates.iter().zip(&self.totals) {
            total.sum.check_storable().map_err(|error| error.context(&aggregate.label))?;
            total.put(&mut state);
            results.push(aggregate.result(total));
        }
        let scope = Scope::Group { keys: &self.keys, aggregates: &results };
        let mut row = Item::new();
        // A group that HAVING hides keeps its state, in an item with no columns.
        if self.having.as_ref().map_or(Ok(true), |having| having.holds(scope)).map_err(Error::poison)? {
            self.query.project(scope, &mut row).map_err(Error::poison)?;
        }
        Ok((row, Value::Binary(state)))
    }
}
