//! Waits for the commits that are under way, before a round that is to overwrite or report a row.
//!
//! A listing may show a row without the ledger entry or the members of the same commit. Recomputed from that,
//! a sound row looks damaged. No read can ask for a commit, so this waits for every entry that one could be
//! writing: those that are listed, and those that the source's items or streams would have.

use indexmap::IndexSet;

use crate::Result;
use crate::commit::PendingRecord;
use crate::ledger::{Entry, entry_address, entry_name};
use crate::records::{Records, budget};
use crate::spool::Spool;
use crate::store::Space;

/// The names of the entries to wait for.
#[derive(Default)]
pub(super) struct Barrier(Spool<()>);

impl Barrier {
    pub fn add(&self, entry: &str) -> Result<()> {
        self.0.push(entry, &())
    }

    /// Also waits for the entries that are listed under `owner`, and for the commits that entries name.
    pub async fn wait(self, records: &Records, owner: &str) -> Result<()> {
        let mut listing = records.list(Space::State, owner);
        while let Some(page) = listing.next_within_budget().await? {
            page.iter().try_for_each(|(address, _)| self.add(&entry_name(address)))?;
        }
        let mut names = self.0.into_groups()?;
        loop {
            budget::wait().await;
            let addresses: Vec<_> = names
                .firsts(budget::page_size())?
                .into_iter()
                .map(|(name, ())| entry_address(name))
                .collect();
            if addresses.is_empty() {
                return Ok(());
            }
            let entries = records.get_committed(&addresses).await?;
            let commits =
                IndexSet::<_>::from_iter(entries.iter().flatten().flat_map(|entry| Entry::pending_of(entry)));
            for pending in PendingRecord::find(records, &Vec::from_iter(commits)).await? {
                pending.wait_for_its_commit(records, |task| task.row.clone()).await?;
            }
        }
    }
}
