//! Checks a batch against the registry, after it is committed and before it is acknowledged.

use std::sync::PoisonError;
use std::time::Duration;

use tokio::time::Instant;

use super::batch::Seen;
use super::io::contended;
use super::registry::{Catalog, Flaw};
use super::{Engine, Start};
use crate::store::Commit;
use crate::{Error, Result, Text};

/// The reason on a mark that a worker left because it lacks the view.
pub(crate) const LACKED: &str = "a deployment that lacks this view has taken changes from its table";
const LOST_EXPIRIES: &str =
    "a deployment that lacks this view took expiries, and those items are gone from its totals for good";
const NEW_STREAM: &str = "its table has a new stream, and changes may have been lost between the two";
const LATE_STREAM: &str = "its table's stream was turned on after it was added";

/// An app of folds alone pays for no read with each batch. It looks this often for views that it lacks.
const LOOK_FOR_VIEWS: Duration = Duration::from_secs(30);

/// When a stream was turned on, in epoch milliseconds. Its label says so.
fn start_of(label: &str) -> Option<u64> {
    format!("{label}Z").parse::<jiff::Timestamp>().ok()?.as_millisecond().try_into().ok()
}

impl Engine {
    pub(super) async fn watches_registry(&self) -> Result<bool> {
        let (now, lock) =
            (Instant::now(), || self.no_views_until.lock().unwrap_or_else(PoisonError::into_inner));
        if !self.app.views.is_empty() || lock().is_some_and(|until| now < until) {
            return Ok(!self.app.views.is_empty());
        }
        let has_views = self.catalog().await?.live().any(|(_, entry)| entry.table.is_some());
        *lock() = (!has_views).then(|| now + LOOK_FOR_VIEWS);
        Ok(has_views)
    }

    /// `used` are the generations that the batch was committed under.
    pub(super) async fn reconcile(&self, tables: &[Seen], used: &[u64]) -> Result<()> {
        for attempt in self.attempts() {
            let mut catalog = self.catalog().await?;
            if self.app.views.iter().any(|view| !catalog.projections.contains_key(&*view.name))
                && self.start != Start::Inspect
            {
                catalog = self
                    .add_missing(catalog, Start::Worker, Some("the store was emptied while it was in use"))
                    .await?;
            }
            let now = self.adopt(&catalog);
            if now.iter().zip(used).any(|(now, used)| *now != 0 && now != used) {
                self.cache().clear();
                return Err(Error::unavailable(
                    "the store's views changed during this batch; deliver it again",
                ));
            }
            let before = (catalog.feeds.clone(), catalog.real_names.clone());
            for seen in tables {
                for (generation, flaw, reason) in self.take_in(&mut catalog, seen, used) {
                    self.set_mark(generation, flaw, reason).await?;
                }
            }
            // This write also settles a race with a view being added: one of the two sees the other.
            let (stamp, is_unchanged) =
                (self.stamp(), catalog.feeds == before.0 && catalog.real_names == before.1);
            if is_unchanged || self.send(&[catalog.write(stamp)?], stamp.token).await? == Commit::Done {
                return Ok(());
            }
            self.pause(attempt).await;
        }
        Err(contended("the registry"))
    }

    /// Notes in the catalog how a table's records came, and gives the marks that this calls for.
    fn take_in(&self, catalog: &mut Catalog, seen: &Seen, used: &[u64]) -> Vec<(u64, Flaw, &'static str)> {
        let real_name = self.router.real_name(&seen.name);
        // A file may come from anywhere.
        if seen.is_named && self.start != Start::Replay {
            catalog.real_names.insert(seen.name.to_string(), real_name.into());
        }
        let known = catalog.feeds.entry(seen.name.to_string()).or_default();
        let new: Vec<_> =
            seen.feeds.iter().map(Text::to_string).filter(|feed| !known.contains(feed)).collect();
        known.extend(new.iter().cloned());
        let (has_switched, started) =
            (!new.is_empty() && known.len() > 1, new.first().and_then(|label| start_of(label)));

        let is_same_table = |name: &String| {
            seen.name == name || catalog.real_names.get(name).is_some_and(|real| real == real_name)
        };
        let mut marks = Vec::new();
        for (name, view) in
            catalog.live().filter(|(_, entry)| entry.table.as_ref().is_some_and(is_same_table))
        {
            let is_lacked = !used.contains(&view.generation);
            if is_lacked {
                tracing::warn!(
                    view = name,
                    "this deployment lacks a view of its table; the view is now incomplete"
                );
            }
            let flaws = [
                (
                    !has_switched && view.is_probed && started > Some(view.generation),
                    Flaw::Incomplete,
                    LATE_STREAM,
                ),
                (is_lacked, Flaw::Incomplete, LACKED),
                (is_lacked && seen.has_expiry && view.keeps_expired, Flaw::LostExpiries, LOST_EXPIRIES),
                (has_switched, Flaw::NeedsRepair, NEW_STREAM),
            ];
            marks.extend(
                flaws
                    .into_iter()
                    .filter(|(is_so, ..)| *is_so)
                    .map(|(_, flaw, reason)| (view.generation, flaw, reason)),
            );
        }
        marks
    }
}
