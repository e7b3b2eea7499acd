//! Compares the rows that a test expects with those that a view has.

use crate::value::Map;
use crate::{Item, Value};

#[derive(Default)]
pub(super) struct Diff {
    pub missing: Vec<Item>,
    pub unexpected: Vec<Item>,
}

/// `None` if they agree. Where only the order is wrong, every row is both missing and unexpected.
pub(super) fn diff(expected: &[Item], found: &[Item], is_ordered: bool) -> Option<Diff> {
    let diff = Diff { missing: without(expected, found), unexpected: without(found, expected) };
    if !diff.missing.is_empty() || !diff.unexpected.is_empty() {
        return Some(diff);
    }
    let is_misordered = is_ordered && !expected.iter().map(canonical).eq(found.iter().map(canonical));
    is_misordered.then(|| Diff { missing: expected.into(), unexpected: found.into() })
}

/// A row that is there twice takes two others to cancel.
fn without(rows: &[Item], others: &[Item]) -> Vec<Item> {
    let mut counts = Map::<_, usize>::default();
    others.iter().for_each(|row| *counts.entry(canonical(row)).or_default() += 1);
    let mut is_cancelled = |row: &Item| {
        counts.get_mut(&canonical(row)).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    };
    rows.iter().filter(|row| !is_cancelled(row)).cloned().collect()
}

/// A column that is left out is NULL, and the order of names means nothing.
fn canonical(row: &Item) -> String {
    let present = row.iter().filter(|(_, value)| !value.is_null()).map(|(name, value)| (name, value.clone()));
    by_name(&Item::from_iter(present).into()).to_string()
}

fn by_name(value: &Value) -> Value {
    match value {
        Value::Map(item) => {
            Item::from_iter(item.sorted().into_iter().map(|(name, value)| (name, by_name(value)))).into()
        }
        Value::List(values) => Value::List(values.iter().map(by_name).collect()),
        other => other.clone(),
    }
}
