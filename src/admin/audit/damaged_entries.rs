//! Clears ledger entries that cannot be read, so that a repair can make them anew.

use super::evidence::Locator;
use crate::ledger::{Entry, entry_address};
use crate::records::Records;
use crate::registry::{Flag, Registry, Role};
use crate::stage::{Registrar, Table};
use crate::store::{Address, Expect, Record, Write};
use crate::{Result, Text};

#[derive(Clone, Copy)]
pub(super) struct EntryCleaner<'a> {
    pub records: &'a Records,
    pub registry: &'a Registry,
    pub registrar: Registrar<'a>,
}

impl EntryCleaner<'_> {
    /// The sources are items of `table`, or with no table, streams.
    pub async fn clear(
        self,
        sources: &[(Text, Locator)],
        table: Option<&Table>,
        is_damaged: impl Fn(&Address, &Record) -> bool,
    ) -> Result<()> {
        // They are read by their keys, since one that was written by hand may be in no listing.
        let addresses: Vec<_> = sources.iter().map(|(name, _)| entry_address(name.clone())).collect();
        let (entries, stamp, mut writes) =
            (self.records.get(&addresses).await?, self.records.stamp(), Vec::new());
        for (address, entry) in addresses.into_iter().zip(entries) {
            if let Some(entry) = entry.filter(|entry| is_damaged(&address, entry)) {
                let replacement =
                    table.map(|table| Entry::replacing_damaged(stamp).to_record(&table.ledger.owner, stamp));
                writes.push(Write { expect: Expect::Token(entry.token), ..Write::set(address, replacement) });
            }
        }
        if !writes.is_empty() {
            self.flag_all_that_share_them(table).await?;
            self.records.commit_each(writes, stamp.token).await?;
        }
        Ok(())
    }

    /// Every view of the table, or every fold, may have had a slot in such an entry, and needs repair in its
    /// turn.
    async fn flag_all_that_share_them(self, table: Option<&Table>) -> Result<()> {
        if table.is_none() {
            // A fold that has only run in Lambda is not in the catalog yet, and could not be flagged.
            self.registrar.register(Role::Worker, None).await?;
        }
        let (catalog, table) = (self.registry.catalog().await?, table.map(|table| &*table.name));
        for entry in catalog.projections.values() {
            if !entry.is_dropped && entry.table.as_deref() == table && entry.reads.is_empty() {
                self.registry
                    .raise(entry.generation, Flag::NeedsRepair, "a damaged ledger entry was cleared")
                    .await?;
            }
        }
        Ok(())
    }
}
