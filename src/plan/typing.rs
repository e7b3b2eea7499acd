//! The types of a view's columns and of its key's parts, from its SQL and from `CREATE TABLE`.

use super::branch::Pairing;
use super::expr::Expr;
use super::function::{Function as F, Type};
use super::identity::PartKind;
use super::logical::{GROUPING_SETS, built_in};
use super::outline::{Outline, Way};
use super::schema::Series;
use super::select::Rows;
use super::shape::{Field, FieldType, Shape, Top};
use super::stage::Stage;
use crate::operator::{AggregateFunction, Layout};
use crate::projection::is_internal;
use crate::{Text, Value};

impl Field {
    pub fn new(name: impl Into<String>, ty: FieldType) -> Self {
        Self { name: name.into(), ty, is_nullable: true, buckets: None }
    }

    fn of(ty: FieldType) -> Self {
        Self::new("", ty)
    }

    fn never_null(self) -> Self {
        Self { is_nullable: false, ..self }
    }

    fn or_null(self) -> Self {
        Self { is_nullable: true, ..self }
    }

    /// For a value that is one of these. `None` stands for a NULL that is written out.
    fn one_of(all: impl IntoIterator<Item = Option<Self>>) -> Self {
        use FieldType::{Any, Integer, Number, String, Time};
        let all = Vec::from_iter(all);
        let is_nullable = all.iter().any(|field| field.as_ref().is_none_or(|field| field.is_nullable));
        let either = |a: Self, b: Self| {
            let ty = match (a.ty, b.ty) {
                (a, b) if a == b => a,
                (Integer | Number, Integer | Number) => Number,
                (String | Time, String | Time) => String,
                _ => Any,
            };
            Self { buckets: a.buckets.filter(|own| Some(own) == b.buckets.as_ref()), ..Self::of(ty) }
        };
        Self { is_nullable, ..all.into_iter().flatten().reduce(either).unwrap_or(Self::of(Any)) }
    }
}

impl Shape {
    /// As much as a store's registry tells of a bucketed view whose SQL it lacks.
    pub fn of_series(name: &str, Series { buckets, time, keys, partition, .. }: Series) -> Self {
        let time = Field { buckets: Some(buckets), ..Field::new(time, FieldType::Time) };
        let key = keys.into_iter().map(|name| Field::new(name, FieldType::Any)).chain([time]).collect();
        Self { name: name.into(), columns: Vec::new(), is_open: true, key, partition, top: None }
    }
}

impl FieldType {
    fn of(ty: Type) -> Self {
        match ty {
            Type::Unknown => Self::Any,
            Type::Boolean => Self::Boolean,
            Type::Number => Self::Number,
            Type::Text => Self::String,
            Type::List => Self::List,
            Type::Time | Type::PickedTime | Type::Date | Type::PickedDate => Self::Time,
        }
    }
}

impl Way<'_> {
    /// `None` for a NULL that is written out, which fits any type.
    fn infer(self, expr: &Expr) -> Option<Field> {
        let unknown = || Field::of(FieldType::Any);
        let stored =
            |outline: &Outline, name: &Text| outline.columns.get(name).cloned().unwrap_or_else(unknown);
        Some(match expr {
            Expr::Literal(Value::Null) => return None,
            Expr::Literal(_) => Field::of(FieldType::of(expr.ty())).never_null(),
            Expr::Path(_, steps) if !steps.is_empty() => unknown(),
            Expr::Path(name, _) => match (self.left, &self.outline.stage.declaration) {
                (Some(left), _) => stored(left, name),
                (None, Some(table)) => {
                    table.columns.iter().find(|column| column.name == *name).cloned().unwrap_or_else(unknown)
                }
                (None, None) => unknown(),
            },
            Expr::Column(_) if self.list_of(expr).is_some_and(|list| list == GROUPING_SETS) => {
                Field::of(FieldType::Integer).never_null()
            }
            Expr::Column(column) if column.name == built_in::POSITION => Field::of(FieldType::Integer),
            Expr::Column(column) => match self.right.zip(self.branch.and_then(|branch| branch.lookup())) {
                Some((right, lookup)) if lookup.relation == column.relation && column.steps.is_empty() => {
                    let field = stored(right, &column.name);
                    if lookup.pairing == Pairing::Matches { field } else { field.or_null() }
                }
                _ => Field::of(FieldType::of(column.ty)),
            },
            Expr::Key { ty, .. } => match self.plan.select.of_the_item(expr) {
                Expr::Key { .. } => Field::of(FieldType::of(*ty)),
                part => return self.infer(part),
            },
            Expr::Aggregate { index, .. } => self.infer_aggregate(*index)?,
            Expr::Call(function, arguments) => self.infer_call(expr, *function, arguments),
        })
    }

    fn infer_aggregate(self, index: usize) -> Option<Field> {
        use AggregateFunction::{Mode, Percentile};
        let call = self.plan.select.aggregates.get(index)?;
        let has_a_minimum = matches!(&self.plan.select.rows, Rows::Windows(window) if window.min_inputs > 0);
        let picks_an_input = call.function.picks_an_input()
            || call.function == Mode
            || matches!(call.function, Percentile(fraction) if !fraction.is_continuous);
        Some(match call.function {
            function if function.is_count() || function.is_rank() => {
                Field { is_nullable: has_a_minimum, ..Field::of(FieldType::Integer) }
            }
            _ if picks_an_input => self.infer(&call.argument)?.or_null(),
            _ => Field::of(FieldType::of(call.result_type())),
        })
    }

    fn infer_call(self, call: &Expr, function: F, arguments: &[Expr]) -> Field {
        let fields = Vec::from_iter(arguments.iter().map(|argument| self.infer(argument)));
        let is_present = |field: &Option<Field>| field.as_ref().is_some_and(|field| !field.is_nullable);
        let is_a_time =
            |field: &Option<Field>| field.as_ref().is_some_and(|field| field.ty == FieldType::Time);
        match function {
            F::Coalesce => Field { is_nullable: !fields.iter().any(is_present), ..Field::one_of(fields) },
            F::Case => Field::one_of(fields.iter().skip(1).step_by(2).chain(fields.last()).cloned()),
            F::Greatest | F::Least | F::SortableTime | F::PlainTime => Field::one_of(fields),
            F::Try | F::NullIf => Field::one_of(fields.into_iter().take(1)).or_null(),
            F::IsNull | F::IsTrue | F::IsFalse | F::IsDistinct => Field::of(FieldType::Boolean).never_null(),
            F::Length | F::Position | F::CountOf | F::Ordinality | F::Grouping => {
                Field::of(FieldType::Integer)
            }
            F::MapValue | F::ItemAttributes => Field::of(FieldType::Map),
            // A number of days is added to a date, or taken from it.
            F::Add | F::Subtract if fields.iter().filter(|field| is_a_time(field)).count() == 1 => {
                Field::of(FieldType::Time)
            }
            _ => Field {
                buckets: call.bucketing().and_then(|(_, buckets)| buckets.ok()),
                ..Field::of(FieldType::of(function.result_type(&[])))
            },
        }
    }
}

impl Outline {
    /// What `pick` gives for any of the stage's ways.
    pub(super) fn field(&self, name: String, pick: impl Fn(&Stage) -> Option<Expr>) -> Field {
        let all = self.ways().into_iter().map(|way| way.infer(&pick(way.plan)?));
        Field { name, ..Field::one_of(all) }
    }

    pub fn shape(&self) -> Shape {
        let select = &self.plan.select;
        let columns = select.shown_columns().filter_map(|(name, _)| self.columns.get(name).cloned());
        let top = self.plan.ranking.as_ref().map(|ranking| match ranking.is_within_partition {
            true => Top::WithinPartition,
            false => Top::Overall,
        });
        let key = if self.stage.is_hidden() { self.key() } else { with_distinct_names(self.key()) };
        let most = if matches!(select.rows, Rows::Windows(_)) { select.key.len() } else { usize::MAX };
        let is_counted = key.iter().all(|part| part.ty != FieldType::Several);
        Shape {
            name: self.stage.name.to_string(),
            columns: columns.collect(),
            is_open: select.all_of.is_some(),
            partition: self.plan.partition_parts.min(most).min(if is_counted {
                key.len()
            } else {
                usize::MAX
            }),
            key,
            top,
        }
    }

    /// The parts in the order in which the stage's mapper writes them.
    fn key(&self) -> Vec<Field> {
        let (select, way) = (&self.plan.select, self.first_way());
        let showing = |part: &Expr| {
            let name =
                select.column_showing(part).filter(|name| !is_internal(name) && !self.stage.is_hidden());
            name.map(Text::to_string)
        };
        let own = |(index, part): (usize, &Expr)| {
            let name =
                showing(part).unwrap_or_else(|| way.text(way.plan.select.key.get(index).unwrap_or(part)));
            self.field(name, |plan| plan.select.key.get(index).cloned())
        };
        let mut key = Vec::from_iter(select.key.iter().enumerate().map(own));
        match &select.rows {
            Rows::Groups { .. } | Rows::Percentiles => return key,
            Rows::Windows(window) if window.layout == Layout::Ordered => {
                return [key, vec![Field::new("the window's order", FieldType::String)]].concat();
            }
            Rows::Windows(_) => key.push(Field::new("time", FieldType::Microseconds)),
            Rows::Items => {}
        }
        let Some(identity) = &self.plan.identity else { return [key, self.item_key()].concat() };
        for (index, part) in identity.iter().enumerate() {
            let name = showing(&part.expr).unwrap_or_else(|| {
                part.label.trim_end_matches(", from 1").to_lowercase().replace([' ', '.', ','], "_")
            });
            key.extend(match part.kind {
                PartKind::Rare => None,
                PartKind::Several => Some(Field::new(name, FieldType::Several).never_null()),
                PartKind::Branch if part.expr.reads(built_in::HAS_LEFT) => {
                    Some(Field::new("has_left", FieldType::Boolean))
                }
                PartKind::Branch => Some(Field::new(name, FieldType::Integer).never_null()),
                PartKind::Value => {
                    Some(self.field(name, |plan| Some(plan.identity.as_ref()?.get(index)?.expr.clone())))
                }
            });
        }
        key
    }

    /// The key of a table's item, less what the row's key has already: those selected first, and then by name.
    fn item_key(&self) -> Vec<Field> {
        let select = &self.plan.select;
        let Some(mut names) = self.stage.declaration.as_ref().and_then(|table| table.key.clone()) else {
            return vec![Field::new("item_key", FieldType::Several).never_null()];
        };
        let place = |name: &Text| select.columns.iter().position(|(_, expr)| expr.is_attribute(name));
        names.retain(|name| !select.key.iter().any(|part| part.is_attribute(name)));
        names.sort_by_key(|name| (place(name).unwrap_or(usize::MAX), name.clone()));
        let part = |name: Text| {
            let path = Expr::Path(name.clone(), Vec::new());
            let shown =
                select.column_showing(&path).filter(|name| !is_internal(name) && !self.stage.is_hidden());
            self.field(shown.unwrap_or(&name).to_string(), |_| Some(path.clone()))
        };
        names.into_iter().map(part).collect()
    }
}

fn with_distinct_names(mut key: Vec<Field>) -> Vec<Field> {
    let mut taken = std::collections::HashSet::new();
    for part in &mut key {
        while !taken.insert(part.name.clone()) {
            part.name.push('_');
        }
    }
    key
}
