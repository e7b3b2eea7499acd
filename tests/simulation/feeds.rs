//! Scenarios in which the feed, or the store under it, misbehaves.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join;
use rowfold::ChangeKind;
use rowfold::history::State;
use rowfold::store::{Action, Space};

use crate::model::Thing;
use crate::run::{Run, all_names, attempt, calmly};

impl Run {
    pub async fn plain(&mut self) {
        self.traffic(120).await;
        self.expect_sound().await;

        // A retraction from a row that is gone is noticed.
        let Some(thing) = self.world.state().truth.things.values().next().copied() else { return };
        for (address, _) in self.world.store.disk.all(Space::Rows, "groups").await {
            self.world.store.disk.tamper(&address, Action::Delete).await;
        }
        self.world.publish(self.world.record(ChangeKind::Remove, thing));
        self.traffic(0).await;
        assert_eq!(self.state("groups").await, State::NeedsRepair);
    }

    pub async fn new_stream(&mut self) {
        let world = self.world.clone();
        let thing = Thing { id: 99, g: 0, x: 1 };
        self.beside(async {
            world.publish(world.record(ChangeKind::Insert, thing));
            world.write(50).await;
            world.state().stream_number += 1;
            world.state().sequence = 100;
            world.publish(world.record(ChangeKind::Modify, Thing { x: 2, ..thing }));
            world.write(50).await;
        })
        .await;
        self.expect_exact(&all_names()).await;
        assert_eq!(self.state("groups").await, State::NeedsRepair);
    }

    /// Sequence numbers start again in a new shard. Then records come from another region, whose stream is
    /// the older one and whose clock is a little off.
    pub async fn regions(&mut self) {
        let world = self.world.clone();
        world.state().has_ttl = false;
        (world.state().stream_clock, world.state().stream_number) = (Some(0), 5);
        let writes = async {
            for step in 0..4 {
                world.write(30).await;
                // Nothing could order two changes within one second whose numbers do not rise.
                tokio::time::sleep(Duration::from_secs(world.dice.pick(&[1, 5, 100]))).await;
                let mut state = world.state();
                state.sequence = 1000 / (step + 1);
                if step == 1 {
                    (state.stream_clock, state.stream_number) = (Some(world.dice.pick(&[-8, 0, 8])), 1);
                }
            }
        };
        self.beside(writes).await;
        self.expect_exact(&all_names()).await;
    }

    pub async fn kinesis(&mut self) {
        self.world.state().is_kinesis = true;
        self.world.state().has_ttl = false;
        self.traffic(120).await;
        self.expect_sound().await;
    }

    /// The workers' caches then hold records that the store has lost.
    pub async fn emptied(&mut self) {
        self.traffic(60).await;
        let disk = self.world.store.disk.clone();
        // A lost registry gives the loss away, so at times it is spared.
        let lost = ["streams", "items:things", "rejected", "registry", "definitions", "marks"];
        let bookkeeping =
            lost[..if self.world.dice.one_in(2) { 3 } else { 6 }].iter().map(|owner| (Space::State, *owner));
        for (space, owner) in all_names().into_iter().map(|name| (Space::Rows, name)).chain(bookkeeping) {
            for (address, _) in disk.all(space, owner).await {
                disk.tamper(&address, Action::Delete).await;
            }
        }
        let count = self.world.state().feed.len();
        self.world.state().pending.extend(0..count);
        self.workers.truncate(1 + self.world.dice.below(2));
        self.world.dice.has_faults.store(self.world.dice.one_in(2), Relaxed);
        self.traffic(self.world.dice.below(2) * 20).await;
        self.expect_exact(&all_names()).await;
    }

    pub async fn poison(&mut self) {
        self.traffic(80).await;
        let world = self.world.clone();
        world.state().code.has_bug = false;
        let redrives = async {
            for _ in 0..3 {
                let _ = attempt(&world, async |engine| engine.redrive(None).await).await;
            }
        };
        self.beside(async { join(world.write(40), redrives).await.0 }).await;
        assert_eq!(calmly(&world, async |engine| engine.redrive(None).await).await.remaining, 0);
        self.expect_sound().await;
    }
}
