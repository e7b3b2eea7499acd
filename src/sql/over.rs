//! Calls of aggregates, with their `DISTINCT`, `ORDER BY`, `FILTER` and `OVER`.

use sqlparser::ast::{
    self, NamedWindowDefinition, NamedWindowExpr, WindowFrameBound, WindowFrameUnits, WindowType,
};
use sqlparser::tokenizer::Location;

use super::aggregate::{Aggregate, Kind};
use super::expr::Expr;
use super::function::Function;
use super::lower::{Lowering, brief};
use super::{refuse, time};
use crate::Result;

/// What all the windows of a view share.
#[derive(PartialEq)]
pub(super) struct Frame {
    pub partition: Vec<Expr>,
    pub time: Expr,
}

const FORM: &str =
    "a window is (PARTITION BY ... ORDER BY time RANGE BETWEEN INTERVAL '...' PRECEDING AND CURRENT ROW)";

fn is_plain(order: &ast::OrderByExpr) -> bool {
    let text = order.to_string();
    text.strip_suffix(" ASC").unwrap_or(&text) == order.expr.to_string()
}

impl Lowering<'_> {
    pub fn aggregate(
        &mut self,
        name: &str,
        kind: Kind,
        arguments: &[&ast::Expr],
        call: &ast::Function,
        at: Location,
    ) -> Result<Expr> {
        let refusal = |reason: &str| Err(refuse(at, format_args!("`{name}`: {reason}")));
        if let Some(clause) = self.scalar_clause {
            return Err(refuse(at, format_args!("an aggregate cannot stand in {clause}")));
        }
        let ast::FunctionArguments::List(list) = &call.args else { return refusal("it takes one argument") };
        let is_by_time = matches!(name, "first" | "last");
        let takes_order = is_by_time || name.contains('_');
        let order = match (&list.clauses[..], list.args.len()) {
            ([], 1) if !takes_order => None,
            ([], 2) if takes_order => Some(arguments[1]),
            ([ast::FunctionArgumentClause::OrderBy(by)], 1)
                if is_by_time && by.len() == 1 && is_plain(&by[0]) =>
            {
                Some(&by[0].expr)
            }
            _ if takes_order => {
                return refusal(&format!(
                    "it takes a value and what orders it, as in {name}(price, sold_at)"
                ));
            }
            _ => return refusal("it takes one argument"),
        };
        let kind = match (list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct), kind) {
            (true, Kind::Count) if !arguments.is_empty() => Kind::Distinct,
            (true, _) => return refusal("DISTINCT is for count(DISTINCT value) only"),
            (false, kind) => kind,
        };
        let mut scalar = |expr| self.scalar(expr, "another aggregate");
        let argument = arguments.first().map_or(Ok(Expr::Literal(1.into())), |argument| scalar(argument))?;
        let order = match order.map(scalar).transpose()? {
            Some(order) if is_by_time || order.is_time() => {
                Some(Expr::Call(Function::Chronology, vec![order]))
            }
            None if matches!(kind, Kind::Min | Kind::Max) && argument.is_time() => {
                Some(argument.clone().instant())
            }
            order => order,
        };
        let filter = call.filter.as_ref().map(|filter| self.scalar(filter, "FILTER")).transpose()?;
        let width = call.over.as_ref().map(|over| self.window(over, at)).transpose()?;
        if self.aggregates.iter().any(|other| other.width.is_some() != width.is_some()) {
            return refusal("a view has either windows or plain aggregates; make a view for each");
        }
        let aggregate = Aggregate { kind, argument, order, filter, width, label: brief(call) };
        let index = self.aggregates.iter().position(|known| known.is_same(&aggregate)).unwrap_or_else(|| {
            self.aggregates.push(aggregate);
            self.aggregates.len() - 1
        });
        Ok(Expr::Aggregate(index))
    }

    /// Gives its width.
    fn window(&mut self, over: &WindowType, at: Location) -> Result<i64> {
        let spec = match over {
            WindowType::WindowSpec(spec) => spec,
            WindowType::NamedWindow(name) => {
                match self.windows.iter().find(|NamedWindowDefinition(known, _)| known.value == name.value) {
                    Some(NamedWindowDefinition(_, NamedWindowExpr::WindowSpec(spec))) => spec,
                    _ => return Err(refuse(at, format_args!("there is no WINDOW {name} AS (...)"))),
                }
            }
        };
        let ranged = spec.window_frame.as_ref().filter(|frame| frame.units == WindowFrameUnits::Range);
        let start = ranged
            .filter(|frame| matches!(frame.end_bound, None | Some(WindowFrameBound::CurrentRow)))
            .map(|frame| &frame.start_bound);
        let (Some(WindowFrameBound::Preceding(Some(width))), [order], None) =
            (start, &spec.order_by[..], &spec.window_name)
        else {
            return Err(refuse(at, FORM));
        };
        let partition =
            spec.partition_by.iter().map(|part| self.scalar(part, "PARTITION BY")).collect::<Result<_>>()?;
        let frame = Frame { partition, time: self.scalar(&order.expr, "a window's ORDER BY")?.instant() };
        if !is_plain(order) {
            return Err(refuse(at, FORM));
        }
        if self.frame.as_ref().is_some_and(|known| *known != frame) {
            return Err(refuse(at, "the windows of one view must have the same PARTITION BY and ORDER BY"));
        }
        self.frame = Some(frame);
        time::interval(width, at)
    }
}
