//! The compiled form of an expression, and its evaluation.

use std::borrow::Cow;
use std::fmt;

use super::aggregate::Aggregate;
use super::function::Function;
use crate::{ColumnKind, Item, Text, Value};

/// Why an expression has no value for this item. It names types, never values.
pub(super) type Refusal = String;

pub(super) type Evaluated<'a> = Result<Cow<'a, Value>, Refusal>;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expr {
    Literal(Value),
    /// A top-level attribute, then the way down from it.
    Path(Text, Vec<PathStep>),
    /// The value of a group's n-th key.
    Group(usize),
    /// The result of the view's n-th aggregate.
    Aggregate(usize),
    Call(Function, Vec<Expr>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum PathStep {
    Field(Text),
    Index(usize),
}

/// What names stand for: an item's attributes, or a group's keys and aggregates.
#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Item(&'a Item),
    Group { keys: &'a [Value], aggregates: &'a [Value] },
}

impl Expr {
    /// What it gives, as far as that does not depend on the item.
    pub fn kind(&self, aggregates: &[Aggregate]) -> ColumnKind {
        match self {
            Self::Aggregate(index) => {
                aggregates.get(*index).map_or(ColumnKind::Unknown, Aggregate::column_kind)
            }
            Self::Literal(Value::Number(_)) => ColumnKind::Number,
            Self::Literal(Value::String(_)) => ColumnKind::Text,
            Self::Literal(Value::Bool(_)) => ColumnKind::Boolean,
            Self::Call(function, arguments) => function.kind(arguments, aggregates),
            _ => ColumnKind::Unknown,
        }
    }

    pub fn eval<'a>(&'a self, scope: Scope<'a>) -> Evaluated<'a> {
        let found = match (self, scope) {
            (Self::Call(function, arguments), _) => return function.call(arguments, scope),
            (Self::Literal(value), _) => Some(value),
            (Self::Path(name, steps), Scope::Item(item)) => {
                item.get(name).and_then(|top| steps.iter().try_fold(top, |value, step| step.descend(value)))
            }
            (Self::Group(index), Scope::Group { keys, .. }) => keys.get(*index),
            (Self::Aggregate(index), Scope::Group { aggregates, .. }) => aggregates.get(*index),
            _ => None,
        };
        Ok(found.map_or(Cow::Owned(Value::Null), Cow::Borrowed))
    }

    /// Whether it is true. NULL is not.
    pub fn holds(&self, scope: Scope<'_>) -> Result<bool, Refusal> {
        Ok(self.truth(scope)? == Some(true))
    }

    /// Its value in three-valued logic. Like a comparison across types, a non-boolean is unknown.
    pub fn truth(&self, scope: Scope<'_>) -> Result<Option<bool>, Refusal> {
        Ok(if let Value::Bool(flag) = *self.eval(scope)? { Some(flag) } else { None })
    }

    /// Calls `visit` on this expression and on every one inside it.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        if let Self::Call(_, arguments) = self {
            arguments.iter().for_each(|argument| argument.walk(visit));
        }
    }
}

impl PathStep {
    fn descend<'a>(&self, value: &'a Value) -> Option<&'a Value> {
        match (self, value) {
            (Self::Field(name), Value::Map(item)) => item.get(name),
            (Self::Index(index), Value::List(values)) => values.get(*index),
            _ => None,
        }
    }
}

/// The canonical form. Stores remember it as the view's definition, so it must never change.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Literal(value) => value.fmt(f),
            Self::Group(index) => write!(f, "(key {index})"),
            Self::Aggregate(index) => write!(f, "(aggregate {index})"),
            Self::Path(name, steps) => {
                write!(f, "(get {}", Value::from(&**name))?;
                steps.iter().try_for_each(|step| match step {
                    PathStep::Field(name) => write!(f, " {}", Value::from(&**name)),
                    PathStep::Index(index) => write!(f, " {index}"),
                })?;
                f.write_str(")")
            }
            Self::Call(function, arguments) => {
                write!(f, "({}", function.name())?;
                arguments.iter().try_for_each(|argument| write!(f, " {argument}"))?;
                f.write_str(")")
            }
        }
    }
}
