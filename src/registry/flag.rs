//! Health flags. Messages and the stored format call them marks.
//!
//! Each is a record of its own. So any commit can raise one with no condition, and whoever clears it can tell
//! by its token whether it was raised again meanwhile.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::access::{Declared, Registry};
use super::catalog::Definition;
use crate::Result;
use crate::app::Target;
use crate::plan::Version;
use crate::records::{Pause, Stamp, format};
use crate::store::{Action, Address, Commit, Expect, Record, Write};

const PARTITION: &str = "marks";
const ERASED: &str = "of something that named an item which has since been forgotten";
const CORRECTED: &str = "an earlier release made its rows, and compared its times as text";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flag {
    /// Some source items have never reached the projection. Backfill clears this.
    Incomplete,
    /// Some rows or slots may be wrong. Repair clears this.
    NeedsRepair,
    /// It keeps expired items, and has missed some. Only an administrator's word clears this.
    LostExpiries,
    /// A backfill has filed inputs of a window, and not yet worked out their rows. It is raised only while
    /// [`Incomplete`](Self::Incomplete) is, and whoever clears that must clear or test this in the same commit.
    RowsPostponed,
}

/// Whether a projection's rows can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Nothing is known to be wrong.
    #[default]
    Live,
    /// Some of its source has never reached it. Backfill it.
    Incomplete,
    /// Some rows may be wrong. Repair it.
    NeedsRepair,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Live => "live",
            Self::Incomplete => "incomplete",
            Self::NeedsRepair => "needs repair",
        })
    }
}

impl Flag {
    /// The gravest first. Repair also fills in what is missing.
    const OF_HEALTH: [Self; 3] = [Self::NeedsRepair, Self::Incomplete, Self::LostExpiries];
    pub const ALL: [Self; 4] = [Self::NeedsRepair, Self::Incomplete, Self::LostExpiries, Self::RowsPostponed];

    pub fn address(self, generation: u64) -> Address {
        let name = match self {
            Self::Incomplete => "incomplete",
            Self::NeedsRepair => "repair",
            Self::LostExpiries => "expiries",
            Self::RowsPostponed => "rows",
        };
        Address::state(PARTITION, format!("{generation}#{name}"))
    }

    /// The write that raises it.
    pub fn raise(self, generation: u64, reason: &str, stamp: Stamp) -> Result<Write> {
        let record = FlagRecord { reason: reason.into(), at: stamp.now.as_millisecond(), is_cleared: false };
        Ok(Write::set(self.address(generation), Some(format::encode(stamp, PARTITION, &record)?)))
    }

    fn state(self) -> State {
        if self == Self::NeedsRepair { State::NeedsRepair } else { State::Incomplete }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FlagRecord {
    pub reason: String,
    /// In epoch milliseconds. It stays after the flag is cleared, since an export must be newer than this.
    pub at: i64,
    pub is_cleared: bool,
}

/// One flag of one projection, as it was read.
#[derive(Clone, PartialEq)]
pub(crate) struct SeenFlag {
    pub flag: Flag,
    address: Address,
    /// The condition that it has not been raised or cleared since.
    pub unchanged: Expect,
    pub record: Option<FlagRecord>,
}

impl SeenFlag {
    pub fn raised(&self) -> Option<&FlagRecord> {
        self.record.as_ref().filter(|record| !record.is_cleared)
    }

    fn check(&self) -> Write {
        Write { address: self.address.clone(), expect: self.unchanged, action: Action::Check }
    }

    fn clear(&self, stamp: Stamp) -> Result<Write> {
        let Some(raised) = self.raised() else { return Ok(self.check()) };
        let cleared = format::encode(stamp, PARTITION, &FlagRecord { is_cleared: true, ..raised.clone() })?;
        Ok(Write::put(self.address.clone(), self.unchanged, cleared))
    }
}

impl Registry {
    pub async fn flags(&self, generation: u64, flags: &[Flag]) -> Result<Vec<SeenFlag>> {
        let addresses: Vec<_> = flags.iter().map(|flag| flag.address(generation)).collect();
        let (stored, mut seen) = (self.records.get(&addresses).await?, Vec::new());
        for ((flag, address), stored) in flags.iter().zip(addresses).zip(stored) {
            let record = stored.as_ref().map(|stored| format::decode(&address, stored)).transpose()?;
            seen.push(SeenFlag {
                flag: *flag,
                address,
                unchanged: Expect::unchanged(stored.as_deref()),
                record,
            });
        }
        Ok(seen)
    }

    pub async fn is_raised(&self, generation: u64, flag: Flag) -> Result<bool> {
        Ok(self.flags(generation, &[flag]).await?.iter().any(|seen| seen.raised().is_some()))
    }

    /// Whether one of these is raised, and not by the commit that added its projection. That commit's token
    /// is on the definition.
    pub async fn was_raised_later(&self, name: &str, flags: &[SeenFlag]) -> Result<bool> {
        let definition = self.records.get_one(&Definition::address(name)).await?;
        Ok(flags.iter().any(|seen| {
            seen.raised().is_some() && seen.unchanged != Expect::unchanged(definition.as_deref())
        }))
    }

    /// Flags the views whose rows were made before a correction that changes them.
    pub async fn flag_corrected_views(&self) -> Result<()> {
        for Declared { name, target, definition, .. } in self
            .declared()
            .iter()
            .filter(|own| own.definition.correction.is_some() && own.version == Version::Only)
        {
            let (Target::View(view), address) = (*target, Definition::address(name)) else { continue };
            let state = self.views()[view];
            let update = |stored: Option<Arc<Record>>, stamp| {
                let old = stored
                    .as_ref()
                    .map(|stored| format::decode::<Definition>(&address, stored))
                    .transpose()?;
                if !state.is_registered() || old.is_none_or(|old| old.correction >= definition.correction) {
                    return Ok((Vec::new(), ()));
                }
                let write =
                    Write { expect: Expect::unchanged(stored.as_deref()), ..definition.write(name, stamp)? };
                Ok((vec![write, Flag::NeedsRepair.raise(state.generation, CORRECTED, stamp)?], ()))
            };
            self.records.compare_and_swap(&address, ("a definition", Pause::Long), update).await?;
        }
        Ok(())
    }

    /// Release 0.1 clears the flag that says "incomplete" although rows are postponed. This raises it again.
    pub async fn flag_postponed_rows(&self) -> Result<()> {
        for (stage, state) in self.app.own_stages().zip(self.views()) {
            // In this order, since a backfill's end clears both at once.
            if stage.operator.properties().can_postpone_rows
                && !self.is_raised(state.generation, Flag::Incomplete).await?
                && self.is_raised(state.generation, Flag::RowsPostponed).await?
            {
                self.raise(state.generation, Flag::Incomplete, "release 0.1 has ended its backfill").await?;
            }
        }
        Ok(())
    }

    pub async fn raise(&self, generation: u64, flag: Flag, reason: &str) -> Result<()> {
        self.records.overwrite(&[flag.raise(generation, reason, self.records.stamp())?]).await
    }

    /// Raises it only while these others are raised, and are as they were read. Gives whether it did. One that is raised already gets a
    /// new token, which is what keeps it from being cleared by whoever read it before.
    pub async fn raise_while(
        &self,
        generation: u64,
        flag: Flag,
        reason: &str,
        others: &[SeenFlag],
    ) -> Result<bool> {
        let kinds = Vec::from_iter(others.iter().map(|seen| seen.flag));
        let mut attempts = self.records.env.attempts("a health flag", Pause::Long);
        while others.iter().all(|seen| seen.raised().is_some())
            && self.flags(generation, &kinds).await? == others
        {
            let stamp = self.records.stamp();
            let mut writes = Vec::from_iter(others.iter().map(SeenFlag::check));
            writes.push(flag.raise(generation, reason, stamp)?);
            if self.records.send(&writes).await? == Commit::Done {
                return Ok(true);
            }
            attempts.lost().await?;
        }
        Ok(false)
    }

    /// Replaces the reasons that are picked, in flags that are raised or cleared.
    pub async fn erase_reasons(&self, is_picked: impl Fn(&str) -> bool) -> Result<()> {
        let picked = |address: &Address, record: &Record| {
            format::decode::<FlagRecord>(address, record)
                .ok()
                .filter(|flag| flag.reason != ERASED && is_picked(&flag.reason))
        };
        let flags = self.records.whole_partition(PARTITION).await?;
        for (address, _) in
            Vec::from_iter(flags.iter().filter(|(address, record)| picked(address, record).is_some()))
        {
            let erase = |stored: Option<Arc<Record>>, stamp| {
                let Some(flag) = stored.as_ref().and_then(|stored| picked(address, stored)) else {
                    return Ok((Vec::new(), ()));
                };
                let erased = format::encode(stamp, PARTITION, &FlagRecord { reason: ERASED.into(), ..flag })?;
                Ok((vec![Write::put(address.clone(), Expect::unchanged(stored.as_deref()), erased)], ()))
            };
            self.records.compare_and_swap(address, ("a health flag", Pause::Long), erase).await?;
        }
        Ok(())
    }

    /// Gives false, and clears none, if any has been raised since it was read.
    pub async fn clear(&self, flags: &[SeenFlag]) -> Result<bool> {
        let stamp = self.records.stamp();
        let writes = flags.iter().map(|seen| seen.clear(stamp)).collect::<Result<Vec<_>>>()?;
        Ok(self.records.commit(&writes, stamp.token).await? == Commit::Done)
    }

    /// One stage's state, with the reason unless it is live.
    pub(super) async fn health(&self, generation: u64) -> Result<(State, Option<String>)> {
        let flags = self.flags(generation, &Flag::OF_HEALTH).await?;
        let gravest =
            flags.iter().find_map(|seen| Some((seen.flag.state(), Some(seen.raised()?.reason.clone()))));
        Ok(gravest.unwrap_or_default())
    }
}
