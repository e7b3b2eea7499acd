//! Scenarios in which ledger entries go, while workers deliver repeats of the records that made them.

use std::time::Duration;

use futures_util::future::{join, join3};
use rowfold::history::Vacuum;
use rowfold::store::Space;
use rowfold::{ChangeKind, Engine, Item};

use crate::backfills::attempt_backfill;
use crate::model::{Thing, VIEWS};
use crate::run::{Run, attempt, calmly, insist};

const AGE: Duration = Duration::from_secs(3600);

impl Run {
    fn has_stages(&self) -> bool {
        self.world.state().code.family.is_some()
    }

    async fn expect_right_rows(&self) {
        if self.has_stages() { self.expect_stages_sound().await } else { self.expect_sound().await }
    }

    async fn change_some_of(&self, ids: std::ops::Range<i64>, count: usize) {
        let world = &self.world;
        for _ in 0..count {
            world.publish(
                world.change_thing(ids.start + world.dice.below((ids.end - ids.start) as usize) as i64),
            );
            world.dice.pause(world.dice.pick(&[0, 30, 300])).await;
        }
    }

    /// Gives the record, unless there is no such item.
    fn remove(&self, id: i64, kind: ChangeKind) -> Option<rowfold::Input> {
        let thing = self.world.state().truth.things.get(&id).copied()?;
        Some(self.world.record(kind, thing))
    }

    fn repeat_some_records(&self) {
        let mut state = self.world.state();
        let repeats = Vec::from_iter((0..state.feed.len()).filter(|_| self.world.dice.one_in(3)));
        state.pending.extend(repeats);
    }

    async fn do_chores(&self) {
        let name = self.world.dice.pick(&if self.has_stages() { self.staged_names() } else { VIEWS.into() });
        self.world.dice.pause(2000).await;
        attempt_backfill(&self.world, &[name]).await;
    }

    async fn entries(&self) -> Vec<String> {
        let all = self.world.store.disk.all(Space::State, "items:things").await;
        all.into_iter().map(|(address, _)| address.pk.into()).collect()
    }

    /// Each round deletes some items, and hours later vacuums. Some records first arrive below the floor, and some
    /// keys are used again.
    pub async fn vacuum(&mut self) {
        let (world, other) = (self.world.clone(), self.bystander());
        let options = Vacuum::default().entries(AGE);
        for first in [0, 3, 6] {
            let vacuum = async {
                world.dice.pause(1000).await;
                attempt(&world, async |engine| engine.vacuum(&options).await).await;
                other.repeat_some_records();
            };
            let changes = other.change_some_of(first..first + 6, 20);
            self.beside(async { join3(changes, vacuum, other.do_chores()).await.0 }).await;
            self.expect_right_rows().await;
            let removals = (first..first + 5).filter_map(|id| other.remove(id, ChangeKind::Remove));
            removals.for_each(|removal| world.publish(removal));
            self.traffic(0).await;
            other.change_some_of(first + 3..first + 6, world.dice.below(6)).await;
            tokio::time::sleep(2 * AGE).await;
        }
        self.traffic(0).await;
        tokio::time::sleep(2 * AGE).await;
        calmly(&world, Engine::finish_pending_work).await;
        // The first may only resume one that was killed.
        for _ in 0..2 {
            calmly(&world, async |engine| engine.vacuum(&options).await).await;
        }
        other.repeat_some_records();
        self.traffic(0).await;
        self.expect_right_rows().await;
        for (address, entry) in world.store.disk.all(Space::State, "items:things").await {
            let id = address.pk.strip_prefix("item#things#$").map(|id| id.parse().unwrap());
            assert!(
                id.is_none_or(|id| world.state().truth.things.contains_key(&id)),
                "`{address}` is left: {entry:?}"
            );
        }
    }

    /// Items are forgotten while their records are still on their way, and their keys are at times used again.
    pub async fn forget_items(&mut self) {
        let (world, other) = (self.world.clone(), self.bystander());
        let has_ttl = world.state().has_ttl;
        let keys = |id: i64| [Item::new().with("id", id)];
        let victim = async |id: i64| {
            other.change_some_of(id..id + 1, 1 + world.dice.below(6)).await;
            let kind = if has_ttl && world.dice.one_in(2) { ChangeKind::Expire } else { ChangeKind::Remove };
            let mut removal = other.remove(id, kind);
            removal.take_if(|_| world.dice.one_in(2)).into_iter().for_each(|removal| world.publish(removal));
            insist(&world, async |engine| engine.forget_items("things", &keys(id)).await).await;
            world.state().truth.expired.retain(|thing| thing.id != id);
            removal.into_iter().for_each(|removal| world.publish(removal));
            for kind in [ChangeKind::Insert, ChangeKind::Modify, ChangeKind::Remove]
                .into_iter()
                .take(world.dice.below(4))
            {
                world.publish(world.record(kind, Thing { id, g: 1, x: world.dice.below(4) as i64 }));
                world.dice.pause(world.dice.pick(&[0, 30])).await;
            }
            other.repeat_some_records();
        };
        let victims = join3(victim(101), victim(102), victim(103));
        self.beside(async { join3(other.change_some_of(0..6, 20), victims, other.do_chores()).await.0 })
            .await;
        self.expect_right_rows().await;

        // This time the removal comes only afterwards, and must leave no key either.
        self.beside(other.change_some_of(104..105, 1)).await;
        let removals = Vec::from_iter((101..105).filter_map(|id| other.remove(id, ChangeKind::Remove)));
        let all = [101, 102, 103, 104].map(keys).concat();
        calmly(&world, async |engine| engine.forget_items("things", &all).await).await;
        removals.into_iter().for_each(|removal| world.publish(removal));
        other.repeat_some_records();
        self.beside(async { join(other.change_some_of(0..6, 5), other.do_chores()).await.0 }).await;
        self.expect_right_rows().await;
        let entries = self.entries().await;
        assert!(
            (101..105).all(|id| entries.iter().all(|name| !name.contains(&format!("#${id}")))),
            "{entries:?}"
        );
    }
}
