//! The store as an engine that takes part in a replacement uses it.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use indexmap::IndexSet;

use super::fence::Fence;
use super::intent::Intent;
use crate::outbox::Outbox;
use crate::projection::{next_of, view_of};
use crate::records::{Records, check_limits, format};
use crate::registry::Catalog;
use crate::store::{Address, Commit, Expect, Limits, Page, Range, Record, Space, Store, Units, Write};
use crate::{App, Error, Exposure, Result, Text};

type Found = Option<Arc<Record>>;

/// The fence and the intent.
const ADDED_WRITES: usize = 2;

pub(crate) struct FencedStore {
    /// On the store itself.
    pub(super) records: Records,
    pub(super) outbox: Outbox,
    /// Each new stage's name as a replacement, and its digest.
    new_stages: Vec<(String, String)>,
    replaced: IndexSet<Text>,
    seen: Mutex<Option<Arc<Seen>>>,
    /// Commits take the fences in turn, so that those of one worker do not meet.
    turn: AtomicUsize,
}

/// The store's phase at one moment.
struct Seen {
    /// `None` unless this app's replacement is under way.
    fence: Option<Fence>,
    /// Those of the stages that have not been dropped.
    generations: Vec<u64>,
    /// Those of the replacement's stages.
    new_generations: Vec<u64>,
}

fn has_changed() -> Error {
    Error::unavailable("a replaced view has changed over meanwhile; try again")
}

impl FencedStore {
    /// `None` for an app that replaces nothing.
    pub fn new(records: &Records, app: &Arc<App>) -> Option<Self> {
        let new = || app.views.iter().filter(|view| view.is_new());
        new().next().map(|_| Self {
            records: records.clone(),
            outbox: Outbox::new(records.clone(), app.clone(), false),
            new_stages: new().map(|view| (next_of(&view.name), view.digest())).collect(),
            replaced: new().map(|view| view_of(&view.name).into()).collect(),
            seen: Mutex::default(),
            turn: (records.stamp().token.0 as usize).into(),
        })
    }

    fn store(&self) -> &dyn Store {
        &*self.records.store
    }

    fn seen(&self) -> MutexGuard<'_, Option<Arc<Seen>>> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether a row of a replaced view is there, of either definition.
    pub fn is_replaced(&self, address: &Address) -> bool {
        let stage = address.leading_name();
        address.is_shadow()
            || (address.space == Space::of_stage(stage) && self.replaced.contains(view_of(stage)))
    }

    fn is_under_way(&self, catalog: &Catalog) -> bool {
        self.new_stages
            .iter()
            .all(|(name, digest)| catalog.find_live(name).is_some_and(|entry| entry.digest == *digest))
    }

    fn any_fence(&self) -> Address {
        Fence::address(self.turn.fetch_add(1, Relaxed), self.store().limits())
    }

    pub(super) fn check(&self, fence: Fence) -> Write {
        fence.check(self.turn.fetch_add(1, Relaxed), self.store().limits())
    }

    /// While the phase changes, this may still give the earlier one.
    pub(super) async fn current_fence(&self) -> Result<Option<Fence>> {
        let address = self.any_fence();
        self.records.get_one(&address).await?.map(|record| Fence::read(&address, &record)).transpose()
    }

    async fn look_again(&self) -> Result<Arc<Seen>> {
        let addresses = [self.any_fence(), Catalog::address()];
        let mut found = self.store().get_committed(&addresses).await?.ok_or_else(has_changed)?;
        let (catalog, fence) = (Catalog::read(found.pop().flatten())?, found.pop().flatten());
        let fence =
            fence.filter(|_| self.is_under_way(&catalog)).map(|record| Fence::read(&addresses[0], &record));
        let generations = catalog.live().map(|(_, entry)| entry.generation).collect();
        let new_generations = catalog.replacements().map(|(_, entry)| entry.generation).collect();
        Ok(self
            .seen()
            .insert(Seen { fence: fence.transpose()?, generations, new_generations }.into())
            .clone())
    }

    /// Once the switch has ended, shadows are stale and then gone. Work that rested on them would pass for done.
    async fn confirm_read(&self, addresses: &[Address]) -> Result<()> {
        if addresses.iter().any(Address::is_shadow)
            && !self.is_under_way(&Catalog::stored(&self.records).await?)
        {
            return Err(has_changed());
        }
        Ok(())
    }

    /// The phase in which these writes to replaced rows may be made. They are refused only on a fresh look.
    async fn phase_for(&self, writes: &[&Write]) -> Result<Arc<Seen>> {
        let allows = |Seen { fence, generations, .. }: &Seen| {
            writes.iter().all(|write| {
                let generation = write.record().and_then(|record| format::generation_of(record));
                let is_open = if write.address.is_shadow() {
                    fence.is_some()
                } else {
                    fence.is_none_or(|fence| !fence.is_switching())
                };
                is_open && generation.is_none_or(|own| generations.contains(&own))
            })
        };
        let known = self.seen().clone().filter(|seen| allows(seen));
        let seen = match known {
            Some(seen) => seen,
            None => self.look_again().await?,
        };
        if allows(&seen) { Ok(seen) } else { Err(has_changed()) }
    }

    fn intent_for(&self, writes: &[&Write], seen: &Seen) -> Option<(Intent, Write)> {
        let created = writes
            .iter()
            .filter(|write| write.record().is_some() && !matches!(write.expect, Expect::Token(_)));
        let rows = IndexSet::<_>::from_iter(created.map(|write| write.address.in_place()));
        if rows.is_empty() || self.store().commits_appear_whole() {
            return None;
        }
        let stamp = self.records.stamp();
        let intent = Intent::new(Vec::from_iter(rows), seen.new_generations.clone(), stamp);
        let write = intent.create(stamp);
        Some((intent, write))
    }

    /// An intent that stays is seen to by the switch.
    async fn release(&self, intent: Intent, fence: Fence) {
        if self.current_fence().await == Ok(Some(fence)) {
            let _ = self.store().commit(&[intent.removal()]).await;
        }
    }
}

// A method that is left out would get its default, and not the store's own.
#[deny(clippy::missing_trait_methods)]
#[async_trait]
impl Store for FencedStore {
    /// They leave room for a fence and an intent. A commit whose mirrors do not fit is refused, and its writer
    /// then tries a smaller one.
    fn limits(&self) -> Limits {
        let limits = self.store().limits();
        Limits { commit_writes: limits.commit_writes.saturating_sub(ADDED_WRITES).max(1), ..limits }
    }

    async fn provision(&self) -> Result<()> {
        self.store().provision().await
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Found>> {
        let found = self.store().get(addresses).await?;
        self.confirm_read(addresses).await.map(|()| found)
    }

    async fn get_some(&self, addresses: &[Address]) -> Result<Vec<(usize, Found)>> {
        let found = self.store().get_some(addresses).await?;
        self.confirm_read(addresses).await.map(|()| found)
    }

    /// A commit has not ended until its mirrors have landed. They become the rows when the switch ends.
    async fn get_committed(&self, addresses: &[Address]) -> Result<Option<Vec<Found>>> {
        let Some(found) = self.store().get_committed(addresses).await? else { return Ok(None) };
        let mirrors = addresses.iter().filter(|address| address.is_shadow()).map(Address::in_place);
        self.records.wait_for_commits(&Vec::from_iter(mirrors)).await?;
        self.confirm_read(addresses).await.map(|()| Some(found))
    }

    fn commits_appear_whole(&self) -> bool {
        self.store().commits_appear_whole()
    }

    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>> {
        let found = self.store().range(range).await?;
        self.confirm_read(&[Address::new(range.space, range.pk.clone(), "")]).await.map(|()| found)
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        self.store().list(space, owner, cursor).await
    }

    async fn list_some(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        self.store().list_some(space, owner, cursor, limit).await
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        let to_rows = Vec::from_iter(writes.iter().filter(|write| self.is_replaced(&write.address)));
        if to_rows.is_empty() {
            return self.store().commit(writes).await;
        }
        let seen = self.phase_for(&to_rows).await?;
        let Some(fence) = seen.fence else { return self.store().commit(writes).await };

        let (mut all, mut intent) = ([writes, &[self.check(fence)]].concat(), None);
        if fence.is_switching() {
            all.extend(self.mirrors(writes).await?);
        } else if let Some((own, write)) = self.intent_for(&to_rows, &seen) {
            intent = Some(own);
            all.push(write);
        }
        check_limits(&all, self.store().limits())?;
        let Commit::Conflict(mut found) = self.store().commit(&all).await? else {
            if let Some(intent) = intent {
                self.release(intent, fence).await;
            }
            return Ok(Commit::Done);
        };
        if found.is_empty() || found.iter().any(|(index, _)| *index == writes.len()) {
            // If this fails, the next commit meets the fence too.
            let _ = self.look_again().await;
        }
        found.retain(|(index, _)| *index < writes.len());
        Ok(Commit::Conflict(found))
    }

    async fn expose(&self, projection: &Exposure) -> Result<()> {
        self.store().expose(projection).await
    }

    async fn can_expose(&self, projection: &Exposure) -> Result<()> {
        self.store().can_expose(projection).await
    }

    async fn withdraw(&self, projection: &str) -> Result<()> {
        self.store().withdraw(projection).await
    }

    async fn scrub(&self) -> Result<()> {
        self.store().scrub().await
    }

    fn consumed(&self) -> Units {
        self.store().consumed()
    }
}
