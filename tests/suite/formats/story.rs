//! An app that makes every kind of record, in two halves: what a release stored, and what follows. The stores
//! in tests/stores were made by these definitions, so they must stay as they are.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowfold::command::{Aggregate, AggregateSpec, Decision, Request};
use rowfold::history::{Backfill, Backfilled, State};
use rowfold::jobs::{Attempt, Handler, JobOptions, NewJob};
use rowfold::journal::Journal;
use rowfold::store::{Action, Segment, Store};
use rowfold::time::Timestamp;
use rowfold::{
    App, BoxError, Effect, Engine, Error, ErrorKind, Event, Fold, FoldSpec, Item, Key, OnPoison, Result,
    Step, StreamId,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::support::probe::probe;
use crate::support::tables::Things;
use crate::support::{expiry, inputs, item, items, record};

const VIEWS: &str = "
    CREATE VIEW totals WITH (publish = 'sqs:out') AS
    SELECT g, sum(x) AS x, count(DISTINCT x) AS kinds, substr(min(note), 1, 1) AS least FROM things GROUP BY g ORDER BY x DESC;
    CREATE VIEW ever WITH (expired = 'keep') AS SELECT count(*) AS n FROM things;
    CREATE VIEW trail AS SELECT id, sum(x) OVER (ORDER BY at RANGE BETWEEN INTERVAL '1 day' PRECEDING AND CURRENT ROW) AS x FROM things;
    CREATE VIEW days WITH (lateness = '1 hour') AS SELECT date_trunc('day', at) AS day, count(*) AS n FROM things GROUP BY day;";
const LATE_VIEW: &str = "CREATE VIEW copies AS SELECT id, x FROM things WHERE x > 3";

#[derive(Clone, Serialize, Deserialize)]
enum Added {
    Added { n: i64 },
}

#[derive(Serialize, Deserialize)]
struct Sum {
    sum: i64,
}

#[derive(Serialize, Deserialize)]
struct Note(Json);

impl Effect for Note {
    const KIND: &str = "sqs:out";
}

/// Sums a counter's events. It rejects a negative number, fails on 13 until `is_fixed`, and always fails on
/// 666.
struct Sums<K> {
    name: &'static str,
    key: fn(&K) -> Key,
    is_fixed: bool,
}

impl<K: rowfold::KeyedBy<Added> + 'static> Fold for Sums<K> {
    type Event = Added;
    type Row = Sum;
    type KeyedBy = K;

    fn spec(&self) -> FoldSpec {
        FoldSpec::new(self.name).events("counter", ["Added"]).emits()
    }

    fn key(&self, by: &K) -> Option<Key> {
        Some((self.key)(by))
    }

    fn initial(&self, _: &Event<Added>) -> Sum {
        Sum { sum: 0 }
    }

    fn evolve(&self, Sum { sum }: Sum, event: &Event<Added>) -> Result<Step<Sum>, BoxError> {
        match event.data {
            Added::Added { n } if n == 666 || (n == 13 && !self.is_fixed) => Err("unlucky".into()),
            Added::Added { n: ..0 } => Ok(Step::reject("negative")),
            Added::Added { n } => Ok(Step::Keep(Sum { sum: sum + n }).emit(&Note(json!(n)))),
        }
    }
}

struct Counter(AggregateSpec);

impl Aggregate for Counter {
    type State = i64;
    type Command = Added;
    type Event = Added;

    fn spec(&self) -> AggregateSpec {
        self.0.clone()
    }

    fn initial(&self) -> i64 {
        0
    }

    fn evolve(&self, sum: i64, event: &Event<Added>) -> i64 {
        let Added::Added { n } = event.data;
        sum + n
    }

    fn decide(&self, _: &i64, added: &Added, decision: &mut Decision<'_, Self>) -> Result<(), BoxError> {
        decision.emit(added);
        Ok(())
    }
}

/// Keeps what is delivered, by projection. The job `stuck` saves a checkpoint and fails, and resumes from it
/// when it is retried.
#[derive(Clone, Default)]
struct Outside(Arc<Mutex<BTreeMap<String, Vec<Delivery>>>>);

/// A job's sequence number and its data.
type Delivery = (Option<u64>, Json);

impl Handler for Outside {
    type Effect = Note;

    async fn handle(&self, Note(mut note): Note, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        if note == "stuck" {
            let Some(progress) = attempt.resume::<u32>()? else {
                attempt.checkpoint(&7).await?;
                return Err("stuck".into());
            };
            note = json!(progress);
        }
        let job = attempt.job();
        self.0
            .lock()
            .unwrap()
            .entry(job.projection.as_deref().unwrap_or("direct").into())
            .or_default()
            .push((job.sequence, note));
        Ok(())
    }
}

fn thing(id: u64, x: u64, day: u64) -> Item {
    item(
        json!({ "id": id, "g": "a", "x": x, "at": format!("2026-01-0{day}T00:00:00Z"), "note": id.to_string().repeat(600) }),
    )
}

pub struct Story {
    pub store: Arc<dyn Store>,
    pub journal: Arc<dyn Journal>,
    outside: Outside,
}

impl Story {
    pub fn new(store: Arc<dyn Store>, journal: Arc<dyn Journal>) -> Self {
        Self { store, journal, outside: Outside::default() }
    }

    /// The app as it is deployed in this chapter, over a table of `things`. Chapter 1 adds a view, and
    /// chapter 2 fixes the folds.
    pub async fn engine(&self, chapter: i64, things: Vec<Item>) -> Result<Engine> {
        let is_fixed = chapter > 1;
        let app = App::new()
            .sql(VIEWS)?
            .sql(if chapter > 0 { LATE_VIEW } else { "" })?
            .handler(self.outside.clone());
        let app = app.fold(Sums::<StreamId> { name: "each", key: |stream| Key::new(stream.id()), is_fixed });
        let app = app.fold(Sums::<Event<Added>> { name: "all", key: |_| Key::single(), is_fixed });
        let builder = Engine::builder(app, self.store.clone())
            .journal(self.journal.clone())
            .sources(Arc::new(Things(things)));
        let builder =
            builder.on_poison(OnPoison::Park).jobs(JobOptions::default().leave_to_workers().concurrency(1));
        builder
            .clock(move || Timestamp::from_second(1_800_000_000 + chapter * 86_400).unwrap())
            .provision()
            .start()
            .await
    }

    /// The first half, which a release runs. It leaves work of every kind unfinished.
    pub async fn begin(&self) {
        let engine = self.engine(0, Vec::new()).await.unwrap();
        engine.enqueue(direct("stuck").max_attempts(1).unwrap()).await.unwrap();
        engine.enqueue(direct("done")).await.unwrap();
        assert_eq!(engine.work_until_idle().await.dead, 1);
        engine.enqueue(direct("later").delay(Duration::from_secs(3600)).unwrap()).await.unwrap();
        for (stream, n) in [("a", 1), ("a", 2), ("a", -5), ("a", 4), ("b", 13), ("c", 666)] {
            let executed = engine.execute(&sourced(), add(stream, n)).await.unwrap();
            engine.apply_batch(executed.events).await.into_result().unwrap();
        }
        for fold in ["each", "all"] {
            engine.discard_event(fold, &StreamId::new("counter", "c"), None).await.unwrap();
        }
        engine.execute(&stored(), add("s", 5)).await.unwrap();

        engine.advance_watermark("days", "2026-01-02T00:00:00Z".parse().unwrap()).await.unwrap();
        let mut things: Vec<_> = [(1, 1, 1), (2, 2, 2), (3, 2, 3), (4, 4, 4), (5, 5, 5)]
            .map(|(id, x, day)| thing(id, x, day))
            .into();
        let mut feed: Vec<_> = things.iter().map(|thing| record("things", "INSERT", 1, thing)).collect();
        feed.push(expiry("things", 2, &thing(9, 9, 9)));
        engine.apply_batch(inputs(&feed)).await.into_result().unwrap();

        let engine = self.engine(1, things.clone()).await.unwrap();
        let half = Segment { index: 0, total: 2 };
        assert_eq!(
            engine.backfill("copies", &Backfill::default().segment(half)).await.unwrap(),
            Backfilled::Waiting(1)
        );

        // A crash before the windows are recomputed leaves a pending record.
        let crashing = probe(self.store.clone(), self.store.limits(), |store, writes| async move {
            // A recompute begins by checking that its rows are not being written.
            let is_recompute =
                matches!(writes[0].action, Action::Check) && writes[0].address.pk.starts_with("trail");
            if is_recompute {
                Err(Error::new(ErrorKind::Misuse, "it crashed"))
            } else {
                store.commit(&writes).await
            }
        });
        things.push(thing(6, 6, 6));
        let crashing = Self::new(crashing, self.journal.clone()).engine(1, things.clone()).await.unwrap();
        assert!(
            !crashing.apply_batch(inputs(&[record("things", "INSERT", 3, &things[5])])).await.is_complete()
        );
    }

    /// The second half, which later code runs. It finishes that work, and checks every row and delivery.
    pub async fn carry_on(&self) {
        let things = [(4, 4, 4), (5, 5, 5), (6, 6, 6), (7, 2, 7)].map(|(id, x, day)| thing(id, x, day));
        let engine = self.engine(2, things.to_vec()).await.unwrap();
        let status = async |name| {
            engine.status().await.unwrap().into_iter().find(|status| status.name == name).unwrap()
        };
        assert_eq!(
            (status("each").await.parked, status("each").await.rejected, status("days").await.late),
            (1, 1, 1)
        );
        assert_eq!(status("copies").await.state, State::Incomplete);

        let mut feed: Vec<_> = [(1, 1, 1), (2, 2, 2), (3, 2, 3)]
            .map(|(id, x, day)| record("things", "REMOVE", 4, &thing(id, x, day)))
            .into();
        // The record whose batch crashed is delivered again.
        feed.push(record("things", "INSERT", 3, &things[2]));
        feed.extend([record("things", "INSERT", 5, &things[3]), expiry("things", 2, &thing(9, 9, 9))]);
        engine.apply_batch(inputs(&feed)).await.into_result().unwrap();
        engine
            .apply_batch(inputs(&[record("things", "INSERT", 1, &thing(1, 1, 1))]))
            .await
            .into_result()
            .unwrap();
        let half = Backfill::default().segment(Segment { index: 1, total: 2 });
        assert_eq!(engine.backfill("copies", &half).await.unwrap(), Backfilled::Complete);

        for (aggregate, (stream, n), state, is_duplicate) in [
            (sourced(), ("a", 2), 3, true),
            (sourced(), ("a", 10), 12, false),
            (stored(), ("s", 5), 5, true),
            (stored(), ("s", 6), 11, false),
        ] {
            let executed = engine.execute(&aggregate, add(stream, n)).await.unwrap();
            assert_eq!((executed.state, executed.is_duplicate), (state, is_duplicate));
            engine.apply_batch(executed.events).await.into_result().unwrap();
        }
        assert_eq!(engine.redrive(None).await.unwrap().remaining, 0);

        let day = |day| json!({ "day": format!("2026-01-0{day}T00:00:00Z"), "n": 1 });
        for (name, rows) in [
            ("each", json!([{ "sum": 17 }, { "sum": 13 }])),
            ("all", json!([{ "sum": 30 }])),
            ("totals", json!([{ "g": "a", "x": 17, "kinds": 4, "least": "4" }])),
            ("ever", json!([{ "n": 5 }])),
            (
                "trail",
                json!([{ "id": 4, "x": 4 }, { "id": 5, "x": 9 }, { "id": 6, "x": 11 }, { "id": 7, "x": 8 }]),
            ),
            ("days", json!([day(4), day(5), day(6), day(7)])),
            ("copies", json!([{ "id": 4, "x": 4 }, { "id": 5, "x": 5 }, { "id": 6, "x": 6 }])),
        ] {
            assert_eq!(engine.rows(name).await.unwrap(), items(rows), "{name}");
            let audit = engine.verify(name, Duration::ZERO).await.unwrap();
            assert!(audit.is_clean(), "{name}: {audit:?}");
        }
        assert_eq!(engine.top("totals", &[], 9).await.unwrap(), engine.rows("totals").await.unwrap());

        engine.enqueue(direct("done")).await.unwrap();
        assert_eq!(engine.retry_jobs(None).await.unwrap(), 1);
        self.outside.0.lock().unwrap().clear();
        assert_eq!(engine.work_until_idle().await.failed, 0);
        let delivered = self.outside.0.lock().unwrap();
        let numbered = |notes: &[i64]| {
            notes.iter().zip(1..).map(|(n, sequence)| (Some(sequence), json!(n))).collect::<Vec<_>>()
        };
        assert_eq!(delivered["all"], numbered(&[1, 2, 4, 10, 13]));
        assert_eq!(delivered["direct"], [(None, json!("later")), (None, json!(7))]);
        assert_eq!((delivered["each"].len(), delivered["aggregate:kept"].len()), (5, 2));
        assert_eq!(delivered["totals"].last().unwrap().1["new"]["x"], 17);
    }
}

fn direct(name: &str) -> NewJob {
    NewJob::new(&Note(json!(name))).unwrap().id(name).unwrap()
}

fn add(stream: &str, n: i64) -> Request<Added> {
    Request::new(stream, Added::Added { n }).id(n.to_string())
}

fn sourced() -> Counter {
    Counter(AggregateSpec::new("counter").snapshot_every(2))
}

fn stored() -> Counter {
    Counter(AggregateSpec::new("kept").state_stored(Note::KIND))
}
