//! Erases what one stream's events say, in the journal and in all that was made from them.

use super::audit::Auditor;
use super::refold::Refolder;
use crate::dead_letter::{About, DeadLetter, Kind, StoredLetter};
use crate::outbox::JobQueue;
use crate::records::{JOURNAL_PAGE, Records, Upstream};
use crate::registry::Registry;
use crate::stage::{Batch, FailurePolicy, Pipeline};
use crate::store::{Address, Write};
use crate::value::encode_parts;
use crate::{App, Error, ErrorKind, Event, Result, StreamId};

pub(crate) fn out_of_reach(projection: &str) -> Error {
    let cure = "use one that does, or drop it";
    Error::misuse(format_args!(
        "`{projection}` would keep the data, since this program does not have it; {cure}"
    ))
}

/// Where an aggregate keeps the snapshot of a stream.
pub(crate) fn snapshot_address(stream: &StreamId) -> Result<Address> {
    Ok(Address::state(encode_parts("snapshot", [&stream.kind().into(), &stream.id().into()])?, "#"))
}

#[derive(Clone, Copy)]
pub(crate) struct Eraser<'a> {
    pub(super) app: &'a App,
    pub(super) records: &'a Records,
    pub(super) upstream: &'a Upstream,
    pub(super) registry: &'a Registry,
    pub(super) pipeline: Pipeline<'a>,
    pub(super) refolder: Refolder<'a>,
    pub(super) auditor: Auditor<'a>,
}

impl Eraser<'_> {
    /// Rewrites the stream in the journal, and gives its events as they now are.
    pub async fn erase_events(self, stream: &StreamId) -> Result<Vec<Event>> {
        let (catalog, is_lacked) =
            (self.registry.catalog().await?, |name: &str| self.app.names().all(|known| known != name));
        if let Some((name, _)) = catalog.live().find(|(name, entry)| !entry.is_view() && is_lacked(name)) {
            return Err(out_of_reach(name));
        }
        let (journal, mut erased) = (self.upstream.journal()?, Vec::<Event>::new());
        loop {
            let next = erased.last().map_or(0, |last| last.version + 1);
            let page = self.upstream.events(stream, next..=u64::MAX, JOURNAL_PAGE).await?;
            if page.is_empty() {
                break;
            }
            let page = page.iter().map(|event| self.app.erased(event)).collect::<Result<Vec<_>>>()?;
            self.records.env.retry(|| journal.rewrite(&page)).await?;
            erased.extend(page);
        }
        if erased.is_empty() {
            return Err(Error::misuse(format_args!("the journal has no stream `{stream}`")));
        }
        Ok(erased)
    }

    /// Removes the old form from the store: from rows, jobs, the snapshot and dead letters.
    pub async fn erase_traces(self, stream: &StreamId) -> Result<()> {
        for fold in 0..self.app.folds.len() {
            if self.app.folds[fold].source(stream).is_some() {
                self.refold(fold, stream).await?;
            }
        }
        let name = Some(stream.to_text());
        JobQueue(self.records).remove(|job| job.stream == name).await?;
        self.records.overwrite(&[Write::set(snapshot_address(stream)?, None)]).await?;
        self.erase_dead_letters(stream).await
    }

    /// A batch that still holds the old form may be under way. So the fold is first brought to the end of the
    /// stream, past which that batch can only be a duplicate, and is refolded after that.
    async fn refold(self, index: usize, stream: &StreamId) -> Result<()> {
        let (fold, history) = (&self.app.folds[index], self.refolder.history(index).await?);
        if fold.keyed_by_stream {
            // A row that was made from the old form may not take the erased events that it lacks.
            history.rewrite(stream, None).await?;
        }
        let mut batch = Batch::default().with_policy(FailurePolicy::ReportOnly);
        batch.catch_up(stream.clone(), history.discarded(stream));
        if let Err(error) = self.pipeline.apply(batch.for_folds(&[index]), None).await.into_result()
            && !error.is_poison()
        {
            return Err(error);
        }
        if fold.keyed_by_stream {
            return history.rewrite(stream, None).await.map(drop);
        }
        // Which rows the old form reached can no longer be told, so all are looked at.
        let audit = self.auditor.rebuild(&fold.name, None).await?;
        if audit.unchecked + audit.refused > 0 {
            let message = format_args!(
                "rows of `{}` kept changing or cannot be refolded; `rebuild` names them",
                fold.name
            );
            return Err(Error::new(ErrorKind::Contended, message));
        }
        Ok(())
    }

    async fn erase_dead_letters(self, stream: &StreamId) -> Result<()> {
        let partition_key = self.app.layout.key_values(stream, 0).0.to_string();
        let is_about_it = |letter: &DeadLetter| match letter.about() {
            About::Event { .. } => letter.subject == stream.to_text(),
            About::UndecodableRecord => letter.json().is_some_and(|json| json.contains(&partition_key)),
            About::Item => false,
        };
        for (kind, partition) in Kind::all_partitions() {
            let mut pages = self.records.partition(partition);
            while let Some(page) = pages.next().await? {
                for StoredLetter { letter, .. } in StoredLetter::read_all(page)? {
                    if is_about_it(&letter) {
                        self.records.overwrite(&[letter.erased().write(kind, self.records.stamp())?]).await?;
                    }
                }
            }
        }
        Ok(())
    }
}
