//! `count`, `sum` and `avg`.

use super::state::{AggregateState, Flush};
use crate::operator::contribution::Weight;
use crate::value::codec::{self, Reader};
use crate::{Number, Result, Value};

pub(super) fn input(value: &Value) -> Result<&Value, String> {
    let number = value.as_number().ok_or_else(|| format!("needs a number, found {}", value.type_name()))?;
    number.check_summable().map(|()| value).map_err(|error| error.to_string())
}

#[derive(Clone, Copy)]
pub(super) enum SumResult {
    Count,
    Sum,
    SumOfCounts,
    Average,
}

/// How many inputs there are, and the sum of those that are numbers.
pub(super) struct Sum {
    result: SumResult,
    count: u64,
    sum: Number,
}

impl Sum {
    pub fn open(result: SumResult, stored: Option<&mut Reader<'_>>) -> Result<Self> {
        let Some(reader) = stored else { return Ok(Self { result, count: 0, sum: Number::ZERO }) };
        Ok(Self {
            result,
            count: reader.count()?,
            sum: reader.value()?.as_number().cloned().unwrap_or_default(),
        })
    }
}

impl AggregateState for Sum {
    fn apply(&mut self, input: &Value, _: u64, weight: Weight) {
        self.count = self.count.saturating_add_signed(weight as i64);
        match (input, weight) {
            (Value::Number(number), Weight::Add) => self.sum += number,
            (Value::Number(number), Weight::Retract) => self.sum -= number,
            _ => {}
        }
    }

    fn may_hold(&self, input: &Value, _: u64) -> bool {
        let is_too_large = matches!((self.result, input), (SumResult::SumOfCounts, Value::Number(count)) if *count > self.sum);
        self.count > 0 && !is_too_large
    }

    fn flush(&mut self, out: &mut Flush<'_>) -> Result<()> {
        codec::put_count(&mut out.state, self.count);
        codec::put_value(&mut out.state, &self.sum.clone().into());
        Ok(())
    }

    fn result(&self) -> Option<Value> {
        Some(match self.result {
            SumResult::Count => self.count.into(),
            SumResult::Sum | SumResult::SumOfCounts => (self.count > 0).then(|| self.sum.clone()).into(),
            SumResult::Average => self.sum.checked_div(&self.count.into()).into(),
        })
    }
}
