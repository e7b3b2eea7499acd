//! Scenarios for views of several stages: joins, lists, windows, percentiles and the clock.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{join, join3};
use rowfold::Engine;
use rowfold::history::{Cause, State};
use rowfold::store::{Action, Record, Space};
use tokio::time::Instant;

use crate::backfills::{attempt_backfill, finish_backfills};
use crate::run::{Run, attempt, calmly};
use crate::staged_views::{Edit, as_text, expected, has_long_partitions, values, views};

impl Run {
    pub fn family(&self) -> usize {
        self.world.state().code.family.unwrap()
    }

    pub fn staged_names(&self) -> Vec<&'static str> {
        let family = self.family();
        views(family, self.world.state().code.has_late_views).iter().map(|(name, ..)| *name).collect()
    }

    fn any_staged_name(&self) -> &'static str {
        self.world.dice.pick(&self.staged_names())
    }

    fn next_id(&self) -> i64 {
        let (dice, last) =
            (&self.world.dice, self.world.state().truth.things.keys().max().copied().unwrap_or(0));
        match dice.below(8) {
            _ if !has_long_partitions(self.family()) => dice.below(12) as i64,
            0 => dice.below(last as usize + 1) as i64,
            1 | 2 => last - dice.below(10) as i64,
            _ => last + 1,
        }
    }

    pub async fn change_things(&self, count: usize) {
        for _ in 0..count {
            self.world.publish(self.world.change_thing(self.next_id()));
            if self.world.dice.one_in(3) {
                self.world.dice.pause(if self.world.dice.one_in(6) { 600 } else { 30 }).await;
            }
        }
    }

    /// A copy with no workers, for what runs beside them.
    pub fn bystander(&self) -> Self {
        Self { world: self.world.clone(), workers: Vec::new() }
    }

    async fn expect_staged_rows(&self, names: &[&str]) {
        let edit = self.world.state().code.edit;
        self.expect_rows_by(edit, names).await;
    }

    pub async fn expect_rows_by(&self, edit: Edit, names: &[&str]) {
        for name in names {
            let rows = calmly(&self.world, async |engine| engine.rows(name).await).await;
            let (family, all) = (self.family(), calmly(&self.world, Engine::status).await);
            let clock = all.iter().find(|status| status.name == *name).and_then(|status| status.clock);
            assert_eq!(
                as_text(rows.into_iter().map(values)),
                expected(
                    &self.world.state().truth,
                    (family, edit),
                    name,
                    clock.map_or(0, |now| (now.as_second() % 60) as i8)
                ),
                "`{name}`"
            );
        }
    }

    /// A commit of a dead worker may land after its batch has been acknowledged, so the sweep runs first.
    pub async fn expect_stages_sound(&self) {
        calmly(&self.world, Engine::finish_pending_work).await;
        self.expect_staged_rows(&self.staged_names()).await;
        assert_eq!(self.world.store.disk.all(Space::State, "pending").await, []);
        for status in calmly(&self.world, Engine::status).await {
            assert_eq!((status.state, status.rejected), (State::Live, 0), "{status:?}");
        }
    }

    pub async fn expect_stages_clean(&self) {
        self.expect_stages_sound().await;
        for name in self.staged_names() {
            let audit = calmly(&self.world, async |engine| engine.verify(name, Duration::ZERO).await).await;
            assert!(audit.is_clean() && audit.unchecked == 0, "`{name}`: {audit:?}");
        }
    }

    /// Short bursts in which many commits land late, beside a sweep. Rows are checked after each, before
    /// traffic can heal them.
    pub async fn stages(&mut self) {
        let (world, other) = (self.world.clone(), self.bystander());
        world.store.disk.stall_odds.store(world.dice.pick(&[3, 8, 40]), Relaxed);
        for _ in 0..5 {
            let sweep = async {
                world.dice.pause(500).await;
                attempt(&world, Engine::finish_pending_work).await
            };
            self.beside(async { join(other.change_things(14), sweep).await.0 }).await;
            self.expect_stages_sound().await;
        }
        self.expect_stages_clean().await;
    }

    /// Audits and backfills under traffic, and then a repair of each kind of damage.
    pub async fn stages_and_chores(&mut self) {
        let (world, other) = (self.world.clone(), self.bystander());
        let chores = async {
            for _ in 0..2 {
                let name = other.any_staged_name();
                let _ = attempt(&world, async |engine| engine.repair(name).await).await;
                attempt_backfill(&world, &[name, other.any_staged_name()]).await;
            }
        };
        let verifies = async {
            let name = other.any_staged_name();
            let audit =
                attempt(&world, async |engine| engine.verify(name, Duration::from_millis(50)).await).await;
            assert!(
                audit.iter().flat_map(|audit| &audit.findings).all(|finding| finding.cause == Cause::Lag),
                "{audit:?}"
            );
        };
        self.beside(async { join3(other.change_things(45), chores, verifies).await.0 }).await;
        calmly(&world, Engine::finish_pending_work).await;
        self.expect_staged_rows(&self.staged_names()).await;

        let name = self.any_staged_name();
        if self.harm_a_stage(name).await {
            let audit = calmly(&world, async |engine| engine.verify(name, Duration::ZERO).await).await;
            assert!(!audit.is_clean(), "verify missed damage to `{name}`");
        }
        self.beside(other.change_things(world.dice.pick(&[0, 10]))).await;
        for name in self.staged_names() {
            assert_eq!(calmly(&world, async |engine| engine.repair(name).await).await.unchecked, 0);
        }
        self.expect_stages_clean().await;
    }

    /// Deletes or garbles a row or a derived entry of one of a view's stages. Gives whether there was one.
    async fn harm_a_stage(&self, name: &str) -> bool {
        let (disk, dice) = (&self.world.store.disk, &self.world.dice);
        let stage = dice.pick(&["", "", "/1", "/2"]);
        let (space, owner) = match dice.one_in(3) {
            true => (Space::State, format!("derived:{name}{stage}")),
            false => (if stage.is_empty() { Space::Rows } else { Space::State }, format!("{name}{stage}")),
        };
        let records = disk.all(space, &owner).await;
        let Some((address, record)) = records.get(dice.below(records.len().max(1))) else { return false };
        let mut garbled = Record::clone(record);
        garbled.token.0 ^= 1;
        match record.columns.is_empty() {
            true => garbled.meta = garbled.meta.with("entry", 9).with("items", 500),
            false => garbled.columns.insert("stray", 500),
        }
        disk.tamper(address, if dice.one_in(2) { Action::Delete } else { Action::Put(garbled.into()) }).await;
        true
    }

    /// A view is added and backfilled while deployments that lack it come and go. Then it is dropped.
    pub async fn stages_rollout(&mut self) {
        let (world, other) = (self.world.clone(), self.bystander());
        let late = views(self.family(), true).last().unwrap().0;
        let deployments = async {
            other.change_things(20).await;
            for has_late_views in [true, !world.dice.one_in(2), true] {
                world.state().code.has_late_views = has_late_views;
                other.change_things(5 + world.dice.below(12)).await;
            }
        };
        let backfills = async {
            for _ in 0..3 {
                while !world.state().code.has_late_views {
                    world.dice.pause(100).await;
                }
                attempt_backfill(&world, &[late]).await;
            }
        };
        self.beside(async { join(deployments, backfills).await.0 }).await;
        // A dead worker's commit may have left a flag to raise.
        calmly(&world, Engine::finish_pending_work).await;
        finish_backfills(&world).await;
        self.expect_stages_clean().await;

        world.state().code.has_late_views = false;
        self.traffic(0).await;
        calmly(&world, async |engine| engine.drop_projection(late).await).await;
        self.beside(other.change_things(10)).await;
        self.expect_stages_sound().await;
    }

    /// One shard, whose deliveries run out of time on a store with little capacity. Each carries the work on,
    /// and once all is acknowledged the rows are right with no sweep.
    pub async fn stages_throttled(&mut self) {
        let (world, code) = (self.world.clone(), self.world.state().code);
        let (dice, disk) = (&world.dice, &world.store.disk);
        dice.has_faults.store(false, Relaxed);
        (0..40).for_each(|_| world.publish(world.change_thing(dice.below(24) as i64)));
        let feed = world.state().feed.clone();
        let mut engine = world.engine(code).await;
        disk.reads.limit(dice.pick(&[None, Some(60), Some(200)]));
        disk.writes.limit(Some(dice.pick(&[100, 400])));
        let (time, mut first, mut deliveries) = (Duration::from_secs(dice.pick(&[3, 5, 30])), 0, 0);
        while first < feed.len() {
            let report = engine.apply_batch_until(feed[first..].to_vec(), Instant::now() + time).await;
            assert_eq!(
                report.failures().find(|(_, error)| !error.is_transient()).map(|(_, error)| error),
                None
            );
            first += report
                .failures()
                .filter_map(|(verdict, _)| verdict.input)
                .min()
                .unwrap_or(feed.len() - first);
            disk.come_to_rest().await;
            if dice.one_in(3) {
                engine = world.engine(code).await;
            }
            deliveries += 1;
            assert!(deliveries < 300, "the work does not end: {:?}", report.into_result());
        }
        disk.reads.limit(None);
        disk.writes.limit(None);
        self.expect_staged_rows(&self.staged_names()).await;
    }
}
