//! Aggregates that can take a value back out.

use std::fmt;

use super::expr::{Expr, Refusal, Scope};
use crate::value::codec::{self, Reader};
use crate::{Number, Result, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Count,
    Sum,
    Average,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Count, Self::Sum, Self::Average].into_iter().find(|kind| kind.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Average => "avg",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Aggregate {
    pub kind: Kind,
    pub argument: Expr,
    pub filter: Option<Expr>,
    /// As the user wrote it, for messages.
    pub label: String,
}

impl Aggregate {
    pub fn is_same(&self, other: &Self) -> bool {
        (self.kind, &self.argument, &self.filter) == (other.kind, &other.argument, &other.filter)
    }

    /// Appends what an item feeds this aggregate: NULL for nothing.
    pub fn put_input(&self, scope: Scope<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let mut put = || {
            let is_counted = self.filter.as_ref().map_or(Ok(true), |filter| filter.holds(scope))?;
            let value = if is_counted { self.argument.eval(scope)? } else { Default::default() };
            match (self.kind, &*value) {
                (_, Value::Null) => codec::put_value(out, &Value::Null),
                (Kind::Count, _) => codec::put_value(out, &Value::Bool(true)),
                (_, Value::Number(number)) => {
                    number.check_storable().map_err(|error| error.to_string())?;
                    codec::put_value(out, &value);
                }
                (_, other) => return Err(format!("needs a number, found {}", other.type_name())),
            }
            Ok(())
        };
        put().map_err(|reason| format!("{}: {reason}", self.label))
    }

    pub fn result(&self, total: &Total) -> Value {
        match self.kind {
            Kind::Count => total.count.into(),
            Kind::Sum => (total.count > 0).then(|| total.sum.clone()).into(),
            Kind::Average => total.sum.checked_div(&total.count.into()).into(),
        }
    }
}

/// The canonical form.
impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({} {}", self.kind.name(), self.argument)?;
        self.filter.iter().try_for_each(|filter| write!(f, " (filter {filter})"))?;
        f.write_str(")")
    }
}

/// What a row remembers of one aggregate's inputs.
#[derive(Clone, Default)]
pub(super) struct Total {
    count: u64,
    pub sum: Number,
}

impl Total {
    pub fn add(&mut self, input: &Value) {
        self.count = self.count.saturating_add(u64::from(!input.is_null()));
        if let Value::Number(number) = input {
            self.sum += number;
        }
    }

    pub fn can_retract(&self, input: &Value) -> bool {
        self.count > 0 || input.is_null()
    }

    pub fn retract(&mut self, input: &Value) {
        self.count = self.count.saturating_sub(u64::from(!input.is_null()));
        if let Value::Number(number) = input {
            self.sum -= number;
        }
    }

    pub fn put(&self, out: &mut Vec<u8>) {
        codec::put_count(out, self.count);
        codec::put_value(out, &self.sum.clone().into());
    }

    pub fn read(reader: &mut Reader<'_>) -> Result<Self> {
        Ok(Self { count: reader.count()?, sum: reader.value()?.as_number().cloned().unwrap_or_default() })
    }
}
