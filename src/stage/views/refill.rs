//! Reads members for the rows that have used up the values they keep. The commit that retracts those values
//! then moves the next best onto the row.

use std::time::Duration;

use futures_util::TryStreamExt;

use crate::commit::{Committer, ReadId, ReadSet};
use crate::operator::{Accumulator, RefillSource};
use crate::records::{Pause, Records};
use crate::stage::members::FirstMembers;
use crate::stage::side_state::SideState;
use crate::store::{Address, Expect, Write};
use crate::value::Map;
use crate::{Error, Result};

/// A row that counts members which do not show waits this long for them to land. After that they are taken to
/// be lost. That flags the view, so a commit that is slower still leaves no wrong row unnoticed.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Refills {
    rows: Map<ReadId, RowMembers>,
}

struct RowMembers {
    /// The members are only good for the row as it was when they were read.
    row: Expect,
    partitions: Vec<FirstMembers>,
    are_lost: bool,
}

/// How a row stands once it has been offered the members at hand.
pub(super) enum Refilled {
    Enough,
    /// These partitions must be read further.
    Short(Vec<RefillSource>),
    /// It has been told that it has no more members than show.
    WrittenOff,
}

/// A row whose members must be read.
pub(super) struct Shortage<'a> {
    pub row: ReadId,
    pub side_state: SideState<'a>,
    pub sources: Vec<RefillSource>,
    /// How many contributions the batch retracts from it.
    pub retractions: usize,
}

impl Refills {
    fn of(&self, id: ReadId, reads: &ReadSet) -> Option<&RowMembers> {
        self.rows.get(&id).filter(|members| members.row == reads[id].unchanged())
    }

    pub fn offer(&self, id: ReadId, row: &mut dyn Accumulator, reads: &ReadSet) -> Refilled {
        let at_hand = self.of(id, reads);
        for source in row.refill_sources().into_iter().filter(|source| source.has_run_out) {
            let mut partitions = at_hand.iter().flat_map(|members| &members.partitions);
            match partitions.find(|members| members.source.is(source)) {
                Some(members) => members.offer_to(row),
                None => row.refill(source, &mut std::iter::empty()),
            }
        }
        let short = Vec::from_iter(row.refill_sources().into_iter().filter(|source| source.has_run_out));
        if short.is_empty() {
            return Refilled::Enough;
        }
        if !at_hand.is_some_and(|members| members.are_lost) {
            return Refilled::Short(short);
        }
        for source in short {
            row.take_all(source.partition, Vec::new());
        }
        Refilled::WrittenOff
    }

    pub fn has(&self, id: ReadId) -> bool {
        self.rows.contains_key(&id)
    }

    /// One of the members that the row has been compared with.
    pub fn member_seen(&self, id: ReadId) -> Option<Address> {
        self.rows.get(&id)?.partitions.iter().find_map(FirstMembers::address)
    }

    pub fn guard(&self, id: ReadId, write: &mut Write, reads: &ReadSet) {
        self.of(id, reads)
            .iter()
            .flat_map(|members| &members.partitions)
            .for_each(|members| members.guard(write));
    }

    /// Follows a commit that found the row as `before`, and left it as `after`.
    pub fn follow(&mut self, id: ReadId, [before, after]: [Expect; 2], writes: &[Write]) {
        if let Some(mut members) =
            self.rows.remove(&id).filter(|members| members.row == before && !members.are_lost)
        {
            members.row = after;
            members
                .partitions
                .iter_mut()
                .for_each(|members| writes.iter().for_each(|write| members.follow(write)));
            self.rows.insert(id, members);
        }
    }

    pub fn forget(&mut self) {
        self.rows.clear();
    }

    /// Reads more members of each row. Gives the rows that must be read again themselves.
    pub async fn read(
        &mut self,
        records: &Records,
        committer: &Committer,
        shortages: Vec<Shortage<'_>>,
        reads: &ReadSet,
    ) -> Result<Vec<ReadId>> {
        let (mut fetches, mut outdated) = (Vec::new(), Vec::new());
        for shortage in shortages {
            let row = reads[shortage.row].unchanged();
            let at_hand = self.rows.remove(&shortage.row).filter(|members| members.row == row);
            let mut members = at_hand.unwrap_or(RowMembers { row, partitions: Vec::new(), are_lost: false });
            if !members.has_shown_all(&shortage.sources) {
                fetches.push(async move {
                    Ok::<_, Error>((shortage.row, members.read_more(records, &shortage).await?))
                });
                continue;
            }
            let waited = committer.has_waited_on(&reads[shortage.row].address, reads[shortage.row].record());
            if waited >= LONGEST_WAIT || records.store.commits_appear_whole() {
                members.are_lost = true;
                self.rows.insert(shortage.row, members);
            } else {
                outdated.push(shortage.row);
            }
        }
        if fetches.is_empty() && !outdated.is_empty() {
            records.env.back_off(u32::MAX, Pause::Medium).await;
        }
        self.rows.extend(records.side_by_side(fetches).try_collect::<Vec<_>>().await?);
        Ok(outdated)
    }
}

impl RowMembers {
    fn position(&self, source: RefillSource) -> Option<usize> {
        self.partitions.iter().position(|members| members.source.is(source))
    }

    fn has_shown_all(&self, sources: &[RefillSource]) -> bool {
        sources.iter().all(|source| self.position(*source).is_some_and(|index| self.partitions[index].is_all))
    }

    async fn read_more(mut self, records: &Records, shortage: &Shortage<'_>) -> Result<Self> {
        for source in &shortage.sources {
            let index = self.position(*source).unwrap_or_else(|| {
                self.partitions.push(FirstMembers::new(shortage.side_state, *source));
                self.partitions.len() - 1
            });
            if !self.partitions[index].is_all {
                // Each retraction can use up one, and one must be left.
                self.partitions[index].read_more(records, shortage.retractions + 1).await?;
            }
        }
        Ok(self)
    }
}
