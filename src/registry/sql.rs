//! The SQL of each view, by its name and its definition's digest. With it, a deployment that replaces a view can keep the
//! old one up to date meanwhile.

use serde::{Deserialize, Serialize};

use super::access::Registry;
use super::catalog::Catalog;
use crate::Result;
use crate::records::{Records, check_limits, format};
use crate::store::{Address, Write};

const PARTITION: &str = "sql";

#[derive(Serialize, Deserialize)]
struct StoredSql {
    text: String,
}

fn address(view: &str, digest: &str) -> Address {
    Address::state(PARTITION, format!("{view}#{digest}"))
}

pub(crate) async fn stored_sql(records: &Records, view: &str, digest: &str) -> Result<Option<String>> {
    let address = address(view, digest);
    let stored =
        records.get_one(&address).await?.map(|record| format::decode::<StoredSql>(&address, &record));
    Ok(stored.transpose()?.map(|stored| stored.text))
}

impl Registry {
    /// Stores the SQL of the app's views, where the catalog does not show that the store has it.
    pub async fn store_sql(&self, catalog: &Catalog) -> Result<()> {
        let mut stored = Vec::new();
        for (view, listed) in self.app.own_stages().zip(self.listed(catalog)) {
            let (Some(source), Some((_, entry))) = (&view.sql, listed) else { continue };
            if entry.statement != source.statement().digest {
                let record =
                    format::encode(self.records.stamp(), PARTITION, &StoredSql { text: source.text() })?;
                let write = [Write::set(address(&view.name, &entry.digest), Some(record))];
                // A view whose SQL is too long for a record can still be replaced. It stands still meanwhile.
                if check_limits(&write, self.records.limits()).is_ok() {
                    self.records.overwrite(&write).await?;
                }
                stored.push((entry.generation, &source.statement().digest));
            }
        }
        if stored.is_empty() {
            return Ok(());
        }
        let note = |catalog: &mut Catalog| {
            for entry in catalog.projections.values_mut() {
                if let Some((_, statement)) =
                    stored.iter().find(|(generation, _)| *generation == entry.generation)
                {
                    entry.statement.clone_from(statement);
                }
            }
            Ok((true, ()))
        };
        self.update(note).await
    }
}
