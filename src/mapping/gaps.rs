//! Notices that a table's stream has a new mapping. Nothing says how long it went without one, and a stream keeps
//! changes for only a day.

use serde::{Deserialize, Serialize};

use super::problems::Mappings;
use crate::records::format;
use crate::registry::Flag;
use crate::store::{Address, Write};
use crate::{Engine, Result};

const PARTITION: &str = "mappings";
/// Several functions may share a store, each with a mapping of its own.
const REMEMBERED: usize = 20;

#[derive(Default, Serialize, Deserialize)]
struct Seen {
    /// The latest first.
    ids: Vec<String>,
}

impl Mappings<'_> {
    /// Flags the views of each table that the store has known to be read by other mappings only.
    pub async fn flag_gaps(&self, engine: &Engine) -> Result<()> {
        let (records, catalog) = (&engine.records, engine.registry.catalog().await?);
        for (table, id) in self.ids() {
            let address = Address::state(PARTITION, table);
            let stored = records.get_one(&address).await?.map(|record| format::decode(&address, &record));
            let Seen { mut ids } = stored.transpose()?.unwrap_or_default();
            if ids.iter().any(|seen| seen == id) {
                continue;
            }
            for generation in
                catalog.stages_fed_by(engine.router.name_of(table)).into_iter().filter(|_| !ids.is_empty())
            {
                engine.registry.raise(generation, Flag::Incomplete, super::NO_MAPPING).await?;
            }
            ids.insert(0, id.into());
            ids.truncate(REMEMBERED);
            let record = format::encode(records.stamp(), PARTITION, &Seen { ids })?;
            records.overwrite(&[Write::set(address, Some(record))]).await?;
        }
        Ok(())
    }
}
