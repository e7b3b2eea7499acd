//! Erases what one stream's events say, in the journal and in all that was made from them.

use std::collections::BTreeSet;

use super::audit::Auditor;
use super::forget_state::{erase_state, has_state};
use super::refold::Refolder;
use crate::dead_letter::{About, DeadLetter, Kind, StoredLetter};
use crate::ledger::snapshot_address;
use crate::outbox::{JobQueue, Sequence};
use crate::projection::FoldDef;
use crate::records::{JOURNAL_PAGE, Records, Upstream};
use crate::registry::Registry;
use crate::stage::{Batch, FailurePolicy, Pipeline};
use crate::store::{Address, Write};
use crate::{App, Error, ErrorKind, Event, Result, StreamId};

pub(crate) fn out_of_reach(projection: &str) -> Error {
    let cure = "use one that does, or drop it";
    Error::misuse(format_args!(
        "`{projection}` would keep the data, since this program does not have it; {cure}"
    ))
}

/// A stream that has been rewritten in the journal.
#[derive(Default)]
pub(crate) struct Erased {
    /// As they now are. A state-stored aggregate has none.
    pub events: Vec<Event>,
    /// The shared rows that they reach, in either form, each with its fold.
    rows: BTreeSet<(usize, Address)>,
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
    /// Rewrites the stream in the journal.
    pub async fn erase_events(self, stream: &StreamId) -> Result<Erased> {
        if has_state(self.records, stream).await?
            && (self.upstream.journal.is_none() || self.upstream.last_version(stream).await?.is_none())
        {
            return Ok(Erased::default());
        }
        let (catalog, is_lacked) =
            (self.registry.catalog().await?, |name: &str| self.app.names().all(|known| known != name));
        if let Some((name, _)) = catalog.live().find(|(name, entry)| !entry.is_view() && is_lacked(name)) {
            return Err(out_of_reach(name));
        }
        let (journal, mut erased) = (self.upstream.journal()?, Erased::default());
        // Nothing is written before all that the journal has is known to fit. Events may come meanwhile.
        while let new @ [_, ..] = self.erase_the_rest(stream, &mut erased).await? {
            for page in new.chunks(JOURNAL_PAGE) {
                self.records.env.retry(|| journal.rewrite(page)).await?;
            }
        }
        if erased.events.is_empty() {
            return Err(Error::misuse(format_args!("the journal has no stream `{stream}`")));
        }
        Ok(erased)
    }

    /// Adds the erased form of each event that follows those at hand, and gives the new ones. It writes nothing.
    async fn erase_the_rest<'e>(self, stream: &StreamId, erased: &'e mut Erased) -> Result<&'e [Event]> {
        let known = erased.events.len();
        loop {
            let next = erased.events.last().map_or(0, |last| last.version + 1);
            let old = self.upstream.events(stream, next..=u64::MAX, JOURNAL_PAGE).await?;
            if old.is_empty() {
                return Ok(&erased.events[known..]);
            }
            let new = old.iter().map(|event| self.erased(event)).collect::<Result<Vec<_>>>()?;
            erased.rows.extend([&old, &new].into_iter().flat_map(|events| self.shared_rows_of(events)));
            erased.events.extend(new);
        }
    }

    /// It must fit whatever can read the event now. Otherwise that would halt at it for good, with the data gone.
    fn erased(self, event: &Event) -> Result<Event> {
        let erased = self.app.erased(event)?;
        let of_folds = self.app.folds.iter().map(|fold| {
            fold.check_can_take_instead(event, &erased).map_err(|error| error.context(&fold.name))
        });
        let of_aggregates =
            self.app.check_aggregates_read(event).map(|()| self.app.check_aggregates_read(&erased));
        match of_folds.chain(of_aggregates).find_map(Result::err) {
            Some(error) => Err(Error::misuse(format_args!(
                "version {} of `{}` could no longer be read once it is erased; mend `App::erase`. {error}",
                event.version, event.stream
            ))),
            None => Ok(erased),
        }
    }

    fn shared_rows_of(self, events: &[Event]) -> Vec<(usize, Address)> {
        let mut rows = Vec::new();
        for (index, fold) in self.app.folds.iter().enumerate().filter(|(_, fold)| !fold.keyed_by_stream) {
            let wanted = events.iter().filter(|event| fold.reads(event));
            rows.extend(
                wanted.filter_map(|event| Some((index, Address::row(fold.row_of_event(event).ok()??)))),
            );
        }
        rows
    }

    /// Removes the old form from the store: from rows, jobs, the snapshot and dead letters.
    pub async fn erase_traces(self, stream: &StreamId, erased: &Erased) -> Result<()> {
        erase_state(self.records, stream).await?;
        if erased.events.is_empty() {
            return Ok(());
        }
        for fold in 0..self.app.folds.len() {
            if self.app.folds[fold].source(stream).is_some() {
                let rows = erased.rows.iter().filter(|(of, _)| *of == fold).map(|(_, row)| row.clone());
                self.refold(fold, stream, &rows.collect::<Vec<_>>()).await?;
            }
        }
        let name = Some(stream.to_text());
        JobQueue(self.records).remove(|job| job.stream == name).await?;
        self.records.overwrite(&[Write::set(snapshot_address(stream)?, None)]).await?;
        self.erase_dead_letters(stream).await
    }

    /// A batch that still holds the old form may be under way. So the fold is first brought to the end of the
    /// stream, past which that batch can only be a duplicate, and is refolded after that.
    async fn refold(self, index: usize, stream: &StreamId, shared_rows: &[Address]) -> Result<()> {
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
        self.wait_for_commits(fold, stream, shared_rows).await?;
        if fold.keyed_by_stream {
            return history.rewrite(stream, None).await.map(drop);
        }
        if !fold.has_rows {
            return Ok(());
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

    /// A checkpoint may have landed before the rows and the jobs of its commit. Those would then be missed,
    /// and land with the old form in them.
    async fn wait_for_commits(
        self,
        fold: &FoldDef,
        stream: &StreamId,
        shared_rows: &[Address],
    ) -> Result<()> {
        self.records.wait_for_commits(shared_rows).await?;
        let of_rows = shared_rows.iter().map(|row| Sequence::of_row(&fold.name, row));
        let sequences = of_rows.chain([Sequence::of_stream(&fold.name, stream)]).filter(|_| fold.emits);
        JobQueue(self.records).wait_for_batches_of(Vec::from_iter(sequences)).await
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
