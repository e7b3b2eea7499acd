//! Comparisons and three-valued logic. `None` is SQL's unknown, which is what values of two types compare as.

use std::cmp::Ordering;

use super::arguments::Refusal;
use crate::plan::function::Function as F;
use crate::{Number, Text, Value};

/// `None` for a function that is no comparison.
pub(super) fn apply(function: F, values: &[&Value]) -> Option<Result<Value, Refusal>> {
    let order = |a: usize, b: usize, test: fn(Ordering) -> bool| values[a].compare(values[b]).map(test);
    Some(Ok(match function {
        F::Less => order(0, 1, Ordering::is_lt).into(),
        F::LessOrEqual => order(0, 1, Ordering::is_le).into(),
        F::Greater => order(0, 1, Ordering::is_gt).into(),
        F::GreaterOrEqual => order(0, 1, Ordering::is_ge).into(),
        F::Between => {
            let sides = [order(0, 1, Ordering::is_ge), order(0, 2, Ordering::is_le)];
            return Some(and_or(false, sides.map(Ok)).map(Value::from));
        }
        F::NullIf if equal(values[0], values[1]) == Some(true) => Value::Null,
        F::NullIf => values[0].clone(),
        F::Greatest => best(values, Ordering::Greater).cloned().into(),
        F::Least => best(values, Ordering::Less).cloned().into(),
        _ => return None,
    }))
}

/// NULLs are passed over.
fn best<'a>(values: &[&'a Value], better: Ordering) -> Option<&'a Value> {
    let mut present = values.iter().copied().filter(|value| !value.is_null());
    let first = present.next()?;
    present.try_fold(first, |best, next| Some(if next.compare(best)? == better { next } else { best }))
}

/// AND if `decisive` is false, and OR if it is true. A decisive operand outweighs one that cannot be
/// evaluated, so it does not matter whether a test is written before its guard or after.
pub(in crate::plan) fn and_or(
    decisive: bool,
    operands: impl IntoIterator<Item = Result<Option<bool>, Refusal>>,
) -> Result<Option<bool>, Refusal> {
    let mut result = Ok(Some(!decisive));
    for operand in operands {
        match operand {
            Ok(Some(flag)) if flag == decisive => return operand,
            Ok(Some(_)) => {}
            _ => result = result.and(operand),
        }
    }
    result
}

pub(in crate::plan) fn equal(a: &Value, b: &Value) -> Option<bool> {
    (std::mem::discriminant(a) == std::mem::discriminant(b) && !a.is_null()).then(|| a == b)
}

pub(super) fn to_boolean(value: &Value) -> Result<bool, Refusal> {
    let word: Option<Text> = value.as_str().map(|text| text.trim().to_ascii_lowercase().into());
    match (value, word.as_deref()) {
        (Value::Bool(flag), _) => Ok(*flag),
        (Value::Number(number), _) => Ok(*number != Number::ZERO),
        (_, Some("true" | "t" | "yes" | "y" | "1")) => Ok(true),
        (_, Some("false" | "f" | "no" | "n" | "0")) => Ok(false),
        _ => Err(format!("cannot cast {} to a boolean", value.type_name())),
    }
}
