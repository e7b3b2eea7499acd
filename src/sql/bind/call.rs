//! Calls of functions by name.

use sqlparser::ast;
use sqlparser::tokenizer::Location;

use super::aggregate::AggregateName;
use super::binder::Binder;
use super::call_syntax::Call;
use crate::Result;
use crate::plan::{Expr, Function, PathStep, lint};
use crate::sql::location::refuse;

const UNKNOWN: &str = "this function is not supported";
const NOT_PURE: &str = "a view depends on its items alone, or a retry would give another answer";
const NOT_PLAIN: &str = "either there is no such function, or it takes plain arguments only";

impl Binder<'_> {
    pub(super) fn function(&mut self, written: &ast::Function, at: Location) -> Result<Expr> {
        let name = written.name.to_string().to_ascii_lowercase();
        let refusal = |reason: &str| Err(refuse(at, format_args!("`{name}`: {reason}")));
        let list = match &written.args {
            ast::FunctionArguments::List(list) => list,
            ast::FunctionArguments::Subquery(_) => {
                return refusal("put the subquery into brackets of its own");
            }
            ast::FunctionArguments::None if name == "current_timestamp" => {
                return Ok(Expr::call(Function::Now, []));
            }
            ast::FunctionArguments::None if name == "current_date" => {
                return Ok(Expr::call(Function::Now, []).date());
            }
            ast::FunctionArguments::None if name.starts_with("current_") || name.starts_with("local") => {
                return refusal(NOT_PURE);
            }
            // The parser takes a bare `user` for a function, but here it can only be an attribute.
            ast::FunctionArguments::None => {
                return self.resolve(&[PathStep::Field(written.name.to_string().into())], at);
            }
        };
        let Some(call) = Call::read(&name, written, list, at) else { return refusal(NOT_PLAIN) };
        if let Some(result) = self.window_function(&call)? {
            return Ok(result);
        }
        match AggregateName::parse(&call.name) {
            Some(aggregate) => self.aggregate(aggregate, &call),
            None => self.scalar_function(&call),
        }
    }

    fn scalar_function(&mut self, call: &Call<'_>) -> Result<Expr> {
        let Call { name, arguments, written, .. } = call;
        if ["ntile", "percent_rank", "cume_dist", "nth_value"].contains(&&**name) {
            return call.refuse("this function is not supported; work it out from row_number() or rank(), and count(*) OVER (...)");
        }
        if call.has_clauses() || written.over.is_some() || call.null_treatment().is_some() {
            return call.refuse("FILTER, OVER, DISTINCT and ORDER BY are for aggregates");
        }
        match &**name {
            "unnest" => return self.unnest_in_select_list(call),
            "grouping" if self.scalar_clause.is_some() || !(1..32).contains(&arguments.len()) => {
                return call.refuse("it takes keys of GROUP BY, and stands where an aggregate may");
            }
            "grouping" => {
                return Ok(Expr::Call(
                    Function::Grouping,
                    arguments.iter().map(|key| self.group_key(key)).collect::<Result<_>>()?,
                ));
            }
            _ => {}
        }
        if let Some(time) = self.time_function(call)? {
            return Ok(time);
        }
        if let Some(part) = self.json_function(call)? {
            return Ok(part);
        }
        match Function::named(name) {
            Some((function, arity)) if arity.contains(&arguments.len()) => {
                let bound = self.apply(function, arguments.iter().copied())?;
                let is_a_search = name.starts_with("regexp_");
                match &bound {
                    Expr::Call(_, all) if is_a_search => lint::unfit_settings(function, "".into(), &all[1..])
                        .map_or(Ok(bound), |reason| call.refuse(reason)),
                    _ => Ok(bound),
                }
            }
            Some(_) => call.refuse(format_args!("it cannot take {} arguments", arguments.len())),
            None if ["random", "uuid", "gen_random_uuid"].contains(&&**name) => call.refuse(NOT_PURE),
            None => call.refuse(UNKNOWN),
        }
    }
}
