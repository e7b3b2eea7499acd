//! Scenarios for views that keep more than their rows, and for those whose state expires.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{join, join3};
use rowfold::Engine;
use rowfold::history::{Backfill, Cause, State};
use rowfold::store::{Action, Space};

use crate::model::{Code, EXPIRING, RETENTION, WITH_SIDE_STATE};
use crate::run::{Run, attempt, calmly, insist, sorted};

impl Run {
    async fn expect_exact_and_clean(&self, names: &[&str]) {
        for name in names {
            let rows = calmly(&self.world, async |engine| engine.rows(name).await).await;
            let code = self.world.state().code;
            assert_eq!(sorted(rows), sorted(self.world.state().truth.rows(name, code)), "`{name}`");
            let audit = calmly(&self.world, async |engine| engine.verify(name, Duration::ZERO).await).await;
            assert!(audit.is_clean() && audit.unchecked == 0, "`{name}`: {audit:?}");
        }
    }

    pub async fn expect_side_state_exact(&self) {
        self.expect_exact_and_clean(&WITH_SIDE_STATE).await;
        let top = calmly(&self.world, async |engine| engine.top("board", &[], 100).await).await;
        assert!(top.iter().rev().is_sorted_by_key(|row| row.get("x")?.as_number()?.to_i64()), "{top:?}");
        assert_eq!(sorted(top), sorted(self.world.state().truth.rows("board", Code::default())));
    }

    /// Traffic alone, then beside audits and backfills, and then after damage.
    pub async fn side_state(&mut self) {
        let world = self.world.clone();
        let pick = || WITH_SIDE_STATE[world.dice.below(WITH_SIDE_STATE.len())];
        world.state().has_ttl = false;
        self.traffic(120).await;
        self.expect_side_state_exact().await;
        let chores = async {
            for _ in 0..3 {
                let _ = attempt(&world, async |engine| engine.repair(pick()).await).await;
                let _ =
                    attempt(&world, async |engine| engine.backfill(pick(), &Backfill::default()).await).await;
            }
        };
        self.beside(async { join(world.write(100), chores).await.0 }).await;
        self.expect_side_state_exact().await;

        let (name, disk) = (pick(), &world.store.disk);
        for (address, _) in disk.all(Space::Rows, name).await.into_iter().filter(|_| world.dice.one_in(2)) {
            disk.tamper(&address, Action::Delete).await;
        }
        assert_eq!(calmly(&world, async |engine| engine.repair(name).await).await.unchecked, 0);
        self.traffic(30).await;
        self.expect_side_state_exact().await;
    }

    /// Short bursts in which many commits land late. Rows are checked after each, before traffic can heal
    /// them.
    pub async fn late_writes(&mut self) {
        self.world.state().has_ttl = false;
        self.world.store.disk.stall_odds.store(3, Relaxed);
        for _ in 0..8 {
            self.traffic(24).await;
            self.expect_side_state_exact().await;
            assert_eq!(self.world.store.disk.all(Space::State, "pending").await, []);
        }
        for name in WITH_SIDE_STATE {
            assert_eq!(self.state(name).await, State::Live, "`{name}`");
        }
    }

    /// Watermarks move under traffic, audits and backfills. Nothing tidies up before the rows are checked.
    pub async fn retention(&mut self) {
        let world = self.world.clone();
        let pick = || EXPIRING[world.dice.below(EXPIRING.len())];
        world.state().has_ttl = false;
        self.traffic(60).await;
        for _ in 0..4 {
            let horizon = world.state().truth.horizon + 1 + world.dice.below(3) as i64;
            let watermark = jiff::Timestamp::from_second(horizon + RETENTION).unwrap();
            let advances = async {
                for name in EXPIRING {
                    world.dice.pause(300).await;
                    insist(&world, async |engine| engine.advance_watermark(name, watermark).await).await;
                }
            };
            let (name, chore) = (pick(), world.dice.below(4));
            let chore = async |engine: &Engine| match chore {
                0 => engine.repair(name).await.map(drop),
                1 => engine.backfill(name, &Backfill::default()).await.map(drop),
                2 => engine.verify(name, Duration::from_millis(50)).await.map(|audit| {
                    assert!(audit.findings.iter().all(|finding| finding.cause == Cause::Lag), "{audit:?}");
                }),
                _ => Ok(()),
            };
            self.beside(async { join3(world.write(50), advances, insist(&world, chore)).await.0 }).await;
            world.state().truth.horizon = horizon;
            self.expect_exact_and_clean(&EXPIRING).await;
        }
    }
}
