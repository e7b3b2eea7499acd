//! Pins every request that seeded runs make, while the engine is being rebuilt.
//!
//! `golden.txt` has a digest of each run's trace. `ROWFOLD_TRACES=DIR` keeps the traces themselves.

use std::cell::RefCell;
use std::fmt::{Debug, Write as _};
use std::hash::{DefaultHasher, Hasher};
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use rowfold::history::{Backfill, Fill, Stretch};
use rowfold::jobs::{Attempt, Handler, NewJob};
use rowfold::store::{Action, Record, Segment, Space};
use rowfold::{
    App, BoxError, Effect, Effects, Engine, Input, Item, Key, OnPoison, Report, StreamId, Value, View,
    ViewSpec,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::faults::Dice;
use crate::model::{Code, Thing, Told};
use crate::scenarios::{self, Scenario};
use crate::world::World;

thread_local! {
    static TRACE: RefCell<Option<(Instant, String)>> = const { RefCell::new(None) };
}

pub fn log(what: &str, detail: &dyn Debug) {
    TRACE.with_borrow_mut(|trace| {
        if let Some((start, text)) = trace {
            writeln!(text, "{} {what} {detail:?}", start.elapsed().as_micros()).unwrap();
        }
    });
}

pub fn log_report(report: &Report) {
    log("report", &(report.verdicts().collect::<Vec<_>>(), report.counts()));
}

fn trace(run: impl Future<Output = ()>) -> String {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        runtime.block_on(async {
            TRACE.set(Some((Instant::now(), String::new())));
            run.await;
        });
    }));
    TRACE.take().unwrap().1 + if outcome.is_ok() { "" } else { "panicked\n" }
}

fn compare(name: &str, seeds: u64, run: impl Fn(u64) -> String) {
    let (folder, golden) = (std::env::var("ROWFOLD_TRACES"), include_str!("golden.txt"));
    let mut changed = Vec::new();
    for seed in 0..crate::number("ROWFOLD_SEEDS").unwrap_or(seeds) {
        let (text, mut hasher) = (run(seed), DefaultHasher::new());
        hasher.write(text.as_bytes());
        let line = format!("{name} {seed} {:016x}", hasher.finish());
        if let Ok(folder) = &folder {
            std::fs::write(format!("{folder}/{name}-{seed}.sum"), format!("{line}\n")).unwrap();
            if std::env::var("ROWFOLD_KEEP").is_ok_and(|kept| kept == seed.to_string()) {
                std::fs::write(format!("{folder}/{name}-{seed}.txt"), text).unwrap();
            }
        } else if !golden.lines().any(|known| known == line) {
            changed.push(seed);
        }
    }
    assert_eq!(changed, [0; 0], "the traces of {name} have changed");
}

macro_rules! pinned {
    ($($name:ident: $scenario:ident,)+) => {$(
        #[test]
        fn $name() {
            compare(stringify!($name), 3, |seed| trace(scenarios::run(Scenario::$scenario, seed)));
        }
    )+};
}

pinned! {
    plain: Plain, new_stream: NewStream, kinesis: Kinesis, emptied: Emptied, poison: Poison, rollout: Rollout,
    audits: Audits, swaps: Swaps, damage: Damage, rebuild: Rebuild, forget: Forget, side_state: SideState,
    retention: Retention, effects: Effects, removals: Removals, commands: Commands,
}

#[test]
fn anything() {
    compare("anything", 10, |seed| trace(anything_goes(seed)));
}

#[test]
fn sql() {
    compare("sql", 10, |seed| trace(generated_sql(seed)));
}

const VIEWS: [(&str, &str); 13] = [
    (
        "sums",
        "AS SELECT g, avg(x) a, sum(x) FILTER (WHERE x > 1) s FROM things GROUP BY g HAVING count(*) > 1",
    ),
    ("one", "WITH (publish = 'sqs:changes') AS SELECT count(*) c, max(x) m FROM things ORDER BY c"),
    ("kept", "WITH (expired = 'keep') AS SELECT g, count(DISTINCT x) d FROM things GROUP BY g"),
    ("all", "WITH (publish = 'sqs:changes') AS SELECT * FROM things WHERE x > 0"),
    ("ranked", "WITH (partition = 'g') AS SELECT g, id, x FROM things ORDER BY x DESC"),
    ("picky", "AS SELECT id, CASE WHEN x = 2 THEN 'a' ELSE x END + 1 y, record_time() t FROM things"),
    (
        "long",
        "AS SELECT g, length(min(rpad(id::text, 700, 'x'))) a, length(max(rpad(x::text, 700, 'y'))) b FROM things GROUP BY g ORDER BY a",
    ),
    ("huge", "AS SELECT g, sum(CASE WHEN x = 3 THEN 1e40 ELSE 1 END) s FROM things GROUP BY g"),
    (
        "buckets",
        "WITH (lateness = '1 second', retention = '6 seconds') AS SELECT g, time_bucket(INTERVAL '2 seconds', to_timestamp(id + x, 'seconds')) t, count(*) c, last(x, id) l FROM things GROUP BY g, t",
    ),
    (
        "late",
        "WITH (lateness = '2 seconds') AS SELECT time_bucket(INTERVAL '5 seconds', to_timestamp(id, 'seconds')) t, sum(x) s FROM things GROUP BY t",
    ),
    (
        "moving",
        "WITH (publish = 'sqs:changes', retention = '5 seconds') AS SELECT g, id, min(x) OVER w a, count(DISTINCT x) OVER w d, last(id, x) OVER w l, avg(x) OVER w v FROM things WINDOW w AS (PARTITION BY g ORDER BY to_timestamp(nullif(id + x, 5), 'seconds') RANGE INTERVAL '3 seconds' PRECEDING)",
    ),
    (
        "open",
        "WITH (window = 'half-open', min_readings = 2) AS SELECT id, max(x) OVER w + x m, count(*) OVER w c FROM things WINDOW w AS (ORDER BY to_timestamp(id - x, 'seconds') RANGE INTERVAL '2 seconds' PRECEDING)",
    ),
    (
        "unmade",
        "AS SELECT id, CASE WHEN sum(x) OVER w = 7 THEN 'a' ELSE 1 END + 1 y FROM things WINDOW w AS (PARTITION BY g ORDER BY to_timestamp(id, 'seconds') RANGE INTERVAL '9 seconds' PRECEDING)",
    ),
];
const IN_RUST: [&str; 5] = ["digest", "by_day", "newest", "squares", "scores"];

#[derive(Default, Serialize, Deserialize)]
struct Score {
    total: i64,
}

impl Effect for Score {
    const KIND: &str = "score";
}

#[derive(Serialize, Deserialize)]
struct Changed {}

impl Effect for Changed {
    const KIND: &str = "sqs:changes";
}

struct Scores;

impl View for Scores {
    type Item = Thing;
    type Contribution = i64;
    type Row = Score;

    fn spec(&self) -> ViewSpec {
        ViewSpec::new("scores", "things").descending("total")
    }

    fn contribute(&self, thing: Thing) -> Result<Option<(Key, i64)>, BoxError> {
        if thing.id + thing.x == 9 { Err("nine".into()) } else { Ok(Some((Key::new(thing.g), thing.x))) }
    }

    fn add(&self, row: &mut Score, x: &i64) {
        row.total += x;
    }

    fn retract(&self, row: &mut Score, x: &i64) {
        row.total -= x;
    }

    fn emit(&self, _: Option<&Score>, new: Option<&Score>, effects: &mut Effects) {
        new.into_iter().for_each(|new| effects.emit(new));
    }
}

struct Logger<E>(Arc<Dice>, PhantomData<fn(E)>);

impl<E: Effect> Handler for Logger<E> {
    type Effect = E;

    async fn handle(&self, _: E, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        log("job", &(&attempt.job().id, &attempt.job().data, attempt.job().attempts));
        Ok(self.0.travel().await?)
    }
}

struct Chaos {
    world: Arc<World>,
    views: Vec<(&'static str, &'static str)>,
    has_effects: bool,
    engines: AtomicU64,
    born: Instant,
}

impl Chaos {
    async fn engine(&self) -> Option<Engine> {
        let (dice, born) = (&self.world.dice, self.born);
        let code = Code { has_bug: dice.one_in(4), has_effects: self.has_effects, ..Code::default() };
        let mut app = code.in_rust().view(Scores).tap(|changes| async move {
            log("tap", &changes);
            Ok(())
        });
        for (name, text) in self.views.iter().filter(|_| !dice.one_in(12)) {
            app = app.sql(&format!("CREATE VIEW \"{name}\" {text}")).unwrap();
        }
        let app = (app.handler(Logger::<Told>(dice.clone(), PhantomData)))
            .handler(Logger::<Score>(dice.clone(), PhantomData))
            .handler(Logger::<Changed>(dice.clone(), PhantomData));
        let mut builder = Engine::builder(app, self.world.store.clone())
            .jobs(crate::jobs::options())
            .on_poison(if dice.one_in(2) { OnPoison::Park } else { OnPoison::Halt })
            .clock(move || jiff::Timestamp::from_second(1_800_000_000).unwrap() + born.elapsed())
            .seed(self.engines.fetch_add(1, Relaxed));
        if !dice.one_in(5) {
            builder = builder.sources(self.world.clone());
        }
        if !dice.one_in(5) {
            builder = builder.journal(self.world.clone());
        }
        builder.start().await.inspect_err(|error| log("start", error)).ok()
    }

    fn record(&self) -> Input {
        let (dice, mut state) = (&self.world.dice, self.world.state());
        let new = Thing { id: dice.below(12) as i64, g: dice.below(2) as i64, x: dice.below(4) as i64 };
        let is_removal = dice.one_in(4);
        let old = match is_removal {
            true => state.truth.things.remove(&new.id),
            false => state.truth.things.insert(new.id, new),
        };
        let typed = |thing: Thing| {
            serde_json::from_str::<serde_json::Value>(&Item::from_serde(&thing).unwrap().to_typed_json())
                .unwrap()
        };
        state.sequence += 1;
        state.is_kinesis ^= dice.one_in(80);
        state.stream_number += u32::from(dice.one_in(100));
        let millis = 1_800_000_000_000 + self.born.elapsed().as_millis() as u64 / 300 * 300;
        let mut record = json!({
            "eventID": state.sequence.to_string(),
            "eventName": if is_removal { "REMOVE" } else if dice.one_in(60) { "ODD" } else { "MODIFY" },
            "dynamodb": { "Keys": { "id": { "N": new.id.to_string() } }, "OldImage": typed(old.unwrap_or(new)) },
        });
        if !dice.one_in(60) {
            record["dynamodb"]["NewImage"] = typed(new);
        }
        if dice.one_in(3) {
            record["userIdentity"] = json!({ "type": "Service", "principalId": "dynamodb.amazonaws.com" });
        }
        if state.is_kinesis {
            record["tableName"] = "things".into();
            record["dynamodb"]["ApproximateCreationDateTime"] = millis.into();
        } else {
            let label = format!("2027-0{}-01T00:00:00.000", 1 + state.stream_number % 9);
            record["eventSourceARN"] = format!("arn:aws:dynamodb:r:1:table/things/stream/{label}").into();
            record["dynamodb"]["ApproximateCreationDateTime"] = (millis / 1000).into();
            record["dynamodb"]["SequenceNumber"] = state.sequence.to_string().into();
        }
        Input::from_json(&record.to_string()).unwrap().remove(0)
    }

    async fn deliver(&self, engine: &Engine) {
        let (world, dice, mut batch) = (&self.world, &self.world.dice, Vec::new());
        for _ in 0..1 + dice.below(8) {
            let input = if dice.one_in(4) { world.append().await } else { self.record() };
            let mut state = world.state();
            state.feed.push(input.clone());
            batch.extend((!dice.one_in(8)).then_some(input));
            let recent = state.feed.len() - 1 - dice.below(state.feed.len().min(20));
            batch.extend(dice.one_in(2).then(|| state.feed[recent].clone()));
        }
        let patience = Duration::from_millis(if dice.one_in(8) { dice.below(100) as u64 } else { 100_000 });
        log_report(&engine.apply_batch_until(batch, Instant::now() + patience).await);
    }

    async fn harm(&self, name: &str) {
        let (dice, disk, side) = (&self.world.dice, &self.world.store.disk, format!("annex:{name}"));
        let places = [
            (Space::Rows, name),
            (Space::Rows, name),
            (Space::Rows, &side),
            (Space::State, &side),
            (Space::State, "items:things"),
            (Space::State, "streams"),
            (Space::State, "jobs"),
        ];
        let (space, owner) = places[dice.below(places.len())];
        let records = disk.all(space, owner).await;
        let Some((address, record)) = records.get(dice.below(records.len().max(1))) else { return };
        let mut record = Record::clone(record);
        match dice.below(5) {
            0 => return disk.tamper(address, Action::Delete).await,
            1 => record.columns.insert("x", 77),
            2 => record.meta = Item::new(),
            3 => drop(record.meta.remove("format")),
            _ => {
                for field in ["entry", "state", "body", "slots", "jobs"] {
                    if record.meta.get(field).is_some() {
                        record.meta.insert(field, Value::Binary(vec![9]));
                    }
                }
            }
        }
        disk.tamper(address, Action::Put(record.into())).await;
    }

    async fn act(&self, engine: &Engine) {
        let dice = &self.world.dice;
        let name = match dice.one_in(4) {
            true => IN_RUST[dice.below(IN_RUST.len())],
            false => self.views[dice.below(self.views.len())].0,
        };
        let stream = StreamId::new(["a", "b"][dice.below(2)], dice.below(4).to_string());
        let second = jiff::Timestamp::from_second(dice.below(14) as i64).unwrap();
        let mut held = Vec::new();
        match dice.below(48) {
            0 | 1 => log("verify", &engine.verify(name, Duration::from_millis(20)).await),
            2..=4 => log("repair", &engine.repair(name).await),
            5 => log("rebuild", &engine.rebuild(name, Some(&stream).filter(|_| dice.one_in(2))).await),
            6 => log("backfill", &engine.backfill(name, &Backfill::default()).await),
            7 => {
                let segment = Segment { index: dice.below(2) as u32, total: 2 };
                let options = Backfill::default().segment(segment).max_units(50.0).accept_lost_expiries();
                log("backfill", &engine.backfill(name, &options).await);
            }
            8 | 9 => log("redrive", &engine.redrive(Some(name).filter(|_| dice.one_in(2))).await),
            10 => log("status", &engine.status().await),
            11 | 12 => {
                log("held", &engine.each_held(|one| held.push(one)).await);
                log("held", &held);
                let Some(one) = held.get(dice.below(held.len().max(1))) else { return };
                match (&one.projection, one.key.parse()) {
                    (Some(fold), Ok(stream)) => {
                        log("discard", &engine.discard_event(fold, &stream, one.version).await)
                    }
                    _ => log("discard", &engine.discard_record(&one.key).await),
                }
            }
            13 => log("rows", &(engine.rows(name).await, engine.top(name, &[], 3).await)),
            14 => {
                let stretch = Stretch::default().fill(Fill::Linear).to(second);
                let stretch = if dice.one_in(2) { stretch.key([1]) } else { stretch };
                log("series", &engine.series("buckets", &stretch).await);
            }
            15..=17 => {
                log("advance", &(engine.advance_watermark(name, second).await, engine.watermark(name).await))
            }
            18 if dice.one_in(3) => log("drop", &engine.drop_projection(name).await),
            19 => log("forget", &engine.forget(&stream).await),
            20 => log("state", &engine.state_at(name, &stream, 2).await),
            21 => log("work", &(engine.work_until_idle().await, engine.job_counts().await)),
            22 => {
                let job = NewJob::new(&Score { total: 1 }).unwrap();
                log("enqueue", &(engine.enqueue(job).await, engine.retry_jobs(None).await));
            }
            23 => log("catch up", &engine.catch_up(&stream).await.map(|report| log_report(&report))),
            24 | 25 => self.harm(name).await,
            26 if dice.one_in(4) => tokio::time::sleep(Duration::from_secs(400)).await,
            _ => self.deliver(engine).await,
        }
    }
}

/// Every call, fault and kind of damage at once. It asserts nothing: its trace is what is compared.
async fn anything_goes(seed: u64) {
    let world = World::new(seed, OnPoison::Halt);
    let dice = world.dice.clone();
    dice.has_faults.store(dice.one_in(2), Relaxed);
    let mut views = VIEWS.to_vec();
    while views.len() > 4 {
        views.remove(dice.below(views.len()));
    }
    let chaos = Chaos { world, views, has_effects: dice.one_in(2), engines: 1.into(), born: Instant::now() };
    let worker = async || {
        for _ in 0..5 {
            let Some(engine) = chaos.engine().await else { continue };
            for _ in 0..12 {
                let patience = if dice.one_in(12) { dice.below(200) as u64 } else { 500_000 };
                let _ = timeout(Duration::from_millis(patience), Box::pin(chaos.act(&engine))).await;
            }
        }
    };
    join_all((0..1 + dice.below(3)).map(|_| Box::pin(worker()))).await;
}

fn pick<'a>(dice: &Dice, choices: &[&'a str]) -> &'a str {
    choices[dice.below(choices.len())]
}

/// Fills each `@` with a scalar expression.
fn fill(dice: &Dice, form: &str, depth: usize) -> String {
    form.chars().map(|c| if c == '@' { scalar(dice, depth) } else { c.into() }).collect()
}

fn scalar(dice: &Dice, depth: usize) -> String {
    if depth == 0 || dice.one_in(2) {
        let leaves = [
            "id",
            "g",
            "x",
            "x",
            "s",
            "t",
            "t",
            "things.m.l[0]",
            "1",
            "2.5",
            "'a'",
            "NULL",
            "true",
            "t::timestamp",
            "t::date",
            "'2026-01-02'",
            "to_timestamp(x, 'seconds')",
            "record_time()",
        ];
        return pick(dice, &leaves).into();
    }
    let forms = [
        "(@ + @)",
        "(@ = @)",
        "(@ < @)",
        "(@ AND @)",
        "(@ IS NULL)",
        "(@ || @)",
        "coalesce(@, @)",
        "greatest(@, @)",
        "nullif(@, @)",
        "CASE WHEN @ THEN @ ELSE @ END",
        "CASE @ WHEN @ THEN @ END",
        "TRY_CAST(@ AS timestamp)",
        "(@)::integer",
        "(@)::text",
        "(@ BETWEEN @ AND @)",
        "(@ IN (@, @))",
        "round(@)",
        "length(@)",
        "lower(@)",
        "date_trunc('month', @)",
        "time_bucket(INTERVAL '1 day', @)",
        "(@ LIKE 'a%')",
        "starts_with(s, 'a')",
        "(@ IS DISTINCT FROM @)",
        "epoch_ms(@)",
        "substr(@, 2)",
        "(s = 'a')",
    ];
    fill(dice, pick(dice, &forms), depth - 1)
}

fn statement(dice: &Dice) -> String {
    let aggregates = [
        "count(*)",
        "count(@)",
        "count(DISTINCT @)",
        "sum(@)",
        "avg(x)",
        "min(@)",
        "max(@)",
        "first(@, t)",
        "last(@ ORDER BY t)",
        "max_by(@, @)",
        "sum(x) FILTER (WHERE @)",
    ];
    let sometimes = |odds, forms: &[&str]| {
        if dice.one_in(odds) { fill(dice, pick(dice, forms), 2) } else { String::new() }
    };
    let (kind, over) =
        (dice.below(3), fill(dice, pick(dice, &["", "PARTITION BY g", "PARTITION BY @, g"]), 1));
    let aggregate = || {
        let window =
            format!(" OVER ({over} ORDER BY t RANGE INTERVAL '{} days' PRECEDING)", 1 + dice.below(3));
        let call = fill(dice, pick(dice, &aggregates), 1) + if kind == 2 { &window } else { "" };
        pick(dice, &["#", "#", "#", "coalesce(#, 0)", "(# > '2026-01-01')", "(# + g)"]).replace('#', &call)
    };
    let key =
        fill(dice, pick(dice, &["g", "@", "date_trunc('day', t)", "time_bucket(INTERVAL '2 days', t)"]), 2);
    let (columns, rest) = match kind {
        0 => (fill(dice, "@ a, @ b, g", 3) + &sometimes(4, &[", *", ", id"]), String::new()),
        1 if dice.one_in(5) => (format!("{} a, {} b", aggregate(), aggregate()), String::new()),
        1 => (
            format!("{key} k, g, {} a, {} b", aggregate(), aggregate()),
            pick(dice, &["GROUP BY k, g", "GROUP BY 2, 1", "GROUP BY ALL", "GROUP BY g, k, s"]).to_owned()
                + &sometimes(3, &[" HAVING count(*) > 1", " HAVING a IS NOT NULL", " HAVING max(@) > 0"]),
        ),
        _ => (format!("id, {} c, {} a, {} b", scalar(dice, 2), aggregate(), aggregate()), String::new()),
    };
    let options = [
        "WITH (partition = 'g')",
        "WITH (partition = '')",
        "WITH (expired = 'keep')",
        "WITH (lateness = '1 day')",
        "WITH (retention = '4 days')",
        "WITH (min_readings = 2, window = 'half-open')",
        "WITH (queried_by = 'a')",
        "WITH (publish = 'sqs:q', partition = 'k')",
    ];
    let orders =
        ["ORDER BY a", "ORDER BY 2 DESC NULLS FIRST, b ASC NULLS LAST", "ORDER BY @", "ORDER BY a USING <"];
    let (options, filter, order) =
        (sometimes(2, &options), sometimes(3, &["WHERE @", "WHERE s = 'a' AND @"]), sometimes(4, &orders));
    format!("CREATE VIEW v {options} AS SELECT {columns} FROM things {filter} {rest} {order}")
}

async fn generated_sql(seed: u64) {
    let dice = Dice::new(seed);
    for _ in 0..25 {
        let (text, world) = (statement(&dice), World::new(seed, OnPoison::Halt));
        world.dice.has_faults.store(false, Relaxed);
        log("sql", &text);
        let Ok(app) = App::new().sql(&text).inspect_err(|error| log("refused", error)) else { continue };
        let builder = Engine::builder(app, world.store.clone()).seed(1).clock(|| jiff::Timestamp::UNIX_EPOCH);
        let Ok(engine) = builder.start().await.inspect_err(|error| log("refused", error)) else { continue };
        for round in 0..3 {
            let change = |n: usize| {
                let keys = Item::new().with("id", dice.below(6) as u64);
                let time = format!("2026-01-0{}T10:00:00{}Z", 1 + dice.below(5), pick(&dice, &["", ".5"]));
                let image = (keys.clone().with("g", dice.below(2) as u64).with("x", dice.below(5) as u64))
                    .with("s", pick(&dice, &["a", "ab", "7"]))
                    .with("t", Some(time).filter(|_| !dice.one_in(8)))
                    .with("m", Item::new().with("l", vec![Value::from(3)]));
                let kind =
                    if dice.one_in(5) { rowfold::ChangeKind::Remove } else { rowfold::ChangeKind::Modify };
                rowfold::Change::new(kind, keys, &(round * 10 + n).to_string()).unwrap().with_image(image)
            };
            log_report(&engine.apply_batch((0..6).map(change).collect::<Vec<_>>()).await);
        }
        log("rows", &engine.rows("v").await);
    }
}
