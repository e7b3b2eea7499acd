//! What a commit would cost on DynamoDB, worked out while it runs on any store.

use super::pack::{cluster, pack, remove_steps};
use super::read_set::{ReadId, ReadSet};
use super::work::Step;
use crate::store::{Address, Limits, READ_UNIT_BYTES, Record, Write};

const WRITE_UNIT_BYTES: usize = 1024;
/// A write costs this many times as much in a transaction.
const IN_TRANSACTION: usize = 2;

pub(super) fn read_units(address: &Address, record: Option<&Record>) -> f64 {
    record.map_or(1, |record| record.size(address).div_ceil(READ_UNIT_BYTES)) as f64
}

/// A write is billed by the larger of the old record and the new.
fn units(write: &Write, old: Option<&Record>) -> usize {
    let size = |record: Option<&Record>| record.map_or(1, |record| record.size(&write.address));
    size(write.record().map(AsRef::as_ref)).max(size(old)).div_ceil(WRITE_UNIT_BYTES)
}

/// The units of each write of one commit, were it made alone.
pub(super) struct Prices {
    by_read: Vec<usize>,
    extra_writes: usize,
}

impl Prices {
    /// The first of `writes` are those of `changed`.
    pub fn of(reads: &ReadSet, changed: &[ReadId], writes: &[Write]) -> Self {
        let mut by_read = vec![0; reads.len()];
        for (id, write) in changed.iter().zip(writes) {
            by_read[*id as usize] = units(write, reads[*id].record());
        }
        Self { by_read, extra_writes: writes[changed.len()..].iter().map(|write| units(write, None)).sum() }
    }

    /// Packs the commit's steps again within DynamoDB's limits, where a row is paid for in every transaction
    /// that has it.
    pub fn write_units<T>(&self, steps: &[Step<T>], mut waiting: Vec<usize>, is_ordered: bool) -> f64 {
        let read_count = self.by_read.len();
        let (mut total, mut last_counted_in, mut serial) =
            (IN_TRANSACTION * self.extra_writes, vec![0; read_count], 0);
        if !is_ordered {
            cluster(steps, &mut waiting, read_count);
        }
        while !waiting.is_empty() {
            let commits = pack(steps, &waiting, read_count, Limits::DYNAMODB, is_ordered);
            for commit in &commits {
                serial += 1;
                let (mut writes, mut units) = (0, 0);
                for id in commit.iter().flat_map(|step| &steps[*step].reads).map(|id| *id as usize) {
                    if std::mem::replace(&mut last_counted_in[id], serial) != serial {
                        writes += 1;
                        units += self.by_read[id];
                    }
                }
                total += if writes > 1 { IN_TRANSACTION * units } else { units };
            }
            remove_steps(&mut waiting, commits.iter().flatten(), steps.len());
        }
        total as f64
    }
}
