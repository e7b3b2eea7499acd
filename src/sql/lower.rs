//! The parser's expressions to ours. Whatever is not turned into something is refused by name.

use sqlparser::ast::{self, BinaryOperator as Op, DataType, ExactNumberInfo, Spanned};
use sqlparser::tokenizer::Location;

use super::aggregate::{Aggregate, Kind};
use super::expr::{Expr, PathStep};
use super::function::Function as F;
use super::refuse;
use crate::{Result, Text, Value};

const MAX_DEPTH: usize = 100;

pub(super) struct Lowering<'a> {
    /// The name that may stand before an attribute's.
    pub qualifier: Option<&'a str>,
    pub aggregates: Vec<Aggregate>,
    pub windows: &'a [ast::NamedWindowDefinition],
    /// Set once a window has been lowered.
    pub frame: Option<super::over::Frame>,
    /// Where the clause being lowered starts, for nodes that have no place of their own.
    pub at: Location,
    /// The clause being lowered, if aggregates do not belong in it.
    pub scalar_clause: Option<&'static str>,
    pub depth: usize,
}

fn call(function: F, arguments: impl Into<Vec<Expr>>) -> Expr {
    Expr::Call(function, arguments.into())
}

fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { call(F::Not, [expr]) } else { expr }
}

fn whole(number: impl Into<Value>) -> Expr {
    Expr::Literal(number.into())
}

/// Where an expression starts. The parser's own answer recurses, and a long chain would overflow it.
pub(super) fn start_of(mut expr: &ast::Expr, fallback: Location) -> Location {
    use ast::Expr as E;
    loop {
        let at = match expr {
            E::BinaryOp { left: first, .. }
            | E::Nested(first)
            | E::IsNull(first)
            | E::IsNotNull(first)
            | E::CompoundFieldAccess { root: first, .. }
            | E::UnaryOp { expr: first, .. }
            | E::Cast { expr: first, .. }
            | E::In { expr: first, .. }
            | E::Like { expr: first, .. }
            | E::Extract { expr: first, .. }
            | E::Between { expr: first, .. } => {
                expr = first;
                continue;
            }
            E::Function(function) => function.name.span().start,
            E::Case { case_token, .. } => case_token.0.span.start,
            E::Subquery(query) => {
                query.body.as_select().map_or(fallback, |select| select.select_token.0.span.start)
            }
            E::Identifier(_) | E::CompoundIdentifier(_) | E::Value(_) => expr.span().start,
            _ => fallback,
        };
        return if at.line == 0 { fallback } else { at };
    }
}

impl Lowering<'_> {
    /// Lowers an expression of a clause that takes no aggregates.
    pub fn scalar(&mut self, expr: &ast::Expr, clause: &'static str) -> Result<Expr> {
        let outer = self.scalar_clause.replace(clause);
        let lowered = self.lower(expr);
        self.scalar_clause = outer;
        lowered
    }

    pub fn lower(&mut self, expr: &ast::Expr) -> Result<Expr> {
        self.at = start_of(expr, self.at);
        if self.depth >= MAX_DEPTH {
            return Err(refuse(
                self.at,
                format_args!("the expression nests deeper than the limit of {MAX_DEPTH}"),
            ));
        }
        self.depth += 1;
        let lowered = self.node(expr, self.at);
        self.depth -= 1;
        lowered
    }

    fn apply<'e>(&mut self, function: F, arguments: impl IntoIterator<Item = &'e ast::Expr>) -> Result<Expr> {
        let mut all =
            arguments.into_iter().map(|argument| self.lower(argument)).collect::<Result<Vec<_>>>()?;
        let compares = matches!(
            function,
            F::Equal
                | F::NotEqual
                | F::Less
                | F::LessOrEqual
                | F::Greater
                | F::GreaterOrEqual
                | F::Between
                | F::In
                | F::IsDistinct
        );
        if compares && all.iter().any(Expr::is_time) {
            all = all.into_iter().map(Expr::instant).collect();
        }
        Ok(call(function, all))
    }

    fn node(&mut self, expr: &ast::Expr, at: Location) -> Result<Expr> {
        use ast::Expr as E;
        match expr {
            E::Identifier(_) | E::CompoundIdentifier(_) | E::CompoundFieldAccess { .. } => {
                self.path(expr, at)
            }
            E::Nested(inner) | E::UnaryOp { op: ast::UnaryOperator::Plus, expr: inner } => self.lower(inner),
            E::Value(value) => literal(&value.value, at),
            E::UnaryOp { op: ast::UnaryOperator::Not, expr } => self.apply(F::Not, [&**expr]),
            E::UnaryOp { op: ast::UnaryOperator::Minus, expr } => self.apply(F::Negate, [&**expr]),
            E::BinaryOp { op: op @ (Op::And | Op::Or), .. } => self.chain(expr, op),
            E::BinaryOp { left, op, right } => self.apply(operator(op, at)?, [&**left, right]),
            E::Function(function) => self.function(function, at),
            E::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            E::Cast { kind, expr, data_type, format: None } => {
                let cast = cast(self.lower(expr)?, data_type, at)?;
                Ok(if matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast) {
                    call(F::Try, [cast])
                } else {
                    cast
                })
            }
            _ => match self.test(expr, at)? {
                Some(test) => Ok(test),
                None => self.special_syntax(expr, at),
            },
        }
    }

    fn test(&mut self, expr: &ast::Expr, at: Location) -> Result<Option<Expr>> {
        use ast::Expr as E;
        let (negated, function, arguments): (bool, F, Vec<&ast::Expr>) = match expr {
            E::IsNull(operand) | E::IsUnknown(operand) => (false, F::IsNull, vec![operand]),
            E::IsNotNull(operand) | E::IsNotUnknown(operand) => (true, F::IsNull, vec![operand]),
            E::IsTrue(operand) => (false, F::IsTrue, vec![operand]),
            E::IsNotTrue(operand) => (true, F::IsTrue, vec![operand]),
            E::IsFalse(operand) => (false, F::IsFalse, vec![operand]),
            E::IsNotFalse(operand) => (true, F::IsFalse, vec![operand]),
            E::IsDistinctFrom(a, b) => (false, F::IsDistinct, vec![a, b]),
            E::IsNotDistinctFrom(a, b) => (true, F::IsDistinct, vec![a, b]),
            E::Between { expr, negated, low, high } => (*negated, F::Between, vec![expr, low, high]),
            E::In { expr, target: ast::InTarget::List(list), negated, global: false } => {
                (*negated, F::In, [&**expr].into_iter().chain(list).collect())
            }
            E::In { .. } => {
                return Err(refuse(at, "IN takes a list of values; subqueries are not supported"));
            }
            E::Like { negated, any: false, expr: text, pattern, escape_char }
            | E::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let function = if matches!(expr, E::Like { .. }) { F::Like } else { F::ILike };
                (*negated, function, [&**text, pattern].into_iter().chain(escape_char.as_deref()).collect())
            }
            _ => return Ok(None),
        };
        Ok(Some(negate_if(negated, self.apply(function, arguments)?)))
    }

    fn special_syntax(&mut self, expr: &ast::Expr, at: Location) -> Result<Expr> {
        use ast::Expr as E;
        let plain = ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime);
        match expr {
            E::Ceil { expr, field } if *field == plain => self.apply(F::Ceil, [&**expr]),
            E::Floor { expr, field } if *field == plain => self.apply(F::Floor, [&**expr]),
            E::Position { expr, r#in } => self.apply(F::Position, [&**r#in, expr]),
            E::Substring { expr, substring_from, substring_for, .. } => {
                let mut arguments =
                    vec![self.lower(expr)?, substring_from.as_ref().map_or(Ok(whole(1)), |e| self.lower(e))?];
                arguments.extend(substring_for.as_ref().map(|count| self.lower(count)).transpose()?);
                Ok(call(F::Substring, arguments))
            }
            E::Trim { trim_where, trim_what, expr, trim_characters }
                if trim_characters.as_ref().is_none_or(|c| c.len() == 1) =>
            {
                let function = match trim_where {
                    Some(ast::TrimWhereField::Leading) => F::TrimStart,
                    Some(ast::TrimWhereField::Trailing) => F::TrimEnd,
                    _ => F::Trim,
                };
                let unwanted = trim_what.as_deref().or(trim_characters.iter().flatten().next());
                self.apply(function, [&**expr].into_iter().chain(unwanted))
            }
            E::TypedString(ast::TypedString { data_type, value, .. }) => {
                cast(literal(&value.value, at)?, data_type, at)
            }
            E::Subquery(_) | E::Exists { .. } => {
                Err(refuse(at, "subqueries are not supported: a view reads one item at a time"))
            }
            E::Rollup(_) | E::Cube(_) | E::GroupingSets(_) => {
                Err(refuse(at, "grouping sets are not supported; make a view for each"))
            }
            other => Err(refuse(at, format_args!("`{}` is not supported", brief(other)))),
        }
    }

    /// `a AND b AND c` is one call, so that a long list of tests is not a deep tree.
    fn chain(&mut self, mut expr: &ast::Expr, wanted: &Op) -> Result<Expr> {
        let mut operands = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = expr
            && op == wanted
        {
            operands.push(&**right);
            expr = left;
        }
        let function = if *wanted == Op::And { F::And } else { F::Or };
        let mut flat = Vec::new();
        for operand in [expr].into_iter().chain(operands.into_iter().rev()) {
            match self.lower(operand)? {
                Expr::Call(inner, operands) if inner == function => flat.extend(operands),
                other => flat.push(other),
            }
        }
        Ok(call(function, flat))
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let operand = operand.map(|operand| self.lower(operand)).transpose()?;
        let mut nodes = 0;
        operand.iter().for_each(|operand| operand.walk(&mut |_| nodes += 1));
        // The operand is repeated in each branch, so nesting could multiply it without end.
        if nodes * branches.len() > 10_000 {
            return Err(refuse(self.at, "this CASE is too large"));
        }
        let mut arguments = Vec::new();
        for branch in branches {
            let when = self.lower(&branch.condition)?;
            arguments.push(if let Some(operand) = &operand {
                call(F::Equal, [operand.clone(), when])
            } else {
                when
            });
            arguments.push(self.lower(&branch.result)?);
        }
        arguments.push(otherwise.map_or(Ok(Expr::Literal(Value::Null)), |otherwise| self.lower(otherwise))?);
        Ok(call(F::Case, arguments))
    }

    fn path(&self, expr: &ast::Expr, at: Location) -> Result<Expr> {
        let mut steps = Vec::new();
        collect_steps(expr, &mut steps)
            .ok_or_else(|| refuse(at, "a path is names and positions, as in `lines[0].price`"))?;
        if let [PathStep::Field(first), PathStep::Field(_), ..] = &steps[..]
            && self.qualifier == Some(first)
        {
            steps.remove(0);
        }
        match steps.split_first() {
            Some((PathStep::Field(name), rest)) => Ok(Expr::Path(name.clone(), rest.to_vec())),
            _ => Err(refuse(at, "a path starts with an attribute's name")),
        }
    }

    fn function(&mut self, function: &ast::Function, at: Location) -> Result<Expr> {
        let name = function.name.to_string().to_ascii_lowercase();
        let refusal = |reason: &str| Err(refuse(at, format_args!("`{name}`: {reason}")));
        let list = match &function.args {
            ast::FunctionArguments::List(list) => list,
            ast::FunctionArguments::Subquery(_) => return refusal("subqueries are not supported"),
            // The parser takes a bare `user` for a function, but here it can only be an attribute.
            ast::FunctionArguments::None if !name.starts_with("current_") && !name.starts_with("local") => {
                return Ok(Expr::Path(function.name.to_string().into(), Vec::new()));
            }
            ast::FunctionArguments::None => return refusal(NOT_PURE),
        };
        let has_extras =
            function.null_treatment.is_some() || function.parameters != ast::FunctionArguments::None;
        if has_extras || !function.within_group.is_empty() {
            return refusal("it takes plain arguments only");
        }
        let mut arguments = Vec::new();
        for argument in &list.args {
            match argument {
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(expr)) => arguments.push(expr),
                ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Wildcard)
                    if name == "count" && list.args.len() == 1 => {}
                _ => return refusal("it takes plain arguments only"),
            }
        }
        if let Some(kind) = Kind::named(&name) {
            return self.aggregate(&name, kind, &arguments, function, at);
        }
        if function.filter.is_some()
            || function.over.is_some()
            || list.duplicate_treatment.is_some()
            || !list.clauses.is_empty()
        {
            return refusal("FILTER, OVER, DISTINCT and ORDER BY are for aggregates");
        }
        if let Some(time) = self.time_function(&name, &arguments, at)? {
            return Ok(time);
        }
        match F::named(&name) {
            Some((scalar, arity)) if arity.contains(&arguments.len()) => self.apply(scalar, arguments),
            Some(_) => refusal(&format!("it cannot take {} arguments", arguments.len())),
            _ if ["now", "random", "uuid", "gen_random_uuid"].contains(&&*name) => refusal(NOT_PURE),
            _ => refusal(
                "this function is not supported; the aggregates are count, sum, avg, min, max, first and last",
            ),
        }
    }
}

const NOT_PURE: &str = "a view depends on its items alone, or a retry would give another answer";

pub(super) fn brief(node: &impl ToString) -> String {
    node.to_string().chars().take(60).collect()
}

fn collect_steps(expr: &ast::Expr, steps: &mut Vec<PathStep>) -> Option<()> {
    let field = |name: &ast::Ident| PathStep::Field(Text::from(&name.value));
    match expr {
        ast::Expr::Identifier(name) => steps.push(field(name)),
        ast::Expr::CompoundIdentifier(names) => steps.extend(names.iter().map(field)),
        ast::Expr::CompoundFieldAccess { root, access_chain } => {
            collect_steps(root, steps)?;
            for access in access_chain {
                match access {
                    ast::AccessExpr::Dot(name) => collect_steps(name, steps)?,
                    ast::AccessExpr::Subscript(ast::Subscript::Index { index: ast::Expr::Value(index) }) => {
                        steps.push(match &index.value {
                            ast::Value::Number(digits, _) => PathStep::Index(digits.parse().ok()?),
                            ast::Value::SingleQuotedString(name) => PathStep::Field(name.into()),
                            _ => return None,
                        });
                    }
                    ast::AccessExpr::Subscript(_) => return None,
                }
            }
        }
        _ => return None,
    }
    Some(())
}

fn literal(value: &ast::Value, at: Location) -> Result<Expr> {
    Ok(Expr::Literal(match value {
        ast::Value::Number(digits, false) => {
            Value::Number(digits.parse().map_err(|error| refuse(at, error))?)
        }
        ast::Value::SingleQuotedString(text) => text.into(),
        ast::Value::Boolean(flag) => (*flag).into(),
        ast::Value::Null => Value::Null,
        other => return Err(refuse(at, format_args!("the literal `{}` is not supported", brief(other)))),
    }))
}

fn operator(op: &Op, at: Location) -> Result<F> {
    Ok(match op {
        Op::Eq => F::Equal,
        Op::NotEq => F::NotEqual,
        Op::Lt => F::Less,
        Op::LtEq => F::LessOrEqual,
        Op::Gt => F::Greater,
        Op::GtEq => F::GreaterOrEqual,
        Op::Plus => F::Add,
        Op::Minus => F::Subtract,
        Op::Multiply => F::Multiply,
        Op::Divide => F::Divide,
        Op::Modulo => F::Remainder,
        Op::StringConcat => F::Join,
        other => return Err(refuse(at, format_args!("the operator `{other}` is not supported"))),
    })
}

fn cast(operand: Expr, to: &DataType, at: Location) -> Result<Expr> {
    use DataType as T;
    Ok(match to {
        T::Text | T::Varchar(None) | T::String(None) | T::CharacterVarying(None) => {
            call(F::ToText, [operand])
        }
        T::Timestamp(None, _) => call(F::ToTime, [operand]),
        T::Date => call(F::DateTrunc, [operand, Expr::Literal("day".into()), Expr::Literal("UTC".into())]),
        T::Bool | T::Boolean => call(F::ToBoolean, [operand]),
        T::Int(_) | T::Integer(_) | T::BigInt(_) | T::SmallInt(_) => {
            call(F::Round, [call(F::ToNumber, [operand])])
        }
        T::Real | T::Float(_) | T::Double(_) | T::DoublePrecision => call(F::ToNumber, [operand]),
        T::Decimal(size) | T::Numeric(size) | T::Dec(size) => match *size {
            ExactNumberInfo::None => call(F::ToNumber, [operand]),
            ExactNumberInfo::Precision(digits @ 1..=38) => {
                call(F::ToDecimal, [operand, whole(digits), whole(0)])
            }
            ExactNumberInfo::PrecisionAndScale(digits @ 1..=38, places @ 0..=38) => {
                call(F::ToDecimal, [operand, whole(digits), whole(places)])
            }
            _ => return Err(refuse(at, "a DECIMAL has 1 to 38 digits")),
        },
        other => {
            return Err(refuse(
                at,
                format_args!(
                    "cannot cast to {other}; use TEXT, INTEGER, DECIMAL, BOOLEAN, TIMESTAMP or DATE"
                ),
            ));
        }
    })
}
