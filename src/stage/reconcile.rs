//! Checks a batch against the registry, after it is committed and before it is acknowledged.
//!
//! A deployment may lack a view that the store has, as after a rollback. It must not halt for that, and the
//! view must not go on looking complete. So the batch's own worker flags it.

use super::batch::SeenTable;
use super::registrar::{Missed, Registrar};
use crate::commit::Committer;
use crate::projection::{next_of, view_of};
use crate::records::Pause;
use crate::registry::{Catalog, Flag, Registered, Role, ViewState};
use crate::store::Commit;
use crate::{Error, Result, Text};

const VIEW_WAS_LACKED: &str = "a deployment that lacks this view has taken changes from its table";
const LOST_EXPIRIES: &str =
    "a deployment that lacks this view took expiries, and those items are gone from its totals for good";
const NEW_STREAM: &str = "its table has a new stream, and changes may have been lost between the two";
const OLD_ROWS: &str = "a deployment with its old definition took changes after it was replaced";
const LATE_STREAM: &str = "its table's stream was turned on after it was added";

/// What a batch shows about how a table's changes come.
#[derive(Clone, Copy)]
enum FeedChange {
    None,
    /// It is the first to have come by a feed, which began at this time, in epoch milliseconds.
    First {
        started: Option<u64>,
    },
    Switched,
}

impl Registrar<'_> {
    /// `used` is how the batch knew the app's views, and it may have changed the rows of those in `changed`.
    /// Gives the catalog that it went by.
    pub(super) async fn reconcile(
        self,
        tables: &[SeenTable],
        (changed, used): (&[usize], &[ViewState]),
        committer: &Committer,
    ) -> Result<Catalog> {
        let mut attempts = self.records.env.attempts("the registry", Pause::Long);
        loop {
            let mut catalog = self.catalog_with_own_views().await?;
            let now = self.registry.adopt(&catalog);
            self.registry.flag_lacked_readers(changed, used).await?;
            self.flag_replacements(&catalog, changed, [used, &now]).await?;
            if now
                .iter()
                .zip(used)
                .any(|(now, used)| now.is_registered() && now.generation != used.generation)
            {
                committer.clear_cache();
                return Err(Error::unavailable(
                    "the store's views changed during this batch; deliver it again",
                ));
            }
            let before = (catalog.feeds.clone(), catalog.real_names.clone());
            for table in tables {
                let change = self.record_feeds(&mut catalog, table);
                self.flag_views(&catalog, table, change, used).await?;
            }
            // This write also settles a race with a view that is being added: one of the two sees the other.
            let (stamp, is_unchanged) =
                (self.records.stamp(), catalog.feeds == before.0 && catalog.real_names == before.1);
            if is_unchanged
                || self.records.commit(&[catalog.write(stamp)?], stamp.token).await? == Commit::Done
            {
                return Ok(catalog);
            }
            attempts.lost().await?;
        }
    }

    /// A worker that does not know of a replacement passes no fence. If the switch has begun since it last read
    /// the catalog, it may have put rows of the old definition among those of the new.
    async fn flag_replacements(
        self,
        catalog: &Catalog,
        changed: &[usize],
        [used, now]: [&[ViewState]; 2],
    ) -> Result<()> {
        let takes_part =
            self.router.app.views.iter().zip(now).any(|(view, now)| view.is_new() && now.is_registered());
        for index in
            changed.iter().filter(|index| used[**index].is_registered() && !now[**index].is_registered())
        {
            let stage = &self.router.app.views[*index];
            let (view, next) = (view_of(&stage.name), next_of(view_of(&stage.name)));
            let is_fenced = used[*index].is_shadow || (stage.is_old() && takes_part);
            if !is_fenced && catalog.projections.contains_key(&next) {
                for (_, entry) in Vec::from_iter(catalog.stages_of(view).chain(catalog.stages_of(&next))) {
                    self.registry.raise(entry.generation, Flag::NeedsRepair, OLD_ROWS).await?;
                }
            }
        }
        Ok(())
    }

    /// The app's views were added when it started, so if one is not listed now, the store has been emptied.
    async fn catalog_with_own_views(self) -> Result<Catalog> {
        let catalog = self.registry.catalog().await?;
        let is_listed = |name: &str| catalog.projections.contains_key(name);
        let are_all_listed =
            self.router.app.own_stages().all(|view| is_listed(&view.name) || is_listed(&next_of(&view.name)));
        if are_all_listed || self.registry.role == Role::Inspector {
            return Ok(catalog);
        }
        self.add_missing(catalog, Role::Worker, Some(Missed::StoreWasEmptied)).await
    }

    fn record_feeds(self, catalog: &mut Catalog, table: &SeenTable) -> FeedChange {
        // A replayed file may come from anywhere, so it says nothing of the table's real name.
        if table.is_named && self.registry.role != Role::Replay {
            catalog.real_names.insert(table.name.to_string(), self.router.real_name(&table.name).into());
        }
        let known = catalog.feeds.entry(table.name.to_string()).or_default();
        let new: Vec<_> =
            table.feeds.iter().map(Text::to_string).filter(|feed| !known.contains(feed)).collect();
        known.extend(new.iter().cloned());
        match new.first() {
            None => FeedChange::None,
            Some(_) if known.len() > 1 => FeedChange::Switched,
            Some(label) => FeedChange::First { started: start_of(label) },
        }
    }

    async fn flag_views(
        self,
        catalog: &Catalog,
        table: &SeenTable,
        change: FeedChange,
        used: &[ViewState],
    ) -> Result<()> {
        let real_name = self.router.real_name(&table.name);
        let is_this_table = |name: &String| {
            table.name == name || catalog.real_names.get(name).is_some_and(|real| real == real_name)
        };
        let views: Vec<_> =
            catalog.live().filter(|(_, entry)| entry.table.as_ref().is_some_and(is_this_table)).collect();
        for (name, view) in views {
            let is_lacked = used.iter().all(|used| used.generation != view.generation);
            // Nothing but the stages that it reads can be behind the table.
            if !view.reads.is_empty() {
                continue;
            }
            if is_lacked {
                tracing::warn!(
                    view = view_of(name),
                    "this deployment lacks a view of its table; the view is now incomplete"
                );
            }
            for (flag, reason) in flags_for(view, is_lacked, table, change) {
                self.registry.raise(view.generation, flag, reason).await?;
            }
        }
        Ok(())
    }
}

fn flags_for(
    view: &Registered,
    is_lacked: bool,
    table: &SeenTable,
    change: FeedChange,
) -> Vec<(Flag, &'static str)> {
    let mut flags = Vec::new();
    if matches!(change, FeedChange::First { started } if view.is_probed && started > Some(view.generation)) {
        flags.push((Flag::Incomplete, LATE_STREAM));
    }
    if is_lacked {
        flags.push((Flag::Incomplete, VIEW_WAS_LACKED));
    }
    if is_lacked && table.has_expiry && view.keeps_expired {
        flags.push((Flag::LostExpiries, LOST_EXPIRIES));
    }
    if matches!(change, FeedChange::Switched) {
        flags.push((Flag::NeedsRepair, NEW_STREAM));
    }
    flags
}

/// When a stream was turned on, in epoch milliseconds. Its label says so.
fn start_of(label: &str) -> Option<u64> {
    format!("{label}Z").parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok()
}
