//! Picks the refreshes to do next, and sees them through.

use super::work::{PendingWork, Run};
use crate::Result;
use crate::commit::{PendingRecord, Refresh, Taken};
use crate::registry::ViewState;
use crate::stage::derived::{DerivedItems, Refreshed, Refresher};

/// A stage goes first once it has this many passes' worth of refreshes.
const FULL_PASSES: usize = 2;

impl<'a> PendingWork<'a> {
    /// The stage with this generation, if it reads another or is read.
    pub(super) fn linked_stage(self, run: &Run<'_>, generation: u64) -> Option<usize> {
        run.states
            .iter()
            .position(|state| state.generation == generation)
            .filter(|view| self.router.graph.is_linked(*view))
    }

    /// For a batch that an earlier worker did not finish: adds the records that stem from it.
    pub(super) async fn add_later_records(self, run: &Run<'_>) -> Result<()> {
        let mut records = PendingRecord::list(self.records).await?;
        records.retain(|record| record.lineage.batches.iter().any(|batch| run.batches.contains(batch)));
        run.backlog.add(records);
        Ok(())
    }

    fn refresher(self, view: usize, states: &'a [ViewState], batches: &'a [u64]) -> Refresher<'a> {
        let Self { router, records, upstream, registry, committer, outbox, .. } = self;
        Refresher {
            items: DerivedItems { router, records, states, view },
            upstream,
            registry,
            committer,
            outbox,
            batches,
        }
    }

    /// One pass. Gives false if there are no refreshes for this worker's stages.
    ///
    /// Earlier stages go first, so that a later one takes many changes at once. But a later one that has
    /// plenty to do goes before them, or its refreshes would fill the memory.
    pub(super) async fn refresh_some(self, run: &Run<'_>, refreshed: &mut Refreshed) -> Result<bool> {
        let counts = run.backlog.refresh_counts().into_iter();
        let counts: Vec<_> = counts
            .filter_map(|(generation, count)| Some((self.linked_stage(run, generation)?, count)))
            .collect();
        let Some((first, _)) = counts.iter().min() else { return Ok(false) };
        let most = self.refresher(*first, run.states, &run.batches).items.at_once();
        let view = counts
            .iter()
            .filter(|(_, count)| *count >= FULL_PASSES * most)
            .max()
            .map_or(*first, |(view, _)| *view);

        let (refresher, generation) =
            (self.refresher(view, run.states, &run.batches), run.states[view].generation);
        let taken = run.backlog.first_refreshes(generation, most);
        let of_others =
            taken.iter().filter(|taken| !taken.is_own).flat_map(|taken| &taken.refreshes).collect();
        refresher.items.wait_for_commits(of_others).await?;
        let all: Vec<_> = taken.iter().flat_map(|taken| taken.refreshes.clone()).collect();
        let mut left = Box::pin(refresher.pass(&all, refreshed)).await?.into_iter();
        run.backlog.add(std::mem::take(&mut refreshed.records));
        for taken @ Taken { refreshes, .. } in &taken {
            run.backlog.refreshed(generation, taken, left.by_ref().take(refreshes.len()).flatten().collect());
        }
        Ok(true)
    }

    /// Does all that the store shows for the stages that read or are read, whoever left it.
    pub async fn finish_linked(self) -> Result<()> {
        let linked = (0..self.router.app.views.len()).filter(|view| self.router.graph.is_linked(*view));
        self.finish_all(&Vec::from_iter(linked), None).await
    }

    /// Does refreshes that no pending record has, and all that they lead to.
    pub async fn refresh(self, view: usize, mut refreshes: Vec<Refresh>) -> Result<()> {
        let states = self.registry.views();
        while !refreshes.is_empty() {
            let mut refreshed = Refreshed::default();
            let left = Box::pin(self.refresher(view, &states, &[]).pass(&refreshes, &mut refreshed)).await?;
            refreshes = left.into_iter().flatten().collect();
            self.finish_for(&[view], refreshed.records, None).await?;
        }
        Ok(())
    }

    /// A view of `count(*)` has its row from the start, with no commit that could tell its readers.
    pub async fn refresh_permanent_rows(self) -> Result<()> {
        let states = self.registry.views();
        for view in (0..states.len()).filter(|view| states[*view].is_registered()) {
            let refreshes = self.refresher(view, &states, &[]).items.of_permanent_rows()?;
            self.refresh(view, refreshes).await?;
        }
        Ok(())
    }
}
