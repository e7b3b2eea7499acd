//! A fold under audit: its journal against its checkpoints, and the events taken against the rows.

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::barrier::Barrier;
use super::damaged_entries::EntryCleaner;
use super::evidence::{Evidence, Input, Locator, Payload, RowFact, RowName, Suspect};
use super::subject::{Expectation, FoundRow, Mode, Refused, Subject, refusal, refusals};
use crate::admin::refold::{History, Refolder, Through, evolve, own_row};
use crate::ledger::checkpoint;
use crate::projection::FoldDef;
use crate::records::{Cursor, Records, Stamp, Upstream, budget, format};
use crate::spool::{Groups, Packed, Spool};
use crate::stage::{Batch, FailurePolicy, Pipeline};
use crate::store::{Address, Record, Space};
use crate::value::stable_hash;
use crate::{Error, ErrorKind, Event, Item, Result, StreamId, Text};

const STREAMS_AT_ONCE: usize = 32;

pub(super) struct FoldAudit<'a> {
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub refolder: Refolder<'a>,
    pub pipeline: Pipeline<'a>,
    pub cleaner: EntryCleaner<'a>,
    pub index: usize,
    pub fold: &'a FoldDef,
    pub mode: Mode,
    /// The one stream whose rows are to be looked at, unless all are.
    pub picked: Option<&'a StreamId>,
}

/// One thing that a round learns of a stream, with the stream itself if that can be told.
#[derive(Serialize, Deserialize)]
struct StreamFact(Option<Text>, Fact);

#[derive(Serialize, Deserialize)]
enum Fact {
    Suspect(Suspect),
    IsInJournal,
    Checkpoint(u64),
    EntryIsDamaged,
    /// A row has its checkpoint, at a key that the fold no longer gives it.
    FormerRow(RowName, u64),
}

/// All that is known of a stream before its events are read.
#[derive(Default)]
struct KnownStream {
    /// That of its ledger entry, whether or not it has one.
    name: Text,
    id: Option<StreamId>,
    suspect: Option<Suspect>,
    checkpoint: Option<u64>,
    entry_is_damaged: bool,
    former_row: Option<(RowName, u64)>,
}

impl KnownStream {
    fn read(name: Text, facts: &mut Groups<StreamFact>) -> Result<Self> {
        let mut known = Self { name, ..Self::default() };
        while let Some(StreamFact(id, fact)) = facts.next_item()? {
            known.id = known.id.or(id.and_then(|id| id.parse().ok()));
            match fact {
                Fact::Suspect(suspect) => drop(known.suspect.get_or_insert(suspect)),
                Fact::IsInJournal => {}
                Fact::Checkpoint(version) => known.checkpoint = Some(version),
                Fact::EntryIsDamaged => known.entry_is_damaged = true,
                Fact::FormerRow(row, version) => known.former_row = Some((row, version)),
            }
        }
        Ok(known)
    }

    fn locator(&self, former_row: Option<RowName>) -> Locator {
        self.id.as_ref().map_or(Locator::Unknown, |id| Locator::Stream { id: id.to_text(), former_row })
    }
}

fn add_fact(facts: &Spool<StreamFact>, stream: &StreamId, fact: Fact) -> Result<()> {
    facts.push(&checkpoint::entry_address(stream)?.pk, &StreamFact(Some(stream.to_text()), fact))
}

impl FoldAudit<'_> {
    /// Takes the checkpoint from a row that keeps one.
    fn see_row(&self, address: &Address, row: &Record, facts: &Spool<StreamFact>) -> Result<()> {
        let Some(stream) = checkpoint::stream_of(row).filter(|_| self.fold.keyed_by_stream) else {
            return Ok(());
        };
        let Ok(Some(version)) = checkpoint::version(self.fold, &stream, address, Some(row)) else {
            return Ok(());
        };
        let is_at_its_key = own_row(self.fold, &stream)?.as_ref() == Some(address);
        add_fact(
            facts,
            &stream,
            if is_at_its_key {
                Fact::Checkpoint(version)
            } else {
                Fact::FormerRow(RowName::of(address), version)
            },
        )
    }

    async fn list_entries(&self, facts: &Spool<StreamFact>) -> Result<()> {
        let mut entries = self.records.list(Space::State, checkpoint::STREAMS);
        while let Some(page) = entries.next_within_budget().await? {
            for (address, entry) in page {
                let fact = match checkpoint::entry_slots(&address, &entry)
                    .map(|slots| slots.count(&self.fold.name))
                {
                    Ok(None) => continue,
                    Ok(Some(version)) => Fact::Checkpoint(version),
                    Err(error) if error.kind() == ErrorKind::Damaged => Fact::EntryIsDamaged,
                    Err(error) => return Err(error),
                };
                facts.push(
                    &address.pk,
                    &StreamFact(checkpoint::stream_of(&entry).map(|id| id.to_text()), fact),
                )?;
            }
        }
        Ok(())
    }

    async fn list_streams(&self, facts: &Spool<StreamFact>) -> Result<()> {
        let mut cursor = Cursor::Start;
        while let Some(page) = self.upstream.streams(&mut cursor).await? {
            for stream in page.iter().filter(|stream| self.fold.source(stream).is_some()) {
                add_fact(facts, stream, Fact::IsInJournal)?;
            }
        }
        Ok(())
    }

    /// For one stream that has a row to itself, nothing needs listing.
    async fn gather_own_row(
        &self,
        stream: &StreamId,
        facts: Spool<StreamFact>,
        evidence: &Evidence,
    ) -> Result<()> {
        add_fact(&facts, stream, Fact::IsInJournal)?;
        if let Some(address) = own_row(self.fold, stream)?
            && let Some(row) = self.records.get_one(&address).await?
        {
            self.see_row(&address, &row, &facts)?;
            evidence.add(&address, &RowFact::Row((&*row).into()))?;
        }
        let (history, mut facts) = (self.refolder.history(self.index).await?, facts.into_groups()?);
        while let Some(name) = facts.next_group()? {
            self.compare(&history, KnownStream::read(name, &mut facts)?, evidence).await?;
        }
        Ok(())
    }

    /// Sets a stream beside its checkpoint, and gives its events to their rows.
    async fn compare(&self, history: &History<'_>, known: KnownStream, evidence: &Evidence) -> Result<()> {
        let name = &known.name;
        match self.mode {
            _ if !known.entry_is_damaged => {}
            Mode::Rebuild => evidence.source_is_lost(
                name,
                Error::damaged(format_args!("`{name}` is damaged; run `rowfold repair` first")),
            ),
            _ => evidence.entry_is_damaged(name, known.locator(None))?,
        }
        let Some(stream) = &known.id else { return Ok(()) };
        let own_row = if self.fold.keyed_by_stream { history.own_row(stream)? } else { None };
        let blank = Input {
            owner: self.fold.keyed_by_stream.then(|| (name.clone(), known.locator(None))),
            is_picked: self.picked == Some(stream),
            ..Input::default()
        };
        if let Some((row, version)) = &known.former_row {
            let refusal = refusal(
                history.walk(stream, history.first_version, Through::Version(*version), |_| Ok(())).await,
            )?;
            let owner = Some((name.clone(), known.locator(Some(row.clone()))));
            evidence.add_input(&row.address()?, Input { owner, refusal, ..blank.clone() })?;
        }
        if self.fold.keyed_by_stream && own_row.is_none() {
            return Ok(());
        }

        let add = |event: &Event, in_ledger: bool| {
            let row = if self.fold.keyed_by_stream {
                own_row.clone()
            } else {
                self.fold.row_of_event(event)?.map(Address::row)
            };
            let (payload, signature) = (
                Payload::Event(Packed(event.to_item())),
                stable_hash(format!("{name} {} {in_ledger}", event.version).as_bytes()),
            );
            row.map_or(Ok(()), |row| {
                evidence.add_input(
                    &row,
                    Input { payload, in_ledger, in_source: true, signature, ..blank.clone() },
                )
            })
        };
        let mut lags = false;
        match (self.walk(history, stream, known.checkpoint, add, &mut lags).await, &own_row) {
            (walked, Some(row)) => evidence.add_input(row, Input { refusal: refusal(walked)?, ..blank })?,
            (Err(error), None) if error.is_poison() => evidence.source_is_lost(name, error),
            (walked, None) => walked?,
        }
        if lags && (evidence.is_full || known.suspect.is_some()) {
            let signature = known.checkpoint.map_or(0, |version| version.saturating_add(1));
            evidence.source_lags(name, known.locator(None), signature, known.suspect.as_ref())?;
        }
        Ok(())
    }

    /// Hands each event to `add`, with whether the checkpoint has passed it. Sets `lags` if any is beyond
    /// that.
    async fn walk(
        &self,
        history: &History<'_>,
        stream: &StreamId,
        checkpoint: Option<u64>,
        add: impl Fn(&Event, bool) -> Result<()>,
        lags: &mut bool,
    ) -> Result<()> {
        let mut next = history.first_version;
        if let Some(version) = checkpoint {
            next = history.walk(stream, next, Through::Version(version), |event| add(event, true)).await?;
        }
        if matches!(self.mode, Mode::Rebuild) || self.picked.is_some_and(|picked| picked != stream) {
            return Ok(());
        }
        let add_untaken = |event: &Event| {
            *lags = true;
            // An event that the fold fails on has not been taken, so it is only lag.
            add(event, false)
                .or_else(|error| if error.kind() == ErrorKind::Poison { Ok(()) } else { Err(error) })
        };
        history.walk(stream, next, Through::TheEnd, add_untaken).await.map(drop)
    }

    /// `is_claimed` says whether a stream has this row as its own.
    fn has_sound_bookkeeping(&self, address: &Address, row: &Record, is_claimed: bool) -> Result<bool> {
        match checkpoint::check_row(self.fold, address, row) {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(false),
            Err(error) => Err(error),
            Ok(()) => Ok(!self.fold.keyed_by_stream || (is_claimed && checkpoint::version_on(row).is_some())),
        }
    }

    /// Refolds the row that a stream has to itself. Gives the reason if it cannot.
    async fn rewrite(
        &self,
        history: &History<'_>,
        stream: &StreamId,
        former_row: Option<&Address>,
    ) -> Result<Option<String>> {
        if self.fold.keyed_by_stream { refusal(history.rewrite(stream, former_row).await) } else { Ok(None) }
    }
}

impl Subject for FoldAudit<'_> {
    fn rows_hold_checkpoints(&self) -> bool {
        self.fold.keyed_by_stream
    }

    async fn gather(&self, suspects: Spool<Suspect>, evidence: &Evidence) -> Result<()> {
        let facts = suspects.map(|suspect| {
            let id = if let Locator::Stream { id, .. } = &suspect.locator { Some(id.clone()) } else { None };
            StreamFact(id, Fact::Suspect(suspect))
        })?;
        if let Some(stream) = self.picked.filter(|_| self.fold.keyed_by_stream) {
            return self.gather_own_row(stream, facts, evidence).await;
        }
        evidence
            .list(self.records, Space::Rows, &self.fold.name, |address, row| {
                self.see_row(address, row, &facts).map(|()| true)
            })
            .await?;
        if !self.fold.keyed_by_stream {
            self.list_entries(&facts).await?;
        }
        // Any stream may feed a shared row, so a fold with such rows reads them all in every round.
        let takes_all = evidence.is_full || !self.fold.keyed_by_stream;
        if takes_all {
            self.list_streams(&facts).await?;
        }
        let history = self.refolder.history(self.index).await?;
        let (mut facts, mut comparisons) = (facts.into_groups()?, Vec::new());
        while let Some(name) = facts.next_group()? {
            let known = KnownStream::read(name, &mut facts)?;
            if takes_all || known.suspect.is_some() {
                comparisons.push(self.compare(&history, known, evidence));
            }
            if comparisons.len() == STREAMS_AT_ONCE {
                try_join_all(std::mem::take(&mut comparisons)).await?;
                budget::wait().await;
            }
        }
        try_join_all(comparisons).await.map(drop)
    }

    async fn wait_for_commits(&self) -> Result<()> {
        if self.fold.keyed_by_stream {
            return Ok(());
        }
        let (barrier, mut cursor) = (Barrier::default(), Cursor::Start);
        while let Some(page) = self.upstream.streams(&mut cursor).await? {
            for stream in page.iter().filter(|stream| self.fold.source(stream).is_some()) {
                barrier.add(&checkpoint::entry_address(stream)?.pk)?;
            }
        }
        barrier.wait(self.records, checkpoint::STREAMS).await
    }

    fn expect(
        &self,
        found: &FoundRow,
        inputs: &mut dyn Iterator<Item = Input>,
        stamp: Stamp,
    ) -> Result<Expectation> {
        let (mut by_ledger, mut by_source, mut is_stuck, mut is_claimed) =
            (Item::new(), Item::new(), false, false);
        for input in inputs {
            is_claimed |= matches!(input.owner, Some((_, Locator::Stream { former_row: None, .. })));
            let Payload::Event(Packed(event)) = &input.payload else { continue };
            let Some(event) = Event::from_item(event) else { continue };
            if input.in_ledger {
                evolve(self.fold, &mut by_ledger, &event)?;
            }
            // The live path would halt at an event that fails, so nothing after it counts.
            is_stuck = is_stuck || evolve(self.fold, &mut by_source, &event).is_err();
        }
        let matches_ledger = match &found.record {
            Some(row) => {
                self.has_sound_bookkeeping(&found.address, row, is_claimed)? && row.columns == by_ledger
            }
            None => by_ledger.is_empty(),
        };
        let history = format::history(found.record.as_ref(), false, stamp);
        let by_ledger =
            (!by_ledger.is_empty()).then(|| checkpoint::row(self.fold, by_ledger, None, history, stamp));
        Ok(Expectation { matches_ledger, by_ledger, by_source, ..Expectation::default() })
    }

    async fn repair_sources(&self, sources: Vec<(Text, Locator)>) -> Result<Vec<Refused>> {
        if !self.fold.keyed_by_stream {
            let is_damaged = |address: &Address, entry: &Record| {
                checkpoint::entry_slots(address, entry).is_err_and(|error| error.is_poison())
            };
            self.cleaner.clear(&sources, None, is_damaged).await?;
        }
        let (history, mut streams) = (self.refolder.history(self.index).await?, Vec::new());
        for (_, locator) in sources {
            if let Locator::Stream { id, former_row } = locator {
                streams.push((id.parse::<StreamId>()?, former_row.map(|row| row.address()).transpose()?));
            }
        }
        let (mut refused, mut batch) = (Vec::new(), Batch::default().with_policy(FailurePolicy::ReportOnly));
        for chunk in streams.chunks(STREAMS_AT_ONCE) {
            let mut rewrites = Vec::new();
            for (stream, former_row) in chunk {
                rewrites.push(self.rewrite(&history, stream, former_row.as_ref()));
            }
            for ((stream, _), refusal) in chunk.iter().zip(try_join_all(rewrites).await?) {
                match (refusal, self.mode) {
                    (Some(reason), _) => refused.push(Refused { source: stream.to_text(), reason }),
                    (None, Mode::Repair) => batch.catch_up(stream.clone(), history.discarded(stream)),
                    (None, _) => {}
                }
            }
        }
        refused.extend(refusals(&self.pipeline.apply(batch.for_folds(&[self.index]), None).await)?);
        Ok(refused)
    }
}
