//! Expressions, and their types.

use std::fmt;

use super::function::{Function, Type};
use super::relation::{Relation, Relations};
use super::scalar::time;
use crate::time::Buckets;
use crate::value::Direction;
use crate::{Result, Text, Value};

/// The attribute in which a view that asks for it sees when the record was made.
pub(crate) const RECORD_TIME: &str = "_rowfold_time";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expr {
    Literal(Value),
    /// A top-level attribute of the item, then the way down from it.
    Path(Text, Vec<PathStep>),
    Column(Box<Column>),
    /// Above an aggregate, a part of the group's key. Above a window, a value that the item carries.
    Key {
        index: usize,
        ty: Type,
    },
    /// The result of one of the view's aggregates.
    Aggregate {
        index: usize,
        ty: Type,
    },
    Call(Function, Vec<Expr>),
}

/// A column of one of a query's relations, then the way down from it. Binding gives only these. In a stage,
/// those of the item have become [paths](Expr::Path), and the others are of a joined row or a list's element.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Column {
    pub relation: Relation,
    pub name: Text,
    pub steps: Vec<PathStep>,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PathStep {
    Field(Text),
    Index(usize),
}

impl Expr {
    pub const NULL: Self = Self::Literal(Value::Null);
    pub const TRUE: Self = Self::Literal(Value::Bool(true));

    pub fn column(relation: Relation, name: impl Into<Text>, ty: Type) -> Self {
        Self::Column(Column { relation, name: name.into(), steps: Vec::new(), ty }.into())
    }

    pub fn call(function: Function, arguments: impl Into<Vec<Self>>) -> Self {
        Self::Call(function, arguments.into())
    }

    /// A call in which any times are compared by their instants, since they do not sort as text.
    pub fn compare(function: Function, arguments: Vec<Self>) -> Self {
        if function.is_comparison() && arguments.iter().any(Self::is_time) {
            return Self::Call(function, arguments.into_iter().map(Self::instant).collect());
        }
        Self::call_by_time(function, arguments)
    }

    /// A call that compares any times among its arguments as times, with nothing of that in its definition.
    pub fn call_by_time(function: Function, arguments: Vec<Self>) -> Self {
        let picks_one = matches!(function, Function::Greatest | Function::Least | Function::NullIf);
        if !(picks_one || function.is_comparison())
            || !arguments.iter().any(|argument| argument.ty().is_time())
        {
            return Self::Call(function, arguments);
        }
        let compared = Self::Call(function, arguments.into_iter().map(Self::sortable).collect());
        if picks_one { Self::call(Function::PlainTime, [compared]) } else { compared }
    }

    /// This where the condition holds, and otherwise NULL.
    pub fn only_if(self, condition: Self) -> Self {
        Self::call(Function::Case, [condition, self, Self::NULL])
    }

    /// What lies this way down from its value.
    pub fn descend(mut self, way: &[PathStep]) -> Self {
        if let [PathStep::Index(position), rest @ ..] = way
            && self.ty() == Type::List
        {
            return Self::call(Function::ListExtract, [self, Self::Literal((*position as u64).into())])
                .descend(rest);
        }
        match &mut self {
            _ if way.is_empty() => {}
            Self::Path(_, steps) => steps.extend_from_slice(way),
            Self::Column(column) => {
                column.steps.extend_from_slice(way);
                column.ty = Type::Unknown;
            }
            _ => {
                let literal = |step: &PathStep| match step {
                    PathStep::Field(name) => Self::Literal(name.clone().into()),
                    PathStep::Index(index) => Self::Literal((*index as u64).into()),
                };
                return Self::Call(
                    Function::Descend,
                    [self].into_iter().chain(way.iter().map(literal)).collect(),
                );
            }
        }
        self
    }

    /// The conditions that must all hold for this one to.
    pub fn conjuncts(self) -> Vec<Self> {
        match self {
            Self::Call(Function::And, operands) => operands.into_iter().flat_map(Self::conjuncts).collect(),
            only => vec![only],
        }
    }

    /// The condition that all of these hold. `None` if there are none.
    pub fn all(mut conjuncts: Vec<Self>) -> Option<Self> {
        if conjuncts.len() > 1 { Some(Self::Call(Function::And, conjuncts)) } else { conjuncts.pop() }
    }

    /// Replaces each outermost part for which `replace` has an answer.
    pub fn rewrite(&mut self, replace: &mut impl FnMut(&Self) -> Option<Self>) {
        if let Some(replacement) = replace(self) {
            *self = replacement;
        } else if let Self::Call(_, arguments) = self {
            arguments.iter_mut().for_each(|argument| argument.rewrite(replace));
        }
    }

    /// Replaces the columns of one relation by what `define` says that their names stand for.
    pub fn substitute(&mut self, relation: Relation, mut define: impl FnMut(&str) -> Self) {
        self.rewrite(&mut |expr| match expr {
            Self::Column(column) if column.relation == relation => {
                Some(define(&column.name).descend(&column.steps))
            }
            _ => None,
        });
    }

    /// The relations that it has columns of.
    pub fn relations(&self) -> Relations {
        let mut found = Relations::NONE;
        self.walk(&mut |inner| {
            if let Self::Column(column) = inner {
                found = found | column.relation;
            }
        });
        found
    }

    /// What it gives, as far as the SQL shows that. Items have no schema, so an attribute's type is unknown.
    pub fn ty(&self) -> Type {
        match self {
            Self::Literal(Value::Number(_)) => Type::Number,
            Self::Literal(Value::String(_)) => Type::Text,
            Self::Literal(Value::Bool(_)) => Type::Boolean,
            Self::Literal(_) | Self::Path(..) => Type::Unknown,
            Self::Key { ty, .. } | Self::Aggregate { ty, .. } => *ty,
            Self::Column(column) => column.ty,
            Self::Call(Function::DateTrunc, arguments) if arguments.ends_with(&Self::utc_day()) => Type::Date,
            Self::Call(function, arguments) => {
                let ty = |argument: &Self| (*argument != Self::Literal(Value::Null)).then(|| argument.ty());
                function.result_type(&Vec::from_iter(arguments.iter().map(ty)))
            }
        }
    }

    /// Whether it is a time whose definition shows that it is compared by its instant.
    pub fn is_time(&self) -> bool {
        self.ty().is_explicit_time()
    }

    pub fn is_implicit(&self) -> bool {
        matches!(self, Self::Call(function, _) if function.is_implicit())
    }

    /// This, in a form in which times sort as text.
    pub fn sortable(self) -> Self {
        Self::Call(Function::SortableTime, vec![self])
    }

    /// Text that sorts as these parts of an `ORDER BY` do.
    pub fn order_key(parts: impl IntoIterator<Item = (Self, Direction)>) -> Self {
        let argument = |(part, direction): (Self, Direction)| {
            [if part.ty().is_time() { part.instant() } else { part }, Self::Literal(direction.value())]
        };
        Self::Call(Function::OrderKey, parts.into_iter().flat_map(argument).collect())
    }

    pub fn not_null(self) -> Self {
        Self::call(Function::Not, [Self::call(Function::IsNull, [self])])
    }

    /// This time's date in UTC.
    pub fn date(self) -> Self {
        Self::Call(Function::DateTrunc, [self].into_iter().chain(Self::utc_day()).collect())
    }

    fn utc_day() -> [Self; 2] {
        ["day", "UTC"].map(|word| Self::Literal(word.into()))
    }

    /// This time, in epoch microseconds.
    pub fn instant(self) -> Self {
        Self::Call(Function::Instant, vec![self])
    }

    /// If this puts a time into a bucket: that time, and the buckets.
    pub fn bucketing(&self) -> Option<(&Self, Result<Buckets>)> {
        let Self::Call(function @ (Function::TimeBucket | Function::DateTrunc), arguments) = self else {
            return None;
        };
        let (bucketed, settings) = arguments.split_first()?;
        let settings: Vec<_> = settings.iter().map(Self::written_value).collect();
        Some((bucketed, time::buckets(*function, &settings)))
    }

    /// The value of a literal, with or without `TIMESTAMP` before it. NULL for anything else.
    fn written_value(&self) -> &Value {
        match self {
            Self::Literal(value) => value,
            Self::Call(Function::ToTime, arguments) => match &arguments[..] {
                [Self::Literal(value)] => value,
                _ => &Value::Null,
            },
            _ => &Value::Null,
        }
    }

    /// Whether this is the top-level attribute of this name.
    pub fn is_attribute(&self, name: &str) -> bool {
        matches!(self, Self::Path(top, steps) if top == name && steps.is_empty())
    }

    /// Whether it has a column of this name in it, outside any aggregate.
    pub fn reads(&self, name: &str) -> bool {
        let mut found = false;
        self.walk(&mut |inner| found |= matches!(inner, Self::Column(column) if column.name == name));
        found
    }

    pub fn has_aggregate(&self) -> bool {
        let mut found = false;
        self.walk(&mut |inner| found |= matches!(inner, Self::Aggregate { .. }));
        found
    }

    pub fn has_grouping(&self) -> bool {
        self.calls(Function::Grouping)
    }

    pub fn calls(&self, function: Function) -> bool {
        let mut found = false;
        self.walk(&mut |inner| found |= matches!(inner, Self::Call(called, _) if *called == function));
        found
    }

    /// Calls `visit` on this expression and on every one inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        if let Self::Call(_, arguments) = self {
            arguments.iter().for_each(|argument| argument.walk(visit));
        }
    }
}

/// Its form in a definition. Stores hold those, so it must never change.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(value) => value.fmt(f),
            Self::Key { index, .. } => write!(f, "(key {index})"),
            Self::Aggregate { index, .. } => write!(f, "(aggregate {index})"),
            Self::Path(name, steps) => {
                f.write_str("(get")?;
                write_path(f, name, steps)
            }
            Self::Column(column) => {
                write!(f, "(of {}", column.relation)?;
                write_path(f, &column.name, &column.steps)
            }
            Self::Call(function, arguments) if function.is_implicit() => {
                arguments.iter().try_for_each(|only| only.fmt(f))
            }
            // Each slot names its partial row, so their number can change with no backfill.
            Self::Call(Function::Partial, _) => f.write_str("(partial)"),
            Self::Call(function, arguments) => {
                write!(f, "({}", function.name())?;
                arguments.iter().try_for_each(|argument| write!(f, " {argument}"))?;
                f.write_str(")")
            }
        }
    }
}

fn write_path(f: &mut fmt::Formatter<'_>, name: &str, steps: &[PathStep]) -> fmt::Result {
    write!(f, " {}", Value::from(name))?;
    steps.iter().try_for_each(|step| match step {
        PathStep::Field(name) => write!(f, " {}", Value::from(&**name)),
        PathStep::Index(index) => write!(f, " {index}"),
    })?;
    f.write_str(")")
}
