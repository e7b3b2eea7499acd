//! How far each segment of a backfill has got.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::records::{Cursor, Listed, Records, format};
use crate::registry::SeenFlag;
use crate::store::{Address, Expect, Segment, Token, Write};

/// It holds for one source and one raising of the health flag. After a later one, changes may have been
/// missed for items that were done already.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    source: String,
    #[serde(rename = "mark")]
    flag: String,
    pub cursors: Vec<Cursor>,
    pub done: u64,
}

pub(in crate::admin) fn progress_partition(generation: u64) -> String {
    format!("backfill#{generation}")
}

/// How many items or streams an unfinished backfill has done, in all its segments.
pub(in crate::admin) async fn done_so_far(records: &Records, generation: u64) -> Result<Option<u64>> {
    let segments = records.whole_partition(&progress_partition(generation)).await?;
    let readable =
        segments.iter().filter_map(|(address, record)| format::decode::<Progress>(address, record).ok());
    Ok(readable.map(|progress| progress.done).reduce(u64::saturating_add))
}

/// Tells one raising of a flag from another. It is stored, so its form must not change.
fn fingerprint(flags: &[SeenFlag]) -> String {
    let one = |flag: &SeenFlag| match flag.unchanged {
        Expect::Token(Token(token)) => format!("Token(Token({token}))"),
        Expect::Absent | Expect::Anything => "Absent".into(),
    };
    format!("[{}]", Vec::from_iter(flags.iter().map(one)).join(", "))
}

impl Progress {
    pub fn new(source: &str, flags: &[SeenFlag], cursors: usize) -> Self {
        Self {
            source: source.into(),
            flag: fingerprint(flags),
            cursors: vec![Cursor::Start; cursors],
            done: 0,
        }
    }

    pub fn address(generation: u64, Segment { index, total }: Segment) -> Address {
        Address::state(progress_partition(generation), format!("{index}/{total}"))
    }

    pub fn is_finished(&self) -> bool {
        self.cursors.iter().all(|cursor| *cursor == Cursor::End)
    }

    fn is_of_the_same_backfill(&self, other: &Self) -> bool {
        self.source == other.source && self.flag == other.flag
    }

    /// What is saved at this address if it is of the same backfill, and otherwise this.
    pub async fn resumed(self, records: &Records, address: &Address) -> Result<Self> {
        let saved = records
            .get_one(address)
            .await?
            .map(|record| format::decode::<Self>(address, &record))
            .transpose()?;
        Ok(saved.filter(|saved| saved.is_of_the_same_backfill(&self)).unwrap_or(self))
    }

    pub async fn save(&self, records: &Records, address: &Address) -> Result<()> {
        records
            .overwrite(&[Write::set(
                address.clone(),
                Some(format::encode(records.stamp(), "backfill", self)?),
            )])
            .await
    }

    /// How many of this backfill's `total` segments have not finished, by these records of progress.
    pub fn unfinished_segments(&self, total: u32, stored: &[Listed]) -> u32 {
        let is_finished = |(address, record): &&Listed| {
            let other = format::decode::<Self>(address, record);
            address.sk.ends_with(&format!("/{total}"))
                && other.is_ok_and(|other| other.is_finished() && other.is_of_the_same_backfill(self))
        };
        total.saturating_sub(stored.iter().filter(is_finished).count() as u32)
    }
}
