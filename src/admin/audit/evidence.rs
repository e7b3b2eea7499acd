//! What one round has read. It is spooled by row, so that memory stays bounded.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

use super::finding::{Audit, Cause, Finding};
use crate::commit::PendingRecord;
use crate::operator::Contribution;
use crate::records::{Records, format};
use crate::spool::{Packed, Spool};
use crate::stage::{SideState, ViewRows};
use crate::store::{Address, Record, Space, Token};
use crate::value::decode_parts;
use crate::{Error, Result, Text, Value};

/// Tells which commit last changed a row. Unlike the token, it outlasts a stamp.
#[derive(PartialEq, Serialize, Deserialize)]
pub(super) struct Revision([Option<u64>; 2]);

impl Revision {
    pub fn of_row(row: &Record) -> Self {
        Self(["created", "writes"].map(|field| row.meta.count(field)))
    }
}

/// What is known of one row, in the order in which a round comes to know it.
#[derive(Serialize, Deserialize)]
pub(super) enum RowFact {
    /// The last round could not clear it. The signature stands for all that it saw.
    Suspect {
        signature: u64,
        /// Whether two rounds in a row have seen the same.
        has_stood: bool,
        /// The row that counted too many items, if the audit has waited since. A later commit needs its own wait.
        waited_for: Option<Revision>,
    },
    PendingTask,
    Row(SpooledRecord),
    SideState {
        is_among_rows: bool,
        pk: Text,
        sk: Text,
        record: SpooledRecord,
    },
    Input(Input),
}

#[derive(Serialize, Deserialize)]
pub(super) struct SpooledRecord {
    token: u64,
    owner: Text,
    columns: Packed,
    meta: Packed,
}

impl From<&Record> for SpooledRecord {
    fn from(record: &Record) -> Self {
        let Record { token: Token(token), owner, columns, meta } = record.clone();
        Self { token, owner, columns: Packed(columns), meta: Packed(meta) }
    }
}

impl From<SpooledRecord> for Record {
    fn from(SpooledRecord { token, owner, columns, meta }: SpooledRecord) -> Self {
        Self { token: Token(token), owner, columns: columns.0, meta: meta.0 }
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Input {
    pub payload: Payload,
    /// Whether the row should have it by now.
    pub in_ledger: bool,
    /// Whether its source says that it belongs there.
    pub in_source: bool,
    /// It differs between rounds if anything behind this input has moved.
    pub signature: u64,
    /// For a row that belongs to one source, and is repaired through it: its name, and how to read it.
    pub owner: Option<(Text, Locator)>,
    /// Whether it is of the stream that a rebuild was asked for.
    pub is_picked: bool,
    /// Why the row cannot be worked out.
    pub refusal: Option<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) enum Payload {
    /// The input only has the row looked at.
    #[default]
    Nothing,
    Contribution {
        bytes: Vec<u8>,
        item_id: u64,
        whole_row: Option<Packed>,
    },
    Event(Packed),
}

/// How to read a source again.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Locator {
    /// Its ledger entry is damaged, and nothing else names it.
    #[default]
    Unknown,
    Item {
        keys: Packed,
    },
    /// `former_row` has the stream's checkpoint, at a key that the fold no longer gives it.
    Stream {
        id: Text,
        former_row: Option<RowName>,
    },
}

impl Locator {
    /// All that two mentions of one source say.
    pub fn merge(self, later: Self) -> Self {
        match (self, later) {
            (Self::Stream { former_row: earlier, .. }, Self::Stream { id, former_row }) => {
                Self::Stream { id, former_row: former_row.or(earlier) }
            }
            (earlier, Self::Unknown) => earlier,
            (_, later) => later,
        }
    }
}

/// A source to repair, or to look at again.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Suspect {
    pub locator: Locator,
    /// If its ledger was behind it: what stands for its entry.
    pub signature: Option<u64>,
}

/// A row's address as one string, by which the evidence is grouped.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct RowName(pub Text);

/// What the name of a hidden stage's row starts with.
const HIDDEN: &str = "/";

impl RowName {
    pub fn of(row: &Address) -> Self {
        let hidden = if row.space == Space::State { HIDDEN } else { "" };
        Self(format!("{hidden}{}:{}{}", row.pk.len(), row.pk, row.sk).into())
    }

    pub fn address(&self) -> Result<Address> {
        let (space, name) =
            self.0.strip_prefix(HIDDEN).map_or((Space::Rows, &*self.0), |name| (Space::State, name));
        let keys =
            name.split_once(':').and_then(|(length, keys)| keys.split_at_checked(length.parse().ok()?));
        keys.map(|(pk, sk)| Address::new(space, pk, sk))
            .ok_or_else(|| Error::damaged("the scratch file is damaged"))
    }
}

pub(super) struct Evidence {
    /// Whether this round looks at everything, and not only at the last one's suspects.
    pub is_full: bool,
    /// What the keys of the rows to look at start with, unless all are.
    key: Option<Vec<Value>>,
    pub rows: Spool<RowFact>,
    /// By the source's name.
    pub suspect_sources: Spool<Suspect>,
    about_sources: Mutex<AboutSources>,
}

/// What was found about sources, as opposed to rows.
#[derive(Default)]
pub(super) struct AboutSources {
    pub audit: Audit,
    /// Whether one is behind, but has not yet been seen to stay so.
    pub has_unconfirmed_lag: bool,
    /// Why no row can be trusted to be worked out right, so that none may be written.
    pub blocker: Option<Error>,
}

impl Evidence {
    /// With no suspects from an earlier round, the round is a full one.
    pub fn new(suspect_rows: Option<Spool<RowFact>>, key: Option<Vec<Value>>) -> Self {
        let (is_full, rows) = (suspect_rows.is_none(), suspect_rows.unwrap_or_default());
        Self { is_full, key, rows, suspect_sources: Spool::default(), about_sources: Mutex::default() }
    }

    /// The hidden row of a window's partition has a shorter key than the rows that it stands for.
    fn takes(&self, row: &Address) -> bool {
        self.key.as_ref().is_none_or(|key| {
            let parts = decode_parts(&row.pk, &row.sk);
            parts.starts_with(key) || (row.sk == "#" && key.starts_with(&parts))
        })
    }

    /// Whether one of these contributions goes to a row that it looks at.
    pub fn takes_any<'c>(
        &self,
        rows: ViewRows<'_>,
        mut contributions: impl Iterator<Item = &'c [u8]>,
    ) -> bool {
        let row = |bytes| Contribution::parse(bytes).and_then(|parsed| parsed.row(&rows.view.name));
        self.key.is_none()
            || contributions.any(|bytes| row(bytes).is_ok_and(|row| self.takes(&rows.address(row))))
    }

    pub fn add(&self, row: &Address, fact: &RowFact) -> Result<()> {
        if self.takes(row) { self.rows.push(&RowName::of(row).0, fact) } else { Ok(()) }
    }

    pub fn about_sources(&self) -> MutexGuard<'_, AboutSources> {
        self.about_sources.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Adds the rows and the side state that are listed under an owner, and that `see` takes.
    pub async fn list(
        &self,
        records: &Records,
        space: Space,
        owner: &str,
        see: impl Fn(&Address, &Record) -> Result<bool>,
    ) -> Result<()> {
        let mut listing = records.list(space, owner);
        while let Some(page) = listing.next_within_budget().await? {
            for (address, stored) in page {
                if !see(&address, &stored)? {
                    continue;
                }
                let (record, is_among_rows) = (SpooledRecord::from(&*stored), space == Space::Rows);
                if let Some(parent) = SideState::parent_of(&stored) {
                    let (pk, sk) = (address.pk.clone(), address.sk.clone());
                    self.add(&parent, &RowFact::SideState { is_among_rows, pk, sk, record })?;
                } else if space == Space::of_stage(owner) {
                    self.add(&address, &RowFact::Row(record))?;
                }
            }
        }
        Ok(())
    }

    /// Adds a stage's rows, with their side state and pending tasks.
    pub async fn list_rows(&self, records: &Records, rows: ViewRows<'_>) -> Result<()> {
        let view = rows.view;
        // A replacement's records have the same owners. A repair would delete them as strays.
        let is_own = |address: &Address, record: &Record| {
            let is_newer = SideState::holds(address) && format::generation_of(record) > Some(rows.generation);
            Ok(!address.is_shadow() && !is_newer)
        };
        self.list(records, Space::of_stage(&view.name), &view.name, is_own).await?;
        if view.operator.properties().has_side_state {
            for space in [Space::Rows, Space::State] {
                self.list(records, space, &SideState::owner(&view.name), is_own).await?;
            }
            let tasks = PendingRecord::list(records).await?.into_iter().flat_map(|record| record.tasks);
            for task in tasks.filter(|task| task.generation == rows.generation) {
                self.add(&task.row, &RowFact::PendingTask)?;
            }
        }
        // It must be looked at even if it is missing and no item feeds it.
        rows.permanent_row()?.map_or(Ok(()), |row| self.add_input(&row, Input::default()))
    }

    pub fn add_input(&self, row: &Address, input: Input) -> Result<()> {
        self.add(row, &RowFact::Input(input))
    }

    /// A source's ledger is behind it. That counts only if the last round, which left `before`, saw the same
    /// `signature`, which stands for the entry. While the entry moves, the feed is only a little late.
    pub fn source_lags(
        &self,
        name: &str,
        locator: Locator,
        signature: u64,
        before: Option<&Suspect>,
    ) -> Result<()> {
        if before.and_then(|suspect| suspect.signature) == Some(signature) {
            self.about_sources().audit.behind += 1;
        } else {
            self.about_sources().has_unconfirmed_lag = true;
        }
        self.suspect_sources.push(name, &Suspect { locator, signature: Some(signature) })
    }

    /// A source's ledger entry cannot be read.
    pub fn entry_is_damaged(&self, name: &str, locator: Locator) -> Result<()> {
        if self.is_full {
            self.about_sources().audit.add(Finding::of_entry(name, Cause::Damage));
        }
        self.suspect_sources.push(name, &Suspect { locator, signature: None })
    }

    /// What a source gives is lost, and any row may have needed it.
    pub fn source_is_lost(&self, name: &str, error: Error) {
        let mut about = self.about_sources();
        if self.is_full {
            about.audit.add(Finding::of_entry(name, Cause::Refused(error.to_string())));
        }
        about.blocker.get_or_insert(error);
    }
}
