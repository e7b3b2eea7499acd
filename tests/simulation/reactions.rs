//! Effects of folds and of events, some with a schedule, for a journal that has a history. The workers that run
//! them take one kind each, and are stopped with little grace.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::{join, join_all};
use rowfold::jobs::{Attempt, Handler, JobCounts, WorkOptions};
use rowfold::journal::Journal;
use rowfold::time::Timestamp;
use rowfold::{
    App, BoxError, Effect, Effects, Engine, Event, Fold, FoldSpec, Item, Key, Schedule, Start, Step, StreamId,
};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::world::World;

const DELAY: Duration = Duration::from_secs(3);
const STREAMS: usize = 3;

/// A stream's id and a version.
type Source = (String, u64);

#[derive(Serialize, Deserialize)]
struct Note<const IS_DELAYED: bool>(Source, String);

impl<const IS_DELAYED: bool> Effect for Note<IS_DELAYED> {
    const KIND: &str = if IS_DELAYED { "reminder" } else { "welcome" };
    const MAX_ATTEMPTS: u32 = 10_000;
}

#[derive(Default)]
struct Seen {
    /// First deliveries, in order.
    welcomes: Vec<Source>,
    /// The ids of all the jobs for each event's reminder.
    reminders: BTreeMap<Source, BTreeSet<String>>,
    early: Vec<Source>,
    tapped: Vec<Source>,
}

#[derive(Clone)]
struct Reader<const IS_DELAYED: bool>(Arc<World>, Arc<Mutex<Seen>>);

impl<const IS_DELAYED: bool> Handler for Reader<IS_DELAYED> {
    type Effect = Note<IS_DELAYED>;

    async fn handle(&self, Note(source, at): Self::Effect, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        let Self(world, seen) = self;
        world.dice.pause(400).await;
        world.dice.travel().await?;
        let mut seen = seen.lock().unwrap();
        if IS_DELAYED {
            seen.early.extend((world.now() < at.parse::<Timestamp>()? + DELAY).then(|| source.clone()));
            seen.reminders.entry(source).or_default().insert(attempt.job().id.to_string());
        } else if !seen.welcomes.contains(&source) {
            seen.welcomes.push(source);
        }
        Ok(())
    }
}

fn source_of<T>(event: &Event<T>) -> Source {
    (event.stream.id().into(), event.version)
}

fn react(event: &Event<IgnoredAny>, effects: &mut Effects) -> Result<(), BoxError> {
    let at = event.at.unwrap().to_string();
    effects.emit(&Note::<false>(source_of(event), at.clone()));
    effects.schedule(
        &Note::<true>(source_of(event), at),
        Schedule::new().delay(DELAY).priority(event.version as i32 % 2),
    );
    Ok(())
}

#[derive(Default, Serialize, Deserialize)]
struct Count {
    n: usize,
}

/// Counts events in one row, and schedules a reminder for each in its own name.
struct Counter(&'static str, fn(FoldSpec) -> FoldSpec);

const COUNTERS: [Counter; 2] = [
    Counter("all", |spec| spec.emits_from(Start::Now)),
    Counter("new", |spec| spec.emits().start(Start::Now)),
];

impl Fold for Counter {
    type Event = IgnoredAny;
    type Row = Count;
    type KeyedBy = Event<IgnoredAny>;

    fn spec(&self) -> FoldSpec {
        self.1(FoldSpec::new(self.0).events("user", ["Joined"]))
    }

    fn key(&self, _: &Event<IgnoredAny>) -> Option<Key> {
        Some(Key::single())
    }

    fn initial(&self, _: &Event<IgnoredAny>) -> Count {
        Count::default()
    }

    fn evolve(&self, Count { n }: Count, event: &Event<IgnoredAny>) -> Result<Step<Count>, BoxError> {
        let note = Note::<true>(self.own(source_of(event)), event.at.unwrap().to_string());
        Ok(Step::Keep(Count { n: n + 1 }).schedule(&note, Schedule::new().delay(DELAY)))
    }
}

impl Counter {
    fn own(&self, (id, version): Source) -> Source {
        (format!("{} {id}", self.0), version)
    }
}

async fn engine(world: &Arc<World>, seen: &Arc<Mutex<Seen>>) -> Engine {
    let app = || {
        let (spec, tapped) =
            (|name| FoldSpec::new(name).events("user", ["Joined"]).start(Start::Now), seen.clone());
        let app = App::new().on_events(spec("notes"), react).tap_events(spec("watch"), move |events| {
            tapped.lock().unwrap().tapped.extend(events.iter().map(source_of));
            async { Ok(()) }
        });
        let app = COUNTERS.into_iter().fold(app, App::fold);
        app.handler(Reader::<false>(world.clone(), seen.clone()))
            .handler(Reader::<true>(world.clone(), seen.clone()))
    };
    world.engine_for(app).await
}

async fn append(world: &World, count: usize) -> Vec<Event> {
    let mut events = Vec::new();
    for _ in 0..count {
        let stream = StreamId::new("user", world.dice.below(STREAMS).to_string());
        let version = world.journal.last_version(&stream).await.unwrap().unwrap_or(0) + 1;
        let mut event = Event::new(stream, version, "Joined", Item::new());
        event.at = Timestamp::from_millisecond(world.now().as_millisecond()).ok();
        world.journal.append(std::slice::from_ref(&event)).await.unwrap();
        events.push(event);
    }
    events
}

pub async fn run(world: &Arc<World>) {
    let (dice, seen) = (&world.dice, &Arc::<Mutex<Seen>>::default());
    let history = append(world, 9).await;
    sleep(Duration::from_secs(1)).await;
    engine(world, seen).await;
    sleep(Duration::from_secs(1)).await;
    let new = append(world, 24).await;
    let all = [history, new.clone()].concat();

    // Batches come in any order and again, and their workers die. A stream's last event may reach only one of them.
    let deliver = async |share: usize| {
        let own = Vec::from_iter(all.iter().skip(share).step_by(3).cloned());
        for batch in own.chunks(1 + dice.below(4)).rev() {
            let batch = [batch, &all[dice.below(all.len())..][..1]].concat();
            loop {
                let life =
                    Duration::from_millis(if dice.one_in(3) { dice.below(80) as u64 } else { 500_000 });
                let engine = engine(world, seen).await;
                if timeout(life, engine.apply_batch(batch.clone()))
                    .await
                    .is_ok_and(|report| report.is_complete())
                {
                    break;
                }
            }
        }
    };
    let work = async |kind: &str| {
        let options = WorkOptions::default().kind(kind).grace(Duration::from_millis(dice.below(100) as u64));
        for _ in 0..6 {
            engine(world, seen).await.work_with(&options, dice.pause(2000)).await.unwrap();
        }
    };
    let workers = ["welcome", "welcome", "reminder", "reminder"].map(|kind| Box::pin(work(kind)));
    join(join_all((0..3).map(|share| Box::pin(deliver(share)))), join_all(workers)).await;

    dice.has_faults.store(false, std::sync::atomic::Ordering::Relaxed);
    world.store.disk.come_to_rest().await;
    let sweeper = engine(world, seen).await;
    for _ in 0..3 {
        sleep(DELAY).await;
        sweeper.work_until_idle().await;
    }
    assert_eq!(sweeper.job_counts().await.unwrap(), JobCounts::default());

    let Seen { mut welcomes, reminders, early, tapped } = std::mem::take(&mut *seen.lock().unwrap());
    let expected = BTreeSet::from_iter(new.iter().map(source_of));
    // The sort is stable, so each stream's stay in the order of their first delivery.
    welcomes.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(welcomes, Vec::from_iter(expected.clone()));
    let of_counters =
        COUNTERS.iter().flat_map(|counter| expected.iter().map(|source| counter.own(source.clone())));
    assert_eq!(BTreeSet::from_iter(reminders.keys().cloned()), of_counters.chain(expected.clone()).collect());
    for (name, count) in [("all", all.len()), ("new", new.len())] {
        assert_eq!(sweeper.rows(name).await.unwrap(), [Item::new().with("n", count as u64)]);
    }
    assert!(reminders.values().all(|ids| ids.len() == 1), "a reminder was stored twice: {reminders:?}");
    assert_eq!(early, []);
    let distinct = BTreeSet::from_iter(tapped.clone());
    assert!(distinct.len() == tapped.len() && distinct.is_subset(&expected), "{tapped:?}");
}
