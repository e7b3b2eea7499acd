//! Compares the rows that a test expects with those that a view has.

use crate::registry::Definition;
use crate::value::Map;
use crate::{Item, Value};

#[derive(Default)]
pub(super) struct Diff {
    pub missing: Vec<Item>,
    pub unexpected: Vec<Item>,
}

/// `None` if they agree. Where only the order is wrong, every row is both missing and unexpected.
pub(super) fn diff(expected: &[Item], found: &[Item], view: &Definition) -> Option<Diff> {
    let [expected, found] =
        [expected, found].map(|rows| Vec::from_iter(rows.iter().map(|row| (canonical(row, view), row))));
    let diff = Diff { missing: without(&expected, &found), unexpected: without(&found, &expected) };
    if !diff.missing.is_empty() || !diff.unexpected.is_empty() {
        return Some(diff);
    }
    let is_misordered = view.ranking.is_some() && expected.iter().zip(&found).any(|((a, _), (b, _))| a != b);
    is_misordered.then(|| Diff { missing: without(&expected, &[]), unexpected: without(&found, &[]) })
}

/// A row that is there twice takes two others to cancel.
fn without(rows: &[(String, &Item)], others: &[(String, &Item)]) -> Vec<Item> {
    let mut counts = Map::<_, i64>::default();
    others.iter().for_each(|(text, _)| *counts.entry(text).or_default() += 1);
    let mut is_left = |text| {
        let count = counts.entry(text).or_default();
        *count -= 1;
        *count < 0
    };
    rows.iter().filter(|(text, _)| is_left(text)).map(|(_, row)| (*row).clone()).collect()
}

/// A column that is left out is NULL, and the order of names means nothing. A name that is no column of the view
/// counts even if it is NULL, or a misspelt one would pass.
fn canonical(row: &Item, view: &Definition) -> String {
    let is_a_column =
        |name: &str| view.columns.as_ref().is_none_or(|all| all.iter().any(|column| column == name));
    let present = row.iter().filter(|(name, value)| !(value.is_null() && is_a_column(name)));
    by_name(&Item::from_iter(present.map(|(name, value)| (name, value.clone()))).into()).to_string()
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
