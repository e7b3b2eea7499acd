//! A view's watermark, which says what is late and what may expire.

use std::collections::BTreeMap;

use crate::app::Target;
use crate::ledger::Entry;
use crate::operator::Contribution;
use crate::records::{Listed, Records};
use crate::registry::{Catalog, Registry, ViewState};
use crate::stage::{Batch, Pipeline, Router};
use crate::store::{Address, Space};
use crate::time::{self, Timestamp};
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(super) struct Watermarks<'a> {
    pub router: &'a Router,
    pub records: &'a Records,
    pub registry: &'a Registry,
    pub pipeline: Pipeline<'a>,
}

impl Watermarks<'_> {
    async fn timed_view(self, name: &str) -> Result<(usize, ViewState)> {
        let (target, catalog) = (self.router.app.target(name)?, self.registry.catalog().await?);
        self.registry.check_definitions(&catalog)?;
        match (target, self.registry.adopt(&catalog)) {
            (Target::View(view), states)
                if self.router.app.views[view].timing.is_some() && states[view].is_registered() =>
            {
                Ok((view, states[view]))
            }
            _ => Err(Error::misuse(format_args!(
                "the store has no view `{name}` that declares lateness or retention"
            ))),
        }
    }

    pub async fn get(self, name: &str) -> Result<Option<Timestamp>> {
        let (_, state) = self.timed_view(name).await?;
        state.watermark.map(time::at).transpose()
    }

    pub async fn advance(self, name: &str, to: Timestamp) -> Result<Timestamp> {
        let ((view, state), to) = (self.timed_view(name).await?, time::micros(to));
        let advance = |catalog: &mut Catalog| {
            let entry = catalog
                .projections
                .values_mut()
                .find(|entry| entry.generation == state.generation && !entry.is_dropped)
                .ok_or_else(|| Error::unavailable("the store's views changed"))?;
            let watermark = entry.watermark.map_or(to, |before| before.max(to));
            Ok((entry.watermark.replace(watermark) != Some(watermark), watermark))
        };
        let watermark = self.registry.update(advance).await?;
        let states = self.registry.views();
        self.expire(view, state.generation).await?;
        self.registry.check_readers(&self.router.graph.downstream([view]), &states).await?;
        time::at(watermark)
    }

    /// Empties the slots that have expired. Their rows and side state then go as after any retraction.
    ///
    /// Backfill, repair and redrive end with this, since the watermark may have passed what they wrote.
    pub async fn expire(self, view: usize, generation: u64) -> Result<()> {
        let Some(horizon) = self.registry.current_horizon(view).await? else { return Ok(()) };
        let mut entries = self.records.list(Space::State, &self.router.table_of(view).ledger.owner);
        while let Some(page) = entries.next().await? {
            self.expire_page(view, generation, horizon, &page).await?;
        }
        self.pipeline.pending_work().finish_all(&[view], None).await
    }

    async fn expire_page(
        self,
        index: usize,
        generation: u64,
        horizon: i64,
        entries: &[Listed],
    ) -> Result<()> {
        let (view, mut batch) = (&self.router.app.views[index], Batch::default());
        // A contribution may be from before the horizon and still be needed by later derived rows. It stays,
        // and only the row that is derived from it goes. These are the times of such contributions, by parent
        // row.
        let mut still_needed = BTreeMap::<_, Vec<_>>::new();
        for (address, record) in entries {
            let entry = Entry::read(address, record)?;
            let contribution = entry.contribution(generation);
            let Some(times) = view.times(contribution) else { continue };
            if times.needed_until < horizon {
                batch.add_item(self.router.expiry_for(index, address.pk.clone(), &entry.keys()?));
            } else if times.own < horizon && view.operator.derived_rows().is_some() {
                let parent = Address::row(Contribution::parse(contribution)?.row(&view.name)?);
                still_needed.entry(parent).or_default().push(times.own);
            }
        }
        // An earlier expiry may have been cut off between emptying a slot and the work that follows.
        let commits = entries.iter().flat_map(|(_, entry)| Entry::pending_of(entry));
        self.pipeline.pending_work().finish_named(index, Vec::from_iter(commits)).await?;
        if !still_needed.is_empty() {
            self.registry
                .flag_lacked_readers(&self.router.graph.downstream([index]), &self.registry.views())
                .await?;
        }
        for (parent, times) in still_needed {
            self.pipeline.pending_work().derive_around(index, generation, parent, times).await?;
        }
        self.pipeline.apply(batch, None).await.into_result().map(drop)
    }
}
