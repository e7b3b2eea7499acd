//! Folds a stream again from the journal.

use super::Target;
use crate::engine::folds::{PAGE, checkpoint};
use crate::engine::format;
use crate::engine::io::contended;
use crate::engine::notes::{Note, Shelf};
use crate::projection::FoldDef;
use crate::store::{Address, Commit, Expect, Write};
use crate::value::Map;
use crate::{Engine, Error, ErrorKind, Event, Item, Result, StreamId};

/// A fold's view of the journal: the events it wants, less those that an operator discarded.
pub(super) struct History<'a> {
    engine: &'a Engine,
    pub fold: &'a FoldDef,
    discarded: Map<StreamId, Vec<u64>>,
}

/// What an event does to a row's columns, which are empty while there is no row.
pub(super) fn evolve(fold: &FoldDef, columns: &mut Item, event: &Event) -> Result<()> {
    let step = fold.step(Some(&*columns).filter(|row| !row.is_empty()), event);
    let step =
        step.map_err(|error| error.context(format_args!("{} version {}", event.stream, event.version)))?;
    // Its effects are dropped: they were emitted when the event was first taken.
    if let Ok(row) = step.row {
        *columns = row;
    }
    Ok(())
}

impl<'a> History<'a> {
    pub async fn new(engine: &'a Engine, fold: usize) -> Result<Self> {
        let (fold, mut discarded) = (&engine.app.folds[fold], Map::<_, Vec<_>>::default());
        for partition in Shelf::Discarded.partitions() {
            for (address, record) in engine.partition(&partition).await? {
                let note = Note::read(&address, &record)?;
                if let Some(version) = note.version.filter(|_| note.projection == fold.name) {
                    discarded.entry(note.subject.parse()?).or_default().push(version);
                }
            }
        }
        Ok(Self { engine, fold, discarded })
    }

    pub fn discarded(&self, stream: &StreamId) -> &[u64] {
        self.discarded.get(stream).map_or(&[], Vec::as_slice)
    }

    /// Hands over the events from `next` through a version, or to the end, and gives the next version
    /// after them. It is a [`Hole`](ErrorKind::Hole) if the journal lacks any of them.
    pub async fn walk(
        &self,
        stream: &StreamId,
        mut next: u64,
        through: Option<u64>,
        mut take: impl FnMut(&Event) -> Result<()>,
    ) -> Result<u64> {
        let Some(source) = self.fold.source(stream) else {
            return Ok(through.map_or(next, |last| last.saturating_add(1)));
        };
        let (journal, last, mut latest) = (self.engine.journal()?, through.unwrap_or(u64::MAX), None);
        let lost = |version| {
            Error::new(ErrorKind::Hole, format_args!("the journal lacks version {version} of `{stream}`"))
        };
        let first_lost = |from, to| (from..to).find(|version| !self.discarded(stream).contains(version));
        while next <= last {
            let page = self.engine.retry(|| journal.read(stream, next..=last, PAGE)).await?;
            if page.is_empty() {
                break;
            }
            for event in page {
                if let Some(version) = first_lost(next, event.version).filter(|_| !source.latest_only) {
                    return Err(lost(version));
                }
                next = event.version + 1;
                match source.wants(&event) && !self.discarded(stream).contains(&event.version) {
                    true if source.latest_only => latest = Some(event),
                    true => take(&event)?,
                    false => {}
                }
            }
        }
        if let Some(version) = through.and_then(|last| first_lost(next, last.saturating_add(1))) {
            return Err(
                lost(version).context(format_args!("the checkpoint, {last}, is ahead of the journal"))
            );
        }
        latest.iter().try_for_each(take)?;
        Ok(through.map_or(next, |last| last.saturating_add(1)))
    }

    /// Refolds a stream's own row through its stored checkpoint. Later events are left to the live
    /// path. `former` is where an older `key` put the row. Gives whether anything changed,
    /// or `None` if the stream has no row.
    pub async fn rewrite(&self, stream: &StreamId, former: Option<&Address>) -> Result<Option<bool>> {
        let (engine, fold, journal) = (self.engine, self.fold, self.engine.journal()?);
        let target =
            fold.source(stream).map(|_| fold.row_of_stream(stream)).transpose()?.flatten().map(Address::row);
        // What has been folded is kept between attempts, or a long stream would always lose the race.
        let first = engine.app.layout.first_version;
        let (mut columns, mut next) = (Item::new(), first);
        for attempt in engine.attempts() {
            let (stamp, mut writes, mut moved, mut has_row) = (engine.stamp(), Vec::new(), None, false);
            if let Some(address) = former
                && let Some(row) = engine
                    .get_one(address)
                    .await?
                    .filter(|row| checkpoint::stream_of(row).as_ref() == Some(stream))
            {
                moved = row.meta.count("version");
                writes.push(Write::delete(address.clone(), Expect::Token(row.token)));
            }
            if let Some(address) = &target {
                let row = engine.get_one(address).await?;
                has_row = row.is_some();
                // A row that has lost its checkpoint can only be brought to the end.
                let through = match checkpoint::version(fold, stream, address, row.as_deref()) {
                    // That would swallow the effects of events which it had not taken, so the live path makes it anew.
                    Err(error) if error.kind() == ErrorKind::Damaged && fold.emits => {
                        let delete = Write::delete(address.clone(), Expect::unchanged(row.as_deref()));
                        writes.extend(moved.is_none().then_some(delete));
                        moved.map(Some)
                    }
                    Err(error) if error.kind() == ErrorKind::Damaged => Some(None),
                    version => version?.max(moved).map(Some),
                };
                if let Some(through) = through {
                    // Asked after the row was read: a forget that comes later will renew its token.
                    let is_erased = next > first
                        && engine
                            .retry(|| journal.read(stream, first..=first, 1))
                            .await?
                            .iter()
                            .any(|event| event.is_erased);
                    if is_erased || through.is_some_and(|through| through.saturating_add(1) < next) {
                        (columns, next) = (Item::new(), first);
                    }
                    next =
                        self.walk(stream, next, through, |event| evolve(fold, &mut columns, event)).await?;
                    let version = next.checked_sub(1).map(|version| (stream, version));
                    let is_right = row.as_ref().is_some_and(|row| {
                        row.columns == columns && through.is_some() && row.meta.count("version") == through
                    });
                    let record = checkpoint::row(
                        fold,
                        columns.clone(),
                        version,
                        format::history(row.as_deref(), false, stamp),
                        stamp,
                    );
                    writes.extend(
                        (!is_right)
                            .then(|| Write::put(address.clone(), Expect::unchanged(row.as_deref()), record)),
                    );
                }
            }
            if engine.send(&writes, stamp.token).await? == Commit::Done {
                return Ok((has_row || !writes.is_empty()).then_some(!writes.is_empty()));
            }
            engine.pause(attempt.min(3)).await;
        }
        Err(contended(&format!("the row of `{stream}`")))
    }
}

impl Engine {
    /// A stream's row as it was after a version, folded from the journal. Nothing is written.
    ///
    /// For a fold that is keyed by event, it is the row that the stream's last event reached, as this
    /// stream alone would have made it.
    pub async fn state_at(&self, name: &str, stream: &StreamId, version: u64) -> Result<Option<Item>> {
        let Target::Fold(index) = self.target(name)? else {
            return Err(Error::misuse(format_args!("`{name}` is a view, and only a fold has versions")));
        };
        let (history, mut rows, mut last) = (History::new(self, index).await?, Map::default(), None);
        let fold = history.fold;
        let take = |event: &Event| {
            let key =
                if fold.keyed_by_stream { fold.row_of_stream(stream)? } else { fold.row_of_event(event)? };
            key.map_or(Ok(()), |key| evolve(fold, rows.entry(last.insert(key).clone()).or_default(), event))
        };
        let unreached = |error: Error| match error.kind() {
            ErrorKind::Hole => Error::input(format_args!(
                "the journal does not have `{stream}` whole through version {version}"
            )),
            _ => error,
        };
        history.walk(stream, self.app.layout.first_version, Some(version), take).await.map_err(unreached)?;
        Ok(last.and_then(|key| rows.remove(&key)).filter(|row| !row.is_empty()))
    }
}
