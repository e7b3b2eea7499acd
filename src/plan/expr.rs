//! Expressions, and their types.

use std::fmt;

use super::function::{Function, Type};
use super::scalar::time;
use crate::time::Buckets;
use crate::{Result, Text, Value};

/// The attribute in which a view that asks for it sees when the record was made.
pub(crate) const RECORD_TIME: &str = "_rowfold_time";

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expr {
    Literal(Value),
    /// A top-level attribute of the item, then the way down from it.
    Path(Text, Vec<PathStep>),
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

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PathStep {
    Field(Text),
    Index(usize),
}

impl Expr {
    /// What it gives, as far as the SQL shows that. Items have no schema, so an attribute's type is unknown.
    pub fn ty(&self) -> Type {
        match self {
            Self::Literal(Value::Number(_)) => Type::Number,
            Self::Literal(Value::String(_)) => Type::Text,
            Self::Literal(Value::Bool(_)) => Type::Boolean,
            Self::Literal(_) | Self::Path(..) => Type::Unknown,
            Self::Key { ty, .. } | Self::Aggregate { ty, .. } => *ty,
            Self::Call(function, arguments) => {
                let ty = |argument: &Self| (*argument != Self::Literal(Value::Null)).then(|| argument.ty());
                function.result_type(&Vec::from_iter(arguments.iter().map(ty)))
            }
        }
    }

    /// Whether it is a time whose definition shows that it is compared by its instant.
    pub fn is_time(&self) -> bool {
        self.ty() == Type::Time
    }

    pub fn is_implicit(&self) -> bool {
        matches!(self, Self::Call(function, _) if function.is_implicit())
    }

    /// This, in a form in which times sort as text.
    pub fn sortable(self) -> Self {
        Self::Call(Function::SortableTime, vec![self])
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

    pub fn has_aggregate(&self) -> bool {
        let mut found = false;
        self.walk(&mut |inner| found |= matches!(inner, Self::Aggregate { .. }));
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
                write!(f, "(get {}", Value::from(&**name))?;
                steps.iter().try_for_each(|step| match step {
                    PathStep::Field(name) => write!(f, " {}", Value::from(&**name)),
                    PathStep::Index(index) => write!(f, " {index}"),
                })?;
                f.write_str(")")
            }
            Self::Call(function, arguments) if function.is_implicit() => {
                arguments.iter().try_for_each(|only| only.fmt(f))
            }
            Self::Call(function, arguments) => {
                write!(f, "({}", function.name())?;
                arguments.iter().try_for_each(|argument| write!(f, " {argument}"))?;
                f.write_str(")")
            }
        }
    }
}
