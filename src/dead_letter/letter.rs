//! One dead letter, and how it is stored.

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::feed::{Change, ChangeKind, Input, Position, Unreadable};
use crate::ledger::{ItemChange, is_item_entry};
use crate::projection::FoldDef;
use crate::records::{Stamp, format};
use crate::store::{Address, Record, Write};
use crate::value::codec::{self, Reader};
use crate::value::{RowKey, stable_hash};
use crate::{Event, Item, Result, StreamId, Value};

/// Each kind is spread over this many partitions: few enough to list without a Scan.
const PARTITIONS: u64 = 8;
const LONGEST_REASON: usize = 1000;
/// What the subject of a letter about a derived row starts with.
const ROW: &str = "row#";

/// Each kind has keys of its own, so that a slow worker cannot overwrite a letter with one of another kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Held,
    Rejected,
    Discarded,
    Late,
}

impl Kind {
    fn stored_name(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::Rejected => "rejected",
            Self::Discarded => "discarded",
            Self::Late => "late",
        }
    }

    pub fn partitions(self) -> Vec<String> {
        (0..PARTITIONS).map(|index| format!("{}#{index}", self.stored_name())).collect()
    }

    pub fn all_partitions() -> Vec<(Self, String)> {
        let with_partitions = |kind: Self| kind.partitions().into_iter().map(move |name| (kind, name));
        [Self::Held, Self::Rejected, Self::Discarded, Self::Late]
            .into_iter()
            .flat_map(with_partitions)
            .collect()
    }

    /// The partition with all the letters of this kind about one subject.
    pub fn partition_of(self, subject: &str) -> String {
        format!("{}#{}", self.stored_name(), stable_hash(subject.as_bytes()) % PARTITIONS)
    }
}

/// What sort of input a letter is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum About {
    Event { version: u64 },
    Item,
    UndecodableRecord,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct DeadLetter {
    /// Empty for a record that could not be decoded.
    pub projection: String,
    /// For a view, that of its stage. A name passes from one definition to another, and this does not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<u64>,
    /// The stream, or the name of the item's ledger entry.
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
    /// The `pk` and `sk` of the row that keeps the stream's checkpoint, if a row does.
    pub checkpoint: Option<(String, String)>,
    /// What is needed to apply the input again. The copy of it is under `body`, or undecoded under `json`.
    #[serde(skip)]
    payload: Item,
}

/// A stage's name in the catalog, and its generation.
pub(crate) type ListedStage = (crate::Text, u64);

fn stored_name(kind: ChangeKind) -> &'static str {
    match kind {
        ChangeKind::Insert => "insert",
        ChangeKind::Modify => "modify",
        ChangeKind::Remove => "remove",
        ChangeKind::Expire => "expire",
    }
}

impl DeadLetter {
    fn new(
        projection: &str,
        subject: &str,
        key: String,
        position: Option<&Position>,
        reason: &dyn Display,
    ) -> Self {
        let mut reason = reason.to_string();
        reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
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

    fn of_stage(
        (name, generation): &ListedStage,
        subject: &str,
        key: String,
        position: Option<&Position>,
        reason: &dyn Display,
    ) -> Self {
        Self { generation: Some(*generation), ..Self::new(name, subject, key, position, reason) }
    }

    pub fn of_event(
        fold: &FoldDef,
        stream: &StreamId,
        version: u64,
        position: Option<&Position>,
        reason: &dyn Display,
    ) -> Self {
        let own_row = if fold.keyed_by_stream { fold.row_of_stream(stream).ok().flatten() } else { None };
        Self {
            version: Some(version),
            checkpoint: own_row.map(|row| (row.pk.into(), row.sk.into())),
            ..Self::new(&fold.name, &stream.to_text(), stream.to_string(), position, reason)
        }
    }

    pub fn of_item(stage: &ListedStage, item: &ItemChange, reason: &dyn Display) -> Self {
        let mut position = Vec::new();
        item.position.put(&mut position);
        let payload = Item::new().with("keys", item.keys()).with("position", Value::Binary(position));
        Self {
            payload,
            ..Self::of_stage(stage, &item.entry, item.keys().to_string(), Some(&item.position), reason)
        }
    }

    /// `sources` are the keys of the items that it comes from.
    pub fn of_derived_item(
        stage: &ListedStage,
        entry: &str,
        ordinal: u32,
        sources: &str,
        reason: &str,
    ) -> Self {
        Self::of_stage(stage, &format!("{entry}#{ordinal}"), sources.into(), None, &reason)
    }

    /// The name of the entry, if it is about an item of a derived stage.
    pub fn derived_entry(&self) -> Option<&str> {
        self.subject.rsplit_once('#').map(|(entry, _)| entry).filter(|_| !self.is_of_a_derived_row())
    }

    pub fn of_late_item(stage: &ListedStage, item: &ItemChange, time: i64, boundary: i64) -> Self {
        let [shown, limit] = [time, boundary].map(|micros| crate::time::at(micros).unwrap_or_default());
        let reason = format_args!("its time, {shown}, is before {limit}; it was applied");
        Self { late: Some((time, boundary)), ..Self::of_item(stage, item, &reason) }
    }

    /// For a derived row that cannot be made. Its key ends with that of the item whose row it is.
    pub fn of_derived_row(stage: &ListedStage, row: &Address, error: &dyn Display) -> Self {
        let row = row.in_place();
        let reason = format_args!("the row `{row}` cannot be made: {error}");
        Self::of_stage(stage, &format!("{ROW}{row}"), row.to_string(), None, &reason)
    }

    pub fn is_of_a_derived_row(&self) -> bool {
        self.version.is_none() && self.subject.starts_with(ROW)
    }

    pub fn of_undecodable(record: &Unreadable) -> Self {
        let subject = format!("record#{:016x}", stable_hash(record.json.as_bytes()));
        let payload = Item::new().with("json", &record.json).with("table", record.table.clone());
        let sequence = record.sequence.as_ref().map(ToString::to_string);
        Self { sequence, payload, ..Self::new("", &subject, subject.clone(), None, &record.error) }
    }

    pub(super) fn under(self, projection: String) -> Self {
        Self { projection, ..self }
    }

    pub fn with_copy_of_event(mut self, event: Option<&Event>) -> Self {
        if let Some(event) = event {
            self.payload.insert("body", event.to_item());
        }
        self
    }

    pub fn with_copy_of_change(mut self, change: Option<&Change>) -> Self {
        if let Some(Change { kind, image, .. }) = change {
            self.payload
                .insert("body", Item::new().with("kind", stored_name(*kind)).with("image", image.clone()));
        }
        self
    }

    pub(super) fn has_copy(&self) -> bool {
        self.payload.get("body").or(self.payload.get("json")).is_some()
    }

    pub fn remove_copy(&mut self) {
        self.payload.remove("body");
        self.payload.remove("json");
    }

    /// Without the copy and the reason, which may quote the input.
    pub fn erased(self) -> Self {
        Self { reason: "erased".into(), payload: Item::new(), ..self }
    }

    pub fn about(&self) -> About {
        match self.version {
            Some(version) => About::Event { version },
            None if self.projection.is_empty() => About::UndecodableRecord,
            None => About::Item,
        }
    }

    /// Whether it is about an item that its table may still have. One that has expired is gone.
    pub fn item_can_be_reread(&self) -> bool {
        is_item_entry(&self.subject)
    }

    pub fn position(&self) -> Option<Position> {
        Position::read(&mut Reader(self.payload.get("position")?.as_bytes()?)).ok()
    }

    pub fn keys(&self) -> Option<&Item> {
        if let Value::Map(keys) = self.payload.get("keys")? { Some(keys) } else { None }
    }

    /// The text of an undecodable record.
    pub fn json(&self) -> Option<&str> {
        self.payload.text("json")
    }

    /// The table that an undecodable record came from, if that could be told.
    pub fn table(&self) -> Option<&str> {
        self.payload.text("table")
    }

    /// The input as it was, if the letter has a copy.
    pub fn copy(&self) -> Option<Input> {
        if let Some(json) = self.json() {
            return Input::from_json(json).ok()?.pop();
        }
        let Value::Map(body) = self.payload.get("body")? else { return None };
        if let About::Event { .. } = self.about() {
            return Event::from_item(body).map(Input::Event);
        }
        // A view takes an insert as it does a modification.
        let name = body.text("kind")?;
        let removal =
            [ChangeKind::Remove, ChangeKind::Expire].into_iter().find(|kind| stored_name(*kind) == name);
        let (kind, image) =
            (removal.unwrap_or(ChangeKind::Modify), body.get("image").cloned().and_then(Value::into_item));
        Some(
            Change { table: None, kind, keys: self.keys()?.clone(), image, position: self.position()? }
                .into(),
        )
    }

    /// An item has at most one letter of rejection and one of lateness for each view, the latest. Anything
    /// else has a letter for each input.
    pub fn address(&self, kind: Kind) -> Result<Address> {
        let mut parts: Vec<Value> = vec![self.projection.as_str().into(), self.subject.as_str().into()];
        match (self.version, kind) {
            (Some(version), _) => parts.push(version.into()),
            (None, Kind::Held | Kind::Discarded) => parts.push(self.sequence.as_deref().into()),
            (None, Kind::Rejected | Kind::Late) => {}
        }
        Ok(Address::state(kind.partition_of(&self.subject), RowKey::new("", &parts, Some(0))?.sk))
    }

    /// The write that stores it, on no condition. Only a held letter keeps its payload.
    pub fn write(&self, kind: Kind, stamp: Stamp) -> Result<Write> {
        let mut record = format::encode(stamp, kind.stored_name(), self)?;
        if kind == Kind::Held {
            record.meta.insert("payload", Value::Binary(codec::item_bytes(&self.payload)));
        }
        Ok(Write::set(self.address(kind)?, Some(record)))
    }

    pub fn read(address: &Address, record: &Record) -> Result<Self> {
        let payload = record.meta.get("payload").and_then(Value::as_bytes).map(|bytes| Reader(bytes).item());
        Ok(Self { payload: payload.transpose()?.unwrap_or_default(), ..format::decode(address, record)? })
    }
}
