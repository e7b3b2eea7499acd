//! Expressions as a person would read them. This is close to SQL, and nothing parses it.

use super::carried::EXISTS;
use super::expr::{Expr, PathStep, RECORD_TIME};
use super::function::Function as F;
use crate::Value;

/// Text goes from stage to stage inside other text, and could double with each.
const LONGEST: usize = 300;

/// Stands for all of an item's key attributes.
pub(super) const ITS_KEY: &str = "its key";

/// Gives the text of a column, a key or an aggregate, without any way down from it.
pub(super) type Names<'a> = &'a dyn Fn(&Expr) -> String;

pub(super) fn readable(expr: &Expr, names: Names<'_>) -> String {
    let mut text = match expr {
        Expr::Literal(Value::String(text)) => format!("'{}'", text.replace('\'', "''")),
        Expr::Literal(value @ (Value::Null | Value::Bool(_))) => value.to_string().to_uppercase(),
        Expr::Literal(value) => value.to_string(),
        Expr::Path(_, steps) => with_steps(names(expr), steps),
        Expr::Column(column) => with_steps(names(expr), &column.steps),
        Expr::Key { .. } | Expr::Aggregate { .. } => names(expr),
        Expr::Call(..) if !std::ptr::eq(written(expr), expr) => readable(written(expr), names),
        Expr::Call(function, arguments) => call(*function, arguments, names),
    };
    if text.len() > LONGEST {
        text.truncate(text.floor_char_boundary(LONGEST));
        text.push('…');
    }
    text
}

/// An attribute's name, in quotes if SQL needs those.
pub(super) fn identifier(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    match name {
        RECORD_TIME => "the record's time".into(),
        _ if is_plain => name.into(),
        _ => format!("\"{}\"", name.replace('"', "\"\"")),
    }
}

fn with_steps(start: String, steps: &[PathStep]) -> String {
    steps.iter().fold(start, |text, step| match step {
        PathStep::Field(name) => format!("{text}.{}", identifier(name)),
        PathStep::Index(index) => format!("{text}[{index}]"),
    })
}

/// The call inside those that only the planner has put around it.
fn written(expr: &Expr) -> &Expr {
    match expr {
        Expr::Call(F::Instant | F::Chronology | F::SortableTime | F::PlainTime | F::AsDate, arguments) => {
            arguments.first().map_or(expr, written)
        }
        Expr::Call(F::IsTrue, only)
            if only.iter().all(|only| only.reads(EXISTS)) && matches!(only[..], [Expr::Column(_)]) =>
        {
            &only[0]
        }
        _ => expr,
    }
}

/// How tightly an operator binds. `None` for what needs no parentheses.
fn precedence(function: F) -> Option<u8> {
    Some(match function {
        F::Or => 1,
        F::And => 2,
        F::Not => 3,
        F::IsNull | F::IsTrue | F::IsFalse | F::Like | F::ILike => 4,
        _ if function.is_comparison() => 4,
        F::Add | F::Subtract | F::Join => 5,
        F::Multiply | F::Divide => 6,
        F::Negate | F::ToText | F::ToNumber | F::ToBoolean | F::ToTime => 7,
        _ => return None,
    })
}

fn call(function: F, arguments: &[Expr], names: Names<'_>) -> String {
    let whole = |expr: &Expr| readable(expr, names);
    let operand = |expr: &Expr| match written(expr) {
        Expr::Call(inner, _) if precedence(*inner).is_some_and(|own| Some(own) <= precedence(function)) => {
            format!("({})", whole(expr))
        }
        _ => whole(expr),
    };
    let list = |all: &[Expr]| Vec::from_iter(all.iter().map(whole)).join(", ");
    match (function, arguments) {
        (F::Not, [Expr::Call(F::IsNull, inner)]) => format!("{} IS NOT NULL", list(inner)),
        (F::Not, [only]) => format!("NOT {}", operand(only)),
        (F::Negate, [only]) => format!("-{}", operand(only)),
        (F::IsNull | F::IsTrue | F::IsFalse, [only]) => {
            format!("{} {}", operand(only), function.name().replace('-', " ").to_uppercase())
        }
        (F::ToText | F::ToNumber | F::ToBoolean | F::ToTime, [only]) => {
            let name = if function == F::ToTime { "timestamp" } else { &function.name()["to-".len()..] };
            format!("{}::{}", operand(only), name.to_uppercase())
        }
        (F::IsDistinct, [a, b]) => format!("{} IS DISTINCT FROM {}", operand(a), operand(b)),
        (F::In, [needle, all @ ..]) => format!("{} IN ({})", operand(needle), list(all)),
        (F::Between, [value, low, high]) => {
            format!("{} BETWEEN {} AND {}", operand(value), operand(low), operand(high))
        }
        // This is how a join's key is made NULL, which is nothing that the user wrote.
        (F::Case, [_, key @ Expr::Call(F::JoinKey, _), _]) => whole(key),
        (F::Case, [branches @ .., otherwise]) => {
            let branch = |[when, then]: &[Expr; 2]| format!("WHEN {} THEN {} ", whole(when), whole(then));
            format!(
                "CASE {}ELSE {} END",
                String::from_iter(branches.as_chunks().0.iter().map(branch)),
                whole(otherwise)
            )
        }
        (F::DateTrunc, [time, unit, rest @ ..]) => {
            format!("date_trunc({})", list(&[&[unit.clone(), time.clone()], rest].concat()))
        }
        (F::Descend, [start, way @ ..]) => {
            way.iter().fold(operand(start), |text, step| format!("{text}[{}]", whole(step)))
        }
        (F::JoinKey, _) => list(arguments),
        (F::OrderKey, _) => Vec::from_iter(arguments.iter().step_by(2).map(whole)).join(", "),
        (F::ItemKeys | F::KeyParts, _) => ITS_KEY.into(),
        (F::ItemAttributes, _) => "*".into(),
        (F::InSubquery, [is_found, _]) => whole(is_found),
        (F::List | F::ListValue, _) => format!("[{}]", list(arguments)),
        (_, [_, _, ..]) if precedence(function).is_some() => Vec::from_iter(arguments.iter().map(operand))
            .join(&format!(" {} ", function.name().to_uppercase())),
        _ => format!("{}({})", function.name().replace('-', "_"), list(arguments)),
    }
}
