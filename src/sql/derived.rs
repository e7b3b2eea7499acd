//! SQL views over items that Rust has prepared.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::projection::Prepare;
use crate::{App, BoxError, Item, Result};

impl App {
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
    /// let sql = "CREATE VIEW warmest AS SELECT sensor, max(celsius) AS celsius FROM readings GROUP BY sensor";
    /// let app = rowfold::App::new().sql_over(sql, 1, |Reading { sensor, fahrenheit }| {
    ///     Ok(Some(Prepared { sensor, celsius: (fahrenheit - 32) * 5 / 9 }))
    /// })?;
    /// # Ok::<(), rowfold::Error>(())
    /// ```
    pub fn sql_over<From: DeserializeOwned, To: Serialize>(
        mut self,
        text: &str,
        revision: u32,
        prepare: impl Fn(From) -> Result<Option<To>, BoxError> + Send + Sync + 'static,
    ) -> Result<Self> {
        let prepare: Prepare =
            Arc::new(move |item| Ok(prepare(item.parse()?)?.as_ref().map(Item::from_serde).transpose()?));
        for mut view in super::parse::views(text)? {
            view.definition = format!("(prepared (revision {revision}) {})", view.definition);
            (view.prepare, view.reads, view.requires) = (Some(prepare.clone()), None, Vec::new());
            self.views.push(view);
        }
        Ok(self)
    }
}
