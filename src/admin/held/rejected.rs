//! Tries again what derived stages have rejected.
//!
//! A row may refuse a contribution because of what others have put into it. No change to the rejected item
//! follows when those go, so nothing else would lead to it.

use crate::Result;
use crate::commit::{Reach, Refresh};
use crate::dead_letter::{Kind, StoredLetter};
use crate::ledger::{DerivedId, Entry, entry_address};
use crate::records::Records;
use crate::stage::{PendingWork, ViewRows};

pub(super) async fn retry_rejected(work: PendingWork<'_>, stages: &[usize]) -> Result<()> {
    let views = &work.router.app.views;
    let derived = Vec::from_iter(stages.iter().copied().filter(|stage| views[*stage].is_derived()));
    for partition in Kind::Rejected.partitions().into_iter().filter(|_| !derived.is_empty()) {
        let mut pages = work.records.partition(partition);
        while let Some(page) = pages.next().await? {
            let letters = StoredLetter::read_all(page)?;
            for stage in &derived {
                let (name, _) = ViewRows::new(&views[*stage], work.registry.views()[*stage]).listed_as();
                let own = letters.iter().filter(|stored| stored.letter.projection == name);
                let entries = Vec::from_iter(own.filter_map(|stored| stored.letter.derived_entry()));
                work.refresh(*stage, refreshes_of(work.records, &entries).await?).await?;
            }
        }
    }
    Ok(())
}

/// An entry that cannot be read is left for a repair.
async fn refreshes_of(records: &Records, entries: &[&str]) -> Result<Vec<Refresh>> {
    let addresses = Vec::from_iter(entries.iter().map(|name| entry_address(*name)));
    let found = addresses.iter().zip(records.get(&addresses).await?);
    let ids = found.filter_map(|(address, entry)| {
        DerivedId::from_keys(&Entry::read(address, &*entry?).ok()?.keys().ok()?)
    });
    Ok(ids.map(|(id, page)| Refresh::new(Reach::Written(page), id)).collect())
}
