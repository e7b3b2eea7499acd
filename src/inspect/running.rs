//! The SQL views that a store runs. These may differ from the views file, which may have been edited since.

use std::sync::Arc;

use indexmap::IndexMap;

use crate::plan::{Outline, ViewDef, outlines};
use crate::projection::{is_hidden, replaced_by};
use crate::records::Records;
use crate::registry::{Catalog, Registered, stored_sql};
use crate::stage::ViewRows;
use crate::store::Record;
use crate::value::RowKey;
use crate::{App, Error, Result, Text};

pub(crate) struct Running {
    pub(super) records: Records,
    /// Each after those that it reads.
    stages: IndexMap<Text, RunningStage>,
}

pub(crate) struct RunningStage {
    pub outline: Arc<Outline>,
    pub(super) entry: Registered,
}

impl Running {
    /// Compiles the SQL that the store keeps of the picked views. Release 0.1 kept none, so `others` gives
    /// more stages to choose from. Only a stage with the very definition that the store runs is taken.
    pub async fn load(
        records: &Records,
        is_picked: impl Fn(&str) -> bool,
        others: impl FnOnce() -> Vec<ViewDef>,
    ) -> Result<Self> {
        let (catalog, mut stages, mut lacks_sql) = (Catalog::stored(records).await?, Vec::new(), false);
        let is_table = |name: &str| catalog.live().any(|(_, view)| view.table.as_deref() == Some(name));
        let is_visible = |name: &str| !is_hidden(name) && replaced_by(name).is_none() && is_picked(name);
        let views = catalog.live().filter(|(name, entry)| entry.is_view() && is_visible(name));
        for (name, entry) in Vec::from_iter(views) {
            // SQL that a later release has stored may not compile here. Its rows can still be read by key.
            let app = stored_sql(records, name, &entry.digest).await?.and_then(|text| {
                let mut app = App::new().sql(&text).ok()?;
                app.take_for_tables(is_table).ok().map(|()| app)
            });
            lacks_sql |= app.is_none();
            stages.extend(app.into_iter().flat_map(|app| app.views));
        }
        stages.extend(lacks_sql.then(others).into_iter().flatten());
        stages.retain(|stage| {
            catalog.find_live(&stage.name).is_some_and(|entry| entry.digest == stage.digest())
        });
        let running = |outline: Arc<Outline>| {
            let entry = catalog.find_live(&outline.stage.name)?.clone();
            Some((outline.stage.name.clone(), RunningStage { outline, entry }))
        };
        Ok(Self {
            records: records.clone(),
            stages: outlines(stages).into_iter().filter_map(running).collect(),
        })
    }

    pub fn find(&self, name: &str) -> Option<&RunningStage> {
        self.stages.get(name)
    }

    pub fn stage(&self, name: &str) -> Result<&RunningStage> {
        self.find(name).ok_or_else(|| {
            Error::misuse(format_args!(
                "the SQL of `{name}` is not at hand: it is written in Rust, is in the middle of a switch, or was stored by release 0.1 and is not in the views file"
            ))
        })
    }

    /// A view's own stage and all that feed it, directly or not, each after those that it reads.
    pub(super) fn feeding(&self, name: &str) -> Result<Vec<&RunningStage>> {
        let upstream = self.stage(name)?.outline.with_upstream();
        upstream.into_iter().map(|outline| self.stage(&outline.stage.name)).collect()
    }

    /// `None` if there is no record, or it is not of the stage as it now runs.
    pub(super) async fn record(&self, stage: &RunningStage, key: &RowKey) -> Result<Option<Arc<Record>>> {
        let record = self.records.get_one(&stage.rows().address(key.clone())).await?;
        Ok(record.filter(|record| stage.rows().own(Some(record)).is_some()))
    }
}

impl RunningStage {
    pub(super) fn def(&self) -> &ViewDef {
        &self.outline.stage
    }

    pub(super) fn rows(&self) -> ViewRows<'_> {
        ViewRows::in_place(self.def(), &self.entry)
    }
}
