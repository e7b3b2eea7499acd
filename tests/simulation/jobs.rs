//! Job workers that race, stall past their leases and die, and a receiver that checks what it gets.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{join, join_all, join3, join4};
use rowfold::history::Backfill;
use rowfold::jobs::{Attempt, Handler, Job, JobCounts, JobOptions, NewJob};
use rowfold::store::{Action, Record, Space};
use rowfold::{App, BoxError, Effect, Engine, StreamId};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::model::{PUBLISHED, Told};
use crate::run::{Run, attempt, calmly, insist, sorted};
use crate::world::World;

const LEASE_MS: usize = 600;
const FOLDS: [&str; 2] = ["digest", "by_day"];
const CHORES: u64 = 6;

pub fn options() -> JobOptions {
    let ms = |count| Duration::from_millis(count as u64);
    JobOptions::default().lease(ms(LEASE_MS)).backoff(ms(20), ms(200)).poll(ms(150)).concurrency(4)
}

#[derive(Default)]
pub struct Inbox {
    /// Each row's first deliveries.
    rows: BTreeMap<String, Vec<Job>>,
    /// For each chore: how many attempts have started, and the last checkpoint that was confirmed.
    chores: BTreeMap<u64, (u32, u32)>,
    finished_chores: BTreeSet<u64>,
    /// The effects that an operator has set about removing, and those that are known to be gone.
    doomed: Removed,
    gone: Removed,
    /// Handlers' panics are caught, so what they find wrong is kept here.
    pub wrongs: Vec<String>,
}

fn forgotten() -> StreamId {
    StreamId::new("a", "0")
}

#[derive(Clone, Default)]
struct Removed {
    /// The last version of the [forgotten] stream whose effects are.
    through: u64,
    /// Each with its fold.
    discarded: BTreeSet<(String, Told)>,
}

impl Removed {
    fn has(&self, fold: &str, told: &Told) -> bool {
        (told.stream == forgotten().to_string() && told.version <= self.through)
            || self.discarded.contains(&(fold.into(), told.clone()))
    }

    fn has_job(&self, job: &Job) -> bool {
        told_by(job).is_some_and(|(fold, told)| self.has(&fold, &told))
    }

    fn is_empty(&self) -> bool {
        self.through == 0 && self.discarded.is_empty()
    }
}

/// A fold's effect, with the fold's name.
fn told_by(job: &Job) -> Option<(String, Told)> {
    (job.kind == Told::KIND).then(|| (job.projection.clone().unwrap().into(), job.data.parse().unwrap()))
}

impl Inbox {
    fn receive(&mut self, job: &Job) {
        // A worker that held a removed job may deliver it late. Otherwise it leaves a gap in its row.
        if self.doomed.has_job(job) {
            return;
        }
        let may_have_gaps = job.kind == Told::KIND && !self.doomed.is_empty();
        let (firsts, sequence) =
            (self.rows.entry(job.row.clone().unwrap().into()).or_default(), job.sequence.unwrap());
        let last = firsts.last().and_then(|last| last.sequence).unwrap_or(0);
        match firsts.iter().find(|first| first.sequence == job.sequence) {
            Some(first) if (&first.id, &first.data) == (&job.id, &job.data) => {}
            None if sequence == last + 1 || (may_have_gaps && sequence > last) => firsts.push(job.clone()),
            first => self.wrongs.push(format!("after {last} of its row, and {first:?}: {job:?}")),
        }
    }

    pub fn of(&self, projection: &str) -> impl Iterator<Item = &Vec<Job>> {
        self.rows
            .values()
            .filter(move |jobs| jobs.first().and_then(|job| job.projection.as_deref()) == Some(projection))
    }
}

#[derive(Serialize, Deserialize)]
struct Changed {}

impl Effect for Changed {
    const KIND: &str = "sqs:changes";
}

struct Receiver<E>(Weak<World>, PhantomData<fn(E)>);

impl<E: Effect> Handler for Receiver<E> {
    type Effect = E;

    async fn handle(&self, _: E, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        let world = self.0.upgrade().unwrap();
        let receive = async {
            world.state().inbox.receive(attempt.job());
            Ok(())
        };
        Ok(world.dice.round_trip(receive).await?)
    }
}

/// A direct job of several steps, which together outlast a lease.
#[derive(Serialize, Deserialize)]
struct Chore(u64);

impl Effect for Chore {
    const KIND: &str = "chore";
}

struct Labourer(Weak<World>);

impl Handler for Labourer {
    type Effect = Chore;

    async fn handle(&self, Chore(id): Chore, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        let (world, resumed) = (self.0.upgrade().unwrap(), attempt.resume::<u32>()?.unwrap_or(0));
        let wrong = |what: &str| world.state().inbox.wrongs.push(format!("chore {id} {what}"));
        let (turn, confirmed) =
            *world.state().inbox.chores.entry(id).and_modify(|chore| chore.0 += 1).or_default();
        if resumed < confirmed {
            wrong("lost a checkpoint");
        }
        for step in resumed + 1..=4 {
            world.dice.pause(LEASE_MS).await;
            world.dice.travel().await?;
            let is_replaced = world.state().inbox.chores[&id].0 > turn;
            attempt.checkpoint(&step).await?;
            if is_replaced {
                wrong("was checkpointed by a worker that had lost it");
            }
            world.state().inbox.chores.entry(id).and_modify(|chore| chore.1 = chore.1.max(step));
        }
        world.state().inbox.finished_chores.insert(id);
        Ok(())
    }
}

pub fn with_handlers(app: App, world: &Arc<World>) -> App {
    let world = || Arc::downgrade(world);
    let app = app
        .handler(Receiver::<Told>(world(), PhantomData))
        .handler(Receiver::<Changed>(world(), PhantomData));
    app.handler(Labourer(world()))
}

/// One machine, whose worker is stalled, stopped and killed by turns.
async fn machine(world: &Arc<World>, is_on: &Cell<bool>) {
    let dice = &world.dice;
    while is_on.get() {
        let code = world.state().code;
        let engine = world.engine(code).await;
        let mut work = Box::pin(engine.work(dice.pause(8000)));
        while timeout(Duration::from_millis(dice.below(700) as u64), &mut work).await.is_err()
            && !dice.one_in(4)
        {
            dice.pause(3 * LEASE_MS * dice.below(2)).await;
        }
    }
}

async fn beside_machines(run: &mut Run, others: impl Future) {
    let (world, is_on) = (run.world.clone(), Cell::new(true));
    let others = async {
        others.await;
        is_on.set(false);
    };
    run.beside(async { join(others, join_all((0..3).map(|_| Box::pin(machine(&world, &is_on))))).await.0 })
        .await;
}

async fn enqueue_chores(world: &Arc<World>) {
    for id in 0..CHORES {
        let job =
            NewJob::new(&Chore(id)).and_then(|job| job.id(&id.to_string())?.priority(id as i32 % 2)).unwrap();
        insist(world, async |engine| engine.enqueue(job.clone()).await).await;
    }
}

pub async fn drain(world: &Arc<World>) {
    for _ in 0..10 {
        sleep(Duration::from_millis(2 * LEASE_MS as u64)).await;
        let sweep = async |engine: &Engine| {
            engine.retry_jobs(None).await?;
            engine.work_until_idle().await;
            engine.job_counts().await
        };
        if calmly(world, sweep).await == JobCounts::default() {
            return;
        }
    }
    panic!("the jobs are stuck");
}

async fn expect_delivered(world: &Arc<World>, is_undamaged: bool) {
    drain(world).await;
    let state = world.state();
    let inbox = &state.inbox;
    assert_eq!(inbox.wrongs, [""; 0]);
    assert_eq!(inbox.finished_chores, (0..CHORES).collect());
    for fold in FOLDS {
        let is_taken = |event: &&crate::model::Happening| match fold {
            "digest" => event.stream.kind() == "a" && event.kind != "Undeclared",
            _ => event.kind == "Added" && event.data.day > 0,
        };
        let expected = state.truth.events.iter().filter(is_taken).flat_map(|event| {
            (0..event.data.effects()).map(|nth| Told {
                stream: event.stream.to_string(),
                version: event.version,
                nth,
            })
        });
        let mut got = Vec::new();
        for jobs in inbox.of(fold) {
            let mut told: Vec<Told> = jobs.iter().map(|job| job.data.parse().unwrap()).collect();
            told.sort_by(|a, b| a.stream.cmp(&b.stream));
            assert!(told.is_sorted(), "a stream's effects on one row of `{fold}` are out of order");
            got.append(&mut told);
        }
        let mut expected: Vec<_> = expected.collect();
        for told in [&mut got, &mut expected] {
            told.retain(|told| !inbox.doomed.has(fold, told));
            told.sort();
        }
        assert_eq!(got, expected, "the effects of `{fold}`");
    }
    for view in PUBLISHED {
        let side = |job: &Job, side| job.data.clone().into_item().unwrap().remove(side).unwrap().into_item();
        for pair in inbox.of(view).flat_map(|jobs| jobs.windows(2)).filter(|_| is_undamaged) {
            assert_eq!(
                side(&pair[0], "new"),
                side(&pair[1], "old"),
                "a change to `{view}` is lost or doubled"
            );
        }
        let last = inbox.of(view).filter_map(|jobs| side(jobs.last()?, "new")).collect();
        assert_eq!(sorted(last), sorted(state.truth.rows(view, state.code)), "the last messages of `{view}`");
    }
}

pub async fn run(run: &mut Run) {
    let (world, names) = (run.world.clone(), [&FOLDS[..], &PUBLISHED].concat());
    let pick = || names[world.dice.below(names.len())];
    world.state().has_ttl = false;
    let operate = async {
        for _ in 0..2 {
            let _ = attempt(&world, async |engine| engine.rebuild(pick(), None).await).await;
            let _ = attempt(&world, async |engine| engine.backfill(pick(), &Backfill::default()).await).await;
            let _ = attempt(&world, async |engine| engine.retry_jobs(None).await).await;
        }
    };
    beside_machines(run, join3(world.write(70), operate, enqueue_chores(&world))).await;
    expect_delivered(&world, true).await;

    // Rows are lost with their checkpoints, or edited. Then old records come again, and old ids.
    let (disk, attempts) = (&world.store.disk, world.state().inbox.chores.clone());
    let records = FOLDS
        .iter()
        .chain(&PUBLISHED[..4])
        .map(|name| (Space::Rows, *name))
        .chain([(Space::State, "streams")]);
    for (space, owner) in records {
        for (address, record) in disk.all(space, owner).await.into_iter().filter(|_| world.dice.one_in(2)) {
            let edited = Record { columns: record.columns.clone().with("x", 500), ..Record::clone(&record) };
            let is_edited = PUBLISHED.contains(&owner) && world.dice.one_in(2);
            disk.tamper(&address, if is_edited { Action::Put(edited.into()) } else { Action::Delete }).await;
        }
    }
    let count = world.state().feed.len();
    world.state().pending.extend((0..count).filter(|_| world.dice.one_in(3)));
    beside_machines(run, join(world.write(20), enqueue_chores(&world))).await;
    for name in &names {
        assert_eq!(calmly(&world, async |engine| engine.repair(name).await).await.unchecked, 0);
    }
    expect_delivered(&world, false).await;
    assert_eq!(world.state().inbox.chores, attempts, "a job ran again for an id that had been used");
}

/// The jobs in the queue, among which none that was removed may have come back.
async fn listed(world: &Arc<World>) -> Vec<Job> {
    let gone = world.state().inbox.gone.clone();
    let list = async |engine: &Engine| {
        let mut jobs = Vec::new();
        engine.each_job(|status| jobs.push(status.job)).await.map(|()| jobs)
    };
    let jobs = insist(world, list).await;
    assert_eq!(jobs.iter().find(|job| gone.has_job(job)), None, "a removed job is in the queue");
    jobs
}

/// Effects are forgotten and discarded out of outbox batches that workers hold, and that hold others too.
pub async fn removals(run: &mut Run) {
    let (world, stream) = (run.world.clone(), forgotten());
    world.state().has_ttl = false;
    let last_version =
        || world.state().truth.events.iter().filter(|event| event.stream == stream).count() as u64;
    let forgets = async {
        for _ in 0..2 {
            world.dice.pause(1500).await;
            if let before @ 1.. = last_version() {
                world.state().inbox.doomed.through = u64::MAX;
                insist(&world, async |engine| engine.forget(&stream).await).await;
                let (after, mut state) = (last_version(), world.state());
                (state.inbox.gone.through, state.inbox.doomed.through) = (before, after);
            }
            listed(&world).await;
        }
    };
    let discards = async {
        for _ in 0..12 {
            world.dice.pause(300).await;
            let jobs = listed(&world).await;
            let Some(job) = jobs.get(world.dice.below(jobs.len().max(1))) else { continue };
            let Some(effect) = told_by(job) else { continue };
            let discard = async |engine: &Engine| match engine.discard_job(&job.id).await {
                Err(error) if error.to_string().contains("may have been completed") => Ok(()),
                result => result,
            };
            world.state().inbox.doomed.discarded.insert(effect.clone());
            insist(&world, discard).await;
            world.state().inbox.gone.discarded.insert(effect);
            listed(&world).await;
        }
    };
    beside_machines(run, join4(world.write(90), forgets, discards, enqueue_chores(&world))).await;
    listed(&world).await;
    expect_delivered(&world, true).await;
}
