//! Picks the partial rows of views that are spread.
//!
//! A contribution names its partial row, and is retracted from that very one, so any pick is right. Only speed
//! depends on it: workers that keep to different partial rows do not meet.

use super::state::{Move, Task, ViewStage};
use crate::commit::Step;
use crate::ledger::Entry;
use crate::operator::Contribution;

const SMALL_MERGE: usize = 8;

impl ViewStage<'_> {
    /// What has not changed stays where it is. All else goes to this batch's partial row, so the items that one
    /// worker keeps editing gather there.
    pub(super) fn pick_partial_rows(&mut self, index: usize, entry: &Entry<'_>) {
        for at in 0..self.items[index].item.change.contributions.len() {
            let slot = self.items[index].item.change.contributions[at].slot();
            let (view, old) = (self.view(slot.view), entry.contribution(self.number_of(slot)));
            let Some(count) = view.spread else { continue };
            let own =
                (*self.partial.get_or_insert_with(|| self.committer.take_partial()) % u64::from(count)) as u8;
            let new = self.items[index].item.change.bytes_mut(at);
            view.match_partial_row(new, old);
            if new != old {
                Contribution::set_partial(new, own);
                self.moves_between_partials |= Contribution::partial(old).is_some_and(|before| before != own);
            }
        }
    }

    /// Whether these steps only merge a few partial rows. Trying those again is quicker and cheaper than a turn in a
    /// queue, which takes five requests.
    pub(super) fn is_a_small_merge(&self, steps: &[Step<Task>]) -> bool {
        let merges = |Move { slot, .. }: &Move| {
            self.router
                .graph
                .inputs(slot.view as usize)
                .iter()
                .any(|(left, _)| self.router.app.views[*left].spread.is_some())
        };
        steps.len() <= SMALL_MERGE && steps.iter().flat_map(|step| &step.task.moves).all(merges)
    }

    /// After a lost race. If the batch touches no partial row but its own, another worker has picked the same.
    pub(super) fn avoid_shared_partial(&mut self) {
        if self.partial.is_some() && !self.moves_between_partials {
            self.partial = Some(self.records.env.random(0..=u64::MAX));
        }
    }
}

impl Drop for ViewStage<'_> {
    fn drop(&mut self) {
        self.partial.into_iter().for_each(|partial| self.committer.keep_partial(partial));
    }
}
