//! What DynamoDB charges, and which projection each unit is for.

use indexmap::{IndexMap, IndexSet};

use crate::projection::view_of;
use crate::store::{Account, Bill, Units};
use crate::value::sortable;
use crate::{Engine, Item, Number, Value};

/// On-demand prices in US East, in dollars for a million units.
const PRICE: Units = Units { read: 0.125, write: 0.625 };

pub(super) fn dollars(units: Units) -> f64 {
    (units.read * PRICE.read + units.write * PRICE.write) / 1e6
}

pub(super) fn decimal(value: f64) -> Value {
    format!("{value:.3}").parse::<Number>().ok().into()
}

/// The units that some records took.
#[derive(Clone, Copy, Default)]
pub(crate) struct Price {
    pub units: Units,
    pub records: u64,
}

impl Price {
    pub fn per_million(self) -> Units {
        let scaled = |units: f64| (units * 1e6 / self.records.max(1) as f64).round();
        Units { read: scaled(self.units.read), write: scaled(self.units.write) }
    }

    pub fn to_item(self) -> Item {
        let million = self.per_million();
        units_item(self.units)
            .with("read_units_per_million", million.read as u64)
            .with("write_units_per_million", million.write as u64)
            .with("dollars_per_million", decimal(dollars(million)))
    }
}

pub(super) fn units_item(units: Units) -> Item {
    Item::new().with("read_units", decimal(units.read)).with("write_units", decimal(units.write))
}

pub(super) fn total<'a>(all: impl IntoIterator<Item = &'a Units>) -> Units {
    let mut sum = Units::default();
    all.into_iter().for_each(|units| sum.add_part(*units, 1.0));
    sum
}

/// Splits a bill among the projections, so that their parts add up to it.
///
/// A table's ledger entries are split evenly among its views. What no address ties to a projection, such as
/// pending records, is split as the other write units are.
pub(super) fn by_projection(engine: &Engine, bill: &Bill) -> IndexMap<String, Units> {
    let (stages, states) = (&engine.app.views, engine.registry.views());
    let mut parts: IndexMap<_, _> = engine.app.names().map(|name| (name.into(), Units::default())).collect();
    let mut rest = Units::default();
    for (account, units) in bill {
        let payers: IndexSet<&str> = match account {
            Account::Name(stage) => engine.app.names().filter(|name| *name == view_of(stage)).collect(),
            Account::Generation(generation) => (stages.iter().zip(states.iter()))
                .filter(|(_, state)| state.generation == *generation)
                .map(|(stage, _)| view_of(&stage.name))
                .collect(),
            Account::Items(table) => (stages.iter())
                .filter(|stage| !stage.is_derived())
                .filter(|stage| sortable(&stage.table.clone().into()).is_ok_and(|name| name == *table))
                .map(|stage| view_of(&stage.name))
                .collect(),
        };
        for payer in &payers {
            parts.entry((*payer).into()).or_default().add_part(*units, 1.0 / payers.len() as f64);
        }
        rest.add_part(*units, f64::from(payers.is_empty()));
    }
    let (written, count) = (total(parts.values()).write, parts.len() as f64);
    for part in parts.values_mut() {
        part.add_part(rest, if written > 0.0 { part.write / written } else { 1.0 / count });
    }
    parts
}
