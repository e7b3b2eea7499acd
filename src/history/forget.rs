//! Erases what one stream's events say, in the journal and in all that was made from them.

use super::refold::History;
use crate::engine::batch::Batch;
use crate::engine::folds::PAGE;
use crate::engine::notes::{Holding, Note, Shelf};
use crate::store::{Address, Expect, Range, Space, Write};
use crate::value::encode_parts;
use crate::{Engine, Error, ErrorKind, Event, Item, Result, StreamId};

const ERASED: &str = "erased";

pub(crate) fn out_of_reach(projection: &str) -> Error {
    Error::misuse(format_args!(
        "`{projection}` would keep the data, since this program does not have it; use one that does, or drop it"
    ))
}

/// Where an aggregate keeps the snapshot of a stream.
pub(crate) fn snapshot_address(stream: &StreamId) -> Result<Address> {
    Ok(Address::state(encode_parts("snapshot", [&stream.kind().into(), &stream.id().into()])?, "#"))
}

impl Engine {
    /// Rewrites a stream's events to the app's [erased form](crate::App::erase), mends the rows that
    /// they feed, and gives how many events there are.
    ///
    /// This goes step by step, so after a failure it must be called again. With a Postgres journal,
    /// `Lanes::forget` does it in one transaction.
    pub async fn forget(&self, stream: &StreamId) -> Result<u64> {
        let erased = self.erase_events(stream).await?;
        self.erase_traces(stream).await.map(|()| erased.len() as u64)
    }

    pub(crate) async fn erase_events(&self, stream: &StreamId) -> Result<Vec<Event>> {
        let lacks = |name: &str| self.app.names().all(|known| known != name);
        if let Some((name, _)) =
            self.catalog().await?.live().find(|(name, entry)| entry.table.is_none() && lacks(name))
        {
            return Err(out_of_reach(name));
        }
        let (journal, mut all) = (self.journal()?, Vec::<Event>::new());
        loop {
            let next = all.last().map_or(0, |last| last.version + 1);
            let mut page = self.retry(|| journal.read(stream, next..=u64::MAX, PAGE)).await?;
            if page.is_empty() {
                let none = || Error::misuse(format_args!("the journal has no stream `{stream}`"));
                return if all.is_empty() { Err(none()) } else { Ok(all) };
            }
            page = page.iter().map(|event| self.app.erased(event)).collect::<Result<_>>()?;
            self.retry(|| journal.rewrite(&page)).await?;
            all.append(&mut page);
        }
    }

    pub(crate) async fn erase_traces(&self, stream: &StreamId) -> Result<()> {
        for (index, fold) in self.app.folds.iter().enumerate() {
            if fold.source(stream).is_none() {
                continue;
            }
            // Past the last event, a batch that still holds an old form can only be a duplicate.
            let (history, mut batch) =
                (History::new(self, index).await?, Batch::with_holding(Holding::Nothing));
            let rewrite = || async {
                if fold.keyed_by_stream { history.rewrite(stream, None).await.map(drop) } else { Ok(()) }
            };
            rewrite().await?;
            batch.catch_up(stream.clone(), history.discarded(stream));
            if let Err(error) = self.commit_batch(batch.for_fold(index), None).await.into_result()
                && !error.is_poison()
            {
                return Err(error);
            }
            // Such a batch may have got in just before.
            rewrite().await?;
            // Which rows the old form reached can no longer be told, so shared rows are all looked at.
            if !fold.keyed_by_stream {
                let audit = self.rebuild(&fold.name, None).await?;
                if audit.unchecked + audit.refused > 0 {
                    let message = format_args!(
                        "rows of `{}` kept changing or cannot be refolded; `rebuild` names them",
                        fold.name
                    );
                    return Err(Error::new(ErrorKind::Contended, message));
                }
            }
        }
        self.erase_jobs(stream).await?;
        self.erase_snapshot(stream).await?;
        self.erase_notes(stream).await
    }

    pub(crate) async fn erase_snapshot(&self, stream: &StreamId) -> Result<()> {
        self.force(&[Write::delete(snapshot_address(stream)?, Expect::Anything)]).await
    }

    /// A note holds a copy of its input, and a reason that may quote it.
    async fn erase_notes(&self, stream: &StreamId) -> Result<()> {
        let key = self.app.layout.key_values(stream, 0).0.to_string();
        for (shelf, partition) in Shelf::all_partitions() {
            let mut range = Range::new(Space::State, partition);
            while let Some(page) = Some(self.next_in(&mut range).await?).filter(|page| !page.is_empty()) {
                for (address, record) in page {
                    let note = Note::read(&address, &record)?;
                    let is_undecodable_event =
                        note.payload.text("json").is_some_and(|json| json.contains(&key));
                    if (note.version.is_some() && note.subject == stream.to_text()) || is_undecodable_event {
                        self.force(&[Note { reason: ERASED.into(), payload: Item::new(), ..note }
                            .put(shelf, self.stamp())?])
                            .await?;
                    }
                }
            }
        }
        Ok(())
    }
}
