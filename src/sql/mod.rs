//! SQL text to views. No I/O.
//!
//! `parse` reads statements, `compile` checks each and has `lower` turn its expressions into the
//! small tree of `expr`, and `view` runs that tree for the engine.

mod aggregate;
mod arrange;
mod clauses;
mod compile;
mod derived;
mod expr;
mod extreme;
mod function;
mod lower;
mod over;
mod parse;
mod rolling;
mod text;
mod time;
mod view;

use sqlparser::tokenizer::Location;

use crate::{App, Error, Result};

impl App {
    /// Adds the views that some `CREATE VIEW` statements define.
    ///
    /// ```
    /// let app = rowfold::App::new()
    ///     .sql("CREATE VIEW by_status AS SELECT status, count(*) AS orders FROM orders GROUP BY status")?;
    /// # Ok::<(), rowfold::Error>(())
    /// ```
    pub fn sql(mut self, text: &str) -> Result<Self> {
        self.views.extend(parse::views(text)?);
        Ok(self)
    }

    /// Adds the views in a file, which may be UTF-8 or UTF-16.
    pub fn sql_file(self, path: impl AsRef<std::path::Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::File::open(path).and_then(parse::read_text);
        let text = text.map_err(|error| Error::misuse(format_args!("cannot read the views file: {error}")));
        text.and_then(|text| self.sql(&text)).map_err(|error| error.context(path.display()))
    }

    /// Adds the file that the user named. An app with no projections of its own runs `views.sql`.
    #[cfg(any(feature = "cli", feature = "lambda"))]
    pub(crate) fn with_views_file(self, path: Option<impl AsRef<std::path::Path>>) -> Result<Self> {
        match path {
            Some(path) => self.sql_file(path),
            None if self.is_empty() => self.sql_file("views.sql"),
            None => Ok(self),
        }
    }
}

fn refuse(at: Location, reason: impl std::fmt::Display) -> Error {
    Error::misuse(format_args!("line {}, column {}: {reason}", at.line, at.column))
}

#[cfg(test)]
mod tests;
