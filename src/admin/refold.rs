//! Folds a stream again from the journal.

use std::ops::Range;

use crate::app::Target;
use crate::dead_letter::DeadLetters;
use crate::ledger::checkpoint;
use crate::projection::FoldDef;
use crate::records::{JOURNAL_PAGE, Pause, Records, Stamp, Upstream, format};
use crate::store::{Address, Commit, Expect, Record, Write};
use crate::value::Map;
use crate::{App, Error, ErrorKind, Event, Item, Result, StreamId};

#[derive(Clone, Copy)]
pub(super) struct Refolder<'a> {
    pub app: &'a App,
    pub records: &'a Records,
    pub upstream: &'a Upstream,
}

/// The journal as one fold sees it: the events that it wants, less those that an administrator discarded.
pub(super) struct History<'a> {
    records: &'a Records,
    upstream: &'a Upstream,
    fold: &'a FoldDef,
    pub first_version: u64,
    discarded: Map<StreamId, Vec<u64>>,
}

/// How far to fold a stream.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Through {
    Version(u64),
    TheEnd,
}

/// What came of [`History::rewrite`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rewritten {
    NoRow,
    Unchanged,
    Changed,
}

/// A stream's row as far as it has been refolded. It is kept between attempts, or a long stream would always
/// lose the race.
struct Refolded {
    columns: Item,
    next: u64,
}

/// What an event does to a row's columns, which are empty while there is no row. Its effects are dropped:
/// they were emitted when the event was first taken.
pub(super) fn evolve(fold: &FoldDef, columns: &mut Item, event: &Event) -> Result<()> {
    let step = fold.step(Some(&*columns).filter(|row| !row.is_empty()), event);
    let step =
        step.map_err(|error| error.context(format_args!("{} version {}", event.stream, event.version)))?;
    if let Ok(row) = step.row {
        *columns = row;
    }
    Ok(())
}

impl<'a> Refolder<'a> {
    pub async fn history(self, fold: usize) -> Result<History<'a>> {
        let Self { app, records, upstream } = self;
        let (fold, first_version) = (&app.folds[fold], app.layout.first_version);
        let discarded = DeadLetters(records).discarded_versions(&fold.name).await?;
        Ok(History { records, upstream, fold, first_version, discarded })
    }

    pub async fn state_at(self, name: &str, stream: &StreamId, version: u64) -> Result<Option<Item>> {
        let Target::Fold(index) = self.app.target(name)? else {
            return Err(Error::misuse(format_args!("`{name}` is a view, and only a fold has versions")));
        };
        let (history, fold) = (self.history(index).await?, &self.app.folds[index]);
        let (mut rows, mut last_reached) = (Map::default(), None);
        let take = |event: &Event| {
            let key =
                if fold.keyed_by_stream { fold.row_of_stream(stream)? } else { fold.row_of_event(event)? };
            let Some(key) = key else { return Ok(()) };
            last_reached = Some(key.clone());
            evolve(fold, rows.entry(key).or_default(), event)
        };
        let as_bad_input = |error: Error| match error.kind() {
            ErrorKind::Hole => Error::input(format_args!(
                "the journal does not have `{stream}` whole through version {version}"
            )),
            _ => error,
        };
        history
            .walk(stream, history.first_version, Through::Version(version), take)
            .await
            .map_err(as_bad_input)?;
        Ok(last_reached.and_then(|key| rows.remove(&key)).filter(|row| !row.is_empty()))
    }
}

impl History<'_> {
    pub fn discarded(&self, stream: &StreamId) -> &[u64] {
        self.discarded.get(stream).map_or(&[], Vec::as_slice)
    }

    /// The row that a stream has to itself, under today's `key`.
    pub fn own_row(&self, stream: &StreamId) -> Result<Option<Address>> {
        own_row(self.fold, stream)
    }

    /// Hands over the events from `next` on, and gives the version after them. It is a
    /// [`Hole`](ErrorKind::Hole) if the journal lacks any of them.
    pub async fn walk(
        &self,
        stream: &StreamId,
        mut next: u64,
        through: Through,
        mut take: impl FnMut(&Event) -> Result<()>,
    ) -> Result<u64> {
        let last = if let Through::Version(last) = through { last } else { u64::MAX };
        let end = |next| if through == Through::TheEnd { next } else { last.saturating_add(1) };
        let Some(source) = self.fold.source(stream) else { return Ok(end(next)) };
        self.upstream.journal()?;
        let mut latest = None;
        while next <= last {
            let page = self.upstream.events(stream, next..=last, JOURNAL_PAGE).await?;
            if page.is_empty() {
                break;
            }
            for event in page {
                if !source.latest_only {
                    self.check_none_is_lost(stream, next..event.version)?;
                }
                next = event.version + 1;
                match source.wants(&event) && !self.discarded(stream).contains(&event.version) {
                    true if source.latest_only => latest = Some(event),
                    true => take(&event)?,
                    false => {}
                }
            }
        }
        let unread = self.check_none_is_lost(stream, next..end(next));
        unread.map_err(|error| {
            error.context(format_args!("the checkpoint, {last}, is ahead of the journal"))
        })?;
        latest.iter().try_for_each(take)?;
        Ok(end(next))
    }

    /// The journal lacks these versions, which is only right if they were discarded.
    fn check_none_is_lost(&self, stream: &StreamId, mut lacked: Range<u64>) -> Result<()> {
        match lacked.find(|version| !self.discarded(stream).contains(version)) {
            Some(version) => Err(crate::journal::hole(stream, version)),
            None => Ok(()),
        }
    }

    /// Refolds a stream's own row. `former` is where an older `key` put that row.
    pub async fn rewrite(&self, stream: &StreamId, former: Option<&Address>) -> Result<Rewritten> {
        self.upstream.journal()?;
        let (target, mut refolded) =
            (self.own_row(stream)?, Refolded { columns: Item::new(), next: self.first_version });
        let mut attempts = self.records.env.attempts(format!("the row of `{stream}`"), Pause::Shortest);
        loop {
            let (stamp, mut writes, mut moved, mut row) = (self.records.stamp(), Vec::new(), None, None);
            if let Some(address) = former
                && let Some(old) = self.records.get_one(address).await?
                && checkpoint::stream_of(&old).as_ref() == Some(stream)
            {
                moved = checkpoint::version_on(&old);
                writes.push(Write::delete(address.clone(), Expect::Token(old.token)));
            }
            if let Some(address) = &target {
                row = self.records.get_one(address).await?;
                writes.extend(
                    self.rewrite_row(stream, (address, row.as_deref()), moved, &mut refolded, stamp).await?,
                );
            }
            if self.records.commit(&writes, stamp.token).await? == Commit::Done {
                return Ok(match row {
                    _ if !writes.is_empty() => Rewritten::Changed,
                    Some(_) => Rewritten::Unchanged,
                    None => Rewritten::NoRow,
                });
            }
            attempts.lost().await?;
        }
    }

    /// `moved` is the checkpoint of the stream's former row.
    async fn rewrite_row(
        &self,
        stream: &StreamId,
        (address, row): (&Address, Option<&Record>),
        moved: Option<u64>,
        refolded: &mut Refolded,
        stamp: Stamp,
    ) -> Result<Option<Write>> {
        let through = match (checkpoint::version(self.fold, stream, address, row), moved) {
            (Ok(version), _) => version.max(moved).map(Through::Version),
            (Err(error), _) if error.kind() != ErrorKind::Damaged => return Err(error),
            // A row that has lost its checkpoint can only be brought to the end.
            (Err(_), _) if !self.fold.emits => Some(Through::TheEnd),
            (Err(_), Some(moved)) => Some(Through::Version(moved)),
            // That would swallow the effects of the events that it had not taken, so the live path makes it
            // anew.
            (Err(_), None) => return Ok(Some(Write::delete(address.clone(), Expect::unchanged(row)))),
        };
        let Some(through) = through else { return Ok(None) };
        self.refold(stream, through, refolded).await?;
        let is_right = |row: &Record| {
            row.columns == refolded.columns
                && checkpoint::version_on(row).map(Through::Version) == Some(through)
        };
        if row.is_some_and(is_right) {
            return Ok(None);
        }
        let checkpoint = refolded.next.checked_sub(1).map(|version| (stream, version));
        let record = checkpoint::row(
            self.fold,
            refolded.columns.clone(),
            checkpoint,
            format::history(row, false, stamp),
            stamp,
        );
        Ok(Some(Write::put(address.clone(), Expect::unchanged(row), record)))
    }

    /// It must stop at the stored checkpoint. Later events are left to the live path, or their effects would
    /// be swallowed.
    async fn refold(&self, stream: &StreamId, through: Through, refolded: &mut Refolded) -> Result<()> {
        let first = self.first_version;
        // This is asked after the row was read, so a forget that comes later will renew the row's token.
        let was_erased = refolded.next > first
            && self.upstream.events(stream, first..=first, 1).await?.iter().any(|event| event.is_erased);
        let has_gone_too_far =
            matches!(through, Through::Version(last) if last.saturating_add(1) < refolded.next);
        if was_erased || has_gone_too_far {
            *refolded = Refolded { columns: Item::new(), next: first };
        }
        let Refolded { columns, next } = refolded;
        *next = self.walk(stream, *next, through, |event| evolve(self.fold, columns, event)).await?;
        Ok(())
    }
}

/// `None` for a stream that the fold does not read, or gives no row.
pub(super) fn own_row(fold: &FoldDef, stream: &StreamId) -> Result<Option<Address>> {
    if fold.source(stream).is_none() {
        return Ok(None);
    }
    Ok(fold.row_of_stream(stream)?.map(Address::row))
}
