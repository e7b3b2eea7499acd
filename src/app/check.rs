//! Refuses an app that cannot work, before it touches a store.

use super::App;
use crate::projection::{FoldDef, kind_problem};
use crate::{Error, Result, Text};

/// Postgres cuts longer names short without a word.
const MAX_NAME: usize = 63;

impl App {
    pub(crate) fn check(&self) -> Result<()> {
        self.layout.check()?;
        self.check_row_layout()?;
        self.shapes.check()?;
        self.check_handlers()?;
        self.check_inline()?;
        self.check_projections()
    }

    /// A view's rows would feed any view of that table, and a view reads its rows by range.
    fn check_row_layout(&self) -> Result<()> {
        match (&self.row_layout, self.visible_views().next()) {
            (Some(_), Some(view)) => Err(Error::misuse(format_args!(
                "`{}` is a view, and a row layout is only for folds; run it in an app and a store of its own",
                view.name
            ))),
            (layout, _) => layout.iter().try_for_each(|layout| layout.check()),
        }
    }

    fn check_handlers(&self) -> Result<()> {
        for (index, (kind, _)) in self.handlers.iter().enumerate() {
            let is_taken = self.handlers[..index].iter().any(|(earlier, _)| earlier == kind);
            if let Some(problem) =
                kind_problem(kind).or(is_taken.then(|| format!("`{kind}` has two handlers")))
            {
                return Err(Error::misuse(problem));
            }
        }
        Ok(())
    }

    fn check_inline(&self) -> Result<()> {
        let scripts = self.script_names();
        let is_known =
            |name: &Text| self.folds.iter().any(|fold| fold.name == name) || scripts.contains(&name.as_str());
        match self.inline.iter().find(|name| !is_known(name)) {
            Some(name) => Err(Error::misuse(format_args!(
                "`{name}` is to be inline, but the app has no such fold or script"
            ))),
            None => Ok(()),
        }
    }

    fn check_projections(&self) -> Result<()> {
        // Such a name would pass for a hidden stage's.
        if let Some(view) = self.views.iter().find(|view| view.is_hidden() && !view.is_part_of_a_view()) {
            return Err(Error::misuse(format_args!(
                "projection `{}`: {}",
                view.name,
                name_problem(&view.name, &[]).unwrap_or_default()
            )));
        }
        let names: Vec<_> = self.names().chain(self.script_names()).collect();
        let of_views = self.visible_views().map(|view| view.problem.clone().or(view.schema.hints.problem()));
        let mut problems = self.folds.iter().map(FoldDef::problem).chain(of_views);
        for (index, name) in names.iter().enumerate() {
            if let Some(problem) = name_problem(name, &names[..index]).or(problems.next().flatten()) {
                return Err(Error::misuse(format_args!("projection `{name}`: {problem}")));
            }
        }
        Ok(())
    }
}

fn name_problem(name: &str, earlier: &[&str]) -> Option<String> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'-'));
    let lower = name.to_ascii_lowercase();
    if !is_plain || name.is_empty() || name.len() > MAX_NAME {
        Some(format!("a name is 1 to {MAX_NAME} ASCII letters, digits, `_` or `-`; rename it"))
    } else if lower.starts_with("rowfold_") || lower.starts_with("sqlite_") {
        Some("names that start with `rowfold_` or `sqlite_` are reserved; rename it".into())
    } else if earlier.iter().any(|other| other.eq_ignore_ascii_case(name)) {
        Some("the name is used twice (case is no difference); rename one of them".into())
    } else {
        None
    }
}
