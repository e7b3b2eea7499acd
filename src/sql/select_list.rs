//! Binds the SELECT list and `GROUP BY`.

use sqlparser::ast;
use sqlparser::tokenizer::Location;

use super::bind::Binder;
use super::location::{refuse, start_of};
use crate::plan::{Expr, PathStep};
use crate::projection::RESERVED_PREFIX;
use crate::{Result, Text, Value};

pub(super) struct SelectList {
    pub columns: Vec<Column>,
    /// Where `*` stands, if it does.
    pub wildcard: Option<Location>,
}

/// A column, as an expression of the item and the view's aggregates.
pub(super) struct Column {
    pub name: Text,
    pub expr: Expr,
    pub at: Location,
}

impl SelectList {
    pub fn bind(items: &[ast::SelectItem], binder: &mut Binder<'_>) -> Result<Self> {
        let mut list = Self { columns: Vec::new(), wildcard: None };
        for item in items {
            match item {
                ast::SelectItem::UnnamedExpr(expr) => list.add(expr, None, binder)?,
                ast::SelectItem::ExprWithAlias { expr, alias } => {
                    list.add(expr, Some(alias.value.as_str().into()), binder)?
                }
                ast::SelectItem::Wildcard(options) | ast::SelectItem::QualifiedWildcard(_, options) => {
                    let (text, at) = (item.to_string().replace('"', ""), options.wildcard_token.0.span.start);
                    if text != "*" && text.strip_suffix(".*") != Some(binder.qualifier) {
                        return Err(refuse(at, "`*` selects the whole item and takes no options"));
                    }
                    list.wildcard = Some(at);
                }
                ast::SelectItem::ExprWithAliases { .. } => {
                    return Err(refuse(binder.at, "a column has one name"));
                }
            }
        }
        Ok(list)
    }

    fn add(&mut self, written: &ast::Expr, alias: Option<Text>, binder: &mut Binder<'_>) -> Result<()> {
        let (at, expr) = (start_of(written, binder.at), binder.bind(written)?);
        let name = alias.or_else(|| default_name(written, &expr)).filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| refuse(at, "this column needs a name; add AS and one"))?;
        if name.starts_with(RESERVED_PREFIX) {
            return Err(refuse(
                at,
                format_args!("names that start with `{RESERVED_PREFIX}` are reserved; pick another with AS"),
            ));
        }
        if self.named(&name).is_some() {
            return Err(refuse(at, format_args!("there are two columns named `{name}`; rename one with AS")));
        }
        self.columns.push(Column { name, expr, at });
        Ok(())
    }

    pub fn named(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    /// Positions count from 1.
    pub fn at_position(&self, position: &Value) -> Option<&Column> {
        self.columns.get(usize::try_from(position.as_u64()?).ok()?.checked_sub(1)?)
    }

    /// The keys of a `GROUP BY`, which may refer to these columns.
    pub fn group_keys(&self, clause: &ast::GroupByExpr, binder: &mut Binder<'_>) -> Result<Vec<Expr>> {
        let parts = match clause {
            ast::GroupByExpr::Expressions(parts, modifiers) if modifiers.is_empty() => parts,
            ast::GroupByExpr::All(modifiers) if modifiers.is_empty() => {
                let columns = self.columns.iter().map(|column| column.expr.clone());
                return Ok(columns.filter(|expr| !expr.has_aggregate()).collect());
            }
            _ => return Err(refuse(binder.at, "GROUP BY takes no modifiers")),
        };
        let mut keys = Vec::new();
        for part in parts {
            let key = self.group_key(part, binder)?;
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        Ok(keys)
    }

    fn group_key(&self, written: &ast::Expr, binder: &mut Binder<'_>) -> Result<Expr> {
        let (at, expr) = (start_of(written, binder.at), binder.scalar(written, "GROUP BY")?);
        let column = match (written, &expr) {
            // Items have no schema, so a name that is both an alias and an attribute means the alias.
            (ast::Expr::Identifier(name), _) => {
                self.named(&name.value).filter(|column| !column.expr.has_aggregate())
            }
            (_, Expr::Literal(position)) => {
                let out_of_range =
                    || refuse(at, format_args!("a position in GROUP BY is 1 to {}", self.columns.len()));
                Some(self.at_position(position).ok_or_else(out_of_range)?)
            }
            _ => None,
        };
        let key = column.map_or(expr, |column| column.expr.clone());
        if key.has_aggregate() {
            return Err(refuse(at, "an aggregate cannot stand in GROUP BY"));
        }
        Ok(key)
    }
}

/// A path is named after its last field, and a call after its function.
fn default_name(written: &ast::Expr, expr: &Expr) -> Option<Text> {
    match (written, expr) {
        (_, Expr::Path(name, steps)) => match steps.last() {
            None => Some(name.clone()),
            Some(PathStep::Field(name)) => Some(name.clone()),
            Some(PathStep::Index(_)) => None,
        },
        (ast::Expr::Function(function), _) => Some(function.name.to_string().to_ascii_lowercase().into()),
        _ => None,
    }
}
