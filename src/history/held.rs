//! Input that was halted, parked, rejected or discarded: listing it, and the two ways on.

use std::sync::Arc;

use jiff::Timestamp;

use super::Target;
use super::refold::History;
use crate::engine::batch::Batch;
use crate::engine::folds::checkpoint;
use crate::engine::notes::{Holding, Note, Shelf};
use crate::engine::registry::{Catalog, Flaw};
use crate::engine::views::{Entry, Origin};
use crate::feed::Order;
use crate::store::{Address, Expect, Range, Record, Space, Write};
use crate::{Engine, Error, Input, Report, Result, StreamId};

/// An input that was not simply applied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Held {
    /// What became of it.
    pub state: HeldState,
    /// `None` for a record that could not be decoded.
    pub projection: Option<String>,
    /// The stream, the item's key attributes as JSON, or a name for an undecodable record.
    pub key: String,
    /// The version, for an event.
    pub version: Option<u64>,
    /// The record's sequence number.
    pub sequence: Option<String>,
    /// The error, or the projection's reason.
    pub reason: String,
    /// When the record was made. A DynamoDB stream drops it 24 hours later.
    pub made: Option<Timestamp>,
    /// For a late item: its time, and the boundary that it fell behind.
    pub late: Option<(Timestamp, Timestamp)>,
}

/// What became of a [`Held`] input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum HeldState {
    /// It fails, and its shard waits.
    Halted,
    /// It failed, and is stored until it is redriven or discarded.
    Parked,
    /// The projection declined it.
    Rejected,
    /// An operator said to skip it.
    Discarded,
    /// It was applied, but its time was behind the view's watermark by more than is allowed.
    Late,
}

/// The result of a [`redrive`](Engine::redrive).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct Redriven {
    /// How many halted or parked inputs are now applied.
    pub cleared: u64,
    /// How many still fail.
    pub remaining: u64,
    /// The first few errors.
    pub errors: Vec<String>,
}

/// A note as it is stored.
struct Filed {
    address: Address,
    record: Arc<Record>,
    note: Note,
}

impl Filed {
    fn removal(&self) -> Write {
        Write::delete(self.address.clone(), Expect::Token(self.record.token))
    }
}

/// The record that says whether a held input has been applied since.
fn proof_of(note: &Note) -> Result<Address> {
    Ok(match (&note.checkpoint, note.version) {
        (Some((pk, sk)), _) => Address::new(Space::Rows, pk, sk),
        (None, Some(_)) => checkpoint::entry_address(&note.subject.parse()?)?,
        (None, None) => Address::state(&note.subject, "#"),
    })
}

/// The last version that a note's fold has taken from its stream.
fn version_taken(note: &Note, address: &Address, proof: &Record) -> Option<u64> {
    match note.checkpoint {
        Some(_) => proof.meta.count("version").filter(|_| proof.meta.text("stream") == Some(&note.subject)),
        None => checkpoint::entry_slots(address, proof).ok()?.count(&note.projection),
    }
}

fn is_overcome(note: &Note, address: &Address, proof: Option<&Record>, catalog: &Catalog) -> bool {
    let Some(proof) = proof else { return false };
    if note.version.is_some() {
        return version_taken(note, address, proof) >= note.version;
    }
    let (Ok(entry), Some(view)) = (Entry::read(address, proof), catalog.projections.get(&note.projection))
    else {
        return false;
    };
    let is_past = note
        .position()
        .is_some_and(|position| matches!(position.against(&entry.position), Order::Older | Order::Same));
    is_past && entry.slot(view.generation).is_some_and(|slot| slot.is_current)
}

impl Engine {
    async fn next_notes(&self, range: &mut Range) -> Result<Vec<Filed>> {
        let file = |(address, record): (Address, Arc<Record>)| {
            Ok(Filed { note: Note::read(&address, &record)?, address, record })
        };
        self.next_in(range).await?.into_iter().map(file).collect()
    }

    /// Splits held notes into those that still stand and those that have been overcome.
    async fn sift_notes(&self, notes: Vec<Filed>, catalog: &Catalog) -> Result<(Vec<Filed>, Vec<Filed>)> {
        let proofs = notes.iter().map(|filed| proof_of(&filed.note)).collect::<Result<Vec<_>>>()?;
        let distinct: Vec<_> =
            proofs.iter().cloned().collect::<indexmap::IndexSet<_>>().into_iter().collect();
        let records: crate::value::Map<_, _> = distinct.iter().zip(self.get(&distinct).await?).collect();
        let mut proofs =
            proofs.iter().map(|address| (address, records.get(address).and_then(Option::as_deref)));
        Ok(notes.into_iter().partition(|filed| {
            proofs.next().is_some_and(|(address, proof)| !is_overcome(&filed.note, address, proof, catalog))
        }))
    }

    /// Hands over each held input, in no order. The app need not have its projection.
    pub async fn each_held(&self, mut take: impl FnMut(Held)) -> Result<()> {
        let catalog = self.catalog().await?;
        for (shelf, partition) in Shelf::all_partitions() {
            let mut range = Range::new(Space::State, partition);
            while let Some(notes) = Some(self.next_notes(&mut range).await?).filter(|notes| !notes.is_empty())
            {
                let notes =
                    if shelf == Shelf::Held { self.sift_notes(notes, &catalog).await?.0 } else { notes };
                for Filed {
                    note: Note { projection, key, version, sequence, reason, made, is_parked, late, .. },
                    ..
                } in notes
                {
                    let state = match shelf {
                        Shelf::Held if is_parked => HeldState::Parked,
                        Shelf::Held => HeldState::Halted,
                        Shelf::Rejected => HeldState::Rejected,
                        Shelf::Discarded => HeldState::Discarded,
                        Shelf::Late => HeldState::Late,
                    };
                    let (projection, made) = (
                        Some(projection).filter(|name| !name.is_empty()),
                        made.and_then(|at| Timestamp::from_microsecond(at).ok()),
                    );
                    let late = late.and_then(|(time, boundary)| {
                        crate::time::at(time).ok().zip(crate::time::at(boundary).ok())
                    });
                    take(Held { state, projection, key, version, sequence, reason, made, late });
                }
            }
        }
        Ok(())
    }

    /// Applies what is halted or parked again, for one projection or all.
    ///
    /// It is read anew from the journal or the table, since the fix may have been made there.
    /// Failing that, the stored copy is used.
    pub async fn redrive(&self, name: Option<&str>) -> Result<Redriven> {
        let target = name.map(|name| self.target(name)).transpose()?;
        let (catalog, mut redriven) = (self.catalog().await?, Redriven::default());
        let generations = self.adopt(&catalog);
        for partition in Shelf::Held.partitions() {
            let mut range = Range::new(Space::State, partition);
            while let Some(mut open) =
                Some(self.next_notes(&mut range).await?).filter(|notes| !notes.is_empty())
            {
                open.retain(|filed| name.is_none_or(|name| filed.note.projection == name));
                let mut errors = Vec::new();
                for from_copy in [false, true] {
                    let mut cleared = Vec::new();
                    for notes in open.chunk_by(|a, b| a.note.projection == b.note.projection) {
                        errors.extend(self.apply_notes(notes, from_copy, &mut cleared).await?);
                    }
                    let (standing, overcome) = self.sift_notes(open, &catalog).await?;
                    cleared.extend(overcome.iter().map(Filed::removal));
                    open = standing
                        .into_iter()
                        .filter(|filed| cleared.iter().all(|write| write.address != filed.address))
                        .collect();
                    redriven.cleared += cleared.len() as u64;
                    self.send_each(cleared, self.stamp().token).await?;
                }
                redriven.remaining += open.len() as u64;
                errors.retain(|error| !open.is_empty() && !redriven.errors.contains(error));
                errors.dedup();
                redriven
                    .errors
                    .extend(errors.into_iter().take(20_usize.saturating_sub(redriven.errors.len())));
            }
        }
        // A stored copy reaches every view of its table.
        let is_reached = |view| match target {
            Some(Target::View(named)) => self.router.table_of(named) == self.router.table_of(view),
            Some(Target::Fold(_)) => false,
            None => true,
        };
        for (view, generation) in generations.into_iter().enumerate() {
            if generation > 0 && is_reached(view) {
                Box::pin(self.expire(view, generation)).await?;
            }
        }
        Ok(redriven)
    }

    /// Applies one projection's notes, and gives the errors. A record that once could not be decoded
    /// has no checkpoint to show that it is through, so its removal goes into `cleared`.
    async fn apply_notes(
        &self,
        notes: &[Filed],
        from_copy: bool,
        cleared: &mut Vec<Write>,
    ) -> Result<Vec<String>> {
        let name = notes.first().map_or("", |filed| &filed.note.projection);
        let (mut routing, mut batch, mut errors) = (self.router.start(), Batch::default(), Vec::new());
        match self.target(name) {
            _ if name.is_empty() => {
                for filed in notes.iter().filter(|_| from_copy) {
                    let Some(input) = filed.note.input() else { continue };
                    let report = self.commit_unheld(self.router.route([input])).await;
                    cleared.extend(report.is_complete().then(|| filed.removal()));
                    errors.extend(messages(&report));
                }
            }
            Err(error) => errors.push(error.to_string()),
            Ok(Target::Fold(fold)) if from_copy => {
                notes.iter().filter_map(|filed| filed.note.input()).for_each(|input| routing.push(input));
                batch = routing.finish().for_fold(fold);
            }
            Ok(Target::Fold(fold)) => {
                let history = History::new(self, fold).await?;
                for stream in
                    notes.chunk_by(|a, b| a.note.subject == b.note.subject).filter(|_| self.journal.is_some())
                {
                    let stream: StreamId = stream[0].note.subject.parse()?;
                    batch.catch_up(stream.clone(), history.discarded(&stream));
                }
                batch = batch.for_fold(fold);
            }
            Ok(Target::View(view)) if from_copy => {
                let table = &self.router.tables[self.router.table_of(view)].real_name;
                for input in notes.iter().filter_map(|filed| filed.note.input()) {
                    if let Input::Change(change) = input {
                        routing.push(crate::Change { table: Some(table.clone()), ..change }.into());
                    }
                }
                batch = routing.finish();
            }
            Ok(Target::View(view)) => {
                for item in notes
                    .chunk_by(|a, b| a.note.subject == b.note.subject)
                    .filter(|item| self.can_reread(&item[0].note))
                {
                    let positions = item.iter().filter_map(|filed| filed.note.position());
                    let newest = positions.reduce(|a, b| if b.against(&a) == Order::Newer { b } else { a });
                    if let Some((keys, position)) = item[0].note.keys().zip(newest) {
                        batch.add_item(self.router.item_for(view, keys, Origin::REREAD, position, None)?);
                    }
                }
            }
        }
        errors.extend(messages(&self.commit_unheld(batch).await));
        Ok(errors)
    }

    async fn commit_unheld(&self, mut batch: Batch) -> Report {
        batch.holding = Holding::Nothing;
        self.commit_batch(batch, None).await
    }

    /// Skips the version that a halted or parked stream is stuck at, for good, and gives that version.
    /// Later refolds skip it too. What waits behind it needs a [`redrive`](Self::redrive).
    ///
    /// If `version` is given, nothing else is skipped.
    pub async fn discard_event(&self, name: &str, stream: &StreamId, version: Option<u64>) -> Result<u64> {
        let Target::Fold(fold) = self.target(name)? else {
            return Err(Error::misuse(
                "a view has nothing to discard: correct or delete the item, then redrive",
            ));
        };
        let probe = Note::of_event(&self.app.folds[fold], stream, 0, None, &"");
        let proof = proof_of(&probe)?;
        let taken = self.get_one(&proof).await?.and_then(|record| version_taken(&probe, &proof, &record));
        let (mut range, mut stuck_at) = (Range::new(Space::State, probe.address(Shelf::Held)?.pk), None);
        while let Some(notes) =
            Some(self.next_notes(&mut range).await?).filter(|notes| !notes.is_empty() && stuck_at.is_none())
        {
            let own = notes
                .iter()
                .filter(|filed| filed.note.projection == name && filed.note.subject == probe.subject);
            stuck_at = own.filter_map(|filed| filed.note.version).filter(|held| Some(*held) > taken).min();
        }
        let held = stuck_at.ok_or_else(|| {
            Error::misuse(format_args!("`{name}` has nothing of `{stream}` halted or parked"))
        })?;
        let is_latest_only = self.app.folds[fold].source(stream).is_some_and(|source| source.latest_only);
        let next = if is_latest_only {
            held
        } else {
            taken.map_or(self.app.layout.first_version, |taken| taken + 1)
        };
        // With no word from the operator, only a version that has itself failed is skipped.
        if version.unwrap_or(held) != next {
            return Err(Error::misuse(format_args!(
                "`{stream}` stands before version {next}, and only that can be discarded; redrive, or name it with --version {next}"
            )));
        }
        let mut batch = Batch::default();
        batch.add_stream(stream.clone()).discarded.push(next);
        let counts = self.commit_unheld(batch.for_fold(fold)).await.into_result()?;
        let too_late = || {
            Error::misuse(format_args!(
                "version {next} of `{stream}` was taken meanwhile; look at `parked` again"
            ))
        };
        (counts.ignored > 0).then_some(next).ok_or_else(too_late)
    }

    /// Gives up a parked record that cannot be decoded. The views of its table then need repair.
    pub async fn discard_record(&self, key: &str) -> Result<()> {
        let probe = Note { subject: key.into(), ..Note::default() };
        let notes = self.partition(&probe.address(Shelf::Held)?.pk).await?;
        let mut notes =
            notes.iter().filter_map(|(address, record)| Some((address, Note::read(address, record).ok()?)));
        let found = notes.find(|(_, note)| note.projection.is_empty() && note.subject == key);
        let (address, note) =
            found.ok_or_else(|| Error::misuse(format_args!("no record `{key}` is halted or parked")))?;
        let (catalog, table) =
            (self.catalog().await?, note.payload.text("table").map(|real| self.router.name_of(real)));
        let table = table.filter(|table| catalog.views_of(table).next().is_some());
        for (_, view) in catalog.live().filter(|(_, entry)| {
            entry.table.is_some() && table.is_none_or(|table| entry.table.as_deref() == Some(table))
        }) {
            self.set_mark(
                view.generation,
                Flaw::NeedsRepair,
                "a record that could not be decoded was discarded",
            )
            .await?;
        }
        self.force(&[
            note.put(Shelf::Discarded, self.stamp())?,
            Write::delete(address.clone(), Expect::Anything),
        ])
        .await
    }
}

fn messages(report: &Report) -> Vec<String> {
    report.failures().take(20).map(|(verdict, error)| format!("{verdict}: {error}")).collect()
}
