//! Where in the text something is, and the error that points there.

use std::fmt::Display;

use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Location;

use crate::Error;

pub(super) fn refuse(at: Location, reason: impl Display) -> Error {
    Error::misuse(format_args!("{}: {reason}", spelled(at)))
}

pub(super) fn spelled(at: Location) -> crate::Text {
    format!("line {}, column {}", at.line, at.column).into()
}

/// Where a query's first SELECT is.
pub(super) fn start_of_query(mut body: &ast::SetExpr, fallback: Location) -> Location {
    loop {
        body = match body {
            ast::SetExpr::Select(select) => return known_or(select.select_token.0.span.start, fallback),
            ast::SetExpr::Query(query) => &query.body,
            ast::SetExpr::SetOperation { left, .. } => left,
            _ => return fallback,
        };
    }
}

/// The parser gives line 0 for a node whose place it does not know.
pub(super) fn known_or(at: Location, fallback: Location) -> Location {
    if at.line == 0 { fallback } else { at }
}

/// The start of a node's text, to quote in a message.
pub(super) fn brief(node: &impl ToString) -> String {
    let text = node.to_string();
    text.char_indices().nth(60).map_or(text.clone(), |(end, _)| format!("{}...", &text[..end]))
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
            | E::AnyOp { left: first, .. }
            | E::AllOp { left: first, .. }
            | E::Extract { expr: first, .. }
            | E::Between { expr: first, .. } => {
                expr = first;
                continue;
            }
            E::Function(function) => function.name.span().start,
            E::Case { case_token, .. } => case_token.0.span.start,
            E::Subquery(query) | E::Exists { subquery: query, .. } => start_of_query(&query.body, fallback),
            E::Identifier(_) | E::CompoundIdentifier(_) | E::Value(_) => expr.span().start,
            _ => fallback,
        };
        return known_or(at, fallback);
    }
}
