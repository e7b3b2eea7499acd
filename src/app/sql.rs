//! Adding views from SQL text.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::App;
use super::definition::AmbiguousSource;
use crate::plan::{Prepare, Recompile, SqlText, ViewDef};
use crate::sql::Compiled;
use crate::{BoxError, Error, Item, Result, sql};

impl App {
    /// `prepared` is a revision and its function, for each stage that reads a table.
    fn add_sql(mut self, text: &str, prepared: Option<(u32, Prepare)>) -> Result<Self> {
        let ((compiled, statements), same) = (sql::compile_file(text)?, prepared.clone());
        let recompile: Recompile<ViewDef> = Arc::new(move |text, is_table| {
            let mut app = Self::new().add_sql(text, same.clone())?;
            app.take_for_tables(is_table)?;
            Ok(app.views)
        });
        let file = Arc::<[_]>::from(statements);
        for Compiled { stages, if_a_table, index } in compiled {
            let adapt = |stage: ViewDef| {
                let mut stage = match prepared.clone().filter(|_| !stage.is_derived()) {
                    Some((revision, prepare)) => stage.prepared(revision, prepare),
                    None => stage,
                };
                let text = || SqlText { file: file.clone(), index, recompile: recompile.clone() };
                stage.sql = (!stage.is_hidden()).then(text);
                stage
            };
            let (error, place) = (stages.as_ref().err().cloned(), self.views.len());
            self.ambiguous.extend(if_a_table.map(|view| AmbiguousSource {
                if_a_table: adapt(view),
                error,
                place,
            }));
            self.views.extend(stages.into_iter().flatten().map(adapt));
        }
        Ok(self)
    }

    /// Adds the views that some `CREATE VIEW` statements define. Each may read those before it in the same text.
    /// One that says `OR REPLACE` takes the place of a store's other definition, at the end of a backfill.
    ///
    /// ```
    /// let app = rowfold::App::new()
    ///     .sql("CREATE VIEW by_status AS SELECT status, count(*) AS orders FROM orders GROUP BY status")?;
    /// # Ok::<(), rowfold::Error>(())
    /// ```
    pub fn sql(self, text: &str) -> Result<Self> {
        self.add_sql(text, None)
    }

    /// Adds the views in a file, which may be UTF-8 or UTF-16.
    pub fn sql_file(self, path: impl AsRef<std::path::Path>) -> Result<Self> {
        let path = path.as_ref();
        let text = std::fs::File::open(path).and_then(sql::read_text);
        let text = text.map_err(|error| Error::misuse(format_args!("cannot read the views file: {error}")));
        let (earlier, in_file) = (self.ambiguous.len(), |error: Error| error.context(path.display()));
        let mut app = text.and_then(|text| self.sql(&text)).map_err(in_file)?;
        app.ambiguous[earlier..]
            .iter_mut()
            .for_each(|source| source.error = source.error.take().map(in_file));
        Ok(app)
    }

    /// Adds SQL views that see each item as `prepare` gives it, so that Rust code can feed every
    /// aggregate, bucket and window. `None` leaves the item out, and an error rejects it.
    ///
    /// The store cannot see your code. Raise `revision` when its meaning changes.
    ///
    /// ```
    /// #[derive(serde::Deserialize)]
    /// struct Reading { sensor: String, fahrenheit: i64 }
    ///
    /// #[derive(serde::Serialize)]
    /// struct Prepared { sensor: String, celsius: i64 }
    ///
    /// let sql = "CREATE VIEW warmest AS SELECT sensor, max(celsius) AS celsius FROM readings GROUP BY 1";
    /// let app = rowfold::App::new().sql_over(sql, 1, |Reading { sensor, fahrenheit }| {
    ///     Ok(Some(Prepared { sensor, celsius: (fahrenheit - 32) * 5 / 9 }))
    /// })?;
    /// # Ok::<(), rowfold::Error>(())
    /// ```
    pub fn sql_over<From: DeserializeOwned, To: Serialize>(
        self,
        text: &str,
        revision: u32,
        prepare: impl Fn(From) -> Result<Option<To>, BoxError> + Send + Sync + 'static,
    ) -> Result<Self> {
        let prepare: Prepare =
            Arc::new(move |item| Ok(prepare(item.parse()?)?.as_ref().map(Item::from_serde).transpose()?));
        self.add_sql(text, Some((revision, prepare)))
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
