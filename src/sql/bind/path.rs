//! Names of attributes, and paths into them.

use sqlparser::ast;
use sqlparser::tokenizer::Location;

use super::binder::Binder;
use crate::plan::{Expr, PathStep};
use crate::sql::location::refuse;
use crate::{Result, Text};

impl Binder<'_> {
    pub(super) fn path(&self, expr: &ast::Expr, at: Location) -> Result<Expr> {
        let mut steps = Vec::new();
        collect_steps(expr, &mut steps)
            .ok_or_else(|| refuse(at, "a path is names and positions, as in `lines[0].price`"))?;
        if let [PathStep::Field(first), PathStep::Field(_), ..] = &steps[..]
            && first == self.qualifier
        {
            steps.remove(0);
        }
        match steps.split_first() {
            Some((PathStep::Field(name), rest)) => Ok(Expr::Path(name.clone(), rest.to_vec())),
            _ => Err(refuse(at, "a path starts with an attribute's name")),
        }
    }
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
