//! How much to ask of a store at once. It shrinks while the store throttles, and grows back afterwards.

use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::store::Limits;

/// Smaller commits or reads than these would spend more on shared rows than they gain.
const FEWEST_WRITES: usize = 4;
const FEWEST_READS: usize = 8;
/// One item's commit is split for lack of capacity only if it has more writes than this. Each part writes the
/// item's entry again, so splitting smaller ones would cost most when there is least to spend.
pub(crate) const SMALL_COMMIT: usize = 25;
/// Its ledger entry, its rows and their side state, roughly.
const READS_FOR_AN_INPUT: usize = 4;

pub(crate) struct Pace(Mutex<Sizes>);

/// Each is unbounded until the store first throttles.
struct Sizes {
    commits_at_once: usize,
    commit_writes: usize,
    reads: usize,
}

/// By an eighth, so that a limit is met gently.
fn grow(size: &mut usize) {
    *size = size.saturating_add(*size / 8).saturating_add(1);
}

impl Pace {
    pub(super) fn new() -> Self {
        Self(Sizes { commits_at_once: usize::MAX, commit_writes: usize::MAX, reads: usize::MAX }.into())
    }

    fn sizes(&self) -> MutexGuard<'_, Sizes> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The limits to aim for. One step that is larger must still be sent.
    pub fn within(&self, mut limits: Limits) -> Limits {
        let sizes = self.sizes();
        limits.concurrency = limits.concurrency.min(sizes.commits_at_once).max(1);
        limits.commit_writes = limits.commit_writes.min(sizes.commit_writes);
        limits
    }

    /// How many records to read at once.
    pub fn reads(&self) -> usize {
        self.sizes().reads
    }

    /// The same for a transactional read, which costs twice as much.
    pub fn committed_reads(&self) -> usize {
        self.reads() / 2
    }

    /// How many inputs to work on at once. With more, time might run out before any of them is committed.
    pub fn inputs(&self) -> usize {
        self.reads() / READS_FOR_AN_INPUT
    }

    pub(super) fn read(&self, asked: usize, answered: usize) {
        let Sizes { reads, commits_at_once, .. } = &mut *self.sizes();
        if answered < asked {
            // Tasks that share too few reads might all be cut off together.
            *commits_at_once = (*commits_at_once).min(Limits::DYNAMODB.concurrency).div_ceil(2);
            *reads = (*reads).min(answered.max(asked / 2)).max(FEWEST_READS);
        } else if asked >= *reads / 2 {
            grow(reads);
        }
    }

    /// For a commit that went through at the first try.
    pub(super) fn committed(&self) {
        let mut sizes = self.sizes();
        grow(&mut sizes.commit_writes);
        // Full commits are cheaper than small ones side by side, so they come first.
        if sizes.commit_writes >= Limits::DYNAMODB.commit_writes {
            sizes.commits_at_once = sizes.commits_at_once.saturating_add(1);
        }
    }

    /// `at_once` is the concurrency when the commit was sent. So commits that fail together halve it only
    /// once.
    pub(super) fn commit_was_throttled(&self, at_once: usize) {
        let mut sizes = self.sizes();
        sizes.commits_at_once = sizes.commits_at_once.min(at_once / 2).max(1);
    }

    /// For a commit that has been throttled for long. The store's capacity may never cover it in one go.
    pub(super) fn commit_was_too_large(&self, writes: usize) {
        let mut sizes = self.sizes();
        sizes.commit_writes = sizes.commit_writes.min(writes / 2).max(FEWEST_WRITES);
    }
}
