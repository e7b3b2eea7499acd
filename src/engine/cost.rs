//! What some work would cost on DynamoDB, worked out while it runs on any store.

use super::cells::{CellId, Cells};
use super::pack::{cluster, pack, strike};
use super::work::Step;
use crate::store::{Address, Limits, Record, Write};

pub(super) fn read_units(address: &Address, record: Option<&Record>) -> f64 {
    record.map_or(1, |record| record.size(address).div_ceil(4096)) as f64
}

/// The write units of a commit's steps, if they were packed within DynamoDB's limits. `writes` are
/// those of `changed`, then the riders.
pub(super) fn write_units<T>(
    (steps, group): (&[Step<T>], &[usize]),
    cells: &Cells,
    (changed, writes): (&[CellId], &[Write]),
    is_ordered: bool,
) -> f64 {
    let units = |write: &Write, old: Option<&Record>| {
        let sizes = [write.record().map(AsRef::as_ref), old]
            .map(|record| record.map_or(1, |record| record.size(&write.address)));
        sizes[0].max(sizes[1]).div_ceil(1024)
    };
    let mut price = vec![0; cells.len()];
    for (cell, write) in changed.iter().zip(writes) {
        price[*cell as usize] = units(write, cells[*cell].record.as_deref());
    }
    let mut total: usize = writes[changed.len()..].iter().map(|rider| 2 * units(rider, None)).sum();
    let (mut waiting, mut counted_in, mut serial) = (group.to_vec(), vec![0; cells.len()], 0);
    if !is_ordered {
        cluster(steps, &mut waiting, cells.len());
    }
    while !waiting.is_empty() {
        let commits = pack(steps, &waiting, cells.len(), Limits::DYNAMODB, is_ordered);
        for commit in &commits {
            serial += 1;
            let touched = commit.iter().flat_map(|step| &steps[*step].cells).map(|cell| *cell as usize);
            let distinct = touched.filter(|cell| std::mem::replace(&mut counted_in[*cell], serial) != serial);
            let (count, units) =
                distinct.fold((0, 0), |(count, units), cell| (count + 1, units + price[cell]));
            total += if count > 1 { 2 * units } else { units };
        }
        strike(&mut waiting, commits.iter().flatten(), steps.len());
    }
    total as f64
}
