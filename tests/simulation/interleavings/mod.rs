//! Interleavings that are too rare for seeds to find quickly, each played step by step.

mod audits;
mod backfills;
mod caches;
mod capacity;
mod cast;
mod extremes;
mod folds;
mod joins;
mod removals;
mod replacements;
mod store;
mod windows;

use rowfold::store::Write;

fn is_member(write: &Write) -> bool {
    write.address.pk.starts_with("annex#")
}

fn is_entry(write: &Write) -> bool {
    write.address.pk.starts_with("item#")
}
