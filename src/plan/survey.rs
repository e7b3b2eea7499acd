//! Notices, while a view runs, that it cannot be what its author meant. Items have no schema, so a misspelt
//! name or a wrong type makes an empty view, and no error.
//!
//! A **doubt** is about one attribute that the view names. The first item that fits it clears it for good, so
//! a sound view soon costs nothing here.

use std::mem::discriminant;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::eval::Scope;
use super::expr::{Expr, PathStep, RECORD_TIME};
use super::function::Function as F;
use super::lint::as_written;
use super::logical::{Unnest, built_in};
use super::stage::Stage;
use crate::value::Map;
use crate::{Item, Text, Value};

/// How many different names are remembered as suggestions for one attribute.
const MOST_NAMES: usize = 1000;
/// How alike a name must be to be suggested, from 0 to 1.
const ALIKE: f64 = 0.65;

#[derive(Default)]
pub(crate) struct Survey {
    has_doubts: AtomicBool,
    misses_an_attribute: AtomicBool,
    doubts: Mutex<Vec<Doubt>>,
}

struct Doubt {
    path: Expr,
    kind: Kind,
    /// How many items have not fitted, and the key of the first.
    items: u64,
    example: Option<Item>,
}

enum Kind {
    /// `names` counts what items have in its place.
    Missing { is_optional: bool, is_a_column: bool, names: Map<Text, u64> },
    /// `found` is the attribute's type, and the type that it has met.
    Type { against: Expr, is_condition: bool, found: [&'static str; 2] },
}

fn spelled(path: &Expr) -> String {
    let Expr::Path(name, steps) = path else { return String::new() };
    let step = |step: &PathStep| match step {
        PathStep::Field(name) => format!(".{name}"),
        PathStep::Index(index) => format!("[{index}]"),
    };
    steps.iter().fold(name.to_string(), |text, next| text + &step(next))
}

/// `None` if a path leads to a value in this item. Otherwise the map that lacks its next name, if there is
/// one.
fn dead_end<'a>(path: &'a Expr, item: &'a Item) -> Option<Option<&'a Item>> {
    let Expr::Path(name, steps) = path else { return None };
    let Some(mut value) = item.get(name) else { return Some(Some(item)) };
    for step in steps {
        let (next, map) = match (step, value) {
            (PathStep::Field(name), Value::Map(map)) => (map.get(name), Some(map)),
            (PathStep::Index(index), Value::List(values)) => (values.get(*index), None),
            _ => (None, None),
        };
        let Some(next) = next else { return Some(map) };
        value = next;
    }
    None
}

impl Survey {
    pub(super) fn of(stage: &Stage) -> Self {
        let mut doubts = Doubts { stage, all: Vec::new() };
        let conditions =
            stage.filter.iter().chain(stage.select.aggregates.iter().flat_map(|call| &call.filter));
        conditions.for_each(|condition| doubts.condition(condition));
        stage.expressions().into_iter().for_each(|expr| doubts.collect(expr, false));
        Self::with(doubts.all)
    }

    /// For the fields of a list's elements. It is to be shown each element as an attribute with the list's alias.
    pub(super) fn of_elements<'a>(
        stage: &'a Stage,
        list: &Unnest,
        conditions: impl Iterator<Item = &'a Expr>,
    ) -> Self {
        let mut doubts = Doubts { stage, all: Vec::new() };
        for mut expr in conditions.chain(stage.expressions()).cloned() {
            expr.rewrite(&mut |inner| match inner {
                Expr::Column(column)
                    if column.relation == list.relation && column.name == built_in::unnamed(0) =>
                {
                    Some(Expr::Path(list.alias.clone(), column.steps.clone()))
                }
                Expr::Column(_) | Expr::Path(..) => Some(Expr::NULL),
                _ => None,
            });
            doubts.collect(&expr, false);
        }
        doubts.all.retain(|doubt| matches!(doubt.kind, Kind::Missing { .. }));
        Self::with(doubts.all)
    }

    fn with(doubts: Vec<Doubt>) -> Self {
        let has_doubts = !doubts.is_empty();
        Self { has_doubts: has_doubts.into(), misses_an_attribute: has_doubts.into(), doubts: doubts.into() }
    }

    fn doubts(&self) -> MutexGuard<'_, Vec<Doubt>> {
        self.doubts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether it needs to see the attributes that the view does not name, to suggest one.
    pub fn misses_an_attribute(&self) -> bool {
        self.misses_an_attribute.load(Relaxed)
    }

    pub(super) fn observe(&self, keys: &Item, item: &Item) {
        if !self.has_doubts.load(Relaxed) {
            return;
        }
        let mut doubts = self.doubts();
        doubts.retain_mut(|doubt| doubt.survives(keys, item));
        self.has_doubts.store(!doubts.is_empty(), Relaxed);
        let is_missing = |doubt: &Doubt| matches!(doubt.kind, Kind::Missing { .. });
        self.misses_an_attribute.store(doubts.iter().any(is_missing), Relaxed);
    }

    /// Takes the doubts that at least this many items have raised and none has cleared, each as a sentence.
    pub fn take_warnings(&self, fewest_items: u64) -> Vec<String> {
        if !self.has_doubts.load(Relaxed) {
            return Vec::new();
        }
        self.doubts()
            .extract_if(.., |doubt| doubt.items >= fewest_items.max(1))
            .filter_map(|doubt| doubt.warning())
            .collect()
    }
}

struct Doubts<'a> {
    stage: &'a Stage,
    all: Vec<Doubt>,
}

impl Doubts<'_> {
    fn add(&mut self, path: &Expr, kind: Kind) {
        if matches!(path, Expr::Path(name, _) if name != RECORD_TIME) {
            self.all.push(Doubt { path: path.clone(), kind, items: 0, example: None });
        }
    }

    fn expect_type(&mut self, path: &Expr, against: Expr, is_condition: bool) {
        let is_known = |doubt: &Doubt| match &doubt.kind {
            Kind::Type { against: other, .. } => doubt.path == *path && other.ty() == against.ty(),
            _ => false,
        };
        if !self.all.iter().any(is_known) {
            self.add(path, Kind::Type { against, is_condition, found: [""; 2] });
        }
    }

    fn condition(&mut self, condition: &Expr) {
        self.expect_type(condition, Expr::Literal(true.into()), true);
    }

    fn expect_attribute(&mut self, path: &Expr, is_optional: bool) {
        let is_known = |doubt: &Doubt| doubt.path == *path && matches!(doubt.kind, Kind::Missing { .. });
        if !self.all.iter().any(is_known) {
            let is_other_column =
                |name: &Text| path.is_attribute(name) && self.stage.select.column_showing(path) != Some(name);
            let is_a_column = self.stage.select.columns.iter().any(|(name, _)| is_other_column(name));
            self.add(path, Kind::Missing { is_optional, is_a_column, names: Map::default() });
        }
    }

    /// An attribute is optional if the view says what to do without it.
    fn collect(&mut self, expr: &Expr, is_optional: bool) {
        let Expr::Call(function, arguments) = expr else { return self.expect_attribute(expr, is_optional) };
        match (function, &arguments[..]) {
            (F::And | F::Or | F::Not | F::IsTrue | F::IsFalse, _) => {
                arguments.iter().for_each(|side| self.condition(side))
            }
            (F::Case, _) => {
                arguments.as_chunks().0.iter().for_each(|[condition, _]| self.condition(condition))
            }
            (F::Like | F::ILike | F::StartsWith | F::EndsWith, [text, ..]) => {
                self.expect_type(text, Expr::Literal("".into()), false)
            }
            (_, [a, b, ..]) if function.is_comparison() => {
                self.expect_type(a, as_written(b).clone(), false);
                if !matches!(a, Expr::Path(..)) {
                    self.expect_type(b, as_written(a).clone(), false);
                }
            }
            _ => {}
        }
        let is_optional =
            matches!(function, F::IsNull | F::Coalesce | F::IsDistinct | F::IsTrue | F::IsFalse);
        arguments.iter().for_each(|argument| self.collect(argument, is_optional));
    }
}

impl Doubt {
    fn survives(&mut self, keys: &Item, item: &Item) -> bool {
        match &mut self.kind {
            Kind::Missing { names, .. } => {
                let Some(map) = dead_end(&self.path, item) else { return false };
                for (name, _) in map.iter().flat_map(|map| map.iter()) {
                    match names.get_mut(name) {
                        Some(count) => *count += 1,
                        None => names.extend((names.len() < MOST_NAMES).then(|| (name.into(), 1))),
                    }
                }
            }
            Kind::Type { against, found, .. } => {
                let value = self.path.eval(Scope::Item(item)).ok().filter(|value| !value.is_null());
                let other = || against.eval(Scope::Item(item)).ok().filter(|other| !other.is_null());
                let Some((value, other)) = value.and_then(|value| Some((value, other()?))) else {
                    return true;
                };
                if discriminant(&*value) == discriminant(&*other) {
                    return false;
                }
                *found = [value.type_name(), other.type_name()];
            }
        }
        self.items += 1;
        self.example.get_or_insert_with(|| keys.clone());
        true
    }

    fn warning(&self) -> Option<String> {
        let (path, example) = (spelled(&self.path), self.example.as_ref()?);
        let seen =
            format!("{} item{} seen, such as {example}", self.items, if self.items == 1 { "" } else { "s" });
        Some(match &self.kind {
            Kind::Missing { is_a_column: true, .. } => format!(
                "no item has `{path}`; that is a column's name, which only HAVING, GROUP BY and ORDER BY know, so write its expression again ({seen})"
            ),
            Kind::Missing { is_optional, names, .. } => match suggestion(&self.path, names) {
                Some((name, count)) => {
                    let (have, written) =
                        (if count == 1 { "has" } else { "have" }, name.replace('"', "\"\""));
                    format!("no item has `{path}`; {count} {have} `{name}`, so write \"{written}\" ({seen})")
                }
                None if *is_optional => return None,
                None => format!("no item has `{path}`, so it is always NULL; check its name ({seen})"),
            },
            Kind::Type { is_condition: true, found: [found, _], .. } => format!(
                "`{path}` is a condition, but is {found} and no boolean, so it is never true; compare it, or write {path}::BOOLEAN ({seen})"
            ),
            Kind::Type { found: [found, other], .. } => {
                let cast = [("number", "DECIMAL"), ("boolean", "BOOLEAN")]
                    .into_iter()
                    .find(|(name, _)| other.ends_with(name));
                let cast = cast.map_or("TEXT", |(_, cast)| cast);
                format!(
                    "`{path}` is {found}, but is compared with {other}, so it never matches; write {path}::{cast} ({seen})"
                )
            }
        })
    }
}

/// The name that was most likely meant, and how many items have it.
fn suggestion<'a>(path: &Expr, names: &'a Map<Text, u64>) -> Option<(&'a Text, u64)> {
    let written = spelled(path).to_lowercase();
    let likeness = |name: &Text| {
        let name = name.to_lowercase();
        // Without quotes, `GSI1-PK` is a subtraction, and `a.b` a path.
        let was_split = name == written || name.split(['-', ' ']).any(|part| part == written);
        let parts = written.split(['.', '[']).map(|part| strsim::normalized_damerau_levenshtein(part, &name));
        if was_split { 1.0 } else { parts.fold(0.0, f64::max) }
    };
    let alike = names
        .iter()
        .map(|(name, count)| (likeness(name), *count, name))
        .filter(|(likeness, ..)| *likeness >= ALIKE);
    let best = alike.max_by(|a, b| a.0.total_cmp(&b.0).then((a.1, a.2).cmp(&(b.1, b.2))));
    best.map(|(_, count, name)| (name, count))
}
