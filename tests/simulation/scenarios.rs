//! What happens besides plain traffic, and what must hold afterwards.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::{join, join3};
use rowfold::history::{Backfill, Backfilled, Cause, HeldState, State};
use rowfold::store::{Action, Record, Space, Store};
use rowfold::{ChangeKind, Engine, Item, OnPoison, Result, Value};

use crate::model::{ANNEXED, Code, FOLDS, LATE_VIEWS, Thing, VIEWS};
use crate::workers::{Worker, work_beside};
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    Plain,
    NewStream,
    Kinesis,
    Emptied,
    Poison,
    Rollout,
    Audits,
    Swaps,
    Damage,
    Rebuild,
    Forget,
    Annexes,
    Effects,
    Commands,
}

pub struct Run {
    pub world: Arc<World>,
    workers: Vec<Worker>,
}

pub async fn run(scenario: Scenario, seed: u64) {
    let parks = scenario == Scenario::Poison || (scenario == Scenario::Plain && seed.is_multiple_of(2));
    let has_annexes = scenario == Scenario::Annexes;
    let mut worlds = (0..)
        .map(|redraw| World::new(seed + (redraw << 32), if parks { OnPoison::Park } else { OnPoison::Halt }));
    // One item's change to these views takes more writes than the smallest commits hold.
    let world = worlds
        .find(|world| {
            !(has_annexes || matches!(scenario, Scenario::Effects | Scenario::Commands))
                || world.store.limits().commit_writes > 20
        })
        .unwrap();
    world.state().code.has_annexes = has_annexes;
    world.state().code.has_effects = scenario == Scenario::Effects;
    world.state().code.has_bug = scenario == Scenario::Poison;
    // A fault while a view is added leaves it marked incomplete, which is safe but no fresh start.
    calmly(&world, async |_| Ok(())).await;
    let mut run = Run { world, workers: Vec::new() };
    for _ in 0..2 + run.world.dice.below(3) {
        run.workers.push(Worker::new(&run.world).await);
    }
    match scenario {
        Scenario::Plain => run.plain().await,
        Scenario::NewStream => run.new_stream().await,
        Scenario::Kinesis => run.kinesis().await,
        Scenario::Emptied => run.emptied().await,
        Scenario::Poison => run.poison().await,
        Scenario::Rollout => run.rollout().await,
        Scenario::Audits => run.audits().await,
        Scenario::Swaps => run.swaps().await,
        Scenario::Damage => run.damage().await,
        Scenario::Rebuild => run.rebuild().await,
        Scenario::Forget => run.forget().await,
        Scenario::Annexes => run.annexes().await,
        Scenario::Commands => crate::commands::run(&run.world).await,
        Scenario::Effects => crate::jobs::run(&mut run).await,
    }
}

/// An operator's command, at a time when nothing fails.
pub async fn calmly<T>(world: &Arc<World>, command: impl AsyncFnOnce(&Engine) -> Result<T>) -> T {
    world.dice.has_faults.store(false, Relaxed);
    let code = world.state().code;
    let result = Box::pin(command(&world.engine(code).await)).await.unwrap();
    world.dice.has_faults.store(true, Relaxed);
    result
}

/// An operator's command amid the faults. `None` if it failed or was killed.
pub async fn attempt<T>(world: &Arc<World>, command: impl AsyncFnOnce(&Engine) -> Result<T>) -> Option<T> {
    let code = world.state().code;
    let (engine, patience) =
        (world.engine(code).await, if world.dice.one_in(4) { world.dice.below(1500) } else { 500_000 });
    let result = tokio::time::timeout(Duration::from_millis(patience as u64), Box::pin(command(&engine)))
        .await
        .ok()?;
    result.inspect_err(|error| assert!(error.is_transient(), "{error}")).ok()
}

fn all_names() -> Vec<&'static str> {
    [&FOLDS[..], &VIEWS].concat()
}

impl Run {
    pub async fn beside(&mut self, others: impl Future<Output = ()>) {
        Box::pin(work_beside(&self.world, &mut self.workers, others)).await;
    }

    pub async fn traffic(&mut self, count: usize) {
        let world = self.world.clone();
        self.beside(world.write(count)).await;
    }

    async fn expect_exact(&self, names: &[&str]) {
        for name in names {
            let rows = calmly(&self.world, async |engine| engine.rows(name).await).await;
            let state = self.world.state();
            assert_eq!(rows, state.truth.rows(name, state.code), "the rows of `{name}`");
        }
    }

    async fn state(&self, name: &str) -> State {
        calmly(&self.world, Engine::status).await.iter().find(|status| status.name == name).unwrap().state
    }

    /// Exact rows, no marks, nothing left parked, and a note of every rejection.
    async fn expect_sound(&self) {
        self.expect_exact(&all_names()).await;
        let mut rejected = Vec::new();
        for status in calmly(&self.world, Engine::status).await {
            assert_eq!((status.state, status.halted, status.parked), (State::Live, 0, 0), "{status:?}");
        }
        let note = |held: rowfold::history::Held| {
            rejected.extend((held.state == HeldState::Rejected).then_some((held.key, held.version)))
        };
        calmly(&self.world, async |engine| engine.each_held(note).await).await;
        let state = self.world.state();
        let refused =
            state.truth.events.iter().filter(|event| event.stream.kind() == "a" && event.kind == "Refused");
        let mut refused: Vec<_> =
            refused.map(|event| (event.stream.to_string(), Some(event.version))).collect();
        [&mut rejected, &mut refused].into_iter().for_each(|notes| notes.sort());
        assert_eq!(rejected, refused, "the rejections");
    }

    async fn plain(&mut self) {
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

    async fn new_stream(&mut self) {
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

    async fn kinesis(&mut self) {
        self.world.state().is_kinesis = true;
        self.world.state().has_ttl = false;
        self.traffic(120).await;
        self.expect_sound().await;
    }

    /// The workers' caches then hold records that the store has lost.
    async fn emptied(&mut self) {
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

    async fn poison(&mut self) {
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

    /// Old and new deployments overlap, and at times the new one is rolled back.
    async fn rollout(&mut self) {
        let world = self.world.clone();
        let deployments = async {
            world.write(40).await;
            for has_late_views in [true, !world.dice.one_in(2), true] {
                world.state().code.has_late_views = has_late_views;
                world.write(5 + world.dice.below(25)).await;
            }
        };
        let backfills = async {
            for name in LATE_VIEWS.repeat(2) {
                while !world.state().code.has_late_views {
                    world.dice.pause(100).await;
                }
                let _ =
                    attempt(&world, async |engine| engine.backfill(name, &Backfill::default()).await).await;
            }
        };
        self.beside(async { join(deployments, backfills).await.0 }).await;
        self.finish_backfills().await;

        // One last old worker takes a change while a backfill is under way.
        let (old, change) =
            (world.engine(Code::default()).await, world.change_thing(world.dice.below(12) as i64));
        let straggler = async {
            world.dice.pause(400).await;
            while !old.apply(change.clone()).await.is_complete() {}
        };
        join(
            straggler,
            attempt(&world, async |engine| engine.backfill("late_items", &Backfill::default()).await),
        )
        .await;
        self.finish_backfills().await;
        // Late repeats must not undo a backfill.
        let count = world.state().feed.len();
        world.state().pending.extend((0..count).filter(|_| world.dice.one_in(3)));
        self.traffic(0).await;
        self.expect_exact(&LATE_VIEWS).await;
        self.expect_sound().await;

        calmly(&world, async |engine| engine.drop_projection("late_groups").await).await;
        self.traffic(20).await;
        self.expect_exact(&[&VIEWS[..], &["late_items"]].concat()).await;
    }

    /// A view that says it is live gets no second chance.
    async fn finish_backfills(&self) {
        for name in LATE_VIEWS {
            if self.state(name).await == State::Incomplete {
                let ending =
                    calmly(&self.world, async |engine| engine.backfill(name, &Backfill::default()).await)
                        .await;
                assert_eq!(ending, Backfilled::Complete);
            }
        }
    }

    /// Items trade groups in pairs, so the ledger moves under a repair while the counts do not.
    async fn swaps(&mut self) {
        let world = self.world.clone();
        world.state().has_ttl = false;
        world.dice.has_faults.store(false, Relaxed);
        (0..12).for_each(|id| world.publish(world.record(ChangeKind::Insert, Thing { id, g: id % 2, x: 1 })));
        self.traffic(0).await;
        let (engine, is_repairing) = (world.engine(Code::default()).await, Cell::new(true));
        let swaps = async {
            while is_repairing.get() {
                let [a, b] = [0, 6]
                    .map(|low| low + world.dice.below(6) as i64)
                    .map(|id| world.state().truth.things[&id]);
                let pair = [Thing { g: b.g, ..a }, Thing { g: a.g, ..b }]
                    .map(|thing| world.record(ChangeKind::Modify, thing));
                while !engine.apply_batch(pair.clone()).await.is_complete() {}
                world.dice.pause(10).await;
            }
        };
        let repair = async {
            let _ = attempt(&world, async |engine| engine.repair("heads").await).await;
            is_repairing.set(false);
        };
        join(swaps, repair).await;
        self.expect_sound().await;
    }

    async fn audits(&mut self) {
        let (world, names) = (self.world.clone(), all_names());
        let pick = || names[world.dice.below(names.len())];
        let verifies = async {
            for _ in 0..3 {
                let audit =
                    attempt(&world, async |engine| engine.verify(pick(), Duration::from_millis(50)).await)
                        .await;
                assert!(
                    audit.iter().flat_map(|audit| &audit.findings).all(|finding| finding.cause == Cause::Lag),
                    "{audit:?}"
                );
            }
        };
        let repairs = async {
            for name in [pick(), "heads", pick(), "heads"] {
                let _ = attempt(&world, async |engine| engine.repair(name).await).await;
                let _ =
                    attempt(&world, async |engine| engine.backfill(pick(), &Backfill::default()).await).await;
            }
        };
        self.beside(async { join3(world.write(140), verifies, repairs).await.0 }).await;
        self.expect_sound().await;
        for name in names {
            let audit = calmly(&world, async |engine| engine.verify(name, Duration::ZERO).await).await;
            assert!(audit.is_clean() && audit.unchecked == 0, "`{name}`: {audit:?}");
        }
    }

    async fn damage(&mut self) {
        self.world.state().has_ttl = false;
        self.traffic(50).await;
        let (world, names) = (self.world.clone(), all_names());
        let name = names[world.dice.below(names.len())];
        let lost = harm(&world, name).await;
        let is_wrong = calmly(&world, async |engine| engine.rows(name).await).await
            != world.state().truth.rows(name, Code::default());
        let audit = calmly(&world, async |engine| engine.verify(name, Duration::ZERO).await).await;
        assert!(!(is_wrong && audit.is_clean()), "verify missed damage to `{name}`");

        let (is_mended, is_writing) = (Cell::new(false), Cell::new(true));
        let repairs = async {
            while is_writing.get() && !is_mended.get() {
                let audit = attempt(&world, async |engine| engine.repair(name).await).await;
                is_mended.set(audit.is_some_and(|audit| audit.unchecked + audit.refused == 0));
            }
            // A damaged entry halts its shard until it is repaired.
            while !is_mended.get() && lost == Lost::Entry {
                is_mended.set(
                    attempt(&world, async |engine| engine.repair(name).await)
                        .await
                        .is_some_and(|audit| audit.unchecked == 0),
                );
            }
        };
        let writes = async {
            world.write(60).await;
            is_writing.set(false);
        };
        self.beside(async { join(writes, repairs).await.0 }).await;
        if is_mended.get() {
            self.expect_exact(&[name]).await;
        }
        for other in names.iter().filter(|other| lost != Lost::Nothing || **other == name) {
            assert_eq!(calmly(&world, async |engine| engine.repair(other).await).await.unchecked, 0);
            assert_eq!(self.state(other).await, State::Live);
        }
        self.expect_exact(&names).await;
    }

    async fn expect_annexed_exact(&self) {
        let sorted = |mut rows: Vec<Item>| {
            rows.sort_by_key(|row| ["g", "id"].map(|key| row.get(key).map(Value::to_string)));
            rows
        };
        for name in ANNEXED {
            let rows = calmly(&self.world, async |engine| engine.rows(name).await).await;
            assert_eq!(
                sorted(rows),
                sorted(self.world.state().truth.rows(name, Code::default())),
                "`{name}`"
            );
            let audit = calmly(&self.world, async |engine| engine.verify(name, Duration::ZERO).await).await;
            assert!(audit.is_clean() && audit.unchecked == 0, "`{name}`: {audit:?}");
        }
        let top = calmly(&self.world, async |engine| engine.top("board", &[], 100).await).await;
        assert!(top.iter().rev().is_sorted_by_key(|row| row.get("x")?.as_number()?.to_i64()), "{top:?}");
        assert_eq!(sorted(top), sorted(self.world.state().truth.rows("board", Code::default())));
    }

    /// Traffic alone, then beside audits and backfills, and then after damage.
    async fn annexes(&mut self) {
        let world = self.world.clone();
        let pick = || ANNEXED[world.dice.below(ANNEXED.len())];
        world.state().has_ttl = false;
        self.traffic(120).await;
        self.expect_annexed_exact().await;
        let chores = async {
            for _ in 0..3 {
                let _ = attempt(&world, async |engine| engine.repair(pick()).await).await;
                let _ =
                    attempt(&world, async |engine| engine.backfill(pick(), &Backfill::default()).await).await;
            }
        };
        self.beside(async { join(world.write(100), chores).await.0 }).await;
        self.expect_annexed_exact().await;

        let (name, disk) = (pick(), &world.store.disk);
        for (address, _) in disk.all(Space::Rows, name).await.into_iter().filter(|_| world.dice.one_in(2)) {
            disk.tamper(&address, Action::Delete).await;
        }
        assert_eq!(calmly(&world, async |engine| engine.repair(name).await).await.unchecked, 0);
        self.traffic(30).await;
        self.expect_annexed_exact().await;
    }

    /// The feed goes on delivering the events as they were.
    async fn forget(&mut self) {
        let world = self.world.clone();
        let forgets = async {
            for _ in 0..2 {
                world.dice.pause(800).await;
                let Some(stream) = world.state().truth.events.last().map(|event| event.stream.clone()) else {
                    continue;
                };
                while attempt(&world, async |engine| engine.forget(&stream).await).await.is_none() {}
            }
        };
        self.beside(async { join(world.write(110), forgets).await.0 }).await;
        self.expect_sound().await;
    }

    async fn rebuild(&mut self) {
        self.traffic(50).await;
        let world = self.world.clone();
        world.state().code.bonus = 100;
        self.traffic(20).await;
        let rebuilds = async {
            for name in ["digest", "by_day"] {
                while attempt(&world, async |engine| engine.rebuild(name, None).await)
                    .await
                    .is_none_or(|audit| audit.unchecked > 0)
                {}
            }
        };
        self.beside(async { join(world.write(70), rebuilds).await.0 }).await;
        self.expect_sound().await;
    }
}

/// What else, besides rows of the one projection, has been harmed.
#[derive(PartialEq)]
enum Lost {
    Nothing,
    Record,
    Entry,
}

async fn harm(world: &World, name: &str) -> Lost {
    let (disk, dice, is_fold) = (&world.store.disk, &world.dice, FOLDS.contains(&name));
    let how = dice.below(if matches!(name, "digest" | "newest") { 4 } else { 5 });
    if how == 3 {
        drop(if is_fold { world.append().await } else { world.change_thing(dice.below(12) as i64) });
        return Lost::Record;
    }
    let (space, owner) = if how < 3 {
        (Space::Rows, name)
    } else {
        (Space::State, if is_fold { "streams" } else { "items:things" })
    };
    let records = disk.all(space, owner).await;
    let Some((mut address, record)) = records.get(dice.below(records.len().max(1))).cloned() else {
        return Lost::Nothing;
    };
    let mut record = Record::clone(&record);
    let numeric = record
        .columns
        .iter()
        .find(|(name, _)| ["n", "x", "value"].contains(name))
        .map(|(name, _)| name.to_owned());
    match how {
        1 => record.columns.insert(numeric.unwrap_or("n".into()), 500),
        2 => (address.pk, record.meta) = (format!("{name}#stray").into(), Item::new()),
        _ => record.meta = record.meta.with("entry", Value::Binary(vec![9])).with("slots", "?"),
    }
    // If the token is kept, a warm worker may write over the edit from its cache.
    record.token.0 ^= dice.below(2) as u64;
    disk.tamper(&address, if how == 0 { Action::Delete } else { Action::Put(record.into()) }).await;
    if how < 3 { Lost::Nothing } else { Lost::Entry }
}
