//! Packs steps into commits that fit a store's limits and share no record, so that they can run at once.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::read_set::ReadId;
use super::work::Step;
use crate::store::Limits;

/// Sorts steps that may go in any order so that those which share rows come together. A row is written once
/// in every commit that touches it, so this is what keeps the write units low.
pub(super) fn cluster<T>(steps: &[Step<T>], waiting: &mut [usize], read_count: usize) {
    let mut uses = vec![0u32; read_count];
    waiting.iter().flat_map(|step| &steps[*step].reads).for_each(|id| uses[*id as usize] += 1);
    waiting.sort_by_cached_key(|step| {
        let shared = steps[*step].reads.iter().filter(|id| uses[**id as usize] > 1);
        let mut most_used_first: SmallVec<[_; 8]> =
            shared.map(|id| (Reverse(uses[*id as usize]), *id)).collect();
        most_used_first.sort_unstable();
        most_used_first
    });
}

/// A union-find of the steps that share records, and so must commit together or one after another.
struct Components {
    /// For each component, the one that it has been merged into, or itself.
    parents: Vec<u32>,
    /// For each root, how many records it has.
    sizes: Vec<usize>,
    of_read: Vec<Option<u32>>,
}

impl Components {
    fn root(&mut self, mut component: u32) -> u32 {
        while self.parents[component as usize] != component {
            let parent = self.parents[component as usize];
            self.parents[component as usize] = self.parents[parent as usize];
            component = parent;
        }
        component
    }

    /// Adds a step and gives its component, unless that would outgrow the limit.
    fn add(&mut self, reads: &[ReadId], limit: usize) -> Option<u32> {
        let (mut roots, mut size) = (SmallVec::<[u32; 8]>::new(), 0);
        for id in reads {
            match self.of_read[*id as usize].map(|component| self.root(component)) {
                None => size += 1,
                Some(root) if roots.contains(&root) => {}
                Some(root) => {
                    size += self.sizes[root as usize];
                    roots.push(root);
                }
            }
        }
        let root = match roots.first() {
            Some(_) if size > limit => return None,
            Some(first) => *first,
            // A step that is too large even alone is let through, so that it is refused by name.
            None => {
                self.parents.push(self.sizes.len() as u32);
                self.sizes.push(0);
                self.sizes.len() as u32 - 1
            }
        };
        roots.iter().for_each(|other| self.parents[*other as usize] = root);
        self.sizes[root as usize] = size;
        reads.iter().for_each(|id| self.of_read[*id as usize] = Some(root));
        Some(root)
    }

    /// Small components share a commit, which saves requests, unless a write is cheaper alone.
    fn into_commits(mut self, added: Vec<(usize, u32)>, limits: Limits) -> Vec<Vec<usize>> {
        let (mut commits, mut commit_of) = (Vec::<Vec<usize>>::new(), vec![None; self.sizes.len()]);
        // The commit that is being filled, and how many records it has.
        let mut filling = None::<(usize, usize)>;
        for (step, component) in added {
            let root = self.root(component) as usize;
            let commit = *commit_of[root].get_or_insert_with(|| {
                let size = self.sizes[root];
                let stays_alone = size == 1 && limits.single_writes_are_cheaper;
                let with_room =
                    filling.filter(|(_, used)| !stays_alone && used + size <= limits.commit_writes);
                let (commit, used) = with_room.unwrap_or_else(|| {
                    commits.push(Vec::new());
                    (commits.len() - 1, 0)
                });
                if !stays_alone {
                    filling = Some((commit, used + size));
                }
                commit
            });
            commits[commit].push(step);
        }
        commits
    }
}

/// The commits that can run now, each with its steps in the order of `waiting`. Other steps must wait for a
/// later round. If they are ordered, so must every later step that shares a record with one of those.
pub(super) fn pack<T>(
    steps: &[Step<T>],
    waiting: &[usize],
    read_count: usize,
    limits: Limits,
    is_ordered: bool,
) -> Vec<Vec<usize>> {
    if !limits.single_writes_are_cheaper && read_count <= limits.commit_writes {
        return vec![waiting.to_vec()];
    }
    let mut components =
        Components { parents: Vec::new(), sizes: Vec::new(), of_read: vec![None; read_count] };
    let (mut blocked, mut added) = (vec![false; read_count], Vec::new());
    for &step in waiting {
        let reads = &steps[step].reads;
        let is_blocked = reads.iter().any(|id| blocked[*id as usize]);
        if !is_blocked && let Some(component) = components.add(reads, limits.commit_writes) {
            added.push((step, component));
        } else if is_ordered {
            reads.iter().for_each(|id| blocked[*id as usize] = true);
        }
    }
    components.into_commits(added, limits)
}

pub(super) fn remove_steps<'a>(
    waiting: &mut Vec<usize>,
    done: impl IntoIterator<Item = &'a usize>,
    step_count: usize,
) {
    let mut is_done = vec![false; step_count];
    done.into_iter().for_each(|step| is_done[*step] = true);
    waiting.retain(|step| !is_done[*step]);
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const READS: usize = 12;
    const LIMITS: Limits = Limits { commit_writes: 5, ..Limits::DYNAMODB };

    fn steps(reads: &[&[ReadId]]) -> Vec<Step<()>> {
        reads.iter().map(|reads| Step { reads: (*reads).into(), task: () }).collect()
    }

    fn first_round(reads: &[&[ReadId]], is_ordered: bool) -> Vec<Vec<usize>> {
        pack(&steps(reads), &Vec::from_iter(0..reads.len()), READS, LIMITS, is_ordered)
    }

    #[test]
    fn a_single_write_goes_alone_and_small_transactions_share_a_commit() {
        assert_eq!(first_round(&[&[0, 1], &[2], &[3, 4], &[5, 6]], false), [vec![0, 2], vec![1], vec![3]]);
    }

    #[test]
    fn a_step_that_is_too_large_alone_is_still_packed() {
        assert_eq!(first_round(&[&[0, 1, 2, 3, 4, 5]], false), [[0]]);
    }

    #[test]
    fn only_unordered_steps_overtake_one_that_must_wait() {
        let reads: [&[ReadId]; 3] = [&[0, 1, 2, 3], &[0, 4, 5], &[4, 6]];
        assert_eq!(first_round(&reads, true), [[0]]);
        assert_eq!(first_round(&reads, false), [[0], [2]]);
    }

    #[test]
    fn steps_that_share_a_row_are_clustered() {
        let mut waiting = [0, 1, 2, 3];
        cluster(&steps(&[&[0, 10], &[1, 11], &[2, 10], &[3, 11]]), &mut waiting, READS);
        assert_eq!(waiting, [0, 2, 1, 3]);
    }

    #[test]
    fn commits_of_a_round_fit_share_nothing_and_keep_the_order() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let step = |_| {
                let count = random.usize(1..=3);
                Step { reads: random.choose_multiple(0..READS as ReadId, count).into(), task: () }
            };
            let (steps, mut waiting): (Vec<_>, Vec<_>) = ((0..30).map(step).collect(), (0..30).collect());
            let mut last_step_of = [None; READS];
            while !waiting.is_empty() {
                let (commits, mut in_round) = (pack(&steps, &waiting, READS, LIMITS, true), BTreeSet::new());
                assert!(!commits.is_empty(), "seed {seed}: no progress");
                for commit in &commits {
                    let reads: BTreeSet<_> = commit.iter().flat_map(|step| &steps[*step].reads).collect();
                    assert!(reads.len() <= LIMITS.commit_writes, "seed {seed}: too large");
                    assert!(
                        reads.into_iter().all(|id| in_round.insert(id)),
                        "seed {seed}: a record is shared"
                    );
                }
                for step in commits.iter().flatten() {
                    for id in &steps[*step].reads {
                        assert!(
                            last_step_of[*id as usize].replace(*step) < Some(*step),
                            "seed {seed}: out of order"
                        );
                    }
                }
                remove_steps(&mut waiting, commits.iter().flatten(), steps.len());
            }
        }
    }
}
