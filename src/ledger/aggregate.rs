//! The record of a state-stored aggregate, apart from the state itself.

use serde::{Deserialize, Serialize};

use crate::records::{Stamp, format};
use crate::store::{Address, Record};
use crate::{Result, StreamId};

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredAggregate {
    /// How many events and deletions the stream has had.
    pub version: u64,
    /// The record then has no state. It stays for its version, or one that was pinned before the deletion could come
    /// round again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_deleted: bool,
    /// Its version just after it was last forgotten. No decision from before that may be committed to it, even by a rebase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub forgotten_at: Option<u64>,
}

impl StoredAggregate {
    pub fn address(stream: &StreamId) -> Result<Address> {
        super::address::of_stream("aggregate", stream)
    }

    /// What its jobs give as their projection.
    pub fn source_of(stream: &StreamId) -> String {
        format!("aggregate:{}", stream.kind())
    }

    pub fn to_record(&self, stamp: Stamp) -> Result<Record> {
        format::encode(stamp, "aggregates", self)
    }
}
