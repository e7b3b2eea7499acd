//! Erases a state-stored aggregate: its state, its jobs, and what its receipts keep.

use std::sync::Arc;

use crate::ledger::{Receipt, StoredAggregate};
use crate::outbox::{Job, JobQueue};
use crate::records::{Pause, Records, format};
use crate::store::{Address, Expect, Record, Space, Write};
use crate::{Error, ErrorKind, Result, StreamId, Value};

pub(super) async fn has_state(records: &Records, stream: &StreamId) -> Result<bool> {
    Ok(records.get_one_committed(&StoredAggregate::address(stream)?).await?.is_some())
}

/// Commands that come after the deletion start from the initial state, and what they leave stays.
pub(super) async fn erase_state(records: &Records, stream: &StreamId) -> Result<()> {
    let Some(last_version) = delete(records, stream).await? else { return Ok(()) };
    // Earlier commands' states may have landed before their receipts and their jobs, and nothing leads to those.
    records.wait_for_all_commits().await;
    let (name, source) = (stream.to_text(), StoredAggregate::source_of(stream));
    let is_old = |job: &Job| {
        job.stream.as_ref() == Some(&name)
            && job.projection.as_deref() == Some(&source)
            && matches!(&job.data, Value::Map(data) if data.count("version") <= Some(last_version))
    };
    JobQueue(records).remove(is_old).await?;
    erase_receipts(records, stream, last_version).await
}

/// Gives the version that it had. Its new token stops every command that has loaded the old state.
async fn delete(records: &Records, stream: &StreamId) -> Result<Option<u64>> {
    let address = StoredAggregate::address(stream)?;
    let delete = |stored: Option<Arc<Record>>, stamp| {
        let Some(stored) = stored else { return Ok((Vec::new(), None)) };
        let StoredAggregate { version, .. } = format::decode(&address, &stored)?;
        let deleted =
            StoredAggregate { version: version + 1, is_deleted: true, forgotten_at: Some(version + 1) }
                .to_record(stamp)?;
        Ok((vec![Write::put(address.clone(), Expect::Token(stored.token), deleted)], Some(version)))
    };
    records.compare_and_swap(&address, (stream, Pause::Short), delete).await
}

/// The receipts stay, or a repeat of a command would bring its data back.
async fn erase_receipts(records: &Records, stream: &StreamId, last_version: u64) -> Result<()> {
    let erased = |address: &Address, record: &Record| -> Result<Option<Receipt>> {
        Ok(Receipt::read(Receipt::body_in(record))?.without(address, stream, last_version))
    };
    let (mut listing, mut unreadable) = (records.list(Space::State, Receipt::OWNER), Vec::new());
    while let Some(page) = listing.next().await? {
        for (address, record) in page {
            let rewrite = |stored: Option<Arc<Record>>, stamp| {
                let expect = Expect::unchanged(stored.as_deref());
                let receipt = stored.map(|stored| erased(&address, &stored)).transpose()?.flatten();
                let write = |receipt: Receipt| Write::put(address.clone(), expect, receipt.to_record(stamp));
                Ok((Vec::from_iter(receipt.map(write)), ()))
            };
            match erased(&address, &record) {
                Ok(Some(_)) => {
                    records.compare_and_swap(&address, ("a receipt", Pause::Short), rewrite).await?
                }
                Ok(None) => {}
                // All are named at once, so that one more run is enough.
                Err(error) if error.kind() == ErrorKind::Damaged => unreadable.push(format!("`{address}`")),
                Err(error) => return Err(error),
            }
        }
    }
    if unreadable.is_empty() {
        return Ok(());
    }
    Err(Error::damaged(format_args!(
        "the stream is not yet erased, since these receipts cannot be read; delete them, and forget it again: {}",
        unreadable.join(", ")
    )))
}
