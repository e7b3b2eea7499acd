//! Notes about input that was not simply applied: halted, parked, rejected or discarded.

use std::fmt::Display;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::report::Outcome;
use super::views::ItemChange;
use super::work::{Progress, Stamp};
use super::{Engine, OnPoison, format};
use crate::feed::{Change, ChangeKind, Input, Position, Unreadable};
use crate::projection::{FoldDef, ViewDef};
use crate::store::{Address, Commit, Expect, Record, Write};
use crate::value::codec::{self, Reader};
use crate::value::{RowKey, stable_hash};
use crate::{Error, ErrorKind, Event, Item, Result, StreamId, Value};

/// Notes are spread over this many partitions: few enough to list without a Scan.
const PARTITIONS: u64 = 8;
const MAX_REASON: usize = 1000;
/// A halted input comes again, so its note only informs. A batch in which all fail needs few.
const MAX_HALTED: usize = 20;

/// Each kind of note has its own keys, so that a late worker cannot overwrite one with another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shelf {
    /// Halted or parked.
    Held,
    Rejected,
    Discarded,
    Late,
}

impl Shelf {
    pub const ALL: [Self; 4] = [Self::Held, Self::Rejected, Self::Discarded, Self::Late];

    fn name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Rejected => "rejected",
            Self::Discarded => "discarded",
            Self::Late => "late",
        }
    }

    pub fn all_partitions() -> Vec<(Self, String)> {
        Self::ALL.into_iter().flat_map(|shelf| shelf.partitions().map(move |name| (shelf, name))).collect()
    }

    pub fn partitions(self) -> impl Iterator<Item = String> {
        (0..PARTITIONS).map(move |index| format!("{}#{index}", self.name()))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Note {
    /// Empty for a record that could not be decoded.
    pub projection: String,
    /// The stream, or the item's ledger entry.
    pub subject: String,
    /// The stream, or the item's key attributes as JSON.
    pub key: String,
    pub version: Option<u64>,
    pub sequence: Option<String>,
    /// When the record was made, in epoch microseconds.
    pub made: Option<i64>,
    pub reason: String,
    pub is_parked: bool,
    /// A late item's time and the boundary that it fell behind, in epoch microseconds.
    pub late: Option<(i64, i64)>,
    /// The record that says whether a held input has been applied since.
    pub checkpoint: Option<(String, String)>,
    /// The input, to apply it again from.
    #[serde(skip)]
    pub payload: Item,
}

impl Note {
    fn new(
        projection: &str,
        subject: &str,
        key: String,
        position: Option<&Position>,
        reason: &dyn Display,
    ) -> Self {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(MAX_REASON));
        let (sequence, made) = (position.map(Position::to_string), position.and_then(Position::at));
        Self {
            projection: projection.into(),
            subject: subject.into(),
            key,
            sequence,
            made,
            reason,
            ..Self::default()
        }
    }

    pub fn of_event(
        fold: &FoldDef,
        stream: &StreamId,
        version: u64,
        origin: Option<&Position>,
        reason: &dyn Display,
    ) -> Self {
        let row = fold.keyed_by_stream.then(|| fold.row_of_stream(stream).ok().flatten()).flatten();
        let checkpoint = row.map(|row| (row.pk.into(), row.sk.into()));
        Self {
            version: Some(version),
            checkpoint,
            ..Self::new(&fold.name, &stream.to_text(), stream.to_string(), origin, reason)
        }
    }

    pub fn of_item(view: &ViewDef, item: &ItemChange, reason: &dyn Display) -> Self {
        let mut position = Vec::new();
        item.position.put(&mut position);
        let payload = Item::new().with("keys", item.keys()).with("position", Value::Binary(position));
        Self {
            payload,
            ..Self::new(&view.name, &item.entry, item.keys().to_string(), Some(&item.position), reason)
        }
    }

    pub fn of_late_item(view: &ViewDef, item: &ItemChange, time: i64, boundary: i64) -> Self {
        let [shown, limit] = [time, boundary].map(|micros| crate::time::at(micros).unwrap_or_default());
        Self {
            late: Some((time, boundary)),
            ..Self::of_item(view, item, &format_args!("its time, {shown}, is before {limit}; it was applied"))
        }
    }

    pub fn of_unreadable(record: &Unreadable) -> Self {
        let subject = format!("record#{:016x}", stable_hash(record.json.as_bytes()));
        let payload = Item::new().with("json", &record.json).with("table", record.table.clone());
        let sequence = record.sequence.as_ref().map(ToString::to_string);
        Self { sequence, payload, ..Self::new("", &subject, subject.clone(), None, &record.error) }
    }

    pub fn holding_event(mut self, event: Option<&Event>) -> Self {
        event.into_iter().for_each(|event| self.payload.insert("body", event.to_item()));
        self
    }

    pub fn holding_change(mut self, change: Option<&Change>) -> Self {
        if let Some(change) = change {
            let kind = format!("{:?}", change.kind).to_ascii_lowercase();
            self.payload.insert("body", Item::new().with("kind", kind).with("image", change.image.clone()));
        }
        self
    }

    fn has_copy(&self) -> bool {
        self.payload.get("body").or(self.payload.get("json")).is_some()
    }

    pub fn position(&self) -> Option<Position> {
        Position::read(&mut Reader(self.payload.get("position")?.as_bytes()?)).ok()
    }

    pub fn keys(&self) -> Option<&Item> {
        if let Value::Map(keys) = self.payload.get("keys")? { Some(keys) } else { None }
    }

    /// The input as it was, if the note holds it.
    pub fn input(&self) -> Option<Input> {
        if let Some(json) = self.payload.text("json") {
            return Input::from_json(json).ok()?.pop();
        }
        let Value::Map(body) = self.payload.get("body")? else { return None };
        let map = |name| if let Some(Value::Map(item)) = body.get(name) { Some(item.clone()) } else { None };
        if self.version.is_some() {
            return Event::from_item(body).map(Input::Event);
        }
        let kind = match body.text("kind")? {
            "remove" => ChangeKind::Remove,
            "expire" => ChangeKind::Expire,
            _ => ChangeKind::Modify,
        };
        Some(
            Change {
                table: None,
                kind,
                keys: self.keys()?.clone(),
                image: map("image"),
                position: self.position()?,
            }
            .into(),
        )
    }

    /// An item has one rejection and one note of lateness to a view, the latest. Anything else has a note to each input.
    pub fn address(&self, shelf: Shelf) -> Result<Address> {
        let mut parts: Vec<Value> = vec![self.projection.as_str().into(), self.subject.as_str().into()];
        match self.version {
            Some(version) => parts.push(version.into()),
            None if matches!(shelf, Shelf::Held | Shelf::Discarded) => {
                parts.push(self.sequence.as_deref().into())
            }
            None => {}
        }
        let partition = stable_hash(self.subject.as_bytes()) % PARTITIONS;
        Ok(Address::state(format!("{}#{partition}", shelf.name()), RowKey::new("", &parts, Some(0))?.sk))
    }

    pub fn put(&self, shelf: Shelf, stamp: Stamp) -> Result<Write> {
        let (mut record, mut payload) = (format::encode(stamp, shelf.name(), self)?, Vec::new());
        if shelf == Shelf::Held {
            codec::put_item(&mut payload, &self.payload);
            record.meta.insert("payload", Value::Binary(payload));
        }
        Ok(Write::put(self.address(shelf)?, Expect::Anything, record))
    }

    pub fn read(address: &Address, record: &Record) -> Result<Self> {
        let payload = record.meta.get("payload").and_then(Value::as_bytes).map(|bytes| Reader(bytes).item());
        Ok(Self { payload: payload.transpose()?.unwrap_or_default(), ..format::decode(address, record)? })
    }
}

/// What becomes of a batch's inputs that fail through no passing fault.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Holding {
    /// They are noted as halted or parked.
    #[default]
    Notes,
    /// Likewise, but events that are only early go back to the caller, in the report.
    NotesButEarly,
    /// They are only reported.
    Nothing,
}

/// An input that failed through no passing fault.
pub(super) struct Trouble {
    error: Error,
    /// Its lines in the report.
    pub lines: Range<usize>,
    /// False for an event that only waits behind another.
    is_culprit: bool,
    note: Note,
}

impl Trouble {
    pub fn new(
        error: &Error,
        lines: Range<usize>,
        is_culprit: bool,
        note: impl FnOnce() -> Note,
    ) -> Option<Self> {
        (!error.is_transient()).then(|| Self { error: error.clone(), lines, is_culprit, note: note() })
    }
}

impl Engine {
    /// Notes each culprit, and under [`OnPoison::Park`] all that waits behind it. An input counts as
    /// parked only once its note is stored; until then it has failed.
    pub(super) async fn hold(&self, progress: &mut Progress, holding: Holding) -> Result<()> {
        let mut halted = 0..MAX_HALTED;
        for Trouble { error, lines, is_culprit, mut note } in std::mem::take(&mut progress.troubles) {
            if holding == Holding::NotesButEarly && error.kind() == ErrorKind::Hole {
                lines.for_each(|line| progress.report.postpone(line));
                progress.report.early.push(note);
                continue;
            }
            note.is_parked = self.on_poison == OnPoison::Park && error.is_poison();
            if holding == Holding::Nothing || !(note.is_parked || (is_culprit && halted.next().is_some())) {
                continue;
            }
            let write = note.put(Shelf::Held, self.stamp())?;
            if super::drive::check_limits(std::slice::from_ref(&write), self.store.limits()).is_err() {
                // Too large to keep. It can be parked only if it can be read again from where it came.
                note.is_parked &=
                    if note.version.is_some() { self.journal.is_some() } else { self.can_reread(&note) };
                note.payload.remove("body");
                note.payload.remove("json");
            }
            self.file(&note).await?;
            if note.is_parked {
                lines.for_each(|line| progress.report.amend(line, Outcome::Parked(error.clone())));
            }
        }
        Ok(())
    }

    /// Stores a held note. One that has no copy of its input never replaces one that has.
    async fn file(&self, note: &Note) -> Result<()> {
        if note.has_copy() {
            return self.force(&[note.put(Shelf::Held, self.stamp())?]).await;
        }
        let address = note.address(Shelf::Held)?;
        for attempt in self.attempts() {
            let (stored, stamp) = (self.get_one(&address).await?, self.stamp());
            let kept =
                stored.as_ref().and_then(|record| Note::read(&address, record).ok()).filter(Note::has_copy);
            let kept = kept.map(|kept| Note { is_parked: kept.is_parked || note.is_parked, ..kept });
            let write = Write {
                expect: Expect::unchanged(stored.as_deref()),
                ..kept.as_ref().unwrap_or(note).put(Shelf::Held, stamp)?
            };
            if self.send(&[write], stamp.token).await? == Commit::Done {
                return Ok(());
            }
            self.pause(attempt).await;
        }
        Err(super::io::contended("a note"))
    }

    /// An expired item is gone from its table.
    pub(crate) fn can_reread(&self, note: &Note) -> bool {
        self.sources.is_some() && note.subject.starts_with(super::router::ITEM)
    }
}
