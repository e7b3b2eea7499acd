//! The records that say which phase a replacement is in. They change in one commit with the catalog.
//!
//! They are all alike. There are many because two DynamoDB transactions that test one item conflict.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::records::{Records, Stamp, format};
use crate::registry::Catalog;
use crate::store::{Action, Address, Expect, Limits, Record, Token, Write};

const OWNER: &str = "fence";
const MOST_FENCES: usize = 64;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Phase {
    Building,
    Switching,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fence {
    phase: Phase,
    #[serde(skip)]
    pub token: Token,
}

impl Fence {
    pub fn is_switching(self) -> bool {
        self.phase == Phase::Switching
    }

    /// Any number will do.
    pub(super) fn address(number: usize, limits: Limits) -> Address {
        Address::state(format!("{OWNER}#{}", number % Self::count(limits)), "#")
    }

    fn count(limits: Limits) -> usize {
        limits.commit_writes.saturating_sub(1).clamp(1, MOST_FENCES)
    }

    fn addresses(limits: Limits) -> impl Iterator<Item = Address> {
        (0..Self::count(limits)).map(move |number| Self::address(number, limits))
    }

    pub(super) fn read(address: &Address, record: &Record) -> Result<Self> {
        Ok(Self { token: record.token, ..format::decode(address, record)? })
    }

    /// The fence, once all of the commit that set it has landed. `None` if nothing is being replaced.
    pub async fn settled(records: &Records) -> Result<Option<Self>> {
        let addresses = Vec::from_iter(Self::addresses(records.limits()));
        let first = records.get_one_committed(&addresses[0]).await?;
        records.wait_for_commits(&[addresses.clone(), vec![Catalog::address()]].concat()).await?;
        first.map(|record| Self::read(&addresses[0], &record)).transpose()
    }

    /// The writes that enter a phase, or with `None` end the replacement.
    pub(super) fn writes(phase: Option<Phase>, stamp: Stamp, limits: Limits) -> Result<Vec<Write>> {
        let record = |phase| format::encode(stamp, OWNER, &Self { phase, token: stamp.token });
        let record = phase.map(record).transpose()?;
        Ok(Self::addresses(limits).map(|address| Write::set(address, record.clone())).collect())
    }

    /// Tests that the phase has not changed.
    pub(super) fn check(self, number: usize, limits: Limits) -> Write {
        Write {
            address: Self::address(number, limits),
            expect: Expect::Token(self.token),
            action: Action::Check,
        }
    }
}
