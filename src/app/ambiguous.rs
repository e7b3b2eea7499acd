//! A name after `FROM` that is an earlier view's, but may be a table's too.
//!
//! Release 0.1 took every such name for a table. It still is one wherever that release could have made sense
//! of it: where the name is bound to a real table, or the store has been fed by such a table.

use super::definition::App;
use crate::projection::view_of;
use crate::{Error, Result};

impl App {
    pub(crate) fn has_sql(&self) -> bool {
        !self.ambiguous.is_empty() || self.views.iter().any(|view| view.sql.is_some())
    }

    /// Has the views whose `FROM` is one of these names read that table.
    pub(crate) fn take_for_tables(&mut self, is_table: impl Fn(&str) -> bool) -> Result<()> {
        let mut ambiguous = std::mem::take(&mut self.ambiguous);
        for index in (0..ambiguous.len()).rev() {
            if is_table(&ambiguous[index].if_a_table.table) {
                let source = ambiguous.remove(index);
                let own = self.views[source.place..]
                    .iter()
                    .take_while(|stage| view_of(&stage.name) == source.if_a_table.name)
                    .count();
                self.views.splice(source.place..source.place + own, [source.if_a_table]);
                ambiguous[index..].iter_mut().for_each(|later| later.place = later.place + 1 - own);
            }
        }
        self.ambiguous = ambiguous;
        let mut read =
            self.views.iter().flat_map(|view| view.views_read().map(|name| (view_of(&view.name), name)));
        read.find(|(_, name)| is_table(name)).map_or(Ok(()), |(view, name)| {
            Err(Error::misuse(format_args!(
                "`{view}` reads `{name}`, which is both a view and a table; rename the view, or declare the table with CREATE TABLE"
            )))
        })
    }

    /// Once every table is known: refuses a view that would only have worked on a table.
    pub(crate) fn check_ambiguous_sources(&self) -> Result<()> {
        self.ambiguous.iter().find_map(|source| source.error.clone()).map_or(Ok(()), Err)
    }
}
