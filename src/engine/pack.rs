//! Packs steps into commits that fit a store's limits and share no record, so they can run at once.

use std::cmp::Reverse;

use super::cells::CellId;
use super::work::Step;
use crate::store::Limits;

const NONE: u32 = u32::MAX;

/// Orders steps that may go in any order so that those which share rows come together. A row is
/// written once in every commit that touches it, so this is what keeps the write units low.
pub(super) fn cluster<T>(steps: &[Step<T>], waiting: &mut [usize], cell_count: usize) {
    let mut uses = vec![0u32; cell_count];
    waiting.iter().flat_map(|step| &steps[*step].cells).for_each(|cell| uses[*cell as usize] += 1);
    waiting.sort_by_cached_key(|step| {
        let shared = steps[*step]
            .cells
            .iter()
            .map(|cell| (Reverse(uses[*cell as usize]), *cell))
            .filter(|(uses, _)| uses.0 > 1);
        let mut shared: smallvec::SmallVec<[_; 8]> = shared.collect();
        shared.sort_unstable();
        shared
    });
}

/// Steps that share records, and so must commit together or one after another.
#[derive(Clone, Copy)]
struct Family {
    /// The family that this one has joined, or itself.
    parent: u32,
    cells: usize,
}

struct Families {
    families: Vec<Family>,
    of_cell: Vec<u32>,
}

impl Families {
    fn root(&mut self, mut family: u32) -> u32 {
        while self.families[family as usize].parent != family {
            let parent = self.families[family as usize].parent;
            self.families[family as usize].parent = self.families[parent as usize].parent;
            family = parent;
        }
        family
    }

    /// Takes a step in, unless its family would outgrow the limit.
    fn admit(&mut self, cells: &[CellId], limit: usize) -> Option<u32> {
        let (mut roots, mut size) = (smallvec::SmallVec::<[u32; 8]>::new(), 0);
        for cell in cells {
            match self.of_cell[*cell as usize] {
                NONE => size += 1,
                family => {
                    let root = self.root(family);
                    if !roots.contains(&root) {
                        size += self.families[root as usize].cells;
                        roots.push(root);
                    }
                }
            }
        }
        // A step that is too large even alone is let through, to be refused by name.
        if size > limit && !roots.is_empty() {
            return None;
        }
        let root = roots.first().copied().unwrap_or(self.families.len() as u32);
        if roots.is_empty() {
            self.families.push(Family { parent: root, cells: 0 });
        }
        roots.iter().for_each(|other| self.families[*other as usize].parent = root);
        self.families[root as usize].cells = size;
        cells.iter().for_each(|cell| self.of_cell[*cell as usize] = root);
        Some(root)
    }
}

/// The commits that can run now, each with its steps in the order of `waiting`. Other steps must
/// wait for a later round.
pub(super) fn pack<T>(
    steps: &[Step<T>],
    waiting: &[usize],
    cell_count: usize,
    limits: Limits,
    is_ordered: bool,
) -> Vec<Vec<usize>> {
    if !limits.single_writes_are_cheaper && cell_count <= limits.commit_writes {
        return vec![waiting.to_vec()];
    }
    let mut families = Families { families: Vec::new(), of_cell: vec![NONE; cell_count] };
    let (mut blocked, mut admitted) = (vec![false; cell_count], Vec::new());
    for &step in waiting {
        let cells = &steps[step].cells;
        let is_blocked = cells.iter().any(|cell| blocked[*cell as usize]);
        match (!is_blocked).then(|| families.admit(cells, limits.commit_writes)).flatten() {
            Some(family) => admitted.push((step, family)),
            None => cells.iter().for_each(|cell| blocked[*cell as usize] |= is_ordered),
        }
    }

    // Unrelated families share a commit, to save requests, unless a write is cheaper alone.
    let (mut commits, mut commit_of) = (Vec::<Vec<usize>>::new(), vec![NONE; families.families.len()]);
    let mut open = None::<(u32, usize)>;
    for (step, family) in admitted {
        let root = families.root(family) as usize;
        if commit_of[root] == NONE {
            let size = families.families[root].cells;
            let stays_alone = size == 1 && limits.single_writes_are_cheaper;
            let (commit, used) = open
                .filter(|(_, used)| !stays_alone && used + size <= limits.commit_writes)
                .unwrap_or_else(|| {
                    commits.push(Vec::new());
                    (commits.len() as u32 - 1, 0)
                });
            commit_of[root] = commit;
            if !stays_alone {
                open = Some((commit, used + size));
            }
        }
        commits[commit_of[root] as usize].push(step);
    }
    commits
}

/// Takes the steps of these commits off the waiting list.
pub(super) fn strike<'a>(
    waiting: &mut Vec<usize>,
    done: impl IntoIterator<Item = &'a usize>,
    step_count: usize,
) {
    let mut is_done = vec![false; step_count];
    done.into_iter().for_each(|step| is_done[*step] = true);
    waiting.retain(|step| !is_done[*step]);
}
