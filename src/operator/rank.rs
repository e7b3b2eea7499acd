//! `ORDER BY`: each row of another operator gets a copy at a key that sorts by it, so the top is one Query.

use super::contribution::{Weight, Weighted};
use super::derived::DerivedRows;
use super::interface::{Accumulator, Context, Operator, Output, Properties, VisibleRow};
use super::row::StoredRow;
use super::side_state::{Members, RefillSource, SideChange, SideKey};
use crate::projection::Ranking;
use crate::{Item, Result, Text, Value};

pub(crate) struct Ranked {
    view: Text,
    ranking: Ranking,
    inner: Box<dyn Operator>,
}

impl Ranked {
    /// With no ranking, this is the inner operator itself.
    pub fn over(inner: Box<dyn Operator>, view: &str, ranking: Option<Ranking>) -> Box<dyn Operator> {
        match ranking {
            Some(ranking) => Box::new(Self { view: view.into(), ranking, inner }),
            None => inner,
        }
    }

    /// Moves or rewrites the copy, as the row goes from its previous columns to these.
    fn copy_changes(&self, context: &Context<'_>, columns: &Item) -> Vec<SideChange> {
        if context.previous == Some(columns) {
            return Vec::new();
        }
        let place = |columns: &Item| {
            (!columns.is_empty()).then(|| SideKey::Copy(self.ranking.key(&self.view, context.row, columns)))
        };
        let (old, new) = (context.previous.and_then(place), place(columns));
        let removal = old.filter(|old| Some(old) != new.as_ref()).map(|old| (old, None));
        removal.into_iter().chain(new.map(|new| (new, Some(columns.clone())))).collect()
    }
}

impl Operator for Ranked {
    fn properties(&self) -> Properties {
        Properties { has_side_state: true, ..self.inner.properties() }
    }

    fn open<'a>(&'a self, key: &[Value], stored: Option<StoredRow<'_>>) -> Result<Box<dyn Accumulator + 'a>> {
        Ok(Box::new(RankedRow { ranked: self, inner: self.inner.open(key, stored)? }))
    }

    fn counters(&self, payload: &[u8]) -> Result<Vec<SideKey>> {
        self.inner.counters(payload)
    }

    fn visible_row(&self, payload: &[u8], weight: Weight) -> Result<VisibleRow> {
        self.inner.visible_row(payload, weight)
    }

    fn derived_rows(&self) -> Option<&dyn DerivedRows> {
        self.inner.derived_rows()
    }
}

struct RankedRow<'a> {
    ranked: &'a Ranked,
    inner: Box<dyn Accumulator + 'a>,
}

impl Accumulator for RankedRow<'_> {
    fn apply(&mut self, contribution: Weighted<'_>) -> Result<bool> {
        self.inner.apply(contribution)
    }

    fn refill_sources(&self) -> Vec<RefillSource> {
        self.inner.refill_sources()
    }

    fn refill(&mut self, source: RefillSource, members: Members<'_>) {
        self.inner.refill(source, members);
    }

    fn take_all(&mut self, partition: u32, members: Vec<(Text, Item)>) -> bool {
        self.inner.take_all(partition, members)
    }

    fn make_room(&mut self, most: usize) -> usize {
        self.inner.make_room(most)
    }

    fn finish(self: Box<Self>, context: &Context<'_>) -> Result<Output> {
        let (mut output, no_columns) = (self.inner.finish(context)?, Item::new());
        let columns = output.row.as_ref().map_or(&no_columns, |row| &row.columns);
        output.side_state.extend(self.ranked.copy_changes(context, columns));
        Ok(output)
    }
}
